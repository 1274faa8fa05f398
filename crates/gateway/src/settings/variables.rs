//! Expands `${NAME}` environment variables in the value of an upstream's header.

/// Gives a variable's value, or `None` if it is not set.
pub(crate) type Environment = fn(&str) -> Option<String>;

pub(crate) fn of_process(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Returns `text` with each variable expanded, and the variables' values. No error quotes a value.
pub(super) fn expand(
    text: &str,
    environment: Environment,
) -> Result<(String, Vec<String>), String> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    let mut values = Vec::new();
    for piece in pieces {
        let is_name = |it: &str| {
            !it.is_empty()
                && it
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        let (name, rest) = piece
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("write a variable like `${PROVIDER_KEY}`")?;
        // A secret that was read from a file often ends in a newline.
        let value = environment(name).map(|it| it.trim().to_owned());
        let value = value.filter(|it| !it.is_empty());
        let value = value
            .ok_or_else(|| format!("the environment variable `{name}` is not set, or is empty"))?;
        expanded.extend([&value, rest]);
        values.push(value);
    }
    Ok((expanded, values))
}
