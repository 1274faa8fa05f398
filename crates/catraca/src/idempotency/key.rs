use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use catraca_core::__private::{Digest, digest};

use crate::seal::SealContext;
use crate::shares::Holder;
use crate::{Error, Subject};

/// An idempotency key within its scope, and the fingerprint of the request that carries it. Only digests are
/// stored, so a key of any length or content is fine. Claiming an empty key is an error.
///
/// ```
/// use catraca::Key;
///
/// let key = Key::new(&["acme", "live"], "order-7").fingerprint(br#"{"amount":5}"#);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Key {
    pub(super) name: Digest,
    pub(super) fingerprint: Digest,
    /// A hash of the scope, valid only within this process.
    pub(super) scope: Holder,
    pub(super) is_empty: bool,
}

impl Key {
    /// `scope` says whose key it is. Equal keys of different scopes are unrelated.
    pub fn new<'a>(scope: impl Into<Subject<'a>>, key: &str) -> Self {
        let scope = scope.into();
        Self {
            is_empty: key.is_empty(),
            ..key_of_kind("key", scope.parts(), &[key])
        }
    }

    /// Sets the fingerprint, which identifies the request's content. The same key with another fingerprint is
    /// [`KeyReused`](crate::Error::KeyReused).
    pub fn fingerprint(self, request: impl AsRef<[u8]>) -> Self {
        Self {
            fingerprint: digest("fingerprint", [request.as_ref()]),
            ..self
        }
    }

    /// An id for operators, which reveals neither the key's text nor its scope.
    pub fn id(&self) -> String {
        blake3::Hash::from(self.name).to_string()
    }

    /// The key of this [id](Self::id), to inspect, resolve or forget.
    ///
    /// # Errors
    ///
    /// `id` is not 64 hex digits.
    pub fn from_id(id: &str) -> Result<Self, Error> {
        let name = blake3::Hash::from_hex(id.trim()).map(Digest::from);
        name.map(Self::named).map_err(|_| {
            Error::invalid(format!(
                "{id:?} is not the id of a key, which has 64 hex digits"
            ))
        })
    }

    pub(super) fn named(name: Digest) -> Self {
        Self {
            name,
            fingerprint: Digest::default(),
            scope: 0,
            is_empty: false,
        }
    }

    pub(super) fn place_of_result(&self) -> SealContext<'_> {
        ("result", &self.name)
    }

    pub(super) fn downstream(&self) -> String {
        let digest = digest("downstream", [&self.name[..], &self.fingerprint[..]]);
        uuid::Builder::from_custom_bytes(prefix(&digest))
            .into_uuid()
            .to_string()
    }
}

/// Builds a key. Keys of different kinds never collide, and `rest` distinguishes the keys within one scope.
pub fn key_of_kind(kind: &str, scope: &[&str], rest: &[&str]) -> Key {
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    Key {
        name: digest(kind, scope.iter().chain(rest).map(|part| part.as_bytes())),
        scope: SECRET.hash_one(scope),
        fingerprint: Digest::default(),
        is_empty: false,
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({:08x}..)", u32::from_be_bytes(prefix(&self.name)))
    }
}

/// The first `N` bytes of `digest`.
fn prefix<const N: usize>(digest: &Digest) -> [u8; N] {
    std::array::from_fn(|index| digest[index])
}
