//! Reads the keywords of one node, each on its own.

use super::SchemaErrors;
use super::ancestry::Ancestry;
use crate::object::json::Value;
use crate::schema::constraints::{Choices, Numbers, Sizes};
use crate::schema::model::{Constraints, Junctors};
use crate::schema::path::Path;
use crate::schema::pattern::Pattern;
use crate::schema::{ListType, Schema, Type, formats};

const TYPES: [Type; 6] = [Type::Object, Type::Array, Type::String, Type::Integer, Type::Number, Type::Boolean];

pub const KEYWORDS: [&str; 37] = [
    "additionalProperties",
    "allOf",
    "anyOf",
    "default",
    "description",
    "enum",
    "example",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "externalDocs",
    "format",
    "items",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "nullable",
    "oneOf",
    "pattern",
    "properties",
    "required",
    "title",
    "type",
    "uniqueItems",
    "x-kubernetes-embedded-resource",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-list-type",
    "x-kubernetes-map-type",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-validations",
];

/// These mean something in JSON Schema, so to ignore one would be to take what its author wants refused.
pub const UNSUPPORTED_KEYWORDS: [&str; 24] = [
    "$defs",
    "$dynamicRef",
    "$recursiveRef",
    "$ref",
    "$schema",
    "additionalItems",
    "const",
    "contains",
    "definitions",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "discriminator",
    "else",
    "id",
    "if",
    "maxContains",
    "minContains",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

fn constraints(schema: &mut Schema) -> &mut Constraints {
    schema.constraints.get_or_insert_default()
}

fn sizes(schema: &mut Schema) -> &mut Sizes {
    constraints(schema).sizes.get_or_insert_default()
}

fn numbers(schema: &mut Schema) -> &mut Numbers {
    constraints(schema).numbers.get_or_insert_default()
}

fn junctors(schema: &mut Schema) -> &mut Junctors {
    constraints(schema).junctors.get_or_insert_default()
}

impl SchemaErrors {
    pub(super) fn keyword(
        &mut self,
        schema: &mut Schema,
        keyword: &str,
        value: &Value,
        ancestry: Ancestry,
        node: &Path,
    ) {
        let at = &Path::Member(node, keyword);
        match keyword {
            "description" | "title" => drop(self.text(value, at)),
            // These are read once the others are known.
            "properties" | "additionalProperties" | "items" | "x-kubernetes-validations" => {}
            "x-kubernetes-list-type" | "x-kubernetes-list-map-keys" => {}
            "type" => schema.kind = self.choice(value, &TYPES.map(Type::name), at).map(|index| TYPES[index]),
            "nullable" => schema.nullable = self.flag(value, at),
            "default" if ancestry.forbids_defaults => {
                self.fault(at, "is not allowed in this part of a resource's metadata")
            }
            "default" => schema.default = Some(value.clone()),
            "format" => {
                schema.format = self.text(value, at).map(Box::from);
                if let Some((name, test)) = schema.format.as_ref().and_then(|it| Some((it.clone(), formats::find(it)?)))
                {
                    constraints(schema).format = Some((name, test));
                }
            }
            "pattern" => match self.text(value, at).map(Pattern::shared).transpose() {
                Ok(pattern) => constraints(schema).pattern = pattern,
                Err(why) => self.fault(at, format!("must be a regular expression: {why}")),
            },
            "enum" => {
                let values = self.typed(value, Value::as_array, "a list", at).filter(|values| !values.is_empty());
                constraints(schema).choices = values.map(|values| Box::new(Choices::new(values)));
            }
            "required" => constraints(schema).required = self.texts(value, at).into_iter().map(Box::from).collect(),
            "minLength" => sizes(schema).length.min = self.count(value, at),
            "maxLength" => sizes(schema).length.max = self.count(value, at),
            "minItems" => sizes(schema).items.min = self.count(value, at),
            "maxItems" => sizes(schema).items.max = self.count(value, at),
            "minProperties" => sizes(schema).properties.min = self.count(value, at),
            "maxProperties" => sizes(schema).properties.max = self.count(value, at),
            "minimum" => numbers(schema).range.min = self.real(value, at),
            "maximum" => numbers(schema).range.max = self.real(value, at),
            "exclusiveMinimum" => numbers(schema).excludes_min = self.flag(value, at),
            "exclusiveMaximum" => numbers(schema).excludes_max = self.flag(value, at),
            "multipleOf" => numbers(schema).multiple_of = self.real(value, at),
            "uniqueItems" if self.flag(value, at) => {
                self.fault(at, "cannot be true: use `x-kubernetes-list-type: set`")
            }
            "anyOf" if is_int_or_string(value) && (ancestry.may_list_types || !ancestry.in_branch) => {
                let of = |kind| Schema { kind: Some(kind), ..Schema::default() };
                junctors(schema).any_of = vec![of(Type::Integer), of(Type::String)];
            }
            "anyOf" => junctors(schema).any_of = self.branches(value, ancestry, false, at),
            "oneOf" => junctors(schema).one_of = self.branches(value, ancestry, false, at),
            "allOf" => junctors(schema).all_of = self.branches(value, ancestry, !ancestry.in_branch, at),
            "not" => {
                junctors(schema).not =
                    Some(Box::new(self.node(value, Ancestry { in_branch: true, ..ancestry.below() }, at)))
            }
            "x-kubernetes-preserve-unknown-fields" if *value == true => schema.preserves_unknown = true,
            "x-kubernetes-preserve-unknown-fields" => self.fault(at, "must be true, or be left out"),
            "x-kubernetes-embedded-resource" => schema.is_resource = self.flag(value, at),
            "x-kubernetes-int-or-string" => schema.int_or_string = self.flag(value, at),
            "x-kubernetes-map-type" => {
                schema.is_atomic_map = self.choice(value, &["atomic", "granular"], at) == Some(0)
            }
            _ if UNSUPPORTED_KEYWORDS.contains(&keyword) => self.fault(at, "is not supported in a structural schema"),
            // One that is unknown is reported with the other unknown fields of its CRD.
            _ => {}
        }
    }

    pub(super) fn list_type(&mut self, schema: &mut Schema, source: &Value, node: &Path) {
        let [kind, keys] = ["x-kubernetes-list-type", "x-kubernetes-list-map-keys"];
        let names = self.texts(&source[keys], &Path::Member(node, keys));
        match self.choice(&source[kind], &["atomic", "set", "map"], &Path::Member(node, kind)) {
            Some(2) if names.is_empty() => self.fault_at(node, keys, "is required in a list of type map"),
            Some(2) => schema.list_type = ListType::Map(names.into_iter().map(str::to_owned).collect()),
            _ if !names.is_empty() => self.fault_at(node, kind, "must be map, because the list has keys"),
            Some(1) => schema.list_type = ListType::Set,
            _ => {}
        }
    }

    fn branches(&mut self, list: &Value, ancestry: Ancestry, first_may_list_types: bool, path: &Path) -> Vec<Schema> {
        let sources = self.typed(list, Value::as_array, "a list", path).map_or(&[][..], Vec::as_slice);
        let compile = |(index, source)| {
            let ancestry =
                Ancestry { in_branch: true, may_list_types: first_may_list_types && index == 0, ..ancestry.below() };
            self.node(source, ancestry, &Path::Index(path, index))
        };
        sources.iter().enumerate().map(compile).collect()
    }

    /// The index of the choice that is given.
    fn choice(&mut self, value: &Value, choices: &[&str], path: &Path) -> Option<usize> {
        let given = self.text(value, path)?;
        let index = choices.iter().position(|choice| *choice == given);
        if index.is_none() {
            self.fault(path, format!("{given:?} is none of: {}", choices.join(", ")));
        }
        index
    }

    fn text<'v>(&mut self, value: &'v Value, path: &Path) -> Option<&'v str> {
        self.typed(value, Value::as_str, "text", path).filter(|text| !text.is_empty())
    }

    fn texts<'v>(&mut self, value: &'v Value, path: &Path) -> Vec<&'v str> {
        let read = |value: &'v Value| value.as_array()?.iter().map(Value::as_str).collect();
        self.typed(value, read, "a list of texts", path).unwrap_or_default()
    }

    fn flag(&mut self, value: &Value, path: &Path) -> bool {
        self.typed(value, Value::as_bool, "true or false", path).unwrap_or_default()
    }

    fn count(&mut self, value: &Value, path: &Path) -> Option<i64> {
        let whole = |value: &Value| value.as_f64().filter(|real| real.fract() == 0.0).map(|real| real as i64);
        self.typed(value, whole, "a whole number", path)
    }

    fn real(&mut self, value: &Value, path: &Path) -> Option<f64> {
        self.typed(value, Value::as_f64, "a number", path)
    }
}

fn is_int_or_string(any_of: &Value) -> bool {
    let is_only = |branch: &Value, kind| branch["type"] == kind && branch.as_object().is_some_and(|it| it.len() == 1);
    matches!(any_of.as_array().map(Vec::as_slice), Some([a, b]) if is_only(a, "integer") && is_only(b, "string"))
}
