//! Detects stray characters and Markdown fences in a policy that was pasted from a page. TOML's own
//! errors do not name them.

/// Explains the TOML syntax error in `line`, if it was caused by pasting.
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
