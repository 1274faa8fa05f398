//! The crates of this workspace, as Cargo lists them.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// Each crate that users get, with its features.
pub fn published(shell: &Shell) -> Result<Vec<(String, Vec<String>)>> {
    let metadata: Value = cmd!(shell, "cargo metadata --no-deps --format-version 1")
        .read()?
        .parse()?;
    let describe = |package: &Value| {
        let features = package["features"]
            .as_object()?
            .keys()
            .filter(|feature| *feature != "default");
        Some((
            package["name"].as_str()?.to_owned(),
            features.cloned().collect(),
        ))
    };
    let packages = metadata["packages"]
        .as_array()
        .context("cargo lists no packages")?;
    let crates = packages
        .iter()
        .filter(|package| package["publish"].is_null())
        .map(describe);
    crates
        .collect::<Option<_>>()
        .context("a package has no name or features")
}
