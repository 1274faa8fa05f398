//! How the stores handle a URL setting that they do not use.

/// Logs a warning about an ignored setting. Only for settings that affect neither security nor
/// where data is stored. The value is not logged, since it may be a secret.
pub fn warn_of_ignored(store: &str, setting: &str) {
    tracing::warn!(target: "catraca", store, ?setting, "this setting of the store's URL has no effect");
}
