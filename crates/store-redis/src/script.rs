//! The three scripts, and calling one.

use std::sync::{Arc, LazyLock};

use catraca::Clock;
use redis::aio::ConnectionLike;
use redis::{ErrorKind, RedisResult, ServerErrorKind};

use crate::wire::Call;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Script {
    Counters,
    Claim,
    /// The same as `Claim`, but allowed on a full server, so that work that has begun can always be recorded.
    Settle,
}

macro_rules! lua {
    ($first_line:literal, $($part:expr),+) => {
        concat!($first_line, include_str!("lua/prelude.lua"), $($part,)+ include_str!("lua/batch.lua"))
    };
}

const SOURCES: [&str; 3] = [
    lua!(
        "",
        include_str!("lua/pace.lua"),
        "function define_general()\n",
        include_str!("lua/load.lua"),
        include_str!("lua/counter.lua"),
        include_str!("lua/check.lua"),
        "end\n"
    ),
    lua!(
        "",
        include_str!("lua/load.lua"),
        include_str!("lua/key.lua")
    ),
    lua!(
        "#!lua flags=allow-oom\n",
        include_str!("lua/load.lua"),
        include_str!("lua/key.lua")
    ),
];
static HASHES: LazyLock<[String; 3]> =
    LazyLock::new(|| SOURCES.map(|source| redis::Script::new(source).get_hash().into()));

/// What every script call is told.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub clock: Option<Arc<dyn Clock>>,
    pub allow_eviction: bool,
}

impl Script {
    pub const ALL: [Self; 3] = [Self::Counters, Self::Claim, Self::Settle];

    /// Returns a reply for each call.
    pub async fn run(
        self,
        connection: &mut impl ConnectionLike,
        settings: &Settings,
        calls: &[&Call],
    ) -> RedisResult<Vec<Vec<u8>>> {
        let command = |name, script: &str| {
            let now = settings
                .clock
                .as_ref()
                .map_or(-1.0, |clock| clock.now().as_unix_micros() as f64);
            let mut command =
                redis::Cmd::with_capacity(4 + calls.len() * 3, 80 + calls.len() * 160);
            command
                .arg(name)
                .arg(script)
                .arg(calls.iter().map(|call| call.keys.len()).sum::<usize>());
            calls
                .iter()
                .flat_map(|call| &call.keys)
                .for_each(|key| _ = command.arg(&key[..]));
            command.arg([&now.to_le_bytes()[..], &[settings.allow_eviction.into()]].concat());
            calls.iter().for_each(|call| _ = command.arg(&call.request));
            command
        };
        match command("EVALSHA", &HASHES[self as usize])
            .query_async(connection)
            .await
        {
            // Each node forgets its scripts at a restart. EVAL teaches the one node that is asked.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                command("EVAL", SOURCES[self as usize])
                    .query_async(connection)
                    .await
            }
            result => result,
        }
    }
}
