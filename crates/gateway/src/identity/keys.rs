//! The keys in force, which follow their file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;

use super::credential::{Attributes, Digest};
use super::key_file::{Table, read};
use crate::error::GatewayError;

const POLL_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Keys(ArcSwap<Table>);

/// It changes when the file does.
type Version = Option<(SystemTime, u64)>;

impl Keys {
    pub fn follow(path: PathBuf) -> Result<Arc<Self>, GatewayError> {
        let version = version_of(&path);
        let keys = Arc::new(Self(ArcSwap::from_pointee(read(&path)?)));
        let weak = Arc::downgrade(&keys);
        let thread = std::thread::Builder::new().name("catraca-keys".into());
        thread
            .spawn(move || watch(&weak, &path, version))
            .map_err(|it| GatewayError::new(format!("cannot watch the file of keys: {it}")))?;
        Ok(keys)
    }

    pub fn find(&self, digest: &Digest) -> Option<Attributes> {
        self.0.load().get(digest).cloned()
    }
}

/// An editor may empty a file before it fills it, so an empty one is read only once it has lasted.
fn watch(keys: &Weak<Keys>, path: &Path, mut read_version: Version) {
    let mut seen_version = read_version;
    loop {
        std::thread::sleep(POLL_EVERY);
        let Some(keys) = keys.upgrade() else { return };
        let version = version_of(path);
        let has_lasted = std::mem::replace(&mut seen_version, version) == version;
        let is_empty = version.is_some_and(|(_, length)| length == 0);
        if version == read_version || is_empty && !has_lasted {
            continue;
        }

        read_version = version;
        match read(path) {
            Ok(table) => {
                tracing::info!(target: "catraca", keys = table.len(), "the file of keys is read again");
                keys.0.store(Arc::new(table));
            }
            Err(error) => {
                tracing::warn!(target: "catraca", %error, "the last good keys stay in force");
            }
        }
    }
}

fn version_of(path: &Path) -> Version {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
