//! CEL's values. They borrow from the object, and its members are converted only when a rule reads them.
//!
//! Values, collections and equality share a file because each needs the others: a map finds its keys by equality.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use jiff::{SignedDuration, Timestamp};

use super::budget::{Budget, Error, Result};
use super::lexer::Literal;
use super::shape;
use super::types::cidr::Cidr;
use super::types::named_format::NamedFormat;
use super::types::semver::Semver;
use super::types::url::Url;
use crate::object::json::{Map, Value};
use crate::object::quantity::Quantity;
use crate::schema::{ListType, Schema, Type, formats};

#[derive(Clone)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Rc<[u8]>),
    List(List<'a>),
    Map(Mapping<'a>),
    Time(Timestamp),
    Duration(SignedDuration),
    Optional(Option<Rc<Val<'a>>>),
    Type(&'static str),
    Quantity(Rc<Quantity>),
    Ip(IpAddr),
    Cidr(Cidr),
    Url(Rc<Url>),
    Semver(Rc<Semver>),
    Format(&'static NamedFormat),
}

#[derive(Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Built(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Built(text) => text,
        }
    }
}

impl<'a> From<&'a Literal> for Val<'a> {
    fn from(literal: &'a Literal) -> Self {
        match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Int(value) => Self::Int(*value),
            Literal::Uint(value) => Self::Uint(*value),
            Literal::Double(value) => Self::Double(*value),
            Literal::Str(text) => Self::Str(Text::Borrowed(text)),
            Literal::Bytes(bytes) => Self::Bytes(bytes[..].into()),
            Literal::Type(name) => Self::Type(name),
        }
    }
}

impl<'a> Val<'a> {
    pub fn text(text: &str) -> Self {
        Self::Str(Text::Built(text.into()))
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::List(List::Built(items.into(), None))
    }

    pub fn optional(content: Option<Self>) -> Self {
        Self::Optional(content.map(Rc::new))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count as i64)
    }

    pub fn from_json(value: &'a Value, schema: &'a Schema, budget: &Budget) -> Result<Self> {
        Ok(match (value, schema.kind) {
            (Value::Null, kind) if schema.nullable || kind.is_none() => Self::Null,
            (Value::Bool(value), None | Some(Type::Boolean)) => Self::Bool(*value),
            (Value::Number(number), None | Some(Type::Integer | Type::Number)) => match number.as_i64() {
                Some(integer) if schema.kind != Some(Type::Number) => Self::Int(integer),
                None if schema.kind == Some(Type::Integer) => return Err("invalid data, expected an integer".into()),
                _ => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
            },
            (Value::String(text), Some(Type::String)) => Self::formatted(text, schema.format.as_deref(), budget)?,
            (Value::String(text), None) => Self::Str(Text::Borrowed(text)),
            (Value::Array(items), None | Some(Type::Array)) => Self::List(List::Json(items, schema)),
            (Value::Object(members), None | Some(Type::Object)) => Self::Map(Mapping::Json(members, schema)),
            (_, kind) => return Err(Error::about("invalid data, expected the type", shape::type_name(kind))),
        })
    }

    fn formatted(text: &'a str, format: Option<&str>, budget: &Budget) -> Result<Self> {
        let parse: fn(&str) -> Option<Self> = match format {
            Some("date-time") => |text| formats::parse_date_time(text).map(Self::Time),
            Some("date") => |text| formats::parse_date(text).map(Self::Time),
            Some("duration") => |text| formats::parse_duration(text).map(Self::Duration),
            Some("byte") => |text| {
                let bytes = BASE64_URL_SAFE.decode(text).or_else(|_| BASE64_STANDARD.decode(text));
                bytes.ok().map(|bytes| Self::Bytes(bytes.into()))
            },
            _ => return Ok(Self::Str(Text::Borrowed(text))),
        };
        budget.spend_on_bytes(text.len())?;
        parse(text).ok_or_else(|| Error::about("the string does not have its format", text))
    }

    pub fn as_bool(&self) -> Result<bool> {
        if let Self::Bool(value) = self { Ok(*value) } else { Err(Error::NoOverload) }
    }

    pub fn into_optional(self) -> Result<Option<Self>> {
        if let Self::Optional(content) = self { Ok(content.map(Rc::unwrap_or_clone)) } else { Err(Error::NoOverload) }
    }

    /// The bytes that reading the whole value touches. Lists and maps charge for their own entries.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Str(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.bytes(),
            Self::Semver(version) => version.bytes(),
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Time(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Url(_) => "kubernetes.URL",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
        }
    }
}

