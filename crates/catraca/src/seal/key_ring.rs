use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use catraca_core::__private::digest;
use chacha20poly1305::aead::{Aead, Generate, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};

use super::{Cipher, SealContext, Seals};
use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;
const ID_BYTES: usize = 4;
const NONCE_BYTES: usize = 24;

/// The keys that encrypt stored results and labels, with XChaCha20-Poly1305. The first key encrypts, and any key
/// can decrypt. To rotate, add the new key last in every process, and then move it first. The `Debug` output shows
/// no key.
///
/// The text format is one key of 64 hex digits per line, such as `openssl rand -hex 32` prints.
///
/// ```
/// use catraca::{Idempotency, KeyRing};
///
/// # let secret = "5e".repeat(32);
/// # let store = catraca_store_memory::MemoryStore::new();
/// let ring: KeyRing = secret.parse()?;
/// let keys = Idempotency::builder(store).key_ring(ring).build()?;
/// # Ok::<(), catraca::Error>(())
/// ```
#[derive(Clone)]
pub struct KeyRing(Vec<RingKey>);

#[derive(Clone)]
struct RingKey {
    /// Every value that this key encrypts starts with this id, followed by a random nonce.
    id: [u8; ID_BYTES],
    cipher: XChaCha20Poly1305,
}

impl KeyRing {
    /// A ring of these keys. The first one is used to encrypt.
    ///
    /// # Errors
    ///
    /// There is no key.
    pub fn new(keys: impl IntoIterator<Item = [u8; 32]>) -> Result<Self, Error> {
        let ring_key = |key: [u8; 32]| {
            let digest = digest("key id", [&key[..]]);
            RingKey {
                id: std::array::from_fn(|index| digest[index]),
                cipher: XChaCha20Poly1305::new(&key.into()),
            }
        };
        let keys: Vec<_> = keys.into_iter().map(ring_key).collect();
        if keys.is_empty() {
            return Err(Error::invalid(
                "a key ring needs a key: make one with `openssl rand -hex 32`",
            ));
        }
        Ok(Self(keys))
    }

    /// Reads a file of up to 1 MiB, with one key on each line. It may have blank lines, and
    /// comments after `#`.
    ///
    /// # Errors
    ///
    /// The file cannot be read, has no key, or has a line that is not a valid key.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        // The errors below include the path, so reject a path that is really a key.
        if path.to_string_lossy().parse::<Self>().is_ok() {
            return Err(Error::invalid(
                "a key was given in place of the path of a key ring's file",
            ));
        }
        let unusable = |why: &dyn fmt::Display| {
            Error::invalid(format!("cannot use the key ring {}: {why}", path.display()))
        };
        let read = |file: File| std::io::read_to_string(file.take(MAX_FILE_BYTES + 1));
        let text = File::open(path)
            .and_then(read)
            .map_err(|error| unusable(&error))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(unusable(&"it is above 1 MiB"));
        }
        text.parse().map_err(|error| unusable(&error))
    }
}

/// Empty lines are skipped, and so is what follows a `#`.
impl FromStr for KeyRing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut keys = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let digits = line.split('#').next().unwrap_or_default().trim();
            if digits.is_empty() {
                continue;
            }
            // The error leaves the line out, since it may be most of a key.
            let key = const_hex::decode_to_array(digits);
            keys.push(key.map_err(|_| {
                Error::invalid(format!("line {number} is not a key of 64 hex digits"))
            })?);
        }
        Self::new(keys)
    }
}

impl Cipher for KeyRing {
    fn seal(&self, (kind, name): SealContext<'_>, clear: &[u8]) -> Vec<u8> {
        let key = &self.0[0];
        let nonce = XNonce::generate();
        let payload = Payload {
            msg: clear,
            aad: &digest(kind, [name]),
        };
        let sealed = key
            .cipher
            .encrypt(&nonce, payload)
            .expect("the cipher takes far more than a cell holds");
        [&key.id[..], &nonce, &sealed].concat()
    }

    fn open(&self, (kind, name): SealContext<'_>, sealed: &[u8]) -> Option<Vec<u8>> {
        let (id, rest) = sealed.split_first_chunk::<ID_BYTES>()?;
        let (nonce, msg) = rest.split_first_chunk::<NONCE_BYTES>()?;
        let aad = &digest(kind, [name]);
        let mut keys = self.0.iter().filter(|key| key.id == *id);
        keys.find_map(|key| {
            key.cipher
                .decrypt(&XNonce::from(*nonce), Payload { msg, aad })
                .ok()
        })
    }
}

impl From<KeyRing> for Seals {
    fn from(ring: KeyRing) -> Self {
        Self(Some(Arc::new(ring)))
    }
}

impl fmt::Debug for KeyRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyRing")
            .field("keys", &self.0.len())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::{Cipher, KeyRing};

    const PLACE: super::SealContext<'_> = ("result", b"one");

    #[test]
    fn sealed_bytes_open_only_whole_and_in_their_own_place() {
        let ring = KeyRing::new([[7; 32]]).unwrap();
        let sealed = ring.seal(PLACE, b"paid");
        assert_eq!(ring.open(PLACE, &sealed).unwrap(), b"paid");
        assert_ne!(sealed, ring.seal(PLACE, b"paid"));
        assert_eq!(ring.open(("result", b"two"), &sealed), None);
        assert_eq!(ring.open(("label", b"one"), &sealed), None);
        for place in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[place] ^= 1;
            assert_eq!(ring.open(PLACE, &damaged), None);
            assert_eq!(ring.open(PLACE, &sealed[..place]), None);
        }
    }

    #[test]
    fn golden_bytes_open_under_a_ring_however_its_file_was_saved() {
        let golden = const_hex::decode("2657bd4650ccb34762ceec206b85e09f6b645ea6c0beb69a6148436b83d4735079c9dac58d2fea2bddd22e866fc5af16").unwrap();
        let text = format!(
            "\u{feff}# new\r\n{}\r\n\r\n  {} # old",
            "AB".repeat(32),
            "07".repeat(32)
        );
        let ring: KeyRing = text.parse().unwrap();
        assert_eq!(ring.open(PLACE, &golden).unwrap(), b"paid");

        let error = format!("\n{}", "5e".repeat(31))
            .parse::<KeyRing>()
            .unwrap_err();
        assert_eq!(error.to_string(), "line 2 is not a key of 64 hex digits");
    }
}
