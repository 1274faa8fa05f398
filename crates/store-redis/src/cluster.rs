//! Asking a cluster which primary holds each slot.

use std::time::Duration;

use catraca::{StoreError, StoreErrorKind};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Value, from_redis_value_ref};

use crate::dialer::{Address, Dialer};
use crate::error::{classify, in_time, most_telling};
use crate::routes::Shard;

/// Each node is asked this long after the one before it, unless there is an answer by then.
const HEAD_START: Duration = Duration::from_millis(50);

pub(crate) struct Cluster {
    dialer: Dialer,
    seeds: Vec<Address>,
    /// The primaries and replicas of the latest answer.
    members: Vec<Address>,
    /// Moves on with each question, so that a node with an old view is not always the first to be asked.
    turn: usize,
}

impl Cluster {
    pub fn new(dialer: Dialer, seeds: Vec<Address>) -> Self {
        Self {
            dialer,
            seeds,
            members: Vec::new(),
            turn: 0,
        }
    }

    pub async fn shards(&mut self) -> Result<Vec<Shard>, StoreError> {
        let mut nodes = self.seeds.clone();
        let others = self
            .members
            .iter()
            .filter(|member| !self.seeds.contains(member));
        nodes.extend(others.cloned());

        let first = self.turn % nodes.len();
        nodes.rotate_left(first);
        self.turn += 1;

        let mut questions: FuturesUnordered<_> = (0..)
            .zip(&nodes)
            .map(|(place, node)| ask(&self.dialer, node, HEAD_START * place))
            .collect();

        let mut errors = Vec::new();
        while let Some(answer) = questions.next().await {
            match answer {
                Ok(View { shards, members }) => {
                    self.members = members;
                    return Ok(shards);
                }
                Err(error) => errors.push(error),
            }
        }
        Err(most_telling(errors))
    }
}

/// The cluster as one node sees it.
#[derive(Default)]
struct View {
    shards: Vec<Shard>,
    members: Vec<Address>,
}

async fn ask(dialer: &Dialer, node: &Address, delay: Duration) -> Result<View, StoreError> {
    tokio::time::sleep(delay).await;
    let ranges: Vec<Vec<Value>> = in_time(async {
        let mut connection = dialer.connect(node).await?;
        connection
            .ask(redis::cmd("CLUSTER").arg("SLOTS"))
            .await
            .map_err(classify)
    })
    .await?;

    let mut view = View::default();
    for (shard, members) in ranges.iter().filter_map(|range| read_range(range, node)) {
        view.shards.push(shard);
        for member in members {
            if !view.members.contains(&member) {
                view.members.push(member);
            }
        }
    }

    if view.shards.is_empty() {
        let message = "the Redis Cluster has not formed: no node holds a slot";
        return Err(StoreError::new(StoreErrorKind::Unavailable, message));
    }
    Ok(view)
}

/// A range is its first and last slot, its primary, and then its replicas.
fn read_range(range: &[Value], asked: &Address) -> Option<(Shard, Vec<Address>)> {
    let [first, last, members @ ..] = range else {
        return None;
    };
    let members = members.iter().map(|member| read_member(member, asked));
    let members: Vec<_> = members.collect::<Option<_>>()?;

    let shard = Shard {
        slots: from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?,
        primary: members.first()?.clone(),
    };
    Some((shard, members))
}

/// A member without a host is on the host that was asked.
fn read_member(member: &Value, asked: &Address) -> Option<Address> {
    let [host, port, ..] = member.as_sequence()? else {
        return None;
    };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    let host = host.as_deref().filter(|host| !host.is_empty());
    Some(Address::new(
        host.unwrap_or(&asked.host),
        from_redis_value_ref(port).ok()?,
    ))
}
