//! The subcommands that the CLI shares with the admin port, grouped by what each needs to open.

use catraca_gateway::verbs::{api_keys, balances, held_keys, limits, reports};
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum StoreVerb {
    Explain(limits::Explain),
    Reset(limits::Reset),
    Grant(limits::GrantQuota),
    Block(limits::Block),
    Revoke(limits::Revoke),
    Grants(limits::Grants),
    Held(held_keys::Held),
    Forget(held_keys::Forget),
    Resolve(held_keys::Resolve),
}

#[derive(Subcommand)]
pub enum BooksVerb {
    Credit(balances::Credit),
    Debit(balances::Debit),
    Balance(balances::Balance),
    Settle(balances::Settle),
    Release(balances::Release),
    Refund(balances::Refund),
    Journal(WithCsv<reports::Journal>),
    Spend(reports::Spending),
    Statement(WithCsv<reports::Statements>),
}

#[derive(Subcommand)]
pub enum ApiKeyVerb {
    Create(api_keys::CreateKey),
    List(api_keys::ListKeys),
    Update(api_keys::UpdateKeys),
    Rotate(api_keys::RotateKey),
    Revoke(api_keys::RevokeKey),
}

#[derive(Args)]
pub struct WithCsv<V: Args> {
    #[command(flatten)]
    pub verb: V,
    /// Prints CSV, for a spreadsheet
    #[arg(long)]
    pub csv: bool,
}

impl StoreVerb {
    /// Whether the command works on idempotency keys rather than limits.
    pub fn is_on_keys(&self) -> bool {
        matches!(self, Self::Held(_) | Self::Forget(_) | Self::Resolve(_))
    }

    /// Whether the command also reads or changes the books, if the policy has a balance.
    pub fn uses_books(&self) -> bool {
        matches!(self, Self::Explain(_) | Self::Forget(_))
    }
}

impl BooksVerb {
    pub fn prints_csv(&self) -> bool {
        matches!(
            self,
            Self::Journal(WithCsv { csv: true, .. }) | Self::Statement(WithCsv { csv: true, .. })
        )
    }
}
