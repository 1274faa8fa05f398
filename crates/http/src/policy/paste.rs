//! What comes along when a policy is copied from a page, and which TOML's own errors do not name.

/// Why `line`, in which TOML has found a fault of syntax, cannot be read, if a paste is the cause.
pub(crate) fn cause_in(line: &str) -> Option<String> {
    let start = line.trim_start_matches('\u{feff}').trim_start();
    if start.starts_with("```") || start.starts_with("~~~") {
        return Some("this line is a Markdown fence: keep only what is between the fences".into());
    }

    let mut code = line.chars().take_while(|it| *it != '#');
    code.find_map(|character| match character {
        '\u{a0}' | '\u{202f}' => {
            Some("this line has a non-breaking space: type a plain space in its place".into())
        }
        '\u{2018}' | '\u{2019}' | '\u{201c}'..='\u{201e}' => Some(format!(
            "this line has the curly quote {character}: type a straight one"
        )),
        '\u{ad}' | '\u{2000}'..='\u{200f}' | '\u{2060}' | '\u{3000}' => Some(format!(
            "this line has the invisible character U+{:04X}: delete it",
            u32::from(character)
        )),
        _ => None,
    })
}
