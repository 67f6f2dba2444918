//! The rules for coerced `metadata`. Every fault is reported.

use std::collections::HashSet;
use std::fmt::Display;

use super::{FOREGROUND, ORPHAN, finalizers};
use crate::object::json::{self, Map, Value};
use crate::object::name::{self, Fault};
use crate::object::{Cause, CauseReason};

const MAX_MANAGER_BYTES: usize = 128;
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub type NameRule = fn(&str) -> Result<(), Fault>;

/// Checks what any object's metadata must hold. `path` is where the metadata is.
pub fn validate(metadata: &Map, path: &str, name_rule: NameRule, causes: &mut Vec<Cause>) {
    let mut check = |field: &str, text: &str, verdict: Result<(), Fault>| {
        causes.extend(verdict.err().map(|fault| Cause::invalid(format_args!("{path}.{field}"), text, fault)));
    };
    let [prefix, name, namespace] = ["generateName", "name", "namespace"].map(|field| json::text(metadata, field));
    if !prefix.is_empty() {
        // Random letters will follow, so it may end in a dash, or be no more than dots.
        let whole = if prefix.len() > 1 && prefix.ends_with('-') || prefix.bytes().all(|b| b == b'.') {
            &format!("{}a", prefix.strip_suffix('-').unwrap_or(prefix))
        } else {
            prefix
        };
        check("generateName", prefix, name_rule(whole));
    }
    if !name.is_empty() {
        check("name", name, name_rule(name));
    }
    if !namespace.is_empty() {
        check("namespace", namespace, name::check_dns_label(namespace));
    }
    for (key, value) in entries(metadata, "labels") {
        check("labels", key, name::check_qualified_name(key));
        check("labels", value, name::check_label_value(value));
    }
    for (key, _) in entries(metadata, "annotations") {
        check("annotations", key, name::check_qualified_name(&key.to_lowercase()));
    }
    for finalizer in finalizers(metadata) {
        check("finalizers", finalizer, name::check_qualified_name(finalizer));
    }
    if [ORPHAN, FOREGROUND].iter().all(|wanted| finalizers(metadata).any(|held| held == *wanted)) {
        check("finalizers", ORPHAN, Err("orphan and foregroundDeletion cannot both be set"));
    }
    if let Some(generation) = metadata.get("generation").and_then(Value::as_i64).filter(|&number| number < 0) {
        causes.push(Cause::invalid(format_args!("{path}.generation"), generation, "must not be negative"));
    }
    if entries(metadata, "annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        let message = format!("Too long: may not be more than {MAX_ANNOTATION_BYTES} bytes");
        causes.push(Cause::new(CauseReason::FieldValueTooLong, format_args!("{path}.annotations"), message));
    }
    validate_owners(metadata, path, causes);
    let entries = metadata.get("managedFields").and_then(Value::as_array);
    for (index, entry) in entries.into_iter().flatten().enumerate() {
        let manager = entry["manager"].as_str().unwrap_or_default();
        validate_manager(manager, format_args!("{path}.managedFields[{index}].manager"), causes);
    }
}

pub fn validate_manager(name: &str, field: impl Display, causes: &mut Vec<Cause>) {
    if name.len() > MAX_MANAGER_BYTES {
        let message = format!("Too long: may not be more than {MAX_MANAGER_BYTES} bytes");
        causes.push(Cause::new(CauseReason::FieldValueTooLong, &field, message));
    }
    let is_unprintable = |c: &char| c.is_control() || c.is_whitespace() && *c != ' ';
    for character in name.chars().filter(is_unprintable).take(MAX_MANAGER_BYTES) {
        causes.push(Cause::invalid(&field, name, format_args!("the character {character:?} is not printable")));
    }
}

fn entries<'a>(metadata: &'a Map, field: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let map = metadata.get(field).and_then(Value::as_object);
    map.into_iter().flatten().map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}

fn validate_owners(metadata: &Map, path: &str, causes: &mut Vec<Cause>) {
    let mut controller = None;
    let owners = metadata.get("ownerReferences").and_then(Value::as_array);
    for owner in owners.into_iter().flatten().filter_map(Value::as_object) {
        let mut refuse = |member: &str, value: &str, why: &str| {
            causes.push(Cause::invalid(format_args!("{path}.ownerReferences{member}"), value, why));
        };
        let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|member| json::text(owner, member));
        let (group, version) = name::split_api_version(api_version);
        if version.is_empty() || version.contains('/') {
            refuse(".apiVersion", api_version, "must be <version> or <group>/<version>");
        }
        for member in [".kind", ".name", ".uid"] {
            if json::text(owner, &member[1..]).is_empty() {
                refuse(member, "", "must not be empty");
            }
        }
        if (group, version, kind) == ("", "v1", "Event") {
            refuse("", name, "an Event cannot be an owner");
        }
        if owner.get("controller") == Some(&Value::Bool(true))
            && let Some(other) = controller.replace(name)
        {
            refuse("", name, &format!("only one owner can be the controller, and {other:?} is too"));
        }
    }
}

/// Checks what an update may not change.
pub fn validate_change(new: &Map, old: &Map, causes: &mut Vec<Cause>) {
    if old.contains_key("deletionTimestamp") {
        let held: HashSet<&str> = finalizers(old).collect();
        let added: Vec<&str> = finalizers(new).filter(|finalizer| !held.contains(finalizer)).collect();
        if !added.is_empty() {
            let why = format!("no new finalizers can be added if the object is being deleted, found {added:?}");
            causes.push(Cause::forbidden("metadata.finalizers", why));
        }
    }
    for field in ["name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        if new.get(field) != old.get(field) {
            causes.push(Cause::invalid(
                format_args!("metadata.{field}"),
                new.get(field).cloned(),
                "field is immutable",
            ));
        }
    }
}
