//! Today's API against that of a revision.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::crates::{Crate, published};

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

    // A crate that the revision lacks has nothing to break, and the tool stops at it.
    let added = crates_added_since(shell, revision)?;
    let excluded = added.iter().map(|name| format!("--exclude={name}"));

    // Otherwise the tool builds every dependency anew for each crate, and again for its baseline.
    let builds = shell.current_dir().join("target/semver-checks/builds");
    let _shared = shell.push_env("CARGO_BUILD_BUILD_DIR", builds);

    // No version number allows a break.
    Ok(cmd!(
        shell,
        "cargo semver-checks --workspace {excluded...} --release-type minor --baseline-rev {revision}"
    )
    .run()?)
}

fn crates_added_since(shell: &Shell, revision: &str) -> Result<Vec<String>> {
    let mut added = Vec::new();
    for Crate { name, manifest, .. } in published(shell)? {
        let in_revision = cmd!(shell, "git ls-tree {revision} -- {manifest}").read()?;
        if in_revision.is_empty() {
            added.push(name);
        }
    }
    Ok(added)
}
