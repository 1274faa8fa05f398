//! The two promises, tried on each release: its programs work on today's crates, and its processes
//! share a store with today's.

mod books;
mod inference;
mod lookups;
mod release;
mod request;

use anyhow::{Context, Result};
use xshell::Shell;
use xtask::{Server, Servers, install_servers};

use self::release::Builds;

/// The commit of each release, and whether it has the example `inference` and the command.
const RELEASES: [(&str, bool); 2] = [("4825132", false), ("5439208", true)];

pub fn run(shell: &Shell) -> Result<()> {
    install_servers()?;
    for (commit, has_inference) in RELEASES {
        let builds = Builds::of(shell, commit, has_inference)?;
        let servers = Servers::start(&Server::ALL)?;
        builds.test_on_todays_crates(shell, &servers)?;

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
            let disagreement = || format!("{commit} and today's code disagree on {name}");
            let namespace = format!("upgrade-{commit}-{name}-{}", std::process::id());
            let place = ["--store", &url, "--namespace", &namespace];

            let keeps_books = !url.starts_with("redis");
            if keeps_books {
                books::open(&builds, &place, files.path())?;
            }
            lookups::share(&builds, &place).with_context(disagreement)?;
            println!("ok   {commit} shares limits and keys on {name}");
            if has_inference {
                inference::share(&builds, &place).with_context(disagreement)?;
                println!("ok   {commit} shares slots, usage, grants and sealed keys on {name}");
            }
            if keeps_books {
                books::check(&builds, &place, files.path()).with_context(disagreement)?;
                println!("ok   {commit} has done so beside today's books on {name}");
            }
        }
    }
    Ok(())
}