#[derive(Clone)]
pub enum List<'a> {
    Json(&'a [Value], &'a Schema),
    Literals(&'a [Literal]),
    /// A concatenation keeps the schema of its left side.
    Built(Rc<[Val<'a>]>, Option<&'a Schema>),
}

impl<'a> List<'a> {
    pub fn size(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Literals(items) => items.len(),
            Self::Built(items, _) => items.len(),
        }
    }

    pub fn get(&self, index: usize, budget: &Budget) -> Result<Val<'a>> {
        budget.spend(1)?;
        match self {
            _ if index >= self.size() => Err(Error::Other(format!("index out of bounds: {index}"))),
            Self::Json(items, list) => {
                Val::from_json(&items[index], list.items.as_deref().unwrap_or(&shape::ANY), budget)
            }
            Self::Literals(items) => Ok(Val::from(&items[index])),
            Self::Built(items, _) => Ok(items[index].clone()),
        }
    }

    pub fn items(&self, budget: &Budget) -> impl DoubleEndedIterator<Item = Result<Val<'a>>> + ExactSizeIterator {
        (0..self.size()).map(move |index| self.get(index, budget))
    }

    pub fn to_vec(&self, budget: &Budget) -> Result<Vec<Val<'a>>> {
        self.items(budget).collect()
    }

    /// The schema of a set or a map list.
    pub fn unordered(&self) -> Option<&'a Schema> {
        match self {
            Self::Json(_, schema) | Self::Built(_, Some(schema)) if schema.list_type != ListType::Atomic => {
                Some(schema)
            }
            _ => None,
        }
    }

    /// Sets are united. In a map list, an item from the right replaces the one with its keys.
    pub fn concatenate(&self, right: &Self, budget: &Budget) -> Result<Self> {
        let items = self.items(budget).chain(right.items(budget));
        let Some(schema) = self.unordered() else { return Ok(Self::Built(items.collect::<Result<_>>()?, None)) };
        let mut merged = Table::default();
        for item in items {
            let item = item?;
            merged.insert(identity(&item, schema, budget)?, item, budget)?;
        }
        Ok(Self::Built(merged.into_values().collect(), Some(schema)))
    }
}

/// What tells an item from the others of its set or map list.
pub fn identity<'a>(item: &Val<'a>, list: &Schema, budget: &Budget) -> Result<Val<'a>> {
    let (ListType::Map(keys), Val::Map(members)) = (&list.list_type, item) else { return Ok(item.clone()) };
    let key = |name: &String| Ok(members.get(&Val::text(name), budget)?.unwrap_or(Val::Null));
    keys.iter().map(key).collect::<Result<_>>().map(Val::list)
}

#[derive(Clone)]
pub enum Mapping<'a> {
    Json(&'a Map, &'a Schema),
    Built(Rc<Table<'a>>),
}

impl<'a> Mapping<'a> {
    pub fn size(&self) -> usize {
        match self {
            Self::Json(members, _) => members.len(),
            Self::Built(table) => table.entries.len(),
        }
    }

