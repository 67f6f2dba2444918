//! A set of field paths, kept in its wire form, FieldsV1. So an edit costs what it touches, and nothing is encoded.
//!
//! Each key is a step (see `path`). Its value is `{}` for a path that is in the set and has none below it;
//! otherwise it holds the further steps, and `"."` if the path itself is in the set.

use std::mem;

use super::path;
use crate::object::json::{Map, Value};

pub(super) const ITSELF: &str = ".";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet(pub(super) Map);

/// The value of a step, unless there is nothing to say of it.
pub(super) fn node(is_member: bool, mut below: Map) -> Option<Value> {
    if is_member && !below.is_empty() {
        below.insert(ITSELF.into(), Map::new().into());
    }
    (is_member || !below.is_empty()).then(|| below.into())
}

pub(super) fn is_member(node: &Value) -> bool {
    below(node).is_none_or(|steps| steps.contains_key(ITSELF))
}

pub(super) fn below(node: &Value) -> Option<&Map> {
    node.as_object().filter(|steps| !steps.is_empty())
}

pub(super) fn steps(set: &Map) -> impl Iterator<Item = (&String, &Value)> {
    set.iter().filter(|(step, _)| *step != ITSELF)
}

/// Rebuilds a node from an edit of its membership and of the steps below it. Says whether anything is left.
fn edit(node: &mut Value, change: impl FnOnce(bool, &mut Map) -> bool) -> bool {
    let was_member = is_member(node);
    let mut steps = if let Value::Object(steps) = node { mem::take(steps) } else { Map::new() };
    let is_member = change(was_member, &mut steps);
    let is_marked = steps.contains_key(ITSELF);
    let has_steps = steps.len() > usize::from(is_marked);
    match (is_marked, is_member && has_steps) {
        (true, false) => drop(steps.remove(ITSELF)),
        (false, true) => drop(steps.insert(ITSELF.into(), Map::new().into())),
        _ => {}
    }
    *node = steps.into();
    is_member || has_steps
}

impl FieldSet {
    /// Takes FieldsV1 that a server has written.
    pub fn from_stored(fields: Map) -> Self {
        Self(fields)
    }

    /// Takes anyone's FieldsV1, and respells it. `None` if it is malformed.
    pub fn parse(fields: &Value) -> Option<Self> {
        let mut set = Map::new();
        if fields.is_null() {
            return Some(Self(set));
        }
        for (step, given) in steps(fields.as_object()?) {
            if let Some(step) = path::respell(step).ok()? {
                let Self(below) = Self::parse(given)?;
                let read = node(below.is_empty() || given.get(ITSELF).is_some(), below)?;
                add_step(&mut set, step, read);
            }
        }
        Some(Self(set))
    }

    /// The set of one path of member names.
    pub fn of_path(names: &[impl AsRef<str>]) -> Self {
        let wrap = |below: Map, name: &_| Map::from_iter([(path::member_step(AsRef::as_ref(name)), below.into())]);
        Self(names.iter().rev().fold(Map::new(), wrap))
    }

    pub fn into_map(self) -> Map {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether FieldsV1 holds a path of member names.
    pub fn holds(fields: &Map, names: &[impl AsRef<str>]) -> bool {
        let mut steps = names.iter().map(|name| path::member_step(name.as_ref()));
        let first = steps.next().and_then(|step| fields.get(&step));
        first.and_then(|first| steps.try_fold(first, |node, step| node.get(&step))).is_some_and(is_member)
    }

    pub fn add(&mut self, other: Self) {
        add(&mut self.0, other.0);
    }

    pub fn subtract(&mut self, other: &Self) {
        subtract(&mut self.0, &other.0);
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(intersection(&self.0, &other.0))
    }

    pub fn includes(&self, other: &Self) -> bool {
        includes(&self.0, &other.0)
    }

    /// Takes out a member of the root, and all below it.
    pub fn remove_tree(&mut self, name: &str) {
        self.0.retain(|step, _| path::member_name(step) != Some(name));
    }

    /// Keeps only a path of member names, and all below it.
    pub fn keep_tree(&mut self, names: &[&str]) {
        keep_tree(&mut self.0, names);
    }

    /// Each path as Kubernetes prints it, such as `.spec.ports[name="web"].port`.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        list_paths(&self.0, "", &mut paths);
        paths
    }
}

fn add(set: &mut Map, other: Map) {
    if set.is_empty() {
        *set = other;
        return;
    }
    for (step, node) in other.into_iter().filter(|(step, _)| step != ITSELF) {
        add_step(set, step, node);
    }
}

fn add_step(set: &mut Map, step: String, added: Value) {
    let Some(node) = set.get_mut(&step) else {
        set.insert(step, added);
        return;
    };
    edit(node, |was_member, steps| {
        let is_member = was_member || is_member(&added);
        if let Value::Object(more) = added {
            add(steps, more);
        }
        is_member
    });
}

fn subtract(set: &mut Map, other: &Map) {
    let remains = |node: &mut Value, taken: &Value| {
        edit(node, |was_member, steps| {
            if let Some(taken) = below(taken) {
                subtract(steps, taken);
            }
            was_member && !is_member(taken)
        })
    };
    // The smaller one leads, so that many small sets against a huge one stay cheap.
    if set.len() < other.len() {
        set.retain(|step, node| step == ITSELF || other.get(step).is_none_or(|taken| remains(node, taken)));
        return;
    }
    for (step, taken) in steps(other) {
        if set.get_mut(step).is_some_and(|node| !remains(node, taken)) {
            set.remove(step);
        }
    }
}

fn intersection(one: &Map, other: &Map) -> Map {
    let (small, large) = if one.len() < other.len() { (one, other) } else { (other, one) };
    let shared = steps(small).filter_map(|(step, ours)| {
        let theirs = large.get(step)?;
        let deeper = below(ours).zip(below(theirs)).map(|(ours, theirs)| intersection(ours, theirs));
        node(is_member(ours) && is_member(theirs), deeper.unwrap_or_default()).map(|node| (step.clone(), node))
    });
    shared.collect()
}

fn includes(set: &Map, other: &Map) -> bool {
    steps(other).all(|(step, theirs)| {
        set.get(step).is_some_and(|ours| {
            (is_member(ours) || !is_member(theirs))
                && below(theirs).is_none_or(|theirs| below(ours).is_some_and(|ours| includes(ours, theirs)))
        })
    })
}

fn keep_tree(set: &mut Map, names: &[&str]) {
    let Some((name, rest)) = names.split_first() else { return };
    set.retain(|step, node| {
        path::member_name(step) == Some(name)
            && edit(node, |was_member, steps| {
                keep_tree(steps, rest);
                was_member && rest.is_empty()
            })
    });
}

fn list_paths(set: &Map, prefix: &str, paths: &mut Vec<String>) {
    let path_of = |step: &str| format!("{prefix}{}", path::display(step));
    paths.extend(steps(set).filter(|(_, node)| is_member(node)).map(|(step, _)| path_of(step)));
    for (step, node) in steps(set) {
        if let Some(deeper) = below(node) {
            list_paths(deeper, &path_of(step), paths);
        }
    }
}
