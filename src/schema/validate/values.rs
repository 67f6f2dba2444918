//! OpenAPI's validation of values: the walk, types, objects and lists.

use super::checker::Checker;
use super::ratchet::{self, OldItems};
use super::{MAX_CAUSES, scalars};
use crate::object::json::{self, Map, Value};
use crate::object::{Cause, CauseReason};
use crate::schema::constraints::Bounds;
use crate::schema::model::Constraints;
use crate::schema::path::Path;
use crate::schema::{Additional, Schema, Type};

impl Checker {
    pub fn counting() -> Self {
        Self::default()
    }

    pub fn explaining() -> Self {
        Self { explains: true, ..Self::default() }
    }

    /// What is wrong with the root itself is never excused, and nor is its `apiVersion` or `kind`.
    pub fn root(&mut self, schema: &Schema, new: &Map, old: Option<&Map>) {
        if let Some(constraints) = &schema.constraints
            && (constraints.junctors.is_some() || constraints.choices.is_some())
        {
            // Rare enough to be worth a copy.
            let whole = Value::Object(new.clone());
            self.junctors(constraints, &whole, &Path::Root);
            self.choices(constraints, &whole, &Path::Root);
        }
        self.object(schema, new, old, &Path::Root);
    }

    pub fn subtree(&mut self, schema: &Schema, new: &Value, old: Option<&Value>, path: &Path) {
        if self.explains {
            self.top = path.dotted();
        }
        self.value(schema, new, old, path);
    }

    pub fn fail(&mut self, cause: impl FnOnce() -> Cause) {
        self.failures += 1;
        if self.explains && self.causes.len() <= MAX_CAUSES {
            self.causes.push(cause());
        }
    }

    /// A failure whose cause names its place only in the message.
    pub fn fail_at_top(&mut self, path: &Path, why: std::fmt::Arguments) {
        let top = self.top.clone();
        self.fail(|| {
            let place = if matches!(path, Path::Root) { "the object".to_owned() } else { path.dotted() };
            Cause::new(CauseReason::FieldValueInvalid, top, format!("Invalid value: {place} {why}"))
        });
    }

    /// Excuses all that is wrong with a value that is as it was.
    pub fn value(&mut self, schema: &Schema, new: &Value, old: Option<&Value>, path: &Path) {
        let old = old.filter(|_| self.explains);
        let (failures, causes) = (self.failures, self.causes.len());
        self.check(schema, new, old, path);
        if self.failures > failures && old.is_some_and(|old| ratchet::is_unchanged(schema, new, old)) {
            self.failures = failures;
            self.causes.truncate(causes);
        }
    }

    fn check(&mut self, schema: &Schema, new: &Value, old: Option<&Value>, path: &Path) {
        let constraints = schema.constraints.as_deref();
        self.kind(schema, new, path);
        if let Some(constraints) = constraints.filter(|_| !new.is_null()) {
            self.junctors(constraints, new, path);
        }
        // Each type adds to the score the number of steps that kube-apiserver takes for it.
        match new {
            Value::Null => {}
            Value::Bool(_) => self.score += 4,
            Value::String(text) => {
                self.score += 5;
                constraints.into_iter().for_each(|constraints| self.text(constraints, text, path));
            }
            Value::Number(number) => {
                self.score += 6;
                self.number(schema, number, path);
            }
            Value::Array(items) => {
                self.score += 6;
                self.list(schema, items, old.and_then(Value::as_array), path);
            }
            Value::Object(members) => {
                self.score += 5;
                self.object(schema, members, old.and_then(Value::as_object), path);
            }
        }
        if let Some(constraints) = constraints {
            self.choices(constraints, new, path);
        }
    }

