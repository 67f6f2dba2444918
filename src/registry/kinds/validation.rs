//! The rules of the kinds that every control plane uses. Any other kind has only those for metadata.

use std::collections::HashSet;

use super::tree::{at, text_at};
use super::{events, secrets};
use crate::object::json::Map;
use crate::object::meta::{self, FOREGROUND, NameRule, ORPHAN};
use crate::object::{Cause, name};

pub fn name_rule(object: &Map) -> NameRule {
    match (text_at(object, "kind"), text_at(object, "apiVersion")) {
        ("Namespace", _) => name::check_dns_label,
        ("Secret" | "ConfigMap" | "Lease" | "ServiceAccount", _) | ("Event", "events.k8s.io/v1") => {
            name::check_dns_subdomain
        }
        _ => name::check_path_segment,
    }
}

/// A fault that the stored object has too is let pass, or what was stored without these rules could never go.
pub fn validate(new: &Map, old: Option<&Map>, causes: &mut Vec<Cause>) {
    let mut own = faults(new);
    if let Some(old) = old.filter(|_| !own.is_empty()) {
        let known: HashSet<_> = faults(old).iter().map(Cause::to_string).collect();
        own.retain(|cause| !known.contains(&cause.to_string()));
    }
    causes.extend(own);
    match (text_at(new, "kind"), old) {
        ("Secret" | "ConfigMap", Some(old)) => secrets::validate_change(new, old, causes),
        ("Event", _) => events::validate_write(new, old, causes),
        _ => {}
    }
}

fn faults(object: &Map) -> Vec<Cause> {
    let (kind, mut causes) = (text_at(object, "kind"), Vec::new());
    if matches!(kind, "Namespace" | "Secret" | "ConfigMap" | "ServiceAccount") {
        for (index, finalizer) in meta::finalizers(meta::of(object)).enumerate() {
            check_finalizer(finalizer, &format!("metadata.finalizers[{index}]"), &mut causes);
        }
    }
    match kind {
        "Namespace" => validate_namespace(object, &mut causes),
        "Secret" => secrets::validate_secret(object, &mut causes),
        "ConfigMap" => secrets::validate_config_map(object, &mut causes),
        "Event" => events::validate(object, &mut causes),
        "Lease" => {
            for (field, least) in [("spec.leaseDurationSeconds", 1), ("spec.leaseTransitions", 0)] {
                if let Some(number) = at(object, field).as_i64().filter(|number| *number < least) {
                    causes.push(Cause::invalid(field, number, format_args!("must be at least {least}")));
                }
            }
        }
        _ => {}
    }
    causes
}

fn check_finalizer(finalizer: &str, field: &str, causes: &mut Vec<Cause>) {
    if !finalizer.contains('/') && !["kubernetes", ORPHAN, FOREGROUND].contains(&finalizer) {
        causes.push(Cause::invalid(field, finalizer, "must start with a domain, as example.com/name does"));
    }
}

fn validate_namespace(namespace: &Map, causes: &mut Vec<Cause>) {
    for finalizer in at(namespace, "spec").as_object().into_iter().flat_map(meta::finalizers) {
        if let Err(why) = name::check_qualified_name(finalizer) {
            causes.push(Cause::invalid("spec.finalizers", finalizer, why));
        }
        check_finalizer(finalizer, "spec.finalizers", causes);
    }
    let (phase, due) =
        (text_at(namespace, "status.phase"), if meta::is_terminating(namespace) { "Terminating" } else { "Active" });
    if phase != due {
        causes.push(Cause::invalid("status.Phase", phase, format_args!("must be {due}, by the deletionTimestamp")));
    }
}
