//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::caller::Attribute;

const EXAMPLES: &str = "\
Examples:
  export CATRACA_STORE=redis://cache CATRACA_POLICY=policy.toml
  catraca explain account=acme plan=growth
  catraca grant api account=acme --quota 600/1m --for 3d --reason 'ticket 4711'
  catraca block api account=spammer --for 1h --reason abuse
  catraca --json held

It exits with 1 if it could not do what was asked, and with 2 for wrong usage.";

/// Operates a Catraca policy's limits and keys on their store
#[derive(Parser)]
#[command(name = "catraca", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pub place: Place,
    /// Prints JSON in place of a table
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub verb: Verb,
}

/// What the service itself was started with.
#[derive(Args)]
pub struct Place {
    /// sqlite:PATH, redis://…, redis+cluster://…, redis+sentinel://… or postgres://…
    #[arg(
        long,
        global = true,
        env = "CATRACA_STORE",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub store: Option<String>,
    /// The namespace of the service
    #[arg(
        long,
        global = true,
        env = "CATRACA_NAMESPACE",
        value_name = "NAME",
        default_value = ""
    )]
    pub namespace: String,
    /// The policy of the service
    #[arg(long, global = true, env = "CATRACA_POLICY", value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The key ring of the service: a key of 64 hex digits on each line
    #[arg(
        long,
        global = true,
        env = "CATRACA_SEAL_KEYS",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub seal_keys: Option<PathBuf>,
    /// The certificates to trust for Redis, in PEM, in place of the system's
    #[arg(long, global = true, env = "CATRACA_REDIS_CA", value_name = "FILE")]
    pub redis_ca: Option<PathBuf>,
    /// The client certificate to show Redis, in PEM
    #[arg(
        long,
        global = true,
        env = "CATRACA_REDIS_CERT",
        value_name = "FILE",
        requires = "redis_key"
    )]
    pub redis_cert: Option<PathBuf>,
    /// The private key of that certificate, in PEM
    #[arg(
        long,
        global = true,
        env = "CATRACA_REDIS_KEY",
        value_name = "FILE",
        requires = "redis_cert"
    )]
    pub redis_key: Option<PathBuf>,
    /// The schema of the tables on Postgres, if the service names one
    #[arg(long, global = true, env = "CATRACA_SCHEMA", value_name = "NAME")]
    pub schema: Option<String>,
    /// What comes before their names, if the service has changed it
    #[arg(long, global = true, env = "CATRACA_TABLE_PREFIX", value_name = "TEXT")]
    pub table_prefix: Option<String>,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Validates a policy, and names the line of any fault
    #[command(after_help = "Example:\n  catraca check policy.toml")]
    Check { file: PathBuf },
    /// Plays a log against the policy, and says whom each limit would have refused
    #[command(
        after_help = "Example:\n  zcat access.log.gz | catraca simulate - --policy policy.toml"
    )]
    Simulate {
        /// An access log in the combined format, or JSON lines. `-` is stdin
        log: PathBuf,
    },
    #[command(flatten)]
    OnStore(StoreVerb),
    /// Prints a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(catraca completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum StoreVerb {
    /// Shows each limit as it stands for a caller
    #[command(
        after_help = "Example:\n  catraca explain account=acme plan=growth ip=203.0.113.9 body.model=large"
    )]
    Explain {
        /// The caller's attributes, named as in the policy
        #[arg(value_name = "ATTRIBUTE=VALUE")]
        caller: Vec<Attribute>,
    },
    /// Forgets what a subject has used of a limit
    #[command(
        after_help = "Example:\n  catraca reset login ip=203.0.113.9 body.email=a@example.com"
    )]
    Reset(Subject),
    /// Gives a subject another quota for a time
    #[command(
        after_help = "Example:\n  catraca grant api account=acme --quota 600/1m --for 3d --reason 'ticket 4711'"
    )]
    Grant {
        #[command(flatten)]
        subject: Subject,
        /// Such as 600/1m, a bare number for a concurrent limit, or off
        #[arg(long)]
        quota: String,
        #[command(flatten)]
        term: Term,
    },
    /// Refuses a subject for a time
    #[command(after_help = "Example:\n  catraca block api account=spammer --for 1h --reason abuse")]
    Block {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        term: Term,
    },
    /// Ends a subject's grant or block
    #[command(after_help = "Example:\n  catraca revoke api account=spammer")]
    Revoke(Subject),
    /// Lists the grants and blocks in force
    Grants,
    /// Lists the idempotency keys whose outcome is unknown
    Held,
    /// Says that a held key's effect did not happen, so that a retry runs
    Forget {
        /// As `held` lists it
        id: String,
    },
    /// Says that a held key's effect did happen, and gives the response that a retry gets
    #[command(
        after_help = "Example:\n  catraca resolve ID --status 201 --body '{\"id\":\"ch_1\"}'"
    )]
    Resolve {
        /// As `held` lists it
        id: String,
        /// The response's status
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(200..600))]
        status: u16,
        /// The response's body. If it is JSON, its Content-Type says so
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        body: String,
    },
}

#[derive(Args)]
pub struct Subject {
    /// The limit's name
    pub rule: String,
    /// The attributes that it counts by
    #[arg(value_name = "ATTRIBUTE=VALUE")]
    pub caller: Vec<Attribute>,
}

#[derive(Args)]
pub struct Term {
    /// How long it lasts, such as 15m, 12h or 3d
    #[arg(long = "for", value_name = "TIME", value_parser = length)]
    pub length: std::time::Duration,
    /// Why, for whoever lists it. It is stored in clear, and never shown to the caller
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
}

fn length(text: &str) -> Result<std::time::Duration, &'static str> {
    let span = text.trim().parse::<jiff::Span>().ok();
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let length = span.and_then(|span| span.to_duration(days).ok()?.try_into().ok());
    length.ok_or("give a length of time in weeks or shorter units, such as 15m, 12h or 3d")
}

impl StoreVerb {
    /// The caller that it names, if any.
    pub fn caller(&self) -> &[Attribute] {
        match self {
            Self::Explain { caller } => caller,
            Self::Reset(subject)
            | Self::Revoke(subject)
            | Self::Grant { subject, .. }
            | Self::Block { subject, .. } => &subject.caller,
            Self::Grants | Self::Held | Self::Forget { .. } | Self::Resolve { .. } => &[],
        }
    }
}
