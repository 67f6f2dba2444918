//! Functions of lists and sets.

use std::cmp::Ordering;

use super::definition::Library;
use super::operators::{arithmetic, position};
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::{List, Table, Val, equal, order};

pub const LIBRARY: Library = Library {
    functions: &[
        (1, &["lists.range", "optional.unwrap"]),
        (2, &["sets.contains", "sets.equivalent", "sets.intersects"]),
    ],
    methods: &[
        (1, &["isSorted", "sum", "min", "max", "distinct", "flatten", "reverse", "sort", "first", "last", "unwrapOpt"]),
        (2, &["flatten", "includes"]),
        (3, &["slice"]),
    ],
    run: Some(run),
};

pub fn run<'a>(name: &str, arguments: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    match (name, arguments) {
        ("lists.range", &[Val::Int(end)]) => {
            budget.spend(usize::try_from(end).unwrap_or(0))?;
            Ok(Val::list((0..end).map(Val::Int).collect()))
        }
        ("includes", [Val::List(list), item]) => Ok(Val::Bool(position(list, item, false, budget)?.is_some())),
        ("includes", [value, other]) => equal(value, other, budget).map(Val::Bool),
        (_, [Val::List(list), rest @ ..]) => on_list(name, list, rest, budget),
        _ => Err(Error::NoOverload),
    }
}

fn on_list<'a>(name: &str, list: &List<'a>, arguments: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    let mut items = list.items(budget);
    let ordered = |left: &Val, right: &Val| budget.spend_on_bytes(right.bytes()).and_then(|()| order(left, right));
    Ok(match (name, arguments) {
        ("first", []) => Val::optional(items.next().transpose()?),
        ("last", []) => Val::optional(items.next_back().transpose()?),
        ("reverse", []) => Val::list(items.rev().collect::<Result<_>>()?),
        ("distinct", []) => Val::list(Table::of_items(list, budget)?.into_keys().collect()),
        ("sort", []) => list.to_vec(budget).and_then(|items| sort_by(&items, &items, budget))?,
        ("isSorted", []) => {
            let is_sorted = |so_far: bool, pair: &[Val]| Ok::<_, Error>(so_far && ordered(&pair[0], &pair[1])?.is_le());
            Val::Bool(list.to_vec(budget)?.windows(2).try_fold(true, is_sorted)?)
        }
        ("sum", []) => match items.next().transpose()? {
            None => Val::Int(0),
            Some(first @ (Val::Int(_) | Val::Uint(_) | Val::Double(_) | Val::Duration(_))) => {
                items.try_fold(first, |sum, item| arithmetic("+", &sum, &item?, budget))?
            }
            Some(_) => return Err(Error::NoOverload),
        },
        ("min" | "max", []) => {
            let beaten = if name == "min" { Ordering::Greater } else { Ordering::Less };
            let mut best = items.next().ok_or_else(|| Error::Other(format!("{name} called on empty list")))??;
            for item in items {
                let item = item?;
                if ordered(&best, &item)? == beaten {
                    best = item;
                }
            }
            best
        }
        ("indexOf" | "lastIndexOf", [item]) => {
            position(list, item, name == "lastIndexOf", budget)?.map_or(Val::Int(-1), Val::count)
        }
        ("slice", &[Val::Int(start), Val::Int(end)]) => {
            if start < 0 || start > end || end > list.size() as i64 {
                return Err(Error::Other(format!("cannot slice({start}, {end}) a list of {} items", list.size())));
            }
            Val::list((start..end).map(|index| list.get(index as usize, budget)).collect::<Result<_>>()?)
        }
        ("flatten", []) => Val::list(flatten(list, 1, budget)?),
        ("flatten", &[Val::Int(..0)]) => return Err("level must be non-negative".into()),
        ("flatten", &[Val::Int(levels)]) => Val::list(flatten(list, levels, budget)?),
        ("optional.unwrap" | "unwrapOpt", []) => {
            Val::list(items.filter_map(|item| item.and_then(Val::into_optional).transpose()).collect::<Result<_>>()?)
        }
        ("join", []) => join(list, "", budget)?,
        ("join", [Val::Str(separator)]) => join(list, separator, budget)?,
        ("sets.contains", [Val::List(other)]) => Val::Bool(shared(list, other, budget)? == other.size()),
        ("sets.intersects", [Val::List(other)]) => Val::Bool(shared(list, other, budget)? > 0),
        ("sets.equivalent", [Val::List(other)]) => {
            Val::Bool(shared(list, other, budget)? == other.size() && shared(other, list, budget)? == list.size())
        }
        _ => return Err(Error::NoOverload),
    })
}

pub fn as_index(value: &Val) -> Result<i64> {
    match *value {
        Val::Int(index) => Ok(index),
        Val::Uint(index) => Ok(index.try_into().unwrap_or(i64::MAX)),
        Val::Double(index) if index.fract() == 0.0 => Ok(index as i64),
        _ => Err(Error::NoOverload),
    }
}

pub fn sort_by<'a>(items: &[Val<'a>], keys: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    let rounds = keys.len().max(1).ilog2() as usize;
    for key in keys {
        budget.spend_on_bytes((key.bytes() + 8) * (rounds + 1))?;
        // Keys of one type, each comparable to itself, are in a total order.
        if key.type_name() != keys[0].type_name() || order(key, key).is_err() {
            return Err("list elements must be comparable and have the same type".into());
        }
    }
    let mut pairs: Vec<_> = keys.iter().zip(items).collect();
    pairs.sort_by(|left, right| order(left.0, right.0).unwrap_or(Ordering::Equal));
    Ok(Val::list(pairs.into_iter().map(|(_, item)| item.clone()).collect()))
}

fn flatten<'a>(list: &List<'a>, levels: i64, budget: &Budget) -> Result<Vec<Val<'a>>> {
    let mut flat = Vec::new();
    for item in list.items(budget) {
        match item? {
            Val::List(inner) if levels > 0 => flat.extend(flatten(&inner, levels - 1, budget)?),
            item => flat.push(item),
        }
    }
    Ok(flat)
}

fn join<'a>(list: &List<'a>, separator: &str, budget: &Budget) -> Result<Val<'a>> {
    let mut joined = String::new();
    for (index, item) in list.items(budget).enumerate() {
        let Val::Str(text) = item? else { return Err(Error::NoOverload) };
        budget.spend_on_bytes(separator.len() + text.len())?;
        joined.extend([if index == 0 { "" } else { separator }, &text]);
    }
    Ok(Val::text(&joined))
}

/// How many items of `other` are in `list`.
fn shared<'a>(list: &List<'a>, other: &List<'a>, budget: &Budget) -> Result<usize> {
    let known = Table::of_items(list, budget)?;
    other.items(budget).map(|item| Ok(usize::from(known.get(&item?, budget)?.is_some()))).sum()
}
