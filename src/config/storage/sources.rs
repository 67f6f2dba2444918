//! The words that say where a setting comes from.

use crate::config::diagnostic::SourceLocation;
use crate::routing::Target;

pub(super) const BUILT_IN: &str = "built-in default";

pub(super) fn source(rule: &str, place: &SourceLocation) -> String {
    format!("{rule} ({place})")
}

pub(super) fn override_rule(target: &Target) -> String {
    format!("override for {target}")
}
