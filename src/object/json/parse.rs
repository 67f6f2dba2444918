//! Text to a tree, with Go's numbers, Go's tolerance of broken Unicode, and a bound on depth.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;

use super::{Map, Value};
use crate::object::status::excerpt;

/// The deepest tree that is read. Everything that walks a tree recurses, and relies on this.
pub const MAX_DEPTH: usize = 256;
const MAX_NOTED_DUPLICATES: usize = 100;

pub type ParseError = serde_json::Error;

pub fn parse(text: &[u8]) -> Result<Value, ParseError> {
    parse_noting_duplicates(text).map(|(value, _)| value)
}

/// Also gives the path of each key that appears twice in one object. The last value wins.
pub fn parse_noting_duplicates(text: &[u8]) -> Result<(Value, Vec<String>), ParseError> {
    match std::str::from_utf8(text) {
        Ok(text) => parse_strictly(text).or_else(|error| match replace_lone_surrogates(text) {
            Some(mended) => parse_strictly(&mended),
            None => Err(error),
        }),
        Err(_) => parse_noting_duplicates(String::from_utf8_lossy(text).as_bytes()),
    }
}

fn parse_strictly(text: &str) -> Result<(Value, Vec<String>), ParseError> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    let mut duplicates = Vec::new();
    let value = Node { place: &ValuePath::Root, depth: 0, duplicates: &mut duplicates }.deserialize(&mut reader)?;
    reader.end()?;
    Ok((value, duplicates))
}

/// Go reads half a surrogate pair as U+FFFD. `None` if there is none.
fn replace_lone_surrogates(text: &str) -> Option<String> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended: Option<String> = None;
    let mut at = 0;
    while at < text.len() {
        at += match (text.as_bytes()[at], unit(at)) {
            (b'\\', Some(0xd800..=0xdbff)) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => 12,
            (b'\\', Some(0xd800..=0xdfff)) => {
                mended.get_or_insert_with(|| text.to_owned()).replace_range(at..at + 6, "\\ufffd");
                6
            }
            (b'\\', _) => 2,
            _ => 1,
        };
    }
    mended
}

enum ValuePath<'a> {
    Root,
    Member(&'a ValuePath<'a>, &'a str),
    Item(&'a ValuePath<'a>, usize),
}

impl fmt::Display for ValuePath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Member(Self::Root, name) => f.write_str(name),
            Self::Member(parent, name) => write!(f, "{parent}.{name}"),
            Self::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

struct Node<'a> {
    place: &'a ValuePath<'a>,
    depth: usize,
    duplicates: &'a mut Vec<String>,
}

impl Node<'_> {
    fn inner_depth<E: de::Error>(&self) -> Result<usize, E> {
        if self.depth < MAX_DEPTH {
            Ok(self.depth + 1)
        } else {
            Err(E::custom(format_args!("nested more than {MAX_DEPTH} levels deep")))
        }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(i64::try_from(value).map_or_else(|_| (value as f64).into(), Value::from))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut items = Vec::new();
        loop {
            let place = ValuePath::Item(self.place, items.len());
            match access.next_element_seed(Node { place: &place, depth, duplicates: self.duplicates })? {
                Some(item) => items.push(item),
                None => return Ok(Value::Array(items)),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let depth = self.inner_depth()?;
        let mut members = Map::new();
        while let Some(name) = access.next_key::<String>()? {
            let place = ValuePath::Member(self.place, &name);
            let value = access.next_value_seed(Node { place: &place, depth, duplicates: self.duplicates })?;
            match members.entry(name) {
                Entry::Vacant(slot) => drop(slot.insert(value)),
                Entry::Occupied(mut slot) => {
                    if self.duplicates.len() < MAX_NOTED_DUPLICATES {
                        self.duplicates.push(excerpt(&ValuePath::Member(self.place, slot.key()).to_string(), 256));
                    }
                    slot.insert(value);
                }
            }
        }
        Ok(Value::Object(members))
    }
}
