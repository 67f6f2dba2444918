//! The entries of `x-kubernetes-validations` to rules.

use super::rule::{Rule, Rules};
use super::{bind, field_path};
use crate::object::CauseReason;
use crate::object::json::Value;
use crate::schema::{Additional, Schema, Type};

impl Rules {
    /// `node` is complete but for its own rules. A fault is a path below the list, such as `[0].rule`, and a reason.
    /// Call it for a node that has no list too, with `Value::Null`: it notes whether there are rules further down.
    pub fn compile(validations: &Value, node: &Schema, is_correlatable: bool) -> Result<Self, Vec<(String, String)>> {
        let declared = match validations {
            Value::Null => &[][..],
            Value::Array(declared) => declared,
            _ => return Err(vec![(String::new(), "must be a list".into())]),
        };
        let (mut own, mut faults) = (Vec::new(), Vec::new());
        for (index, declared) in declared.iter().enumerate() {
            match Rule::compile(declared, node, is_correlatable) {
                Ok(rule) => own.push(rule),
                Err((member, why)) => faults.push((format!("[{index}].{member}"), why)),
            }
        }
        let values = if let Additional::Values(values) = &node.additional { Some(&**values) } else { None };
        let mut children = node.properties.values().chain(values).chain(node.items.as_deref());
        let are_below = children.any(|child| child.rules.apply());
        if faults.is_empty() { Ok(Self { own: own.into(), are_below }) } else { Err(faults) }
    }
}

impl Rule {
    pub(super) fn compile(
        declared: &Value,
        node: &Schema,
        is_correlatable: bool,
    ) -> Result<Self, (&'static str, String)> {
        let text = |member: &'static str| match &declared[member] {
            Value::Null => Ok(None),
            Value::String(text) if text.is_empty() => Ok(None),
            Value::String(text) if !text.trim().is_empty() => Ok(Some(text.trim())),
            _ => Err((member, "must be a string that is not blank".to_owned())),
        };
        let source = text("rule")?.ok_or_else(|| ("rule", "is required".to_owned()))?;
        let fault = |member, why: &str| (member, format!("{why}, in the rule {:?}", excerpt(source)));
        if node.kind.is_none() && !node.int_or_string {
            return Err(fault("rule", "a node without a type cannot have rules"));
        }
        let compiled = bind::compile(source, node, Type::Boolean).map_err(|why| fault("rule", &why))?;
        if compiled.uses_old_self && !is_correlatable {
            return Err(fault("rule", "oldSelf cannot be used below a list that is not a map list"));
        }
        let old_self_is_optional = match declared["optionalOldSelf"] {
            Value::Null => false,
            Value::Bool(is_optional) if compiled.uses_old_self => is_optional,
            _ => return Err(fault("optionalOldSelf", "must be a boolean, and may be set only if oldSelf is used")),
        };
        let message = text("message")?;
        if message.is_some_and(|message| message.contains('\n')) {
            return Err(fault("message", "must not contain line breaks"));
        }
        let message_program = text("messageExpression")?.map(|source| bind::compile(source, node, Type::String));
        let message_program = message_program.transpose().map_err(|why| fault("messageExpression", &why))?;
        let reason = match text("reason")? {
            None | Some("FieldValueInvalid") => CauseReason::FieldValueInvalid,
            Some("FieldValueForbidden") => CauseReason::FieldValueForbidden,
            Some("FieldValueRequired") => CauseReason::FieldValueRequired,
            Some("FieldValueDuplicate") => CauseReason::FieldValueDuplicate,
            Some(_) => {
                let known = "FieldValueInvalid, FieldValueForbidden, FieldValueRequired or FieldValueDuplicate";
                return Err(fault("reason", &format!("must be {known}")));
            }
        };
        let field_path = text("fieldPath")?.map(|path| field_path::resolve(path, node));
        Ok(Self {
            source: source.into(),
            program: compiled.program,
            is_transition: compiled.uses_old_self,
            old_self_is_optional,
            message: message.map(Box::from),
            message_program: message_program.map(|compiled| compiled.program),
            reason,
            field_path: field_path.transpose().map_err(|why| fault("fieldPath", &why))?,
        })
    }
}

fn excerpt(source: &str) -> &str {
    &source[..source.floor_char_boundary(200)]
}
