//! The two promises, tried on the last release: its programs work on today's crates, and its processes share a store
//! with today's.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};
use xtask::{Server, Servers, Service, install_servers};

const RELEASE: &str = "4825132";
/// What the policy of `lookups` allows a test key in a minute.
const QUOTA: usize = 60;

pub fn run(shell: &Shell) -> Result<()> {
    let root = shell.current_dir().canonicalize()?;
    let folder = root.join("target/upgrade");
    let _target = shell.push_env("CARGO_TARGET_DIR", folder.join("target"));

    let as_released = folder.join("as-released");
    unpack_release(shell, &as_released)?;
    let old = build_lookups(shell, &as_released)?;

    let on_todays_crates = folder.join("on-todays-crates");
    unpack_release(shell, &on_todays_crates)?;
    use_todays_crates(shell, &on_todays_crates, &root)?;
    let new = build_lookups(shell, &on_todays_crates)?;

    install_servers()?;
    let servers = Servers::start(&Server::ALL)?;
    let manifest = on_todays_crates.join("Cargo.toml");
    let tests = cmd!(
        shell,
        "cargo test --manifest-path {manifest} --package catraca-examples -- --include-ignored"
    );
    tests.envs(servers.variables.clone()).run()?;

    let files = tempfile::tempdir()?;
    let sqlite = format!("sqlite:{}", files.path().join("shared.db").display());
    let stores = [
        ("SQLite", sqlite),
        ("Redis", servers.url(Server::Redis)),
        ("Redis Cluster", servers.url(Server::Cluster)),
        ("Postgres", servers.url(Server::Postgres)),
        ("PgBouncer", servers.url(Server::PgBouncer)),
    ];
    for (name, url) in stores {
        share(&old, &new, &url).with_context(|| format!("the releases disagree on {name}"))?;
        println!("ok   an old and a new process share limits and keys on {name}");
    }
    Ok(())
}

fn unpack_release(shell: &Shell, folder: &Path) -> Result<()> {
    let archive = cmd!(shell, "git archive {RELEASE}").output()?.stdout;
    shell.remove_path(folder)?;
    shell.create_dir(folder)?;
    Ok(cmd!(shell, "tar -x -C {folder}").stdin(archive).run()?)
}

/// Leaves the release's examples as they are, and changes only where their dependencies are found.
fn use_todays_crates(shell: &Shell, release: &Path, root: &Path) -> Result<()> {
    let manifest = release.join("Cargo.toml");
    let todays_crates = format!("path = \"{}/crates/", root.display());
    let text = shell
        .read_file(&manifest)?
        .replace("\"crates/*\", ", "")
        .replace("\"benches\", ", "")
        .replace(", version = \"=0.1.0\"", "")
        .replace("path = \"crates/", &todays_crates);
    ensure!(
        text.contains(&todays_crates),
        "the release's manifest has no paths to replace"
    );
    Ok(shell.write_file(manifest, text)?)
}

/// Builds all examples, and returns a copy of `lookups` that the next build does not replace.
fn build_lookups(shell: &Shell, release: &Path) -> Result<PathBuf> {
    let manifest = release.join("Cargo.toml");
    cmd!(
        shell,
        "cargo build --manifest-path {manifest} --package catraca-examples --bins"
    )
    .run()?;
    let copy = release.join("lookups");
    shell.copy_file(release.join("../target/debug/lookups"), &copy)?;
    Ok(copy)
}

fn share(old: &Path, new: &Path, store: &str) -> Result<()> {
    let namespace = format!("upgrade-{}", std::process::id());
    let start = |program| {
        Service::start(Command::new(program).args(["--store", store, "--namespace", &namespace]))
    };
    let services = [start(old)?, start(new)?];

    let mut admitted = 0;
    for service in services.iter().cycle().take(QUOTA + 20) {
        let (status, _) = post(service, "test.standard.acme.k1", None)?;
        ensure!(matches!(status, 200 | 429), "a request got {status}");
        admitted += usize::from(status == 200);
    }
    ensure!(admitted == QUOTA, "{admitted} passed a limit of {QUOTA}");

    let [old, new] = &services;
    for (key, first, second) in [("from-the-old", old, new), ("from-the-new", new, old)] {
        let answer = post(first, "live.standard.acme.k1", Some(key))?;
        let retry = post(second, "live.standard.acme.k1", Some(key))?;
        ensure!(
            answer.0 == 200 && retry == answer,
            "the key {key} got {answer:?}, and its retry {retry:?}"
        );
    }
    Ok(())
}

/// The status and body of a lookup. Each lookup that runs has an id of its own in its body.
fn post(service: &Service, token: &str, key: Option<&str>) -> Result<(u16, String)> {
    let mut request = format!("POST /v1/fipe HTTP/1.0\r\nAuthorization: Bearer {token}\r\n");
    if let Some(key) = key {
        request += &format!("Idempotency-Key: {key}\r\n");
    }
    request += "Content-Length: 0\r\n\r\n";

    let mut stream = TcpStream::connect(service.url.trim_start_matches("http://"))?;
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;

    let (head, body) = response.split_once("\r\n\r\n").context("no response")?;
    let status = head.split(' ').nth(1).context("no status")?.parse()?;
    Ok((status, body.to_owned()))
}
