//! One step of a scan, on a connection of its own. It walks one primary after another, in the order of their addresses.

use catraca::StoreError;
use catraca_core::__private::bad_cursor;
use catraca_core::{CellKey, Namespace, Scan, Scanned};
use catraca_node::Driver;
use redis::{RedisResult, Value};

use crate::connection::Connection;
use crate::error::{classify, in_time};
use crate::request::cell_in_name;
use crate::routes::Routes;

const KEYS: u32 = 2000;

/// Its cursor is a primary's address, and that primary's own cursor.
pub(crate) async fn step(
    routes: &Routes,
    namespace: &Namespace,
    scan: &Scan,
) -> Result<Scanned, StoreError> {
    // It fails if no primary is known yet.
    routes.node_of(0)?;
    let mut nodes = routes.nodes();
    nodes.sort_by_key(|node| node.driver().address.to_string());
    let addresses: Vec<_> = nodes
        .iter()
        .map(|node| node.driver().address.to_string())
        .collect();

    let read = |cursor: &str| {
        let (address, position) = cursor.rsplit_once('/')?;
        Some((
            addresses.iter().position(|it| it == address)?,
            position.parse::<u64>().ok()?,
        ))
    };
    let (place, position) = scan
        .cursor()
        .map_or(Some((0, 0)), read)
        .ok_or_else(bad_cursor)?;

    let found = in_time(async {
        let mut connection = nodes[place].driver().connect().await?;
        find(&mut connection, position, scan.prefix())
            .await
            .map_err(classify)
    });
    let Found {
        cells,
        examined,
        position,
    } = found.await?;
    let next = match position {
        0 => addresses.get(place + 1).map(|next| format!("{next}/0")),
        _ => Some(format!("{}/{position}", addresses[place])),
    };
    Ok(scan.answer(namespace, cells, examined, next))
}

struct Found {
    cells: Vec<(CellKey, Vec<u8>)>,
    examined: u64,
    position: u64,
}

async fn find(connection: &mut Connection, position: u64, prefix: &[u8]) -> RedisResult<Found> {
    let mut command = redis::cmd("SCAN");
    command.arg((
        position,
        "MATCH",
        "catraca:*",
        "COUNT",
        KEYS,
        "TYPE",
        "string",
    ));
    let (position, names): (u64, Vec<Vec<u8>>) = connection.ask(&command).await?;
    let examined = names.len() as u64;

    // Only the beginning of each is read, since it may be a large response.
    let beginnings = get_ranges(connection, &names, prefix.len() as i64 - 1).await?;
    let pairs = names.into_iter().zip(beginnings);
    let wanted: Vec<_> = pairs
        .filter(|(_, start)| start == prefix)
        .map(|(name, _)| name)
        .collect();

    let values = get_ranges(connection, &wanted, -1).await?;
    let cells = wanted
        .iter()
        .zip(values)
        .filter_map(|(name, value)| Some((cell_in_name(name)?, value)));
    Ok(Found {
        cells: cells.collect(),
        examined,
        position,
    })
}

/// Each value up to the byte at `last`.
async fn get_ranges(
    connection: &mut Connection,
    names: &[Vec<u8>],
    last: i64,
) -> RedisResult<Vec<Vec<u8>>> {
    let command = |name| redis::cmd("GETRANGE").arg((name, 0, last)).clone();
    let commands: Vec<_> = names.iter().map(command).collect();
    let replies = connection.send(&commands).await?.into_iter();
    replies
        .map(|reply: Value| Ok(redis::from_redis_value(reply.extract_error()?)?))
        .collect()
}
