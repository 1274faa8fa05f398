use std::hash::{BuildHasher, Hash};

use catraca_core::__private::NamedCharge;
use siphasher::sip128::{Hasher128, SipHasher13};

/// A counter's name in three words, so that an entry is one cache line and a lookup follows no pointer.
///
/// A subject of one part and up to 15 bytes is held as it is, with its length in the last byte. Any other is held as
/// its 128-bit SipHash under a secret key, with the top bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CounterKey {
    pub rule: u64,
    subject: [u64; 2],
}

#[derive(Debug)]
pub(crate) struct Keys {
    secret: [u8; 16],
    table: foldhash::fast::RandomState,
}

impl Keys {
    pub fn new() -> Self {
        Self {
            secret: uuid::Uuid::new_v4().into_bytes(),
            table: Default::default(),
        }
    }

    #[inline(always)]
    pub fn of(&self, ask: &NamedCharge<'_>) -> CounterKey {
        let subject = match ask.subject {
            [part] if part.len() < 16 => pack(part.as_bytes()),
            parts => self.digest(parts),
        };
        CounterKey {
            rule: ask.rule.id,
            subject,
        }
    }

    fn digest(&self, parts: &[&str]) -> [u64; 2] {
        let mut hasher = SipHasher13::new_with_key(&self.secret);
        // Each of several parts ends in a byte that no text has, so they never hash as one part does.
        let (low, high) = if let [part] = parts {
            hasher.hash(part.as_bytes()).as_u64()
        } else {
            parts.iter().for_each(|part| part.hash(&mut hasher));
            hasher.finish128().as_u64()
        };
        [low, high | 1 << 63]
    }

    #[inline(always)]
    pub fn hash(&self, key: &CounterKey) -> u64 {
        self.table
            .hash_one(u128::from(key.subject[0] ^ key.rule) | u128::from(key.subject[1]) << 64)
    }
}

/// Reads overlapping words, since copying a length that is not known in advance stalls the loads that follow.
#[inline(always)]
fn pack(bytes: &[u8]) -> [u64; 2] {
    let length = (bytes.len() as u64) << 56;
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [
            u64::from_le_bytes(*first),
            u64::from_le_bytes(*last) >> 8 | length,
        ]
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [
            u32::from_le_bytes(*first).into(),
            u64::from(u32::from_le_bytes(*last)) | length,
        ]
    } else {
        [
            bytes
                .iter()
                .fold(0, |word, byte| word << 8 | u64::from(*byte)),
            length,
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn every_byte_and_the_length_of_a_short_subject_count() {
        let mut seen = HashSet::new();
        for length in 0..16 {
            assert!(seen.insert(super::pack(&vec![0; length])));
            for index in 0..length {
                let mut bytes = vec![0; length];
                bytes[index] = 0xff;
                assert!(seen.insert(super::pack(&bytes)), "byte {index} of {length}");
            }
        }
    }
}
