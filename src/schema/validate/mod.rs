//! All that a schema demands of an object, with the fields and reasons that kube-apiserver gives.

mod causes;
mod checker;
mod embedded;
mod junctors;
mod lists;
mod ratchet;
mod scalars;
mod values;

pub use causes::MAX_CAUSES;
pub(super) use embedded::check_resource;

use std::collections::HashSet;

use super::path::Path;
use super::{Schema, cel};
use crate::object::json::{Map, Value};
use crate::object::{Cause, CauseReason};
use checker::Checker;

/// What a write may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    Status,
}

impl Schema {
    /// `causes` holds those of the metadata already, because some of them keep the CEL rules from running.
    /// Returns a warning for each broken rule that is excused because its value has not changed.
    pub fn validate(&self, new: &Map, old: Option<&Map>, part: Part, causes: &mut Vec<Cause>) -> Vec<String> {
        let mut warnings = Vec::new();
        let before = causes.len();
        match part {
            Part::Whole => {
                check_values(causes, |checker| checker.root(self, new, old));
                embedded::check_members(self, new, &Path::Root, causes);
            }
            Part::Status => {
                if let (Some(schema), Some(status)) = (self.properties.get("status"), new.get("status")) {
                    // A status that was absent counts as null, so a null one is unchanged, and excused.
                    let old = old.map(|old| old.get("status").unwrap_or(&Value::Null));
                    let path = Path::Member(&Path::Root, "status");
                    check_values(causes, |checker| checker.subtree(schema, status, old, &path));
                }
            }
        }
        // One duplicate anywhere in the stored object excuses them all.
        let duplicates = lists::duplicates(self, new);
        if !duplicates.is_empty() && old.is_none_or(|old| lists::duplicates(self, old).is_empty()) {
            causes.extend(duplicates);
        }
        if self.contents.rules && causes.len() - before <= MAX_CAUSES {
            if causes.iter().any(blocks_rules) {
                let message = "some validation rules were not checked, because they rely on the rest being valid";
                causes.push(Cause::new(CauseReason::FieldValueInvalid, "", message));
            } else {
                warnings = cel::validate(self, new, old, causes);
            }
        }
        if causes.len() - before > MAX_CAUSES {
            causes.truncate(before + MAX_CAUSES);
            let message = format!("there are more faults than the {MAX_CAUSES} that are listed");
            causes.push(Cause::new(CauseReason::FieldValueInvalid, "", message));
        }
        warnings
    }

    /// Whether a value meets the OpenAPI constraints of this node.
    pub fn allows(&self, value: &Value) -> bool {
        let mut checker = Checker::counting();
        checker.subtree(self, value, None, &Path::Root);
        checker.failures == 0
    }
}

/// Most objects are valid, so the first pass only counts. The second compares with the old object, and explains.
fn check_values(causes: &mut Vec<Cause>, check: impl Fn(&mut Checker)) {
    let mut counting = Checker::counting();
    check(&mut counting);
    if counting.failures == 0 {
        return;
    }
    let mut explaining = Checker::explaining();
    check(&mut explaining);
    // A branch of a junctor may repeat what its node says.
    let mut seen = HashSet::new();
    let is_cut_short = explaining.causes.len() > MAX_CAUSES;
    let is_news = |cause: &Cause| is_cut_short || seen.insert((cause.field.clone(), cause.message.clone()));
    causes.extend(explaining.causes.into_iter().filter(is_news));
}

/// Rules assume the types and the sizes that the schema promises.
fn blocks_rules(cause: &Cause) -> bool {
    use CauseReason::*;
    matches!(
        cause.reason,
        FieldValueNotSupported | FieldValueRequired | FieldValueTooLong | FieldValueTooMany | FieldValueTypeInvalid
    )
}