    /// A field that is null is absent. A map's null value is present.
    pub fn get(&self, key: &Val<'a>, budget: &Budget) -> Result<Option<Val<'a>>> {
        match (self, key) {
            (Self::Built(table), _) => Ok(table.get(key, budget)?.cloned()),
            (Self::Json(members, schema), Val::Str(written)) => {
                budget.spend_on_bytes(written.len())?;
                let name = shape::property_name(schema, written);
                let value = members.get(&*name).filter(|value| !value.is_null() || !shape::has_fields(schema));
                let typed = value.and_then(|value| Some((value, shape::member(schema, &name)?)));
                typed.map(|(value, schema)| Val::from_json(value, schema, budget)).transpose()
            }
            _ => Err(Error::NoOverload),
        }
    }

    pub fn entries<'m>(&'m self, budget: &'m Budget) -> Box<dyn Iterator<Item = Result<(Val<'a>, Val<'a>)>> + 'm> {
        match self {
            Self::Built(table) => Box::new(table.entries.iter().map(|entry| budget.spend(1).map(|()| entry.clone()))),
            &Self::Json(members, schema) => Box::new(members.iter().map(move |(name, value)| {
                budget.spend(1)?;
                let schema = shape::member(schema, name).filter(|_| !value.is_null()).unwrap_or(&shape::ANY);
                Ok((Val::Str(Text::Borrowed(name)), Val::from_json(value, schema, budget)?))
            })),
        }
    }
}

/// A hash table under CEL's equality, in the order of insertion.
#[derive(Default)]
pub struct Table<'a> {
    entries: Vec<(Val<'a>, Val<'a>)>,
    /// By digest. An entry whose digest is taken has the next free one.
    positions: HashMap<u64, usize>,
}

impl<'a> Table<'a> {
    /// The key's position, or else the digest under which to file it.
    fn probe(&self, key: &Val<'a>, budget: &Budget) -> Result<Result<usize, u64>> {
        let mut slot = digest(key, budget)?;
        while let Some(&position) = self.positions.get(&slot) {
            if equal(&self.entries[position].0, key, budget)? {
                return Ok(Ok(position));
            }
            slot = slot.wrapping_add(1);
        }
        Ok(Err(slot))
    }

    pub fn get(&self, key: &Val<'a>, budget: &Budget) -> Result<Option<&Val<'a>>> {
        Ok(self.probe(key, budget)?.ok().map(|position| &self.entries[position].1))
    }

    /// Whether the key is new. If not, its value is replaced.
    pub fn insert(&mut self, key: Val<'a>, value: Val<'a>, budget: &Budget) -> Result<bool> {
        let found = self.probe(&key, budget)?;
        match found {
            Ok(position) => self.entries[position].1 = value,
            Err(slot) => {
                self.positions.insert(slot, self.entries.len());
                self.entries.push((key, value));
            }
        }
        Ok(found.is_err())
    }

    pub fn of_items(list: &List<'a>, budget: &Budget) -> Result<Self> {
        let mut table = Self::default();
        for item in list.items(budget) {
            table.insert(item?, Val::Null, budget)?;
        }
        Ok(table)
    }

    pub fn into_keys(self) -> impl Iterator<Item = Val<'a>> {
        self.entries.into_iter().map(|(key, _)| key)
    }

    fn into_values(self) -> impl Iterator<Item = Val<'a>> {
        self.entries.into_iter().map(|(_, value)| value)
    }

    pub fn into_map(self) -> Val<'a> {
        Val::Map(Mapping::Built(Rc::new(self)))
    }
}

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Numbers are equal across their types. Values of other different types are unequal.
pub fn equal<'a>(left: &Val<'a>, right: &Val<'a>, budget: &Budget) -> Result<bool> {
    budget.spend(1)?;
    budget.spend_on_bytes(left.bytes().min(right.bytes()))?;
    Ok(match (left, right) {
        (Val::Str(left), Val::Str(right)) => **left == **right,
        (Val::List(left), Val::List(right)) => left.size() == right.size() && equal_items(left, right, budget)?,
        (Val::Map(left), Val::Map(right)) => left.size() == right.size() && equal_entries(left, right, budget)?,
        (Val::Optional(Some(left)), Val::Optional(Some(right))) => equal(left, right, budget)?,
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::Type(left), Val::Type(right)) => left == right,
        (Val::Quantity(left), Val::Quantity(right)) => left == right,
        (Val::Ip(left), Val::Ip(right)) => left == right,
        (Val::Cidr(left), Val::Cidr(right)) => left == right,
        (Val::Url(left), Val::Url(right)) => left == right,
        (Val::Semver(left), Val::Semver(right)) => left.precedence(right).is_eq(),
        (Val::Format(left), Val::Format(right)) => left.name == right.name,
        _ => order(left, right) == Ok(Ordering::Equal),
    })
}

