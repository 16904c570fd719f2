//! Text as people save it.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

/// UTF-8, or whatever a byte-order mark says.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The line, counted from 1, that holds a byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// `FILE:LINE`.
pub fn place(file: &Path, text: &str, offset: usize) -> String {
    format!("{}:{}", file.display(), line_at(text, offset))
}

/// A parser's message with its place, and with the nearest known key if it is about an unknown one.
pub fn complaint(file: &Path, text: &str, span: Option<Range<usize>>, message: &str) -> String {
    format!("{}: {}", place(file, text, span.unwrap_or_default().start), crate::names::with_suggestion(message))
}
