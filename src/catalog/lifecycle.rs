//! The annotations by which a CRD picks what the verbs mean.

use super::Version;
use super::config_reader::{self, Field};
use super::resource::Lifecycle;
use crate::object::json::{self, Map};
use crate::object::name;

pub(super) const LIFECYCLE_ANNOTATION: &str = "stowage.dev/lifecycle";
pub(super) const FINALIZER_ANNOTATION: &str = "stowage.dev/finalizer";

pub fn read(annotations: &Field, versions: &[Version]) -> Lifecycle {
    let (choice, finalizer) = (annotations.get(LIFECYCLE_ANNOTATION), annotations.get(FINALIZER_ANNOTATION));
    let lifecycle = match choice.text() {
        Some("Standard") | None => Lifecycle::Standard,
        Some("Passthrough") => Lifecycle::Passthrough,
        Some("Terminating") => {
            versions.iter().for_each(|version| check_terminating(version, &choice));
            return Lifecycle::Terminating { finalizer: finalizer.name(name::check_qualified_name).map(str::to_owned) };
        }
        Some(other) => {
            let suggestion = config_reader::suggest(other, &["Standard", "Terminating", "Passthrough"]);
            choice.fault_with(format!("{other:?} is not a lifecycle"), suggestion);
            return Lifecycle::Standard;
        }
    };
    if finalizer.is_given() {
        finalizer.fault("is allowed only with the lifecycle \"Terminating\"");
    }
    lifecycle
}

fn check_terminating(version: &Version, choice: &Field) {
    let name = &version.name;
    if !version.has_status {
        choice.fault_with(
            format!("Terminating needs the status subresource, which version {name:?} lacks"),
            "add `subresources: {status: {}}` to the version",
        );
    }
    if !["Active", "Terminating"].iter().all(|phase| keeps_phase(version, phase)) {
        choice.fault_with(
            format!("Terminating needs status.phase to hold Active and Terminating, which version {name:?} prevents"),
            "declare status.phase as a string, and require nothing else of the status that has no default",
        );
    }
}

fn keeps_phase(version: &Version, phase: &str) -> bool {
    let Some(schema) = version.schema() else { return true };
    let mut object = Map::from_iter([("status".to_owned(), serde_json::json!({"phase": phase}))]);
    schema.prune(&mut object);
    schema.apply_defaults(&mut object).is_ok()
        && json::at(&object, &["status", "phase"]).is_some()
        && schema.member("status").is_none_or(|status| status.allows(&object["status"]))
}
