//! A counter's key as three 64-bit words, so that an entry fits one cache line and a lookup follows
//! no pointer.

use std::hash::Hasher;

use catraca_core::__private::NamedCharge;
use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CounterKey {
    pub rule: u64,
    /// A hash of the rule and the subject. It is evenly distributed, so it also selects the shard
    /// and the bucket in that shard's table.
    pub hash: u64,
    /// A second hash, of the subject alone.
    second_hash: u64,
}

/// Hashes a counter's name to 128 bits, using two hashes with independent secrets. Neither a secret
/// nor a hash leaves the process, so a caller cannot search for a subject that collides with
/// another's counter.
pub(crate) struct Keys([Secret; 2]);

struct Secret {
    start: u64,
    seed: SharedSeed,
}

impl Keys {
    pub fn new() -> Self {
        Self([Secret::new(), Secret::new()])
    }

    #[inline(always)]
    pub fn of(&self, named: &NamedCharge<'_>) -> CounterKey {
        let rule = named.rule.id;
        let [first, second] = &self.0;
        let mut first = FoldHasher::with_seed(first.start ^ rule, &first.seed);
        let mut second = FoldHasher::with_seed(second.start, &second.seed);
        for part in named.subject {
            first.write(part.as_bytes());
            second.write(part.as_bytes());
        }
        CounterKey {
            rule,
            hash: first.finish(),
            second_hash: second.finish(),
        }
    }
}

impl Secret {
    fn new() -> Self {
        let (start, seed) = uuid::Uuid::new_v4().as_u64_pair();
        Self {
            start,
            seed: SharedSeed::from_u64(seed),
        }
    }
}
