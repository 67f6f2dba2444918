//! The words that say where a setting comes from.

use crate::config::diagnostic::Place;
use crate::routing::Target;

pub(super) const BUILT_IN: &str = "built-in default";

pub(super) fn source(rule: &str, place: &Place) -> String {
    format!("{rule} ({place})")
}

pub(super) fn override_rule(target: &Target) -> String {
    format!("override for {target}")
}
