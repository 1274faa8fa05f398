//! Opens the service's store as it is. A wrong URL is an error, and never a new, empty store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use catraca_http::proxy::Outline;
use catraca_http::{KeyRing, Policy, Store};
use catraca_store_postgres::PostgresStore;
use catraca_store_redis::RedisStore;
use catraca_store_sqlite::SqliteStore;

use crate::arguments::Place;
use crate::caller::{Attribute, check_ranges};

/// An operator may be far from the store.
const DEADLINE: Duration = Duration::from_secs(10);
/// Sweeping is the service's job.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// It serves no request, and so has no framework.
pub type Gate = catraca_http::Gate<()>;

pub fn policy(file: &Path) -> Result<Policy> {
    Policy::from_file(file).map_err(|error| anyhow!("{}: {error}", file.display()))
}

pub fn named_policy(place: &Place) -> Result<Policy> {
    let file = place.policy.as_ref();
    policy(file.context("no policy is named: give --policy, or set CATRACA_POLICY")?)
}

pub async fn gate(place: &Place, caller: &[Attribute]) -> Result<Gate> {
    let url = place
        .store
        .as_ref()
        .context("no store is named: give --store, or set CATRACA_STORE")?;
    let policy = named_policy(place)?;
    check_ranges(caller, &Outline::of(&policy)?)?;
    let ring = place
        .seal_keys
        .as_ref()
        .map(KeyRing::from_file)
        .transpose()?;

    let mut builder = Gate::builder(store(url, place).await?)
        .for_operator()
        .policy(policy)
        .limit_deadline(DEADLINE)
        .key_deadline(DEADLINE);
    if let Some(ring) = ring {
        builder = builder.key_ring(ring);
    }
    Ok(builder.build()?)
}

async fn store(url: &str, place: &Place) -> Result<Arc<dyn Store>> {
    let namespace = &place.namespace;
    match url.split_once(':').unwrap_or((url, "")) {
        ("sqlite", path) => {
            let builder = SqliteStore::builder(path)
                .namespace(namespace)
                .auto_migrate(false)
                .sweep_every(NEVER);
            Ok(Arc::new(builder.open().await?))
        }
        ("postgres" | "postgresql", _) => {
            let mut builder = PostgresStore::builder(url)
                .namespace(namespace)
                .auto_migrate(false)
                .sweep_every(NEVER);
            if let Some(schema) = &place.schema {
                builder = builder.schema(schema);
            }
            if let Some(prefix) = &place.table_prefix {
                builder = builder.table_prefix(prefix);
            }
            Ok(Arc::new(builder.connect().await?))
        }
        (scheme, _) if scheme.starts_with("redis") => {
            let mut builder = RedisStore::builder(url).namespace(namespace);
            if let Some(roots) = &place.redis_ca {
                builder = builder.root_certificate(read(roots)?);
            }
            if let (Some(chain), Some(key)) = (&place.redis_cert, &place.redis_key) {
                builder = builder.client_certificate(read(chain)?, read(key)?);
            }
            Ok(Arc::new(builder.connect().await?))
        }
        ("memory", _) => bail!(
            "a memory store lives inside its service, where only the service's own code can reach it"
        ),
        _ => bail!(
            "--store takes sqlite:PATH, redis://…, redis+cluster://…, redis+sentinel://… or postgres://…"
        ),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| anyhow!("{}: {error}", file.display()))
}
