//! Opens the policy and the store that the flags name.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use catraca_http::proxy::Outline;
use catraca_http::{GateBuilder, KeyRing, Policy, Store};
use catraca_store_memory::MemoryStore;
use catraca_store_postgres::PostgresStore;
use catraca_store_redis::RedisStore;
use catraca_store_sqlite::SqliteStore;
use catraca_tower::Tower;

use crate::arguments::Place;
use crate::caller::{Attribute, check_ranges};

/// An operator may be far from the store.
const DEADLINE: Duration = Duration::from_secs(10);
/// Sweeping is the service's job.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

pub type Gate = catraca_tower::Catraca;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The store is taken as it is.
    Operating,
    /// Its schema is made, and it may be down for now.
    Serving,
}

pub fn policy(file: &Path) -> Result<Policy> {
    Policy::from_file(file).map_err(|error| anyhow!("{}: {error}", file.display()))
}

pub fn named_policy(place: &Place) -> Result<Policy> {
    let file = place.policy.as_ref();
    policy(file.context("no policy is named: give --policy, or set CATRACA_POLICY")?)
}

/// For a verb. A wrong URL is an error, and never a new, empty store.
pub async fn gate(place: &Place, caller: &[Attribute]) -> Result<Gate> {
    let url = place
        .store
        .as_ref()
        .context("no store is named: give --store, or set CATRACA_STORE")?;
    let policy = named_policy(place)?;
    check_ranges(caller, &Outline::of(&policy)?)?;

    let builder = builder(url, place, Purpose::Operating).await?;
    let builder = builder.limit_deadline(DEADLINE).key_deadline(DEADLINE);
    Ok(builder.for_operator().policy(policy).build()?)
}

pub async fn builder(url: &str, place: &Place, purpose: Purpose) -> Result<GateBuilder<Tower>> {
    let ring = place
        .seal_keys
        .as_ref()
        .map(KeyRing::from_file)
        .transpose()?;
    let builder = Gate::builder(store(url, place, purpose == Purpose::Serving).await?);
    Ok(ring.into_iter().fold(builder, GateBuilder::key_ring))
}

async fn store(url: &str, place: &Place, is_serving: bool) -> Result<Arc<dyn Store>> {
    let namespace = &place.namespace;
    match url.split_once(':').unwrap_or((url, "")) {
        ("sqlite", path) => {
            let mut builder = SqliteStore::builder(path).namespace(namespace);
            if !is_serving {
                builder = builder.auto_migrate(false).sweep_every(NEVER);
            }
            Ok(Arc::new(builder.open().await?))
        }
        ("postgres" | "postgresql", _) => {
            let mut builder = PostgresStore::builder(url)
                .namespace(namespace)
                .start_when_down(is_serving);
            if !is_serving {
                builder = builder.auto_migrate(false).sweep_every(NEVER);
            }
            if let Some(schema) = &place.schema {
                builder = builder.schema(schema);
            }
            if let Some(prefix) = &place.table_prefix {
                builder = builder.table_prefix(prefix);
            }
            Ok(Arc::new(builder.connect().await?))
        }
        (scheme, _) if scheme.starts_with("redis") => {
            let mut builder = RedisStore::builder(url)
                .namespace(namespace)
                .start_when_down(is_serving);
            if let Some(roots) = &place.redis_ca {
                builder = builder.root_certificate(read(roots)?);
            }
            if let (Some(chain), Some(key)) = (&place.redis_cert, &place.redis_key) {
                builder = builder.client_certificate(read(chain)?, read(key)?);
            }
            Ok(Arc::new(builder.connect().await?))
        }
        ("memory", "") if is_serving => Ok(Arc::new(MemoryStore::new())),
        ("memory", _) => bail!(
            "a memory store lives inside its service, where only the service's own code or a gateway's admin port can reach it"
        ),
        _ => bail!(
            "--store takes sqlite:PATH, redis://…, redis+cluster://…, redis+sentinel://… or postgres://…"
        ),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| anyhow!("{}: {error}", file.display()))
}
