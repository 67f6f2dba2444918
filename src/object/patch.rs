//! Merge patches and JSON patches, with the habits of the Go library that kube-apiserver uses, at a bounded cost.

use json_patch::{AddOperation, PatchOperation};

use super::json::{self, HasRoom, Map, Value};
use super::{Reason, Status};

/// The most that all `copy` and `move` operations of one patch may carry.
const MAX_CARRIED_BYTES: usize = 3 << 20;

/// RFC 7386.
pub fn merge(target: &mut Map, patch: &Map) {
    for (name, change) in patch {
        match (target.get_mut(name), change) {
            (_, Value::Null) => drop(target.remove(name)),
            (Some(Value::Object(inner)), Value::Object(change)) => merge(inner, change),
            (Some(inner @ Value::Object(_)), _) => *inner = change.clone(),
            _ => drop(target.insert(name.clone(), without_null_members(change))),
        }
    }
}

/// Unlike the RFC, kube-apiserver also drops them from objects inside lists.
pub fn without_null_members(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_null_members).collect(),
        Value::Object(members) => {
            let kept = members.iter().filter(|(_, member)| !member.is_null());
            Value::Object(kept.map(|(name, member)| (name.clone(), without_null_members(member))).collect())
        }
        scalar => scalar.clone(),
    }
}

/// RFC 6902. Only its outline is checked before it meets an object.
#[derive(Debug)]
pub struct JsonPatch(Vec<Map>);

impl JsonPatch {
    pub fn new(document: Value) -> Result<Self, Status> {
        let refuse = || Status::bad_request("a JSON patch must be a list of objects, each with `op` and `path`");
        let Value::Array(items) = document else { return Err(refuse()) };

        let operation = |item| if let Value::Object(members) = item { Ok(members) } else { Err(refuse()) };
        items.into_iter().map(operation).collect::<Result<_, _>>().map(Self)
    }

    pub fn apply(&self, target: Map, has_room: &mut HasRoom<'_>) -> Result<Map, Status> {
        let refuse =
            |why: String| Status::new(Reason::Invalid, format_args!("the JSON patch cannot be applied: {why}"));
        let mut document = Value::Object(target);
        let mut carried = 0;
        for (index, operation) in self.0.iter().enumerate() {
            step(&mut document, operation.clone(), &mut carried, has_room).map_err(|why| {
                let [op, path] = ["op", "path"].map(|name| json::text(operation, name));
                refuse(format!("operation {index} ({op} {path}): {why}"))
            })?;
        }
        match document {
            Value::Object(patched) => Ok(patched),
            other => Err(refuse(format!("it leaves {} in place of an object", json::type_name(&other)))),
        }
    }
}

fn step(document: &mut Value, mut members: Map, carried: &mut usize, has_room: &mut HasRoom<'_>) -> Result<(), String> {
    let inserts = matches!(json::text(&members, "op"), "add" | "copy" | "move");
    for (name, past_the_end) in [("path", inserts), ("from", false)] {
        if let Some(Value::String(pointer)) = members.get_mut(name) {
            count_from_the_start(document, pointer, past_the_end);
        }
    }
    members.entry("value").or_insert(Value::Null);
    let mut operation: PatchOperation = serde_json::from_value(members.into()).map_err(|error| error.to_string())?;

    let path = operation.path().as_str();
    let parent = path.rsplit_once('/').and_then(|(parent, _)| document.pointer(parent));
    let member_is_missing = parent.is_some_and(Value::is_object) && document.pointer(path).is_none();
    let arriving = match &operation {
        PatchOperation::Add(add) => Some(&add.value),
        PatchOperation::Replace(replace) => Some(&replace.value),
        PatchOperation::Copy(json_patch::CopyOperation { from, .. })
        | PatchOperation::Move(json_patch::MoveOperation { from, .. }) => {
            document.pointer(from.as_str()).inspect(|value| *carried += json::to_string(value).len())
        }
        PatchOperation::Test(test) if member_is_missing && test.value.is_null() => return Ok(()),
        PatchOperation::Test(_) | PatchOperation::Remove(_) => None,
    };
    if *carried > MAX_CARRIED_BYTES {
        return Err(format!("a patch may copy or move no more than {MAX_CARRIED_BYTES} bytes"));
    }
    if matches!(operation, PatchOperation::Copy(_)) && !has_room(arriving.map_or(0, json::footprint)) {
        return Err("there is no room for the copy".to_owned());
    }
    if path.matches('/').count() + arriving.map_or(0, json::depth) > json::MAX_DEPTH {
        return Err(format!("the result is nested more than {} levels deep", json::MAX_DEPTH));
    }
    if member_is_missing && let PatchOperation::Replace(replace) = operation {
        operation = PatchOperation::Add(AddOperation { path: replace.path, value: replace.value });
    }
    json_patch::patch_unsafe(document, &[operation]).map_err(|error| error.kind.to_string())
}

/// Rewrites each negative index, which kube-apiserver counts from the end of its list.
fn count_from_the_start(document: &Value, pointer: &mut String, last_may_be_past_the_end: bool) {
    if !pointer.starts_with('/') || !pointer.contains("/-") || pointer.matches('/').count() > json::MAX_DEPTH {
        return;
    }
    let mut rewritten = String::new();
    let mut parts = pointer.split('/').skip(1).peekable();
    while let Some(part) = parts.next() {
        let extra = usize::from(last_may_be_past_the_end && parts.peek().is_none());
        let index = part.strip_prefix('-').and_then(|digits| {
            (document.pointer(&rewritten)?.as_array()?.len() + extra).checked_sub(digits.parse().ok()?)
        });
        rewritten = format!("{rewritten}/{}", index.map_or(part.to_owned(), |index| index.to_string()));
    }
    *pointer = rewritten;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(patch: Value) -> Result<Value, Status> {
        let target = json!({"l": [1, 2], "o": {}});
        JsonPatch::new(patch)?.apply(target.as_object().unwrap().clone(), &mut |_| true).map(Value::Object)
    }

    #[test]
    fn a_json_patch_is_as_lenient_as_kube_apiservers() {
        for (operation, expected) in [
            (json!({"op": "replace", "path": "/o/x", "value": 1}), json!({"l": [1, 2], "o": {"x": 1}})),
            (json!({"op": "test", "path": "/o/x", "value": null}), json!({"l": [1, 2], "o": {}})),
            (json!({"op": "remove", "path": "/l/-1"}), json!({"l": [1], "o": {}})),
            (json!({"op": "add", "path": "/l/-1", "value": 3}), json!({"l": [1, 2, 3], "o": {}})),
            (json!({"op": "add", "path": "/o/-1", "value": 3}), json!({"l": [1, 2], "o": {"-1": 3}})),
        ] {
            assert_eq!(patched(json!([operation])), Ok(expected), "{operation}");
        }
    }

    #[test]
    fn a_json_patch_cannot_grow_an_object_without_bound() {
        let doubling = vec![json!({"op": "copy", "from": "/l", "path": "/l/-"}); 40];
        assert!(patched(doubling.into()).unwrap_err().message.contains("no more than"));
        let deepening = (0..300).map(|depth| json!({"op": "add", "path": "/o".repeat(depth + 2), "value": {}}));
        assert!(patched(deepening.collect()).unwrap_err().message.contains("nested"));
    }
}
