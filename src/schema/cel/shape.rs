//! What a rule sees of a schema: which members exist, and under which names.

use std::borrow::Cow;
use std::sync::LazyLock;

use crate::schema::{Additional, Schema, Type};

const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];
const ESCAPES: [(&str, &str); 4] = [("__underscores__", "__"), ("__dot__", "."), ("__dash__", "-"), ("__slash__", "/")];
const NAMES: [&str; 2] = ["name", "generateName"];

pub static ANY: LazyLock<Schema> = LazyLock::new(Schema::default);
static STRING: LazyLock<Schema> = LazyLock::new(|| of_type(Type::String));
static METADATA: LazyLock<Schema> = LazyLock::new(|| Schema {
    properties: NAMES.map(|name| (name.to_owned(), of_type(Type::String))).into_iter().collect(),
    ..of_type(Type::Object)
});

fn of_type(kind: Type) -> Schema {
    Schema { kind: Some(kind), ..Schema::default() }
}

pub fn type_name(kind: Option<Type>) -> &'static str {
    kind.map_or("", Type::name)
}

/// Whether an object has fields, as opposed to a map's keys.
pub fn has_fields(schema: &Schema) -> bool {
    schema.is_resource || !schema.properties.is_empty()
}

pub fn member<'a>(schema: &'a Schema, name: &str) -> Option<&'a Schema> {
    match name {
        "apiVersion" | "kind" if schema.is_resource => Some(&STRING),
        "metadata" if schema.is_resource && !declares_identity(schema) => Some(&METADATA),
        _ => schema.member(name).or_else(|| (schema.kind.is_none() && !has_fields(schema)).then(|| &*ANY)),
    }
}

/// A resource that spells out its type and both names keeps the rest of the metadata it declares.
fn declares_identity(resource: &Schema) -> bool {
    let declares = |schema: &Schema, names: [&str; 2]| names.iter().all(|name| schema.properties.contains_key(name));
    declares(resource, ["apiVersion", "kind"])
        && resource.properties.get("metadata").is_some_and(|metadata| declares(metadata, NAMES))
}

/// The schema of a list's items or of a map's values.
pub fn element(schema: &Schema) -> Option<&Schema> {
    match &schema.additional {
        Additional::Values(values) if !has_fields(schema) => Some(values),
        _ => schema.items.as_deref(),
    }
}

/// The name in the object for a name in a rule: `max__dash__age` is `max-age`.
pub fn property_name<'t>(schema: &Schema, written: &'t str) -> Cow<'t, str> {
    if !written.as_bytes().contains(&b'_') || !has_fields(schema) {
        return written.into();
    }
    let inner = written.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(word) = inner.filter(|word| RESERVED.contains(word)) {
        return word.into();
    }
    let (mut name, mut rest) = (String::new(), written);
    while let Some(at) = rest.find("__") {
        let (escape, plain) =
            ESCAPES.into_iter().find(|(escape, _)| rest[at..].starts_with(escape)).unwrap_or(("_", "_"));
        name.extend([&rest[..at], plain]);
        rest = &rest[at + escape.len()..];
    }
    (name + rest).into()
}
