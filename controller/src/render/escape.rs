//! Users' text stays text. Names and logs come from programs that we do not control.

/// Spells out whatever could steer a terminal or reorder its text. Line breaks and tabs stay.
pub fn plain(text: &str) -> String {
    spell_out(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// As [`plain`], for a name that must stay on its line.
pub(super) fn one_line(text: &str) -> String {
    spell_out(text, &[])
}

fn spell_out(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        // Line separators, direction overrides, and the two characters that XML forbids.
        let invisible = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if (c.is_control() || invisible) && !keep.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// For HTML and XML, in an element or in a quoted attribute.
pub(super) fn markup(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A run of at least `shortest` backticks that nothing in `text` can close.
pub(super) fn fence(text: &str, shortest: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(shortest.max(longest + 1))
}

/// A Markdown code span: the only place where a forge makes no links, mentions, emoji or mathematics.
pub(super) fn code_span(text: &str) -> String {
    let text = one_line(text);
    let fence = fence(&text, 1);
    let padding = if fence.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A CSV field that a spreadsheet will not run as a formula.
pub(super) fn inert(text: &str) -> String {
    let text = one_line(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