    fn kind(&mut self, schema: &Schema, value: &Value, path: &Path) {
        let has_format = schema.constraints.as_ref().is_some_and(|constraints| constraints.format.is_some());
        let is_typed = schema.kind.is_some() || schema.int_or_string;
        if !is_typed && !has_format {
            self.score += usize::from(value.is_null());
            return;
        }
        let takes = |kind| match schema.int_or_string {
            true => matches!(kind, Type::Integer | Type::String),
            false => schema.kind == Some(kind),
        };
        // A format makes kube-apiserver take any string or list where it does not expect a number.
        let is_waived = has_format && !takes(Type::Integer) && !takes(Type::Number);
        let fits = match value {
            Value::Null => schema.nullable || !is_typed,
            Value::Bool(_) => takes(Type::Boolean),
            Value::Number(number) => {
                let is_whole = || !number.is_f64() || number.as_f64().is_some_and(scalars::is_nearly_whole);
                takes(Type::Number) || takes(Type::Integer) && is_whole()
            }
            Value::String(_) => takes(Type::String) || is_waived,
            Value::Array(_) => takes(Type::Array) || is_waived,
            Value::Object(_) => takes(Type::Object),
        };
        self.score += usize::from(!value.is_null()) + usize::from(fits);
        if !fits {
            let wanted =
                if schema.int_or_string { "integer or string" } else { schema.kind.map_or("string", Type::name) };
            self.fail(|| {
                let message = format!("Invalid value: must be of type {wanted}, not {}", json::type_name(value));
                Cause::new(CauseReason::FieldValueTypeInvalid, path.dotted(), message)
            });
        }
    }

    /// Here and in an object, its own faults come first, so that no limit on causes loses them among those of its parts.
    fn list(&mut self, schema: &Schema, items: &[Value], old: Option<&Vec<Value>>, path: &Path) {
        if let Some(sizes) = schema.constraints.as_ref().and_then(|constraints| constraints.sizes.as_ref()) {
            self.count(sizes.items, items.len(), "items", path);
        }
        if let Some(item_schema) = &schema.items {
            let old = old.and_then(|old| OldItems::of(schema, old));
            for (index, item) in items.iter().enumerate() {
                self.value(item_schema, item, old.as_ref().and_then(|old| old.find(item)), &Path::Index(path, index));
            }
        }
    }

    fn object(&mut self, schema: &Schema, members: &Map, old: Option<&Map>, path: &Path) {
        let constraints = schema.constraints.as_deref();
        if let Some(sizes) = constraints.and_then(|constraints| constraints.sizes.as_ref()) {
            self.count(sizes.properties, members.len(), "members", path);
        }
        for name in constraints.into_iter().flat_map(|constraints| &constraints.required) {
            if !members.contains_key(&**name) {
                self.fail(|| Cause::required(Path::Member(path, name).dotted(), "the schema requires this field"));
            }
        }
        for (name, value) in members {
            if let Some(member) = schema.member(name) {
                let names_the_type = matches!(path, Path::Root) && (name == "apiVersion" || name == "kind");
                let old = old.filter(|_| self.explains && !names_the_type).and_then(|old| old.get(name));
                self.value(member, value, old, &Path::Member(path, name));
            } else if matches!(schema.additional, Additional::Forbidden) {
                self.fail(|| Cause::invalid(path.dotted(), name.as_str(), "no member of this name is allowed"));
            }
        }
    }

    fn count(&mut self, bounds: Bounds<i64>, count: usize, what: &str, path: &Path) {
        if let Some(min) = bounds.min.filter(|&min| (count as i64) < min) {
            self.fail(|| Cause::invalid(path.dotted(), count, format_args!("must have at least {min} {what}")));
        }
        if let Some(max) = bounds.max.filter(|&max| count as i64 > max) {
            let message = || format!("Too many: {count}: must have at most {max} {what}");
            self.fail(|| Cause::new(CauseReason::FieldValueTooMany, path.dotted(), message()));
        }
    }

    fn choices(&mut self, constraints: &Constraints, value: &Value, path: &Path) {
        if let Some(choices) = constraints.choices.as_ref().filter(|choices| !choices.contains(value)) {
            self.fail(|| scalars::unsupported(choices, value, path));
        }
    }
}
