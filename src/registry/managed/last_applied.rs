//! The annotation of kubectl's client-side apply, so that an object can move to server-side apply and back.

use super::version::ManagedVersion;
use crate::object::json::{self, Map, Value};
use crate::object::meta;
use crate::schema::fields::{Duplicates, FieldSet};

/// The only manager that these rules are for.
pub const MANAGER: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

fn text_of(object: &Map) -> Option<&str> {
    json::at(object, &["metadata", "annotations", ANNOTATION])?.as_str().filter(|text| !text.is_empty())
}

fn annotations_mut(object: &mut Map) -> Option<&mut Map> {
    meta::of_mut(object).get_mut("annotations")?.as_object_mut()
}

/// The fields that are still as client-side apply left them. kubectl takes them over without a conflict.
pub fn unchanged_fields(object: &Map, version: &ManagedVersion) -> Option<FieldSet> {
    let Value::Object(last) = json::parse(text_of(object)?.as_bytes()).ok()? else { return None };
    if json::text(&last, "apiVersion") != version.api_version() || json::text(&last, "kind") != version.kind() {
        return None;
    }
    let shape = version.shape();
    shape.check(&last, Duplicates::Refused).ok()?;
    let (mut fields, since) = (shape.fields(&last), shape.compare(&last, object));
    fields.subtract(&since.changed);
    fields.subtract(&since.removed);
    Some(fields)
}

/// If `merged` has the annotation, makes it say `applied`, or drops it if there is no room for that.
pub fn refresh(merged: &mut Map, applied: &Map) {
    if text_of(merged).is_none() {
        return;
    }
    let mut applied = applied.clone();
    annotations_mut(&mut applied).map(|annotations| annotations.remove(ANNOTATION));
    let text = json::to_string(&applied.into()) + "\n";
    let Some(annotations) = annotations_mut(merged) else { return };
    annotations.insert(ANNOTATION.into(), text.into());
    let size: usize = annotations.iter().map(|(name, text)| name.len() + text.as_str().map_or(0, str::len)).sum();
    if size > MAX_ANNOTATION_BYTES {
        annotations.remove(ANNOTATION);
    }
}
