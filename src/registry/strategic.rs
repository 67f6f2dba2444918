//! Strategic merge patch, with the results of Kubernetes' own. The table of messages says which lists merge, and by what.

use std::collections::{HashMap, HashSet};

use crate::catalog::builtin::messages::{self, Element, Field, Message, Shape};
use crate::object::Status;
use crate::object::json::{self, Map, Value};
use crate::object::patch::without_null_members;
use crate::object::status::excerpt;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder";
const DELETE_FROM: &str = "$deleteFromPrimitiveList";

type Merged<T> = Result<T, String>;

/// What is known of an object's members.
#[derive(Clone, Copy)]
enum Rules {
    Of(&'static Message),
    /// Of a kind without a message: nothing but its metadata.
    Kind,
    Unknown,
}

impl Rules {
    fn member(self, name: &str) -> Member {
        let of_message = |id: Option<messages::MessageId>| id.map_or(Self::Unknown, |id| Self::Of(id.message()));
        let plain = |inner| Member { inner, strategy: "", key: None };
        match self {
            Self::Kind if name == "metadata" => plain(of_message(messages::message_named("meta.v1.ObjectMeta"))),
            Self::Of(message) if let Some(field) = message.member(name) => Member {
                inner: of_message(match field {
                    Field { shape: Shape::Map, .. } => None,
                    Field { element: Element::Message(id), .. } => Some(*id),
                    Field { .. } => None,
                }),
                strategy: field.marker("patch").unwrap_or_default(),
                key: field.marker("patchKey"),
            },
            _ => plain(Self::Unknown),
        }
    }
}

#[derive(Clone, Copy)]
struct Member {
    /// Of its value, or of its items.
    inner: Rules,
    strategy: &'static str,
    key: Option<&'static str>,
}

/// `message` is that of the target's kind, if it has one.
pub fn apply(target: Map, patch: &Map, message: Option<&'static Message>) -> Result<Map, Status> {
    merge(target, patch.clone(), message.map_or(Rules::Kind, Rules::Of))
        .map_err(|why| Status::bad_request(format_args!("the strategic merge patch cannot be applied: {why}")))
}

fn merge(mut target: Map, mut patch: Map, rules: Rules) -> Merged<Map> {
    if let Some(directive) = patch.remove(DIRECTIVE) {
        return match directive.as_str() {
            Some("replace") => Ok(patch),
            Some("delete") => Ok(Map::new()),
            _ => Err(unknown(&directive)),
        };
    }
    retain_keys(&mut target, &mut patch)?;
    for (name, order) in take_directives(&mut patch, SET_ORDER)? {
        let (before, changes) = (target.remove(&name), patch.remove(&name));
        let ordered = reorder(before, changes, &order, rules.member(&name)).map_err(|why| within(&name, &why))?;
        target.extend(ordered.map(|list| (name, list.into())));
    }
    for (name, unwanted) in take_directives(&mut patch, DELETE_FROM)? {
        let unwanted: HashSet<_> = unwanted.iter().map(json::to_string).collect();
        if let Some(Value::Array(items)) = target.get_mut(&name) {
            items.retain(|item| !unwanted.contains(&json::to_string(item)));
        }
    }
    for (name, change) in patch {
        let member = rules.member(&name);
        let merged = match (target.remove(&name), change) {
            (_, Value::Null) => Ok(None),
            (Some(Value::Object(_)), change @ Value::Object(_)) if member.strategy == "replace" => Ok(Some(change)),
            (Some(Value::Object(before)), Value::Object(change)) => {
                merge(before, change, member.inner).map(|it| Some(it.into()))
            }
            (Some(Value::Array(before)), Value::Array(changes)) => {
                member.merge(before, changes, &mut Ranks::new()).map(|it| Some(it.into()))
            }
            (_, change) => Ok(without_directives(without_null_members(&change))),
        };
        let merged = merged.map_err(|why| within(&name, &why))?;
        target.extend(merged.map(|value| (name, value)));
    }
    Ok(target)
}

fn within(name: &str, why: &str) -> String {
    format!("{}{}{why}", excerpt(name, 100), if why.contains(": ") { "." } else { ": " })
}

fn unknown(directive: &Value) -> String {
    format!("{DIRECTIVE} must be replace or delete, not {}", excerpt(&json::to_string(directive), 100))
}

fn retain_keys(target: &mut Map, patch: &mut Map) -> Merged<()> {
    let Some(kept) = patch.remove(RETAIN_KEYS) else { return Ok(()) };
    let kept = kept.as_array().ok_or(format!("{RETAIN_KEYS} must be a list"))?;
    let kept: HashSet<_> = kept.iter().filter_map(Value::as_str).collect();
    let is_set = |(name, value): &(&String, &Value)| {
        !value.is_null() && !name.starts_with(SET_ORDER) && !name.starts_with(DELETE_FROM)
    };
    if let Some((name, _)) = patch.iter().filter(is_set).find(|(name, _)| !kept.contains(name.as_str())) {
        return Err(format!("{RETAIN_KEYS} lacks {:?}, which the patch sets", excerpt(name, 100)));
    }
    target.retain(|name, _| kept.contains(name.as_str()));
    Ok(())
}

/// Each with the name of the list that it is about.
fn take_directives(patch: &mut Map, directive: &str) -> Merged<Vec<(String, Vec<Value>)>> {
    let names: Vec<_> = patch.keys().filter(|name| name.starts_with(directive)).cloned().collect();
    let take = |name: String| match (name[directive.len()..].strip_prefix('/'), patch.remove(&name)) {
        (Some(list), Some(Value::Array(items))) => Ok((list.to_owned(), items)),
        _ => Err(format!("{directive} must be followed by /<the name of a list>, and hold a list")),
    };
    names.into_iter().map(take).collect()
}

/// What has nothing to merge with cannot follow a directive, so an object that has one is left out.
fn without_directives(value: Value) -> Option<Value> {
    Some(match value {
        Value::Object(members) if members.contains_key(DIRECTIVE) => return None,
        Value::Object(members) => {
            let kept = members.into_iter().filter_map(|(name, member)| Some((name, without_directives(member)?)));
            Value::Object(kept.collect())
        }
        Value::Array(items) => items.into_iter().filter_map(without_directives).collect(),
        scalar => scalar,
    })
}

fn reorder(before: Option<Value>, changes: Option<Value>, order: &[Value], of: Member) -> Merged<Option<Vec<Value>>> {
    let list = |value| match value {
        Value::Array(items) => Ok(items),
        _ => Err(format!("{SET_ORDER} is only for a list")),
    };
    let (before, changes) = (before.map(list).transpose()?, changes.map(list).transpose()?);
    let (mut stored_ranks, ranks) = (of.ranks(before.iter().flatten())?, of.ranks(order)?);
    let mut listed = order.iter();
    for change in changes.iter().flatten().filter(|it| !order.is_empty() && it.get(DIRECTIVE).is_none()) {
        let identity = of.identity(change)?;
        if !listed.any(|other| of.identity(other).is_ok_and(|other| other == identity)) {
            return Err(format!("the patch has its items in another order than its {SET_ORDER}"));
        }
    }
    let merged = match (before, changes) {
        (Some(before), Some(changes)) => of.merge(before, changes, &mut stored_ranks)?,
        (Some(before), None) => before,
        (None, Some(changes)) => changes.into_iter().filter_map(without_directives).collect(),
        (None, None) => return Ok(None),
    };
    of.interleave(merged, &ranks, &stored_ranks).map(Some)
}

/// The first position of each identity.
type Ranks = HashMap<String, usize>;

impl Member {
    fn identity(self, item: &Value) -> Merged<String> {
        match (self.key, item) {
            (None, Value::Object(_) | Value::Array(_)) => Err("its items have no key to merge by".to_owned()),
            (None, scalar) => Ok(json::to_string(scalar)),
            (Some(key), item) => item.get(key).map(json::to_string).ok_or(format!("an item lacks its key, {key}")),
        }
    }

