//! What a caller sends to be written, and the first checks that it meets.

use crate::object::json::{self, Map, Value};
use crate::object::name::split_api_version;
use crate::object::patch::{self, JsonPatch};
use crate::object::{Cause, CauseReason, Status, meta};

/// A document from a caller, in whichever encoding it came.
#[derive(Clone, Debug)]
pub struct Input {
    pub value: Value,
}

impl Input {
    pub(super) fn into_object(self, role: &str) -> Result<Map, Status> {
        match self.value {
            Value::Object(members) => Ok(members),
            other => {
                Err(Status::bad_request(format_args!("{role} must be a JSON object, not {}", json::type_name(&other))))
            }
        }
    }
}

pub enum Change {
    Replace(Input),
    MergePatch(Input),
    JsonPatch(Input),
}

/// A change that is well-formed, and can be made again at each attempt.
pub(super) enum Edit {
    Replace(Map),
    Merge(Map),
    Patch(JsonPatch),
}

/// The type of document that an endpoint or its subresource takes.
#[derive(Clone, Copy)]
pub(super) struct Expected<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
}

impl Edit {
    pub fn new(change: Change, expected: Expected<'_>) -> Result<Self, Status> {
        match change {
            Change::Replace(input) => whole_object(input, expected).map(Self::Replace),
            Change::MergePatch(input) => input.into_object("a merge patch").map(Self::Merge),
            Change::JsonPatch(input) => JsonPatch::new(input.value).map(Self::Patch),
        }
    }

    pub fn apply(&self, current: &Map, expected: Expected<'_>) -> Result<Map, Status> {
        let mut patched = match self {
            Self::Replace(object) => return Ok(object.clone()),
            Self::Merge(changes) => {
                let mut patched = current.clone();
                patch::merge(&mut patched, changes);
                patched
            }
            Self::Patch(operations) => operations.apply(current.clone())?,
        };
        // The patch was sound, so what is wrong with its result is Invalid, not a BadRequest.
        accept(&mut patched, expected).map_err(|why| {
            let cause = Cause::new(CauseReason::FieldValueInvalid, "patch", format!("its result is refused: {why}"));
            Status::invalid(
                split_api_version(expected.api_version).0,
                expected.kind,
                json::text(meta::of(current), "name"),
                vec![cause],
            )
        })?;
        Ok(patched)
    }
}

pub(super) fn whole_object(input: Input, expected: Expected<'_>) -> Result<Map, Status> {
    let mut object = input.into_object("an object")?;
    accept(&mut object, expected).map_err(Status::bad_request)?;
    Ok(object)
}

fn accept(object: &mut Map, expected: Expected<'_>) -> Result<(), String> {
    if json::text(object, "kind").is_empty() {
        return Err(format!("the object has no kind; it must be {}", expected.kind));
    }
    let api_version = json::text(object, "apiVersion");
    if api_version != expected.api_version {
        return Err(format!(
            "the object's apiVersion is {api_version:?}, but this request is for {}",
            expected.api_version
        ));
    }
    meta::coerce(object).malformed.into_iter().next().map_or(Ok(()), Err)
}
