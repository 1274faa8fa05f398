//! Today's gateway keeps books in a store that a release then opens.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::Service;

use super::release::Builds;
use super::request::send;

const POLICY: &str = "price.all.call = '1'\nbalance.credit = { by = [], overdraft = '1' }";

/// Has one call use up an account. `place` has the flags that name the store.
pub fn open(builds: &Builds, place: &[&str], folder: &Path) -> Result<()> {
    ensure!(
        call(builds, place, folder)? == 200,
        "the account's one call was refused"
    );
    Ok(())
}

/// Once the release has used that store.
pub fn check(builds: &Builds, place: &[&str], folder: &Path) -> Result<()> {
    ensure!(
        call(builds, place, folder)? == 402,
        "the books have forgotten a charge"
    );
    Ok(())
}

/// Returns the status of a priced call through a new gateway.
fn call(builds: &Builds, place: &[&str], folder: &Path) -> Result<u16> {
    let policy = folder.join("prices.toml");
    std::fs::write(&policy, POLICY)?;
    let upstream = Service::start(&mut Command::new(builds.new.join("lookups")))?;
    let mut command = Command::new(builds.new.join("catraca"));
    command
        .args(["serve", "--upstream", &upstream.url])
        .args(place);
    let gateway = Service::start(command.arg("--policy").arg(policy))?;

    let headers = ["Host: api", "Authorization: Bearer live.standard.acme.k1"];
    let (status, _) = send(&gateway, "GET /v1/saldo", &headers, "")?.whole()?;
    gateway.process.stop("TERM");
    Ok(status)
}
