//! Cuts a text between its documents before any is parsed, as kubectl does. So a fault stays in its document.

use std::iter;

use memchr::{memchr, memchr_iter, memmem};

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The start of the first line with a document marker at or after `from`, which is not 0.
///
/// YAML lets nothing else start a line so, not even quoted text or a block scalar.
pub fn next_marker(text: &[u8], from: usize) -> Option<usize> {
    memmem::find_iter(text.get(from..)?, b"---").map(|at| from + at).find_map(|at| {
        // Files that were joined keep their marks.
        let before = text[..at].strip_suffix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&text[..at]);
        let is_marker =
            before.ends_with(b"\n") && text.get(at + 3).is_some_and(|it| it.is_ascii_whitespace() || *it == b'#');
        (is_marker && before.len() >= from && !has_directive(before)).then_some(before.len())
    })
}

/// A directive belongs to the document after it.
fn has_directive(text: &[u8]) -> bool {
    let lines = text.trim_ascii_end().rsplit(|&byte| byte == b'\n');
    let mut significant = lines.filter(|line| !matches!(line.trim_ascii_start(), [] | [b'#', ..]));
    significant.next().is_some_and(|line| line.starts_with(b"%"))
}

/// Each with the number of lines before it, and without a line that has only the marker.
pub fn pieces(mut rest: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut lines = 0;
    iter::from_fn(move || {
        let (whole, after) =
            Some(rest).filter(|it| !it.is_empty())?.split_at(next_marker(rest.as_bytes(), 1).unwrap_or(rest.len()));
        let piece = whole.trim_start_matches(BYTE_ORDER_MARK);
        let (first, others) = piece.split_at(memchr(b'\n', piece.as_bytes()).map_or(piece.len(), |at| at + 1));
        let is_bare = first.strip_prefix("---").is_some_and(|it| it.trim().is_empty() || it.trim().starts_with('#'));
        let found = if is_bare { (lines + 1, others.trim_start_matches(BYTE_ORDER_MARK)) } else { (lines, piece) };
        (rest, lines) = (after, lines + memchr_iter(b'\n', whole.as_bytes()).count());
        Some(found)
    })
}
