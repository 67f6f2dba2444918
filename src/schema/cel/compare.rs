//! Equality, order and hashing of values.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::budget::{Budget, Error, Result};
use super::collections::{List, Mapping, Table, identity};
use super::value::Val;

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
