//! An operation whose counters are in several slots of a cluster. They are charged in turn, and refunded if a later one
//! refuses. A fault in between overcharges, and nothing over-admits.

use catraca::{Decision, LimitStatus, StoreError, StoreErrorKind, Verdict};
use catraca_core::__private::{CounterAction, Demand, Level, Reply, Work};
use catraca_core::BoundOp;

use crate::cluster::Cluster;
use crate::wire::Call;

/// The demands in one slot, with their places in the operation.
type Part = Vec<(usize, Demand)>;

pub(crate) async fn execute(cluster: &Cluster, op: &BoundOp) -> Result<Reply, StoreError> {
    let Work::Counters(demands, action) = op.work() else {
        return cluster.call(Call::whole(op)).await;
    };
    let mut parts = Vec::<Part>::new();
    for (index, demand) in demands.iter().copied().enumerate() {
        match parts
            .iter_mut()
            .find(|part| op.groups()[part[0].0] == op.groups()[index])
        {
            Some(part) => part.push((index, demand)),
            None => parts.push(vec![(index, demand)]),
        }
    }
    // The smallest limit is the likeliest to refuse, and a shadow limit never does.
    parts.sort_by_key(|part| {
        part.iter()
            .map(|(_, demand)| (demand.shadow, demand.rate.limit()))
            .min()
    });

    let slots = Slots { cluster, op };
    match action {
        CounterAction::Check { .. } | CounterAction::Peek { .. } if parts.len() <= 1 => {
            cluster.call(Call::whole(op)).await
        }
        CounterAction::Check { valid } => {
            slots
                .decide(
                    &parts,
                    action,
                    &CounterAction::Peek {
                        valid: *valid,
                        as_of: Default::default(),
                    },
                )
                .await
        }
        CounterAction::Peek { .. } => slots.decide(&parts, action, action).await,
        CounterAction::Reset | CounterAction::Refund(_) => {
            for part in &parts {
                let action = match action {
                    CounterAction::Refund(stamps) => CounterAction::Refund(
                        part.iter().map(|(index, _)| stamps[*index]).collect(),
                    ),
                    _ => CounterAction::Reset,
                };
                slots.adjust(part, &action).await?;
            }
            Ok(Reply::Adjusted)
        }
    }
}

struct Slots<'a> {
    cluster: &'a Cluster,
    op: &'a BoundOp,
}

impl Slots<'_> {
    async fn adjust(&self, part: &Part, action: &CounterAction) -> Result<(), StoreError> {
        let Some((first, _)) = part.first() else {
            return Ok(());
        };
        let call =
            Call::counters(self.op, part.iter().copied(), action).marked(self.op.groups()[*first]);
        self.cluster.call(call).await.map(drop)
    }

    async fn ask(&self, part: &Part, action: &CounterAction) -> Result<Reply, StoreError> {
        match self
            .cluster
            .call(Call::counters(self.op, part.iter().copied(), action))
            .await
        {
            Err(_) if part.iter().all(|(_, demand)| demand.shadow) => {
                let unchecked = |(_, demand): &(_, _)| {
                    LimitStatus::new(demand, Verdict::Unchecked, Level::default(), None)
                };
                Ok(Reply::Decided(Decision::of(
                    Default::default(),
                    part.iter().map(unchecked),
                )))
            }
            reply => reply,
        }
    }

    async fn decide(
        &self,
        parts: &[Part],
        action: &CounterAction,
        peek: &CounterAction,
    ) -> Result<Reply, StoreError> {
        let (mut decisions, mut stopped) = (Vec::<Decision>::new(), None);
        for part in parts {
            let passing = decisions.iter().all(Decision::is_allowed);
            match self.ask(part, if passing { action } else { peek }).await {
                Ok(Reply::Decided(decision)) => decisions.push(decision),
                other => {
                    stopped = Some(other);
                    break;
                }
            }
        }
        let refused = !decisions.iter().all(Decision::is_allowed);
        if refused || stopped.is_some() {
            for (part, decision) in parts.iter().zip(&mut decisions) {
                let charged = part
                    .iter()
                    .zip(decision.limits())
                    .filter_map(|(demand, status)| Some((*demand, status.stamp()?)));
                let (charged, stamps): (Part, Vec<_>) = charged.unzip();
                // If this fails the charge stands, and so does the refusal.
                if !charged.is_empty()
                    && self
                        .adjust(&charged, &CounterAction::Refund(stamps))
                        .await
                        .is_ok()
                    && let Ok(Reply::Decided(restored)) = self.ask(part, peek).await
                {
                    *decision = restored;
                }
            }
        }
        match stopped {
            // One slot has refused, so the failure of another must not let the check fail open.
            Some(Err(error)) if refused => Err(StoreError::new(
                StoreErrorKind::Overloaded,
                "a part of the cluster is down",
            )
            .with_source(error)),
            Some(reply) => reply,
            None => {
                let mut limits: Vec<_> = parts
                    .iter()
                    .zip(&decisions)
                    .flat_map(|(part, it)| part.iter().zip(it.limits()))
                    .collect();
                limits.sort_by_key(|((index, _), _)| *index);
                let now = decisions
                    .iter()
                    .map(Decision::decided_at)
                    .max()
                    .unwrap_or_default();
                Ok(Reply::Decided(Decision::of(
                    now,
                    limits.into_iter().map(|(_, status)| *status),
                )))
            }
        }
    }
}