    fn ranks<'a>(self, items: impl IntoIterator<Item = &'a Value>) -> Merged<Ranks> {
        let mut ranks = Ranks::new();
        for (index, item) in items.into_iter().enumerate() {
            ranks.entry(self.identity(item)?).or_insert(index);
        }
        Ok(ranks)
    }

    /// `callers_ranks` are those of `items`, which a deletion changes.
    fn merge(self, mut items: Vec<Value>, changes: Vec<Value>, callers_ranks: &mut Ranks) -> Merged<Vec<Value>> {
        if !self.strategy.contains("merge") {
            return Ok(changes);
        }
        let (directives, changes): (Vec<_>, Vec<_>) = changes.into_iter().partition(|it| it.get(DIRECTIVE).is_some());
        let (mut deleted, mut is_replaced) = (HashSet::new(), false);
        for item in &directives {
            match item[DIRECTIVE].as_str() {
                Some("delete") => drop(deleted.insert(self.identity(item)?)),
                Some("replace") => is_replaced = true,
                _ => return Err(unknown(&item[DIRECTIVE])),
            }
        }
        let ranks = self.ranks(&changes)?;
        if is_replaced {
            return self.interleave(changes, &Ranks::new(), &ranks);
        }
        let count = items.len();
        items.retain(|item| !self.identity(item).is_ok_and(|it| deleted.contains(&it)));
        let stored_ranks = self.ranks(&items)?;
        if self.key.is_none() {
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(json::to_string(item)));
        }
        let mut positions = self.ranks(&items)?;
        for change in changes {
            let at = *positions.entry(self.identity(&change)?).or_insert(items.len());
            match (items.get_mut(at), change) {
                (Some(Value::Object(before)), Value::Object(change)) => {
                    *before = merge(std::mem::take(before), change, self.inner)?;
                }
                (Some(_), _) => {}
                (None, change) => items.push(change),
            }
        }
        // Kubernetes deletes in place and then appends, so a new item takes a deleted one's room in the stored order.
        if !deleted.is_empty() {
            *callers_ranks = self.ranks(items.iter().take(count))?;
        }
        self.interleave(items, &ranks, &stored_ranks)
    }

    /// What the patch names comes in its order. The rest comes as early as the stored order lets it.
    fn interleave(self, items: Vec<Value>, ranks: &Ranks, stored_ranks: &Ranks) -> Merged<Vec<Value>> {
        let (mut named, mut others) = (Vec::new(), Vec::new());
        for item in items {
            let identity = self.identity(&item)?;
            let stored = stored_ranks.get(&identity).copied();
            match ranks.get(&identity) {
                Some(rank) => named.push((*rank, stored, item)),
                None => others.push((stored, item)),
            }
        }
        named.sort_by_key(|(rank, ..)| *rank);
        others.sort_by_key(|(stored, _)| *stored);
        let (mut others, mut all) = (others.into_iter().peekable(), Vec::new());
        for (_, stored, item) in named {
            while let Some((_, other)) = others.next_if(|(other, _)| other.is_some() && *other < stored) {
                all.push(other);
            }
            all.push(item);
        }
        all.extend(others.map(|(_, other)| other));
        Ok(all)
    }
}
