//! The named schemas of a document. Each is added when something first refers to it.

use std::sync::LazyLock;

use serde_json::json;

use super::declared;
use crate::catalog::builtin::messages::{self, Element, Field, MessageId, Shape};
use crate::catalog::{Resource, Version};
use crate::object::json::{self, Map, Value};

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";
const REFERENCE: &str = "#/components/schemas/";
const KINDS: &str = "x-kubernetes-group-version-kind";

/// The types that the table of messages has no fields for.
static FIXED: LazyLock<Value> =
    LazyLock::new(|| json::parse(include_bytes!("fixed.json")).expect("the fixed schemas are built in"));

#[derive(Default)]
pub struct Components(Map);

impl Components {
    pub fn into_schemas(self) -> Map {
        self.0
    }

    /// Like every method here, it returns a reference to what it adds.
    pub fn kind(&mut self, resource: &Resource, version: &Version, text: Option<&Value>) -> Value {
        let mut common = type_properties();
        common.insert("metadata".into(), described(self.meta("ObjectMeta"), "The object's name, labels and history."));
        let message = messages::message_of(&version.api_version, &resource.kind).filter(|_| resource.has_protobuf());
        let mut schema = match (text, message) {
            (Some(text), _) => declared::publish(text, &common),
            (None, Some(message)) => self.object(message),
            (None, None) if resource.name.is_crds() => {
                declared::publish(&json::parse(include_bytes!("crd.json")).expect("the schema is built in"), &common)
            }
            (None, None) => {
                json!({"type": "object", "properties": common, "x-kubernetes-preserve-unknown-fields": true})
            }
        };
        mark(&mut schema, resource, version, &resource.kind);
        self.define(name_of(resource, version, &resource.kind), schema)
    }

    pub fn list(&mut self, resource: &Resource, version: &Version, item: &Value) -> Value {
        let mut properties = type_properties();
        properties.insert("metadata".into(), described(self.meta("ListMeta"), "The list's version and next page."));
        properties.insert("items".into(), json!({"type": "array", "items": item}));
        let description = format!("A list of {}.", resource.name.plural);
        let mut schema =
            json!({"type": "object", "description": description, "required": ["items"], "properties": properties});
        mark(&mut schema, resource, version, &resource.list_kind);
        self.define(name_of(resource, version, &resource.list_kind), schema)
    }

    pub fn scale(&mut self) -> Value {
        let mut schema = messages::message_of("autoscaling/v1", "Scale").map_or(json!({}), |id| self.object(id));
        schema[KINDS] = json!([{"group": "autoscaling", "version": "v1", "kind": "Scale"}]);
        self.define("io.k8s.api.autoscaling.v1.Scale".into(), schema)
    }

    /// A type of `meta.k8s.io/v1`.
    pub fn meta(&mut self, name: &str) -> Value {
        match messages::message_named(&format!("meta.v1.{name}")) {
            Some(message) => self.message(message),
            None => self.fixed(&format!("{META}.{name}")),
        }
    }

    fn define(&mut self, name: String, schema: Value) -> Value {
        let reference = reference(&name);
        self.0.insert(name, schema);
        reference
    }

    fn fixed(&mut self, name: &str) -> Value {
        if !self.0.contains_key(name) {
            let schema = &FIXED[name];
            self.0.insert(name.to_owned(), schema.clone());
            for property in schema["properties"].as_object().into_iter().flat_map(Map::values) {
                let target = property.get("items").unwrap_or(property)["$ref"].as_str();
                if let Some(other) = target.and_then(|target| target.strip_prefix(REFERENCE)) {
                    self.fixed(other);
                }
            }
        }
        reference(name)
    }

    fn message(&mut self, id: MessageId) -> Value {
        let name = match id.name().strip_prefix("meta.v1.") {
            Some(name) => format!("{META}.{name}"),
            None => format!("io.k8s.api.{}", id.name()),
        };
        if self.0.contains_key(&name) {
            return reference(&name);
        }
        let schema = self.object(id);
        self.define(name, schema)
    }

