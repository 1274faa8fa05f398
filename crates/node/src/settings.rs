//! What the stores do with a URL's setting that they have no use for.

/// For one that affects neither security nor where data lives. Its value is left out, since it may
/// be a secret.
pub fn warn_of_ignored(store: &str, setting: &str) {
    tracing::warn!(target: "catraca", store, ?setting, "this setting of the store's URL has no effect");
}
