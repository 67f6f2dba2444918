//! A structural schema for a built-in kind: members, types and ownership. Nothing is required, and nothing defaulted.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Element, Field, Message, MessageId, Shape, TYPE_MEMBERS, message_of};
use crate::object::json::{self, Value};
use crate::schema::{Additional, ListType, Schema, Type};

/// What has been made so far. Nearly all of a large kind is below a list, so sharing items is what saves memory.
struct Made {
    kinds: BTreeMap<MessageId, Arc<Schema>>,
    items: BTreeMap<MessageId, Arc<Schema>>,
}

static MADE: Mutex<Made> = Mutex::new(Made { kinds: BTreeMap::new(), items: BTreeMap::new() });

pub fn schema_of(api_version: &str, kind: &str) -> Option<Arc<Schema>> {
    let id = message_of(api_version, kind)?;
    let mut made = MADE.lock();
    if let Some(schema) = made.kinds.get(&id) {
        return Some(schema.clone());
    }
    // Every resource's own metadata is known without a schema.
    let fields = id.message().fields.iter().filter(|field| field.name != "metadata");
    let properties = made.members(fields).into_iter().collect();
    let schema = Arc::new(Schema { properties, is_resource: true, nullable: false, ..of(Type::Object) });
    made.kinds.insert(id, schema.clone());
    Some(schema)
}

impl Made {
    fn members<'a>(&mut self, fields: impl Iterator<Item = &'a Field>) -> Vec<(String, Schema)> {
        let mut members = Vec::new();
        for field in fields {
            match field.inlined() {
                Some(inlined) => members.extend(self.members(inlined.fields.iter())),
                None => members.push((field.name.to_owned(), self.field(field))),
            }
        }
        members
    }

    fn field(&mut self, field: &Field) -> Schema {
        let mut schema = match field.shape {
            Shape::List => Schema { items: Some(self.item(field.element)), ..of(Type::Array) },
            Shape::Map => {
                Schema { additional: Additional::Values(Box::new(self.element(field.element))), ..of(Type::Object) }
            }
            _ => self.element(field.element),
        };
        // A default here only identifies a list's item that lacks a key: `contents` keeps it from being applied.
        schema.default = implied_default(field);
        for marker in field.markers.split(' ') {
            match marker.split_once('=').unwrap_or((marker, "")) {
                ("atomic", _) => schema.is_atomic_map = true,
                ("granular", _) => schema.is_atomic_map = false,
                ("set", _) => schema.list_type = ListType::Set,
                ("keys", keys) => schema.list_type = ListType::Map(keys.split(',').map(str::to_owned).collect()),
                ("default", text) => schema.default = json::parse(text.as_bytes()).ok(),
                _ => {}
            }
        }
        schema
    }

    fn item(&mut self, element: Element) -> Arc<Schema> {
        let Element::Message(id) = element else { return Arc::new(self.element(element)) };
        if let Some(schema) = self.items.get(&id) {
            return schema.clone();
        }
        let schema = Arc::new(self.object(id.message()));
        self.items.insert(id, schema.clone());
        schema
    }

    fn object(&mut self, message: &Message) -> Schema {
        let type_members =
            TYPE_MEMBERS.iter().filter(|_| message.is_typed).map(|name| (name.to_string(), of(Type::String)));
        let properties = self.members(message.fields.iter()).into_iter().chain(type_members).collect();
        Schema { properties, is_atomic_map: message.is_atomic, ..of(Type::Object) }
    }

    fn element(&mut self, element: Element) -> Schema {
        match element {
            Element::String | Element::Bytes => of(Type::String),
            Element::Bool => of(Type::Boolean),
            Element::Int32 | Element::Int64 => of(Type::Integer),
            Element::Time | Element::MicroTime => Schema { format: Some("date-time".into()), ..of(Type::String) },
            Element::IntOrString => Schema { int_or_string: true, ..untyped() },
            // A string or any number, which no type of a schema says. The codec checks it.
            Element::Quantity => Schema { is_atomic_map: true, ..untyped() },
            Element::Raw => Schema { preserves_unknown: true, is_atomic_map: true, ..untyped() },
            Element::FieldsV1 => Schema { preserves_unknown: true, ..of(Type::Object) },
            Element::Strings => Schema { items: Some(self.item(Element::String)), ..of(Type::Array) },
            Element::Message(id) => self.object(id.message()),
        }
    }
}

/// A scalar that JSON never leaves out has its zero as its default.
fn implied_default(field: &Field) -> Option<Value> {
    match field.element {
        _ if field.shape != Shape::Plain || field.omits_empty => None,
        Element::String => Some("".into()),
        Element::Int32 | Element::Int64 => Some(0.into()),
        Element::Bool => Some(false.into()),
        _ => None,
    }
}

/// Go takes null anywhere.
fn untyped() -> Schema {
    Schema { nullable: true, ..Schema::default() }
}

fn of(kind: Type) -> Schema {
    Schema { kind: Some(kind), ..untyped() }
}
