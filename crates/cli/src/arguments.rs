//! The command line.

use std::path::PathBuf;

use catraca_gateway::verbs::attributes::name_and_value;
use catraca_gateway::verbs::length::Length;
use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand};

use crate::locations::{Locations, SHARED_FLAGS};
use crate::verbs::{ApiKeyVerb, BooksVerb, StoreVerb};

const EXAMPLES: &str = "\
Examples:
  export CATRACA_STORE=redis://cache
  catraca serve --upstream http://127.0.0.1:5000
  catraca explain account=acme plan=growth
  catraca grant api account=acme --quota 600/1m --for 3d --reason 'ticket 4711'
  catraca block api account=spammer --for 1h --reason abuse
  catraca api-key create account=acme plan=growth
  catraca credit wallet account=acme --amount 20 --id pay_1 --books postgres://db/app
  catraca --json held

It exits with 1 if it could not do what was asked, and with 2 for wrong usage.";

/// Serves a Catraca policy as a gateway, and operates its limits, keys and balances
#[derive(Parser)]
#[command(name = "catraca", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pub locations: Locations,
    /// Prints JSON instead of a table
    #[arg(long, global = true, help_heading = SHARED_FLAGS)]
    pub json: bool,
    #[command(subcommand)]
    pub verb: Verb,
}

impl Arguments {
    /// Rejects `--csv` with `--json`. clap does not detect a conflict with a flag that comes before the subcommand.
    pub fn checked(self) -> Result<Self, clap::Error> {
        let is_csv = matches!(&self.verb, Verb::OnBooks(it) if it.prints_csv());
        if is_csv && self.json {
            let cause = "give either --csv or --json\n";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, cause));
        }
        Ok(self)
    }
}

#[derive(Subcommand)]
pub enum Verb {
    /// Validates a policy, and reports the line of any error
    #[command(after_help = "Example:\n  catraca check policy.toml")]
    Check {
        /// The policy file. The default is the value of --policy
        file: Option<PathBuf>,
    },
    /// Puts the policy in front of an API in any language
    #[command(after_help = "Example:\n  catraca serve --upstream http://127.0.0.1:5000 --api-keys")]
    Serve(Box<Serve>),
    /// Creates, lists, updates, rotates and revokes the API keys in the database
    #[command(subcommand)]
    ApiKey(ApiKeyVerb),
    /// Adds a random API key to a key file, and prints it
    #[command(after_help = "Example:\n  catraca new-key --keys keys.toml account=acme plan=growth")]
    NewKey {
        /// The key file, which is created if it does not exist
        #[arg(long, env = "CATRACA_KEYS", value_name = "FILE")]
        keys: PathBuf,
        /// The attributes of the key's caller
        #[arg(value_name = "ATTRIBUTE=VALUE", value_parser = name_and_value)]
        caller: Vec<(String, String)>,
    },
    /// Replays a log against the policy, and reports whom each limit would have refused
    #[command(
        after_help = "Example:\n  zcat access.log.gz | catraca simulate - --policy policy.toml"
    )]
    Simulate {
        /// An access log in the combined format, or JSON lines. `-` is stdin
        log: PathBuf,
    },
    #[command(flatten)]
    OnStore(StoreVerb),
    #[command(flatten)]
    OnBooks(BooksVerb),
    /// Prints a shell completion script
    #[command(after_help = "Example:\n  source <(catraca completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// The flags of `serve`.
#[derive(Args)]
pub struct Serve {
    /// The API behind the gateway: http://…, https://… or unix:PATH. It gets the requests that none of
    /// the policy's `serve.upstreams` covers
    #[arg(long, env = "CATRACA_UPSTREAM", value_name = "URL")]
    pub upstream: Option<String>,
    /// The address that callers connect to. With port 0, the first line on stdout shows the chosen port
    #[arg(
        long,
        env = "CATRACA_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:8080"
    )]
    pub listen: String,
    /// Where health, metrics, the admin API and the console are served. The last two need the token in
    /// CATRACA_ADMIN_TOKEN
    #[arg(long, env = "CATRACA_ADMIN", value_name = "ADDR")]
    pub admin: Option<String>,
    /// Identifies callers by the API keys in the database, which `api-key create` adds to
    #[arg(long, env = "CATRACA_API_KEYS", conflicts_with = "auth_url", value_parser = clap::builder::BoolishValueParser::new())]
    pub api_keys: bool,
    /// Identifies callers by this key file, which `new-key` adds to
    #[arg(
        long,
        env = "CATRACA_KEYS",
        value_name = "FILE",
        conflicts_with = "auth_url"
    )]
    pub keys: Option<PathBuf>,
    /// The URL of an auth service that identifies callers
    #[arg(
        long,
        env = "CATRACA_AUTH_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub auth_url: Option<String>,
    /// How long the answers of --auth-url are cached
    #[arg(
        long,
        env = "CATRACA_AUTH_CACHE",
        value_name = "TIME",
        default_value = "60s"
    )]
    pub auth_cache: Length,
    /// Where events are sent as Standard Webhooks, signed with the secret in CATRACA_WEBHOOK_SECRET
    #[arg(
        long,
        env = "CATRACA_WEBHOOK_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub webhook_url: Option<String>,
    /// Writes a line of JSON for each request to this file, or with `-` to stdout. SIGHUP reopens the file
    #[arg(long, env = "CATRACA_ACCESS_LOG", value_name = "FILE")]
    pub access_log: Option<PathBuf>,
    /// How long a shutdown may take, before it cuts running calls short
    #[arg(
        long,
        env = "CATRACA_DRAIN_TIMEOUT",
        value_name = "TIME",
        default_value = "30s"
    )]
    pub drain_timeout: Length,
    /// Sets a header for --upstream, replacing the caller's. An empty value only removes the caller's
    #[arg(
        long,
        env = "CATRACA_UPSTREAM_HEADER",
        hide_env_values = true,
        value_name = "NAME: VALUE",
        value_delimiter = '\n'
    )]
    pub upstream_header: Vec<String>,
}
