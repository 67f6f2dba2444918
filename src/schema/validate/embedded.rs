//! An embedded resource has a sound `apiVersion`, `kind` and `metadata`. Old faults are not excused.

use super::MAX_CAUSES;
use super::causes::described;
use crate::object::json::{Map, Value};
use crate::object::{Cause, meta, name};
use crate::schema::Schema;
use crate::schema::path::Path;

pub fn check_members(schema: &Schema, members: &Map, path: &Path, causes: &mut Vec<Cause>) {
    if schema.contents.embedded_resources {
        described(schema, members, path).for_each(|(schema, value, path)| check(schema, value, &path, causes));
    }
}

fn check(schema: &Schema, value: &Value, path: &Path, causes: &mut Vec<Cause>) {
    if !schema.contents.embedded_resources || causes.len() > 2 * MAX_CAUSES {
        return;
    }
    match (value, &schema.items) {
        (Value::Object(members), _) => {
            if schema.is_resource {
                check_resource(members, path, causes);
            }
            check_members(schema, members, path, causes);
        }
        (Value::Array(items), Some(schema)) => {
            items.iter().enumerate().for_each(|(at, item)| check(schema, item, &Path::Index(path, at), causes));
        }
        _ => {}
    }
}

pub fn check_resource(resource: &Map, path: &Path, causes: &mut Vec<Cause>) {
    let mut check_text = |member, is_sound: fn(&str) -> bool, why| {
        let path = Path::Member(path, member);
        match resource.get(member) {
            None => causes.push(Cause::required(path, "an embedded resource must have it")),
            Some(value) if value.as_str().is_some_and(is_sound) => {}
            Some(value) => causes.push(Cause::invalid(path, value.clone(), why)),
        }
    };
    check_text("apiVersion", is_api_version, "must be <version> or <group>/<version>");
    check_text(
        "kind",
        is_kind,
        "must be at most 63 letters, digits and '-', start with a letter, and not end with '-'",
    );
    if let Some(Value::Object(metadata)) = resource.get("metadata") {
        meta::validate(metadata, &Path::Member(path, "metadata").to_string(), name::check_path_segment, causes);
    }
}

fn is_api_version(text: &str) -> bool {
    !text.is_empty() && text.matches('/').count() <= 1
}

fn is_kind(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && name::check_dns_label(&text.to_ascii_lowercase()).is_ok()
}
