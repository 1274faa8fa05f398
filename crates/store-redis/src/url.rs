//! What a URL says: the kind of deployment, where to find it, and how to log in.

use catraca::StoreError;
use percent_encoding::percent_decode_str;
use redis::{ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use crate::dialer::{Address, Dialer};
use crate::error::misconfigured;
use crate::sentinel::Sentinels;

const SCHEMES: &str = "a Redis URL begins with redis://, redis+cluster:// or redis+sentinel://, and with rediss in \
                       place of redis for TLS";
const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

pub(crate) enum Deployment {
    Single(Address),
    /// Some of its nodes.
    Cluster(Vec<Address>),
    Sentinel(Box<Sentinels>),
}

/// Also returns the dialer for the servers that hold the data. No error repeats a part of the URL.
pub(crate) fn parse(
    url: &str,
    root_certificate: Option<Vec<u8>>,
) -> Result<(Deployment, Dialer), StoreError> {
    let (scheme, rest) = url
        .split_once("://")
        .ok_or_else(|| misconfigured(SCHEMES))?;
    let (protocol, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
    if !matches!(protocol, "redis" | "rediss") || !matches!(kind, "" | "cluster" | "sentinel") {
        return Err(misconfigured(SCHEMES));
    }
    if kind.is_empty() {
        let dialer = Dialer::new(connection_info(url)?, root_certificate)?;
        return Ok((Deployment::Single(dialer.first_address()), dialer));
    }

    let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
    let (hosts, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let first_host = hosts.split(',').next().unwrap_or_default().trim();
    let first_url = format!("{protocol}://{login}{first_host}{tail}");
    if kind == "cluster" {
        let dialer = Dialer::new(connection_info(&first_url)?, root_certificate)?;
        return Ok((Deployment::Cluster(addresses(hosts, REDIS_PORT)?), dialer));
    }
    parse_sentinel(
        &first_url,
        addresses(hosts, SENTINEL_PORT)?,
        root_certificate,
    )
}

/// `first_url` names only the first of the sentinels.
fn parse_sentinel(
    first_url: &str,
    addresses: Vec<Address>,
    root_certificate: Option<Vec<u8>>,
) -> Result<(Deployment, Dialer), StoreError> {
    let mut url = redis::parse_redis_url(first_url).ok_or_else(bad_host)?;
    let path = url.path().trim_matches('/').to_owned();
    let (service, database) = path.split_once('/').unwrap_or((&path, ""));
    if service.is_empty() {
        return Err(misconfigured(
            "a Sentinel URL ends with the name of the service, as in redis+sentinel://one:26379,two:26379/mymaster",
        ));
    }
    url.set_path(database);
    let dialer = Dialer::new(connection_info(url.as_str())?, root_certificate)?;

    let setting = |wanted: &str| {
        let mut settings = url.query_pairs();
        settings.find_map(|(name, value)| (name == wanted).then(|| value.into_owned()))
    };
    let (username, password) = match setting("sentinel_password") {
        Some(password) => (setting("sentinel_username"), Some(password)),
        None => (
            dialer.login().username().map(String::from),
            dialer.login().password().map(String::from),
        ),
    };
    let mut login = RedisConnectionInfo::default();
    if let Some(username) = username {
        login = login.set_username(username);
    }
    if let Some(password) = password {
        login = login.set_password(password);
    }

    let sentinels = Sentinels::new(
        addresses,
        percent_decode_str(service).decode_utf8_lossy().into_owned(),
        dialer.with_login(RedisConnectionInfo::default()),
        dialer.with_login(login),
    );
    Ok((Deployment::Sentinel(Box::new(sentinels)), dialer))
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>, StoreError> {
    let address = |host: &str| {
        let url = redis::parse_redis_url(&format!("redis://{}", host.trim()))?;
        Some(Address::new(
            url.host_str()?,
            url.port().unwrap_or(default_port),
        ))
    };
    let addresses: Option<_> = hosts.split(',').map(address).collect();
    addresses.ok_or_else(bad_host)
}

fn connection_info(url: &str) -> Result<ConnectionInfo, StoreError> {
    url.into_connection_info()
        .map_err(|error| misconfigured(format!("the Redis URL is not valid: {error}")))
}

fn bad_host() -> StoreError {
    misconfigured("the Redis URL is not valid: write its hosts as HOST:PORT,HOST:PORT")
}
