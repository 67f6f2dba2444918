//! Times as Kubernetes writes them: RFC 3339, in UTC, in whole seconds.

use jiff::Timestamp;

/// Go's zero time, which stands for no time.
pub const ZERO: &str = "0001-01-01T00:00:00Z";

pub fn parse(text: &str) -> Option<Timestamp> {
    // jiff takes more than RFC 3339 does: a space for the T, no seconds, a zone's name.
    let bytes = text.as_bytes();
    let has_zone = text.ends_with('Z') || matches!(bytes, [.., b'+' | b'-', _, _, b':', _, _]);
    let well_formed =
        bytes.len() >= ZERO.len() && bytes[10] == b'T' && bytes[16] == b':' && bytes[17] < b'6' && has_zone;
    well_formed.then(|| text.parse().ok())?
}

pub fn format(moment: Timestamp) -> String {
    format!("{moment:.0}")
}
