//! A counter's name in three words, so that an entry is one cache line and a look-up follows no pointer.

use catraca_core::__private::NamedCharge;
use polymur_hash::PolymurHash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CounterKey {
    pub rule: u64,
    /// Of the rule and the subject. It is evenly spread, so it also chooses the shard and the place in its table.
    pub hash: u64,
    /// The same under another secret.
    second_hash: u64,
}

/// Two universal hashes under secrets that never leave the process. Whatever subjects callers choose, two of them share
/// a counter with a chance of about 2^-100.
pub(crate) struct Keys {
    first: PolymurHash,
    second: PolymurHash,
}

impl Keys {
    pub fn new() -> Self {
        let secret = || uuid::Uuid::new_v4().as_u128();
        Self {
            first: PolymurHash::new(secret()),
            second: PolymurHash::new(secret()),
        }
    }

    #[inline]
    pub fn of(&self, named: &NamedCharge<'_>) -> CounterKey {
        let rule = named.rule.id;
        let mut key = CounterKey {
            rule,
            hash: rule,
            second_hash: rule,
        };
        for part in named.subject {
            key.hash = self.first.hash_with_tweak(part, key.hash);
            key.second_hash = self.second.hash_with_tweak(part, key.second_hash);
        }
        key
    }
}
