//! Detects invisible characters that get into a name by accident.

/// Invisible characters that are often picked up when text is copied from a page.
pub(crate) const INVISIBLE: [char; 5] = ['\u{ad}', '\u{200b}', '\u{200e}', '\u{2060}', '\u{feff}'];
const NO_BREAK_SPACES: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];

/// Returns the first character that makes an attribute's value differ from how it looks: whitespace
/// at either end, a no-break space, or an invisible character. With such a character, `acme` would
/// name a different account.
///
/// ```
/// use catraca_http::proxy::stray_character;
///
/// assert_eq!(stray_character("acme "), Some(' '));
/// assert_eq!(stray_character("Acme Ltd"), None);
/// ```
pub fn stray_character(value: &str) -> Option<char> {
    let ends = [value.chars().next(), value.chars().next_back()];
    let at_an_end = ends.into_iter().flatten().find(|it| it.is_whitespace());
    let is_stray = |it: &char| INVISIBLE.contains(it) || NO_BREAK_SPACES.contains(it);
    at_an_end.or_else(|| value.chars().find(is_stray))
}