/// The left side decides whether order matters.
fn equal_items<'a>(left: &List<'a>, right: &List<'a>, budget: &Budget) -> Result<bool> {
    for (ours, theirs) in left.items(budget).zip(right.items(budget)) {
        if equal(&ours?, &theirs?, budget)? {
            continue;
        }
        let Some(schema) = left.unordered() else { return Ok(false) };
        let mut known = Table::default();
        for item in left.to_vec(budget)? {
            known.insert(identity(&item, schema, budget)?, item, budget)?;
        }
        for item in right.to_vec(budget)? {
            match known.get(&identity(&item, schema, budget)?, budget)? {
                Some(ours) if equal(ours, &item, budget)? => {}
                _ => return Ok(false),
            }
        }
        break;
    }
    Ok(true)
}

fn equal_entries<'a>(left: &Mapping<'a>, right: &Mapping<'a>, budget: &Budget) -> Result<bool> {
    if let (Mapping::Json(..), Mapping::Json(..)) = (left, right) {
        // Both are sorted by name, and members that the schema does not know count too.
        for (ours, theirs) in left.entries(budget).zip(right.entries(budget)) {
            let (ours, theirs) = (ours?, theirs?);
            if !equal(&ours.0, &theirs.0, budget)? || !equal(&ours.1, &theirs.1, budget)? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    for entry in left.entries(budget) {
        let (key, ours) = entry?;
        match right.get(&key, budget)? {
            Some(theirs) if equal(&ours, &theirs, budget)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

pub fn order(left: &Val, right: &Val) -> Result<Ordering> {
    Ok(match (left, right) {
        (Val::Int(left), Val::Int(right)) => left.cmp(right),
        (Val::Uint(left), Val::Uint(right)) => left.cmp(right),
        (Val::Int(left), Val::Uint(right)) => i128::from(*left).cmp(&i128::from(*right)),
        (Val::Uint(left), Val::Int(right)) => i128::from(*left).cmp(&i128::from(*right)),
        (Val::Bool(left), Val::Bool(right)) => left.cmp(right),
        (Val::Str(left), Val::Str(right)) => str::cmp(left, right),
        (Val::Bytes(left), Val::Bytes(right)) => left.cmp(right),
        (Val::Time(left), Val::Time(right)) => left.cmp(right),
        (Val::Duration(left), Val::Duration(right)) => left.cmp(right),
        _ => match (as_double(left), as_double(right)) {
            (Some(left), Some(right)) => left.partial_cmp(&right).ok_or("NaN values cannot be ordered")?,
            _ => return Err(Error::NoOverload),
        },
    })
}

pub fn as_double(value: &Val) -> Option<f64> {
    match *value {
        Val::Int(number) => Some(number as f64),
        Val::Uint(number) => Some(number as f64),
        Val::Double(number) => Some(number),
        _ => None,
    }
}

/// Equal values have equal digests, so the order of items plays no part.
pub fn digest(value: &Val, budget: &Budget) -> Result<u64> {
    budget.spend(1)?;
    budget.spend_on_bytes(value.bytes())?;
    let mut sum = 0_u64;
    match value {
        Val::Str(text) => return Ok(HASHER.hash_one(&**text)),
        Val::Bytes(bytes) => return Ok(HASHER.hash_one(bytes)),
        Val::Time(time) => return Ok(HASHER.hash_one(time.as_nanosecond())),
        Val::Duration(duration) => return Ok(HASHER.hash_one(duration)),
        Val::Ip(address) => return Ok(HASHER.hash_one(address)),
        Val::Cidr(range) => return Ok(HASHER.hash_one(range)),
        Val::Optional(Some(content)) => sum = digest(content, budget)?,
        Val::List(list) => {
            for item in list.items(budget) {
                sum = sum.wrapping_add(digest(&item?, budget)?);
            }
        }
        Val::Map(map) => {
            for entry in map.entries(budget) {
                let (key, value) = entry?;
                sum = sum.wrapping_add(HASHER.hash_one((digest(&key, budget)?, digest(&value, budget)?)));
            }
        }
        Val::Bool(value) => sum = u64::from(*value),
        // Adding zero turns -0.0 into 0.0.
        _ => sum = as_double(value).map_or(0, |number| (number + 0.0).to_bits()),
    }
    Ok(HASHER.hash_one(sum))
}
