//! Parses a URL as libpq does. sqlx alone accepts only one host, and ignores the settings that it does
//! not know.

use catraca::StoreError;
use catraca_node::warn_of_ignored;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::form_urlencoded;

use crate::error::misconfigured;
use crate::hosts::Hosts;

/// Parses a Postgres URL. No error message contains a value from the URL.
pub(crate) fn parse(url: &str) -> Result<Hosts, StoreError> {
    let Some(("postgres" | "postgresql", rest)) = url.trim().split_once("://") else {
        return Err(misconfigured("a Postgres URL begins with postgres://"));
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = place.split_once('/').unwrap_or((place, ""));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));

    let mut settings = Settings::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        settings.add(&name, &value)?;
    }

    let mut options = Vec::new();
    for host in hosts.split(',') {
        // The URL parser accepts a login or a port only with a host, whereas libpq also accepts them alone.
        let host = host.trim();
        let lacks_host = host.is_empty() && !login.is_empty() || host.starts_with(':');
        let default_host = if lacks_host {
            PgConnectOptions::new().get_host().to_owned()
        } else {
            String::new()
        };
        let default_host =
            form_urlencoded::byte_serialize(default_host.as_bytes()).collect::<String>();
        options.push(settings.options_for(&format!(
            "postgres://{login}{default_host}{host}/{database}"
        ))?);
    }
    Ok(Hosts::new(options, settings.wants_primary))
}

#[derive(Default)]
struct Settings {
    for_sqlx: Vec<(String, String)>,
    wants_primary: bool,
    names_an_authority: bool,
    trusts_the_system: bool,
    requires_channel_binding: bool,
    skips_verification: bool,
}

impl Settings {
    fn add(&mut self, name: &str, value: &str) -> Result<(), StoreError> {
        match (name, value) {
            ("ssl", "true") | ("requiressl", "1") => self.pass_on("sslmode", "require"),
            ("ssl", "false" | "0") => self.pass_on("sslmode", "disable"),
            // This is node-postgres's spelling.
            ("ssl" | "sslmode", "no-verify") => {
                self.skips_verification = true;
                self.pass_on("sslmode", "require");
            }
            ("channel_binding", "require") => self.requires_channel_binding = true,
            ("sslrootcert", "system") => self.trusts_the_system = true,
            ("sslrootcert" | "ssl-root-cert" | "ssl-ca", _) => {
                self.names_an_authority = true;
                self.pass_on(name, value);
            }
            ("target_session_attrs", "read-write" | "primary") => self.wants_primary = true,
            ("host" | "hostaddr" | "port", list) if list.contains(',') => {
                let fix = "list the hosts before the path, as in postgres://one:5432,two:5432/app";
                return Err(refusal(name, fix));
            }
            _ if is_known_to_sqlx(name) => self.pass_on(name, value),
            _ if is_met(name, value) => {}
            _ => match fix_for(&name.to_lowercase()) {
                Some(fix) => return Err(refusal(name, fix)),
                None => warn_of_ignored("postgres", name),
            },
        }
        Ok(())
    }

    fn pass_on(&mut self, name: &str, value: &str) {
        self.for_sqlx.push((name.into(), value.into()));
    }

    /// `url` has one host, and no query.
    fn options_for(&self, url: &str) -> Result<PgConnectOptions, StoreError> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        if self.trusts_the_system {
            query.append_pair("sslmode", "verify-full");
        }
        let query = query.extend_pairs(&self.for_sqlx).finish();
        let options: PgConnectOptions = format!("{url}?{query}")
            .parse()
            .map_err(|error| misconfigured(format!("the Postgres URL is not valid: {error}")))?;

        let names_an_authority =
            self.names_an_authority || std::env::var_os("PGSSLROOTCERT").is_some();
        let options = match options.get_ssl_mode() {
            PgSslMode::VerifyFull => options,
            _ if self.trusts_the_system => {
                return Err(refusal(
                    "sslrootcert=system",
                    "it needs `sslmode=verify-full`",
                ));
            }
            PgSslMode::Disable if self.requires_channel_binding => {
                return Err(refusal(
                    "channel_binding=require",
                    "it needs TLS, so leave `sslmode=disable` out",
                ));
            }
            // sqlx has no channel binding. Verifying the server's name keeps out the same attacker.
            _ if self.requires_channel_binding => options.ssl_mode(PgSslMode::VerifyFull),
            // As in libpq, naming a CA makes `require` verify the certificate against it. sqlx alone
            // would ignore the CA.
            PgSslMode::Require if names_an_authority && !self.skips_verification => {
                options.ssl_mode(PgSslMode::VerifyCa)
            }
            _ => options,
        };

