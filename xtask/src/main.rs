//! `cargo xtask`: every chore of this workspace.

mod conformance;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};
use xtask::{Server, Servers, install_missing};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Chore {
    /// Runs every test and doctest, on disposable servers unless CATRACA_TEST_* variables name others
    Test {
        /// Only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Prints the table of conformance cases by store
    Conformance {
        /// The default is all
        stores: Vec<conformance::Store>,
    },
    /// Measures Catraca beside its peers, and writes target/compare.json and the chart in docs/
    Compare {
        /// Only the rows whose names contain one of these, and then nothing is written
        filters: Vec<String>,
    },
    /// Takes the other measurements: growth, latency, http, soak or stress
    Measure { what: String },
    /// Breaks servers and services under load, and audits what was admitted and executed
    Chaos {
        /// See `cargo xtask chaos -- --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Runs a command while disposable servers are up, with their URLs in the CATRACA_TEST_* variables
    WithServers {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Checks formatting, clippy and the API documentation
    Lint,
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match Chore::parse() {
        Chore::Test { filters } => test(&shell, &filters),
        Chore::Conformance { stores } => conformance::run(&shell, &stores),
        Chore::WithServers { command } => {
            let servers = Servers::start(&Server::ALL)?;
            Ok(shell.cmd(&command[0]).args(&command[1..]).envs(servers.variables.clone()).run()?)
        }
        Chore::Compare { filters } => {
            Ok(cmd!(shell, "cargo run --release -p catraca-benches -- compare {filters...}").run()?)
        }
        Chore::Measure { what } => Ok(cmd!(shell, "cargo run --release -p catraca-benches -- {what}").run()?),
        Chore::Chaos { arguments } => {
            install_missing(&["redis-server", "redis-cli", "initdb", "openssl", "pgrep"])?;
            cmd!(shell, "cargo build --workspace --all-features --bins").run()?;
            Ok(cmd!(shell, "cargo run --quiet --all-features --bin chaos -- {arguments...}").run()?)
        }
        Chore::Lint => lint(&shell),
    }
}

fn test(shell: &Shell, filters: &[String]) -> Result<()> {
    // Tests that break a server start their own, even if the shared ones are elsewhere.
    install_missing(&["redis-server", "redis-cli", "initdb", "openssl", "pgrep"])?;
    let servers = Servers::start(&Server::ALL)?;
    let tests =
        cmd!(shell, "cargo test --workspace --all-features --locked --no-fail-fast -- --include-ignored {filters...}");
    Ok(tests.envs(servers.variables.clone()).run()?)
}

fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets --all-features --locked -- -D warnings").run()?;
    Ok(cmd!(shell, "cargo doc --workspace --lib --all-features --no-deps --locked")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?)
}
