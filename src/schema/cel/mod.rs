//! The rules of `x-kubernetes-validations`. A rule that cannot be enforced is refused at load.

use super::Schema;
use crate::object::Cause;
use crate::object::json::{Map, Value};

/// The rules of one node of a schema.
#[derive(Debug, Default)]
pub struct Rules {}

impl Rules {
    /// `node` is complete but for its own rules. A fault is a path below the list, such as `[0].rule`, and a reason.
    /// Call it for a node that has no list too, with `Value::Null`: it notes whether there are rules further down.
    pub fn compile(validations: &Value, _node: &Schema, _is_correlatable: bool) -> Result<Self, Vec<(String, String)>> {
        match validations.get(0) {
            Some(_) => Err(vec![("[0].rule".into(), "CEL is not supported yet".into())]),
            None => Ok(Self {}),
        }
    }
}

/// Adds a cause for each rule that `new` breaks.
pub fn validate(_root: &Schema, _new: &Map, _old: Option<&Map>, _causes: &mut Vec<Cause>) {}