        // PgBouncer refuses `extra_float_digits`. Statement logging is off because statements contain
        // stored responses.
        Ok(options.extra_float_digits(None).disable_statement_logging())
    }
}

fn is_known_to_sqlx(name: &str) -> bool {
    const NAMES: [&str; 15] = [
        "host",
        "hostaddr",
        "port",
        "dbname",
        "user",
        "password",
        "sslmode",
        "ssl-mode",
        "sslcert",
        "ssl-cert",
        "sslkey",
        "ssl-key",
        "options",
        "application_name",
        "statement-cache-capacity",
    ];
    NAMES.contains(&name) || name.starts_with("options[")
}

/// Whether the setting asks for what the store does anyway.
fn is_met(name: &str, value: &str) -> bool {
    matches!(
        (name, value),
        ("channel_binding" | "gssencmode", "disable" | "prefer")
            | ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2")
            | ("ssl_max_protocol_version", "TLSv1.3")
            | ("sslcompression" | "requiressl" | "gssdelegation", "0")
            | ("sslsni", "1")
            | ("sslcertmode", "allow")
            | ("sslnegotiation", "postgres")
            | ("target_session_attrs", "any")
            | ("replication", "false" | "off" | "no" | "0")
            | ("schema", "public")
    )
}

/// The advice to give when refusing the setting, or `None` if it is safe to ignore.
fn fix_for(name: &str) -> Option<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if has(&["ssl", "tls", "channel_binding", "gss", "krb", "requirepeer"]) {
        Some("leave it out, and secure the connection with `sslmode=verify-full`")
    } else if has(&["auth", "scram", "pass", "service"]) {
        Some("leave it out, and give the host, the user and the password in the URL")
    } else if has(&["schema", "search_path"]) {
        Some("give the store a `schema`")
    } else if has(&["target", "replication"]) {
        Some("the store needs an ordinary connection to the primary")
    } else {
        None
    }
}

fn refusal(name: &str, fix: &str) -> StoreError {
    let name = name.escape_debug();
    misconfigured(format!(
        "the store does not support `{name}` in the Postgres URL: {fix}"
    ))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_setting_for_security_or_the_place_of_data_is_honoured_or_refused_by_name() {
        for (query, outcome) in [
            ("ssl=true", "Require"),
            ("sslrootcert=system", "VerifyFull"),
            ("sslmode=require&sslrootcert=ca.pem", "VerifyCa"),
            (
                "sslmode=disable&connect_timeout=5&channel_binding=prefer",
                "Disable",
            ),
            ("sslrootcert=system&sslmode=require", "`sslrootcert=system`"),
            ("sslmode=require&channel_binding=require\n", "VerifyFull"),
            (
                "sslmode=disable&channel_binding=require",
                "`channel_binding=require`",
            ),
            ("ssl=false", "Disable"),
            ("sslmode=no-verify&sslrootcert=ca.pem", "Require"),
            ("gssencmode=require", "`gssencmode`"),
            ("sslcrl=s3cret", "`sslcrl`"),
            ("sslpassword=s3cret", "`sslpassword`"),
            ("require_auth=scram-sha-256", "`require_auth`"),
            ("currentSchema=s3cret", "`currentSchema`"),
            ("target_session_attrs=standby", "`target_session_attrs`"),
            ("host=one,two", "`host`"),
        ] {
            let said = match parse(&format!("postgres://app:s3cret@db/app?{query}")) {
                Ok(hosts) => format!("{:?}", hosts.options[0].get_ssl_mode()),
                Err(error) => error.to_string(),
            };
            assert!(said.contains(outcome), "{query}: {said}");
            assert!(!said.contains("s3cret"), "{query}: {said}");
        }
    }

    #[test]
    fn each_host_of_a_list_has_the_login_and_the_database() {
        let hosts = parse("postgresql://app:a,b@one:5433,two:5434/shop").unwrap();
        let seen = hosts.options.iter().map(|it| {
            let (user, database) = (it.get_username(), it.get_database().unwrap());
            format!("{user}@{}:{}/{database}", it.get_host(), it.get_port())
        });
        assert_eq!(
            seen.collect::<Vec<_>>(),
            ["app@one:5433/shop", "app@two:5434/shop"]
        );
    }
}
