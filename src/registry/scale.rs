//! The `scale` subresource: an `autoscaling/v1` Scale, projected through a resource's three paths.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde_json::json;

use super::label_selector;
use crate::catalog::{ScalePaths, SelectorForm};
use crate::object::json::{self, Map, Value};
use crate::object::{Cause, Status, meta};
use crate::schema::{Schema, Type};

pub const API_VERSION: &str = "autoscaling/v1";
pub const KIND: &str = "Scale";

/// Stands for replicas that the parent lacks. A Scale leaves out zero, so absence could not tell the two apart.
const UNSET: i64 = i32::MIN as i64;

/// The members of a Scale, so that others are reported as unknown.
pub fn schema() -> &'static Schema {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let of = |kind, members: Vec<(&str, Schema)>| Schema {
            kind: Some(kind),
            properties: members.into_iter().map(|(name, member)| (name.into(), member)).collect(),
            ..Schema::default()
        };
        let replicas = || ("replicas", of(Type::Integer, Vec::new()));
        let status = of(Type::Object, vec![replicas(), ("selector", of(Type::String, Vec::new()))]);
        let members = vec![("spec", of(Type::Object, vec![replicas()])), ("status", status)];
        Schema { is_resource: true, ..of(Type::Object, members) }
    });
    &SCHEMA
}

pub fn to_read(object: &Map, paths: &ScalePaths) -> Result<Map, Status> {
    let missing =
        || Status::internal(format_args!("the spec replicas field {:?} does not exist", dotted(&paths.spec_replicas)));
    project(object, paths, desired(object, paths)?.ok_or_else(missing)?)
}

pub fn to_change(object: &Map, paths: &ScalePaths) -> Result<Map, Status> {
    project(object, paths, desired(object, paths)?.unwrap_or(UNSET))
}

fn desired(object: &Map, paths: &ScalePaths) -> Result<Option<i64>, Status> {
    match paths.default_replicas {
        Some(default) if json::at(object, &paths.spec_replicas).is_none_or(Value::is_null) => Ok(Some(default)),
        _ => integer(object, &paths.spec_replicas).map_err(Status::internal),
    }
}

/// A Scale to change, as a caller may see it: replicas that the parent lacks read as zero.
pub fn without_unset(mut scale: Map) -> Map {
    if json::at(&scale, &["spec", "replicas"]).is_some_and(|replicas| *replicas == UNSET) {
        scale.insert("spec".into(), json!({}));
    }
    scale
}

fn project(object: &Map, paths: &ScalePaths, replicas: i64) -> Result<Map, Status> {
    let mut metadata = Map::new();
    for name in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        json::copy_member(&mut metadata, meta::of(object), name);
    }
    let mut status =
        json!({"replicas": integer(object, &paths.status_replicas).map_err(Status::internal)?.unwrap_or(0)});
    if let Some(selector) = selector(object, paths).map_err(Status::internal)?.filter(|text| !text.is_empty()) {
        status["selector"] = selector.into();
    }
    Ok(Map::from_iter([
        ("apiVersion".into(), API_VERSION.into()),
        ("kind".into(), KIND.into()),
        ("metadata".into(), metadata.into()),
        ("spec".into(), if replicas == 0 { json!({}) } else { json!({"replicas": replicas}) }),
        ("status".into(), status),
    ]))
}

pub fn merge(old: &Map, scale: &Map, paths: &ScalePaths) -> Result<Map, Status> {
    if json::text(scale, "kind") != KIND {
        return Err(Status::bad_request("the scale subresource takes an autoscaling/v1 Scale"));
    }
    let replicas = match json::at(scale, &["spec", "replicas"]).filter(|value| !value.is_null()) {
        None if scale.get("spec").is_none_or(|spec| spec.is_object() || spec.is_null()) => 0,
        given => given
            .and_then(Value::as_i64)
            .filter(|&number| i32::try_from(number).is_ok())
            .ok_or_else(|| Status::bad_request("spec.replicas of a Scale must be a 32-bit integer"))?,
    };
    let path = &paths.spec_replicas;
    if replicas == UNSET {
        return Err(Status::bad_request(format_args!("the spec replicas field {:?} cannot be empty", dotted(path))));
    }
    let mut new = old.clone();
    let blocked = || Status::internal(format_args!("{} cannot be set: a field on its way is no object", dotted(path)));
    let (last, parents) = path.split_last().ok_or_else(blocked)?;
    let holder =
        parents.iter().try_fold(&mut new, |holder, name| holder.entry(name).or_insert(json!({})).as_object_mut());
    holder.ok_or_else(blocked)?.insert(last.clone(), replicas.into());
    Ok(new)
}

pub fn validate_spec(object: &Map, paths: &ScalePaths, causes: &mut Vec<Cause>) {
    validate_replicas(object, &paths.spec_replicas, causes);
}

pub fn validate_status(object: &Map, paths: &ScalePaths, causes: &mut Vec<Cause>) {
    validate_replicas(object, &paths.status_replicas, causes);
    if let (Err(why), Some(path)) = (selector(object, paths), &paths.label_selector) {
        causes.push(Cause::invalid(dotted(path), json::at(object, path).cloned(), why));
    }
}

fn validate_replicas(object: &Map, path: &[String], causes: &mut Vec<Cause>) {
    let why = match integer(object, path) {
        Ok(Some(..0 | 0x8000_0000..)) => format!("must be from 0 to {}", i32::MAX),
        Ok(_) => return,
        Err(why) => why,
    };
    causes.push(Cause::invalid(dotted(path), json::at(object, path).cloned(), why));
}

fn integer(object: &Map, path: &[String]) -> Result<Option<i64>, String> {
    typed(object, path, "an integer", Value::as_i64)
}

fn selector<'a>(object: &'a Map, paths: &ScalePaths) -> Result<Option<Cow<'a, str>>, String> {
    let Some(path) = &paths.label_selector else { return Ok(None) };
    let render = match paths.selector_form {
        SelectorForm::Text => return Ok(typed(object, path, "a string", Value::as_str)?.map(Cow::Borrowed)),
        SelectorForm::Map => label_selector::of_map,
        SelectorForm::Structured => label_selector::of_structure,
    };
    let malformed = || format!("{} is not a valid label selector", dotted(path));
    let given = json::at(object, path).and_then(Value::as_object);
    given.map(|given| render(given).map(Cow::Owned).ok_or_else(malformed)).transpose()
}

/// A null on the way counts as absence, and anything else that is no object as a fault.
fn typed<'a, T>(
    object: &'a Map,
    path: &[String],
    wanted: &str,
    read: fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, String> {
    let mut holder = object;
    for (depth, name) in path.iter().enumerate() {
        let fault =
            |wanted, found| format!("{} must be {wanted}, not {}", dotted(&path[..=depth]), json::type_name(found));
        holder = match holder.get(name) {
            Some(found) if depth + 1 == path.len() => return read(found).map(Some).ok_or_else(|| fault(wanted, found)),
            None | Some(Value::Null) => break,
            Some(found) => found.as_object().ok_or_else(|| fault("an object", found))?,
        };
    }
    Ok(None)
}

fn dotted(path: &[String]) -> String {
    format!(".{}", path.join("."))
}
