//! Lists and maps, whether they lie in the object or a rule built them.

use std::collections::HashMap;
use std::rc::Rc;

use super::budget::{Budget, Error, Result};
use super::compare::{digest, equal};
use super::lexer::Literal;
use super::shape;
use super::value::{Text, Val};
use crate::object::json::{Map, Value};
use crate::schema::{ListType, Schema};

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
