//! The rules of a schema, compiled.

use super::program::Expr;
use crate::object::CauseReason;

/// The rules of one node of a schema.
#[derive(Debug, Default)]
pub struct Rules {
    pub(super) own: Box<[Rule]>,
    pub(super) are_below: bool,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) source: Box<str>,
    pub(super) program: Expr,
    pub(super) is_transition: bool,
    pub(super) old_self_is_optional: bool,
    pub(super) message: Option<Box<str>>,
    pub(super) message_program: Option<Expr>,
    pub(super) reason: CauseReason,
    pub(super) field_path: Option<String>,
}

impl Rules {
    /// Whether this node or one below it has a rule.
    pub fn apply(&self) -> bool {
        self.are_below || !self.own.is_empty()
    }
}

impl Rule {
    pub(super) fn name(&self) -> &str {
        self.message.as_deref().unwrap_or(&self.source)
    }
}
