//! Walks an object beside its former self, and turns the rules it breaks into causes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::{self, Display};

use super::budget::{Budget, Error, Result, STEPS_PER_OBJECT, STEPS_PER_RULE};
use super::eval::Machine;
use super::program::Expr;
use super::rule::Rule;
use super::shape;
use super::value::{Mapping, Val};
use crate::object::json::{Map, Value};
use crate::object::{Cause, CauseReason};
use crate::schema::{ListType, Schema};

const MAX_MESSAGE_BYTES: usize = 5 * 1024;
/// Each cause is paid for, so that their total size is bounded too.
const STEPS_PER_CAUSE: usize = 200;

/// Adds a cause for each rule that `new` breaks. Returns a warning for each that it may break, since `old` did.
pub fn validate(root: &Schema, new: &Map, old: Option<&Map>, causes: &mut Vec<Cause>) -> Vec<String> {
    let mut walk = Walk { machine: Machine::default(), steps_left: STEPS_PER_OBJECT, causes, warnings: Vec::new() };
    let place = Cursor::new(None, CursorSegment::Root, root, Subject::Root(new), old.map(Subject::Root));
    // The only error is an exhausted budget, which has its cause by now.
    let _ = walk.visit(&place);
    walk.warnings
}

#[derive(Clone, Copy)]
enum Subject<'a> {
    Root(&'a Map),
    Inner(&'a Value),
}

impl<'a> Subject<'a> {
    fn members(self) -> Option<&'a Map> {
        match self {
            Self::Root(members) => Some(members),
            Self::Inner(value) => value.as_object(),
        }
    }

    fn items(self) -> Option<&'a [Value]> {
        if let Self::Inner(Value::Array(items)) = self { Some(items) } else { None }
    }

    fn is_null(self) -> bool {
        matches!(self, Self::Inner(Value::Null))
    }

    fn to_val(self, schema: &'a Schema, budget: &Budget) -> Result<Val<'a>> {
        match self {
            Self::Root(members) => Ok(Val::Map(Mapping::Json(members, schema))),
            Self::Inner(value) => Val::from_json(value, schema, budget),
        }
    }
}

