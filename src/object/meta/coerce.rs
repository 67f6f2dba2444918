//! Makes `metadata` what a round trip through Go's `ObjectMeta` makes it: typed, and without empty or unknown members.

use super::time;
use crate::object::json::{self, Map, Value};

#[derive(Clone, Copy)]
enum Shape {
    Text,
    /// Written even when empty.
    RequiredText,
    Count,
    /// A pointer in Go, so zero is kept.
    OptionalCount,
    OptionalFlag,
    Time,
    TextMap,
    TextList,
    Records(Members),
    Anything,
}

type Members = &'static [(&'static str, Shape)];

const OBJECT_META: Members = &[
    ("name", Shape::Text),
    ("generateName", Shape::Text),
    ("namespace", Shape::Text),
    ("selfLink", Shape::Text),
    ("uid", Shape::Text),
    ("resourceVersion", Shape::Text),
    ("generation", Shape::Count),
    ("creationTimestamp", Shape::Time),
    ("deletionTimestamp", Shape::Time),
    ("deletionGracePeriodSeconds", Shape::OptionalCount),
    ("labels", Shape::TextMap),
    ("annotations", Shape::TextMap),
    ("ownerReferences", Shape::Records(OWNER_REFERENCE)),
    ("finalizers", Shape::TextList),
    ("managedFields", Shape::Records(MANAGED_FIELDS_ENTRY)),
];

const OWNER_REFERENCE: Members = &[
    ("apiVersion", Shape::RequiredText),
    ("kind", Shape::RequiredText),
    ("name", Shape::RequiredText),
    ("uid", Shape::RequiredText),
    ("controller", Shape::OptionalFlag),
    ("blockOwnerDeletion", Shape::OptionalFlag),
];

const MANAGED_FIELDS_ENTRY: Members = &[
    ("manager", Shape::Text),
    ("operation", Shape::Text),
    ("apiVersion", Shape::Text),
    ("time", Shape::Time),
    ("fieldsType", Shape::Text),
    ("fieldsV1", Shape::Anything),
    ("subresource", Shape::Text),
];

/// What was taken out of `metadata`. Paths start with `metadata`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    pub unknown: Vec<String>,
    /// A sentence for each member of the wrong type. A request with one is refused; a stored object does without.
    pub malformed: Vec<String>,
}

/// Coerces the `metadata` member of `object`, if it has one.
pub fn coerce(object: &mut Map) -> Dropped {
    let mut dropped = Dropped::default();
    match object.get_mut("metadata") {
        Some(Value::Object(metadata)) => record(metadata, OBJECT_META, &|| "metadata".into(), &mut dropped),
        Some(other) => {
            if !other.is_null() {
                dropped.malformed.push(format!("metadata must be an object, not {}", json::type_name(other)));
            }
            *other = Map::new().into();
        }
        None => {}
    }
    dropped
}

fn record(members: &mut Map, shapes: Members, path: &dyn Fn() -> String, dropped: &mut Dropped) {
    members.retain(|name, value| {
        let path = || format!("{}.{name}", path());
        let Some((_, shape)) = shapes.iter().find(|(known, _)| known == name) else {
            dropped.unknown.push(path());
            return false;
        };
        member(value, *shape, &path, dropped).unwrap_or_else(|wanted| {
            dropped.malformed.push(format!("{} must be {wanted}", path()));
            false
        })
    });
    for (name, shape) in shapes {
        if matches!(shape, Shape::RequiredText) && !members.contains_key(*name) {
            members.insert((*name).into(), "".into());
        }
    }
}

/// Whether the member stays, or what it should have been.
fn member(
    value: &mut Value,
    shape: Shape,
    path: &dyn Fn() -> String,
    dropped: &mut Dropped,
) -> Result<bool, &'static str> {
    if value.is_null() {
        return Ok(false);
    }
    match shape {
        Shape::Text | Shape::RequiredText => value.as_str().map(|text| !text.is_empty()).ok_or("a string"),
        Shape::Count | Shape::OptionalCount => {
            let whole = |real: &f64| real.fract() == 0.0 && real.abs() < i64::MAX as f64;
            let count = value.as_i64().or(value.as_f64().filter(whole).map(|real| real as i64)).ok_or("an integer")?;
            *value = count.into();
            Ok(count != 0 || matches!(shape, Shape::OptionalCount))
        }
        Shape::OptionalFlag => value.as_bool().map(|_| true).ok_or("true or false"),
        Shape::Time => {
            let moment = value.as_str().and_then(time::parse).ok_or("a time such as 2006-01-02T15:04:05Z")?;
            if value.as_str().is_none_or(|text| text.len() != time::ZERO.len()) {
                *value = time::format(moment).into();
            }
            Ok(value != time::ZERO)
        }
        Shape::TextMap => value.as_object_mut().and_then(|map| texts(map.values_mut())).ok_or("a map of strings"),
        Shape::TextList => value.as_array_mut().and_then(|list| texts(list.iter_mut())).ok_or("a list of strings"),
        Shape::Records(shapes) => {
            let items = value.as_array_mut().ok_or("a list of objects")?;
            for (index, item) in items.iter_mut().enumerate() {
                if item.is_null() {
                    *item = Map::new().into();
                }
                let members = item.as_object_mut().ok_or("a list of objects")?;
                record(members, shapes, &|| format!("{}[{index}]", path()), dropped);
            }
            Ok(!items.is_empty())
        }
        Shape::Anything => Ok(true),
    }
}

/// Whether there are any. `None` if one is no string.
fn texts<'a>(mut values: impl Iterator<Item = &'a mut Value>) -> Option<bool> {
    values.try_fold(false, |_, value| {
        if value.is_null() {
            *value = "".into();
        }
        value.is_string().then_some(true)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn metadata_comes_out_as_go_would_write_it() {
        let mut object = json!({"metadata": {
            "labels": {"a": null}, "annotations": {}, "generation": 0, "deletionGracePeriodSeconds": 0.0, "uid": 7,
            "creationTimestamp": "2020-01-02T04:04:05.9+01:00", "ownerReferences": [{"name": "x", "colour": 1}],
        }});
        let dropped = coerce(object.as_object_mut().unwrap());
        let expected = json!({
            "labels": {"a": ""}, "deletionGracePeriodSeconds": 0, "creationTimestamp": "2020-01-02T03:04:05Z",
            "ownerReferences": [{"apiVersion": "", "kind": "", "name": "x", "uid": ""}],
        });
        assert_eq!(object["metadata"], expected);
        assert_eq!(dropped.unknown, ["metadata.ownerReferences[0].colour"]);
        assert_eq!(dropped.malformed, ["metadata.uid must be a string"]);
    }
}
