//! Recognises the parameter syntax of other routers. Taken literally, such a route would match nothing.

pub(crate) const WRITE_PARAMETERS: &str =
    "write a parameter as `{id}`, and the rest of a path as `{*rest}`";

/// Suffixes with which other routers mark a last parameter that matches the rest of the path.
const TAKES_REST: [&str; 4] = ["...", ":.*", ":.+", ":path"];

/// Rewrites other routers' parameters in `path` into Catraca's syntax, where their meaning is clear.
pub(crate) fn respelled(path: &str) -> String {
    let segments: Vec<String> = path.split('/').map(without_template).collect();
    with_usual_rest(segments.join("/"))
}

/// Rewrites `${id}` or `{{id}}` as `{id}`.
fn without_template(segment: &str) -> String {
    let in_doubled_braces = segment
        .strip_prefix("{{")
        .and_then(|it| it.strip_suffix("}}"));
    match in_doubled_braces {
        Some(name) if !name.is_empty() => format!("{{{name}}}"),
        _ if segment.starts_with("${") => segment[1..].into(),
        _ => segment.into(),
    }
}

/// Rewrites a final `{path...}` or `{path:.*}` as `{*path}`.
fn with_usual_rest(path: String) -> String {
    let last = path.strip_suffix('}').and_then(|it| it.rsplit_once('{'));
    let Some((before, parameter)) = last else {
        return path;
    };
    match TAKES_REST.iter().find_map(|it| parameter.strip_suffix(it)) {
        Some(name) => format!("{before}{{*{name}}}"),
        None => path,
    }
}

/// Whether the text of a segment, outside any braces, is meant as a parameter or a regular
/// expression.
pub(crate) fn is_foreign(text: &str) -> bool {
    let is_bracketed = text.starts_with('[') && text.contains(']')
        || text.starts_with('(') && text.ends_with(')')
        || text.contains(['<', '>']);
    let is_optional = text.ends_with('(') || text.contains("(.:") || text.contains("(:");
    let is_regex = text.contains('\\') || text.contains(".*") || text.contains("]+");
    let is_anchored = text.len() > 1 && text.ends_with('$');
    // OData's `$batch` is a segment like any other.
    let is_variable = text.strip_prefix('$').is_some_and(|name| {
        name.to_ascii_lowercase().ends_with("id")
            || name.starts_with(|it: char| it.is_ascii_digit())
    });
    let is_format = ["%s", "%d", "%v"].contains(&text);
    is_bracketed || is_optional || is_regex || is_anchored || is_variable || is_format
}