enum CursorSegment<'a> {
    Root,
    Field(&'a str),
    Key(&'a str),
    Index(usize),
}

struct Cursor<'p, 'a> {
    parent: Option<&'p Cursor<'p, 'a>>,
    step: CursorSegment<'a>,
    schema: &'a Schema,
    new: Subject<'a>,
    old: Option<Subject<'a>>,
    is_unchanged: OnceCell<bool>,
}

impl<'p, 'a> Cursor<'p, 'a> {
    fn new(
        parent: Option<&'p Self>,
        step: CursorSegment<'a>,
        schema: &'a Schema,
        new: Subject<'a>,
        old: Option<Subject<'a>>,
    ) -> Self {
        Self { parent, step, schema, new, old, is_unchanged: OnceCell::new() }
    }

    /// A value without a former self is judged by the nearest ancestor that has one.
    fn is_ratcheted(&self) -> bool {
        match (self.old, self.parent) {
            // The old object was converted to the new one's version, so its type proves nothing.
            (_, Some(Cursor { parent: None, .. }))
                if matches!(self.step, CursorSegment::Field("apiVersion" | "kind")) =>
            {
                false
            }
            (Some(old), _) => *self.is_unchanged.get_or_init(|| is_unchanged(self.schema, self.new, old)),
            (None, parent) => parent.is_some_and(Cursor::is_ratcheted),
        }
    }
}

impl Display for Cursor<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(parent) = self.parent else { return Ok(()) };
        match self.step {
            CursorSegment::Root => Ok(()),
            CursorSegment::Field(name) if parent.parent.is_none() => f.write_str(name),
            CursorSegment::Field(name) => write!(f, "{parent}.{name}"),
            CursorSegment::Key(key) => write!(f, "{parent}[{key}]"),
            CursorSegment::Index(index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// As in kube-apiserver, an object with a member that its schema does not describe counts as changed.
fn is_unchanged(schema: &Schema, new: Subject, old: Subject) -> bool {
    let same = |schema: Option<&Schema>, new: &Value, old: Option<&Value>| {
        schema.zip(old).is_some_and(|(schema, old)| is_unchanged(schema, Subject::Inner(new), Subject::Inner(old)))
    };
    if let (Some(new), Some(old)) = (new.members(), old.members()) {
        return new.len() == old.len() && new.iter().all(|(name, new)| same(schema.member(name), new, old.get(name)));
    }
    if let (Some(new), Some(old), ListType::Map(keys)) = (new.items(), old.items(), &schema.list_type) {
        let former = FormerItems::new(keys, old);
        return new.len() == old.len() && new.iter().all(|new| same(schema.items.as_deref(), new, former.find(new)));
    }
    matches!((new, old), (Subject::Inner(new), Subject::Inner(old)) if new == old)
}

/// The old items of a map list, by their keys.
struct FormerItems<'a> {
    keys: &'a [String],
    items: HashMap<Vec<Option<&'a Value>>, &'a Value>,
}

impl<'a> FormerItems<'a> {
    fn new(keys: &'a [String], items: &'a [Value]) -> Self {
        // Of items with the same keys, the first counts.
        Self { keys, items: items.iter().rev().map(|item| (Self::identity(keys, item), item)).collect() }
    }

    fn identity(keys: &[String], item: &'a Value) -> Vec<Option<&'a Value>> {
        keys.iter().map(|key| item.get(key)).collect()
    }

    fn find(&self, item: &'a Value) -> Option<&'a Value> {
        self.items.get(&Self::identity(self.keys, item)).copied()
    }
}

struct Walk<'c, 'a> {
    machine: Machine<'a>,
    steps_left: usize,
    causes: &'c mut Vec<Cause>,
    warnings: Vec<String>,
}

impl<'a> Walk<'_, 'a> {
    fn visit(&mut self, place: &Cursor<'_, 'a>) -> Result<()> {
        let schema = place.schema;
        if place.new.is_null() {
            return Ok(());
        }
        schema.rules.own.iter().try_for_each(|rule| self.enforce(rule, place))?;
        if !schema.rules.are_below {
            return Ok(());
        }
        let child = |step, schema, new, old: Option<&'a Value>| {
            Cursor::new(Some(place), step, schema, Subject::Inner(new), old.map(Subject::Inner))
        };
        for (name, value) in place.new.members().into_iter().flatten() {
            if let Some(member) = schema.member(name).filter(|member| member.rules.apply()) {
                let step = if schema.properties.contains_key(name) {
                    CursorSegment::Field(name)
                } else {
                    CursorSegment::Key(name)
                };
                self.visit(&child(step, member, value, place.old.and_then(|old| old.members()?.get(name))))?;
            }
        }
        if let (Some(items), Some(item_schema)) = (place.new.items(), schema.items.as_deref()) {
            let former = match (&schema.list_type, place.old.and_then(Subject::items)) {
                (ListType::Map(keys), Some(old)) => Some(FormerItems::new(keys, old)),
                _ => None,
            };
            for (index, item) in items.iter().enumerate() {
                let old = former.as_ref().and_then(|former| former.find(item));
                self.visit(&child(CursorSegment::Index(index), item_schema, item, old))?;
            }
        }
        Ok(())
    }

    fn enforce(&mut self, rule: &'a Rule, place: &Cursor<'_, 'a>) -> Result<()> {
        let old = place.old.filter(|old| rule.is_transition && !old.is_null());
        if rule.is_transition && old.is_none() && !rule.old_self_is_optional {
            return Ok(());
        }
        let outcome = match self.run(&rule.program, place, old, rule.old_self_is_optional) {
            Ok(Val::Bool(true)) => return Ok(()),
            Ok(_) => self.message(rule, place),
            Err(error) => Err(error),
        };
        let kind = shape::type_name(place.schema.kind);
        let cause = match &outcome {
            Ok(message) => broken(rule, place, message),
            Err(Error::Exhausted) => {
                let limits = format!("{STEPS_PER_RULE} steps for a rule, {STEPS_PER_OBJECT} for an object");
                let why =
                    format!("cost limit exceeded ({limits}), so no further rules were run, in rule: {}", rule.name());
                Cause::invalid(place, kind, why)
            }
            Err(error) => Cause::invalid(place, kind, format!("{error} evaluating rule: {}", rule.name())),
        };
        self.steps_left = self.steps_left.saturating_sub(STEPS_PER_CAUSE + cause.field.len() + cause.message.len());
        if outcome.is_ok() && !rule.is_transition && place.is_ratcheted() {
            self.warnings.push(cause.to_string());
        } else {
            self.causes.push(cause);
        }
        if outcome == Err(Error::Exhausted) { Err(Error::Exhausted) } else { Ok(()) }
    }

    fn run(
        &mut self,
        program: &'a Expr,
        at: &Cursor<'_, 'a>,
        old: Option<Subject<'a>>,
        wraps: bool,
    ) -> Result<Val<'a>> {
        let allowance = self.steps_left.min(STEPS_PER_RULE);
        self.machine.budget = Budget::new(allowance);
        self.machine.budget.spend(1)?;
        let this = at.new.to_val(at.schema, &self.machine.budget)?;
        let old = old.map(|old| old.to_val(at.schema, &self.machine.budget)).transpose()?;
        let result = self.machine.run(program, this, if wraps { Val::optional(old) } else { old.unwrap_or(Val::Null) });
        self.steps_left -= allowance - self.machine.budget.left();
        result
    }

    /// A `messageExpression` that fails, or gives no single line, yields to the plain message.
    fn message(&mut self, rule: &'a Rule, place: &Cursor<'_, 'a>) -> Result<String> {
        // kube-apiserver gives it a plain oldSelf, even under `optionalOldSelf`, and only beside a transition rule.
        let old = place.old.filter(|_| place.schema.rules.own.iter().any(|rule| rule.is_transition));
        let is_line = |text: &str| (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n');
        match rule.message_program.as_ref().map(|program| self.run(program, place, old, false)) {
            Some(Ok(Val::Str(text))) if is_line(text.trim()) => Ok(text.trim().to_owned()),
            Some(Err(Error::Exhausted)) => Err(Error::Exhausted),
            _ => Ok(rule.message.as_deref().map_or_else(|| format!("failed rule: {}", rule.source), str::to_owned)),
        }
    }
}

fn broken(rule: &Rule, place: &Cursor, message: &str) -> Cause {
    let field = match &rule.field_path {
        Some(path) if place.parent.is_none() => path.clone(),
        Some(path) => format!("{place}.{path}"),
        None => place.to_string(),
    };
    let kind = shape::type_name(place.schema.kind);
    match rule.reason {
        CauseReason::FieldValueForbidden => Cause::forbidden(field, message),
        CauseReason::FieldValueRequired => Cause::required(field, message),
        CauseReason::FieldValueDuplicate => Cause::new(rule.reason, field, format!("Duplicate value: {kind:?}")),
        _ => Cause::invalid(field, kind, message),
    }
}