    fn object(&mut self, id: MessageId) -> Value {
        let message = id.message();
        let mut properties = if message.is_typed { type_properties() } else { Map::new() };
        self.add_fields(&message.fields, &mut properties);
        let mut schema = json!({"type": "object"});
        schema["properties"] = properties.into();
        if message.is_atomic {
            schema["x-kubernetes-map-type"] = "atomic".into();
        }
        schema
    }

    fn add_fields(&mut self, fields: &[Field], properties: &mut Map) {
        for field in fields {
            match field.inlined() {
                Some(inlined) => self.add_fields(&inlined.fields, properties),
                None => drop(properties.insert(field.name.to_owned(), self.field(field))),
            }
        }
    }

    fn field(&mut self, field: &Field) -> Value {
        let element = self.element(field.element);
        let mut schema = match field.shape {
            Shape::List => json!({"type": "array", "items": element, "x-kubernetes-list-type": "atomic"}),
            Shape::Map => json!({"type": "object", "additionalProperties": element}),
            _ if element.get("$ref").is_some() => json!({"allOf": [element]}),
            _ => element,
        };
        for marker in field.markers.split(' ') {
            match marker.split_once('=').unwrap_or((marker, "")) {
                ("atomic" | "granular", _) if field.shape != Shape::List => {
                    schema["x-kubernetes-map-type"] = marker.into()
                }
                ("set", _) => schema["x-kubernetes-list-type"] = "set".into(),
                ("patch", strategy) => schema["x-kubernetes-patch-strategy"] = strategy.into(),
                ("patchKey", key) => schema["x-kubernetes-patch-merge-key"] = key.into(),
                ("keys", keys) => {
                    schema["x-kubernetes-list-type"] = "map".into();
                    schema["x-kubernetes-list-map-keys"] = keys.split(',').collect();
                }
                _ => {}
            }
        }
        schema
    }

    fn element(&mut self, element: Element) -> Value {
        match element {
            Element::String => json!({"type": "string"}),
            Element::Bytes => json!({"type": "string", "format": "byte"}),
            Element::Bool => json!({"type": "boolean"}),
            Element::Int32 => json!({"type": "integer", "format": "int32"}),
            Element::Int64 => json!({"type": "integer", "format": "int64"}),
            Element::Strings => json!({"type": "array", "items": {"type": "string"}}),
            Element::Time => self.meta("Time"),
            Element::MicroTime => self.meta("MicroTime"),
            Element::FieldsV1 => self.meta("FieldsV1"),
            Element::Quantity => self.fixed("io.k8s.apimachinery.pkg.api.resource.Quantity"),
            Element::IntOrString => self.fixed("io.k8s.apimachinery.pkg.util.intstr.IntOrString"),
            Element::Raw => self.fixed("io.k8s.apimachinery.pkg.runtime.RawExtension"),
            Element::Message(id) => self.message(id),
        }
    }
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("{REFERENCE}{name}")})
}

/// A reference may have nothing beside it.
fn described(reference: Value, description: &str) -> Value {
    json!({"description": description, "allOf": [reference]})
}

fn type_properties() -> Map {
    let text = |name: &str, description| (name.to_owned(), json!({"type": "string", "description": description}));
    Map::from_iter([text("apiVersion", "The group and version that it is written in."), text("kind", "Its type.")])
}

/// Says which kind a schema is of, which is how a client finds it.
fn mark(schema: &mut Value, resource: &Resource, version: &Version, kind: &str) {
    let Value::Object(schema) = schema else { return };
    schema.insert(KINDS.into(), json!([{"group": resource.name.group, "version": version.name, "kind": kind}]));
    if !version.selectable_fields.is_empty() {
        let fields = version.selectable_fields.iter().map(|path| json!({"fieldPath": path.join(".")}));
        schema.insert("x-kubernetes-selectable-fields".into(), fields.collect());
    }
}

/// A built-in kind goes by its Go package, and any other by its group, reversed.
fn name_of(resource: &Resource, version: &Version, kind: &str) -> String {
    let group = &resource.name.group;
    let package = match group.split('.').next() {
        Some("") | None => "io.k8s.api.core".to_owned(),
        Some(first) if resource.has_protobuf() => format!("io.k8s.api.{first}"),
        Some(_) => group.rsplit('.').collect::<Vec<_>>().join("."),
    };
    format!("{package}.{}.{kind}", version.name)
}
