//! Today's API against that of a revision.

use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(shell: &Shell, revision: &str) -> Result<()> {
    if cmd!(shell, "cargo semver-checks --version")
        .quiet()
        .ignore_stderr()
        .read()
        .is_err()
    {
        eprintln!("Missing: cargo-semver-checks. Installing it with cargo.");
        cmd!(shell, "cargo install --locked cargo-semver-checks").run()?;
    }
    // No version number allows a break.
    Ok(cmd!(
        shell,
        "cargo semver-checks --workspace --release-type minor --baseline-rev {revision}"
    )
    .run()?)
}
