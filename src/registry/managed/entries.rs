//! The entries of `metadata.managedFields`. They are moved out of an object and back, not rebuilt.

use std::mem;

use jiff::Timestamp;

use crate::object::json::{self, Map, Value};
use crate::object::meta;
use crate::schema::fields::FieldSet;

pub const MANAGED_FIELDS: &str = "managedFields";
pub const FIELDS: &str = "fieldsV1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Apply,
    Update,
}

#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub manager: &'a str,
    pub operation: Operation,
    pub api_version: &'a str,
    pub subresource: &'a str,
}

impl<'a> Identity<'a> {
    pub fn of(entry: &'a Map) -> Self {
        let text = |name| json::text(entry, name);
        Self {
            manager: text("manager"),
            operation: if text("operation") == "Apply" { Operation::Apply } else { Operation::Update },
            api_version: text("apiVersion"),
            subresource: text("subresource"),
        }
    }

    /// An applier has one entry whatever version it speaks; an updater has one in each.
    pub fn key(self) -> (&'a str, Operation, &'a str, &'a str) {
        let api_version = if self.operation == Operation::Update { self.api_version } else { "" };
        (self.manager, self.operation, api_version, self.subresource)
    }
}

pub struct Entry {
    /// The entry as it is stored, with a null in place of its fields.
    pub header: Map,
    pub fields: FieldSet,
}

impl Entry {
    pub fn new(identity: Identity<'_>) -> Self {
        let operation = if identity.operation == Operation::Apply { "Apply" } else { "Update" };
        let mut header = Map::new();
        for (name, text) in [
            ("apiVersion", identity.api_version),
            ("fieldsType", "FieldsV1"),
            ("manager", identity.manager),
            ("operation", operation),
            ("subresource", identity.subresource),
        ] {
            if !text.is_empty() {
                header.insert(name.into(), text.into());
            }
        }
        Self { header, fields: FieldSet::default() }
    }

    fn read(entry: Value, read_fields: fn(Value) -> Option<FieldSet>) -> Option<Self> {
        let Value::Object(mut header) = entry else { return None };
        let is_well_formed = matches!(json::text(&header, "operation"), "Apply" | "Update")
            && !json::text(&header, "apiVersion").is_empty()
            && json::text(&header, "fieldsType") == "FieldsV1";
        let fields = read_fields(header.get_mut(FIELDS).map(Value::take).unwrap_or_default())?;
        is_well_formed.then_some(Self { header, fields })
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity::of(&self.header)
    }

    /// Empty if it has none. Times have one spelling, so they sort as text.
    pub fn time(&self) -> &str {
        json::text(&self.header, "time")
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.header.insert("time".into(), meta::time::format(now).into());
    }

    pub fn set_api_version(&mut self, api_version: &str) {
        if json::text(&self.header, "apiVersion") != api_version {
            self.header.insert("apiVersion".into(), api_version.into());
        }
    }

    fn into_value(mut self) -> Value {
        let fields = self.fields.into_map().into();
        match self.header.get_mut(FIELDS) {
            Some(place) => *place = fields,
            None => drop(self.header.insert(FIELDS.into(), fields)),
        }
        self.header.into()
    }
}

pub fn of(object: &Map) -> Option<&Value> {
    meta::of(object).get(MANAGED_FIELDS)
}

pub fn take(object: &mut Map) -> Option<Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove(MANAGED_FIELDS)
}

#[derive(Default)]
pub struct Entries(pub Vec<Entry>);

impl Entries {
    /// A stored object's entries. `None` if one is malformed.
    pub fn read(stored: Option<Value>) -> Option<Self> {
        let Some(Value::Array(stored)) = stored else { return Some(Self::default()) };
        Self::collect(stored, |fields| match fields {
            Value::Object(fields) => Some(FieldSet::from_stored(fields)),
            other => FieldSet::parse(&other),
        })
    }

    /// A caller's entries, where `[{}]` asks for none. `None` if one is malformed.
    pub fn parse(given: Value) -> Option<Self> {
        let Value::Array(given) = given else { return None };
        if matches!(&given[..], [Value::Object(only)] if only.is_empty()) {
            return Some(Self::default());
        }
        Self::collect(given, |fields| FieldSet::parse(&fields))
    }

    /// Of several entries with one identity, the last counts.
    fn collect(values: Vec<Value>, read_fields: fn(Value) -> Option<FieldSet>) -> Option<Self> {
        let entries = values.into_iter().map(|entry| Entry::read(entry, read_fields));
        let mut entries: Vec<Entry> = entries.collect::<Option<_>>()?;
        if entries.len() > 1 {
            let mut keys: Vec<_> = entries.iter().map(|entry| entry.identity().key()).zip(0_usize..).collect();
            keys.sort_unstable();
            let mut superseded: Vec<_> = keys.windows(2).filter(|it| it[0].0 == it[1].0).map(|it| it[0].1).collect();
            superseded.sort_unstable();
            superseded.into_iter().rev().for_each(|index| drop(entries.swap_remove(index)));
        }
        Some(Self(entries))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn position(&self, identity: Identity<'_>) -> Option<usize> {
        self.0.iter().position(|entry| entry.identity().key() == identity.key())
    }

    pub fn find_or_add(&mut self, identity: Identity<'_>) -> &mut Entry {
        let index = self.position(identity).unwrap_or_else(|| {
            self.0.push(Entry::new(identity));
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn remove(&mut self, identity: Identity<'_>) -> Option<Entry> {
        self.position(identity).map(|index| self.0.swap_remove(index))
    }

    pub fn take_fields(&mut self, index: usize) -> FieldSet {
        mem::take(&mut self.0[index].fields)
    }

    pub fn drop_empty(&mut self) {
        self.0.retain(|entry| !entry.fields.is_empty());
    }

    /// Puts them into an object that has none: appliers first, then the oldest first.
    pub fn store(mut self, object: &mut Map) {
        fn rank(entry: &Entry) -> impl Ord {
            let Identity { manager, operation, api_version, subresource } = entry.identity();
            (operation, entry.time(), manager, api_version, subresource)
        }
        if !self.is_empty() {
            self.0.sort_by(|one, other| rank(one).cmp(&rank(other)));
            meta::of_mut(object).insert(MANAGED_FIELDS.into(), self.0.into_iter().map(Entry::into_value).collect());
        }
    }
}
