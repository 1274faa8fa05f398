//! Today's API against that of a revision.

use anyhow::{Context, Result};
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

    // A crate that the revision lacks has nothing to break, and the tool stops at it.
    let added = crates_added_since(shell, revision)?;
    let excluded = added.iter().map(|name| format!("--exclude={name}"));

    // No version number allows a break.
    Ok(cmd!(
        shell,
        "cargo semver-checks --workspace {excluded...} --release-type minor --baseline-rev {revision}"
    )
    .run()?)
}

fn crates_added_since(shell: &Shell, revision: &str) -> Result<Vec<String>> {
    let manifests = cmd!(
        shell,
        "git diff --name-only --no-renames --diff-filter=A {revision} -- 'crates/*/Cargo.toml'"
    )
    .read()?;

    let mut names = Vec::new();
    for path in manifests.lines() {
        let manifest = shell.read_file(path)?;
        let name = manifest
            .lines()
            .find_map(|line| line.strip_prefix("name = "))
            .with_context(|| format!("{path} names no package"))?;
        names.push(name.trim_matches('"').to_owned());
    }
    Ok(names)
}
