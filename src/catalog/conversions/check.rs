//! Holds a Conversion's moves against the schemas of its two versions.

use super::{Conversion, EACH_ITEM, Move};
use crate::catalog::Version;
use crate::catalog::config_reader::{Fault, near_miss};
use crate::schema::{Additional, Schema, Type};

/// What a schema says of a path.
enum Found<'s> {
    Declared(&'s Schema),
    /// It is kept, though no property names it.
    Allowed(Option<&'s Schema>),
    /// It is pruned. This is the nearest name, if there is one.
    Unknown(Option<&'s str>),
    /// Something that cannot hold it lies on the way.
    Blocked,
}

impl Conversion {
    pub fn faults(&self, from: &Version, to: &Version) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (index, Move { from: source, to: target }) in self.moves.iter().enumerate() {
            let mut note = |end: &str, message: String, suggestion: Option<String>| {
                faults.push(Fault { field: format!("moves[{index}].{end}"), message, suggestion });
            };
            let is_left = self.moves.iter().any(|other| other.from == *target);
            let is_filled = self.moves.iter().any(|other| other.to == *source);
            let mut kinds = Vec::new();
            for (end, path, own, other, is_moved) in
                [("from", source, from, to, is_filled), ("to", target, to, from, is_left)]
            {
                let (own_name, other_name) = (&own.api_version, &other.api_version);
                match find(own.schema(), path) {
                    Found::Declared(schema) | Found::Allowed(Some(schema)) => kinds.extend(schema.kind),
                    Found::Allowed(None) => {}
                    Found::Unknown(Some(near)) => {
                        note(
                            end,
                            format!("is not in the schema of {own_name}"),
                            Some(format!("did you mean {near:?}?")),
                        );
                    }
                    Found::Unknown(None) | Found::Blocked => {
                        note(end, format!("is not in the schema of {own_name}"), None)
                    }
                }
                match find(other.schema(), path) {
                    Found::Declared(_) if !is_moved => note(
                        end,
                        format!("is a field of {other_name} too, so two values would meet there"),
                        Some("move that one as well".to_owned()),
                    ),
                    Found::Blocked => note(end, format!("leads through a field of another type in {other_name}"), None),
                    _ => {}
                }
            }
            if let [one, other] = kinds[..]
                && one != other
            {
                note("to", format!("has the type {}, but `from` has the type {}", other.name(), one.name()), None);
            }
            let [leaves, enters] = [source, target].map(|path| path.first().is_some_and(|first| first == "status"));
            if leaves != enters && (from.has_status || to.has_status) {
                note("to", "a field cannot enter or leave `status`, which is a subresource".to_owned(), None);
            }
        }
        faults
    }
}

fn find<'s>(root: Option<&'s Schema>, path: &[String]) -> Found<'s> {
    let Some(mut node) = root else { return Found::Allowed(None) };
    let (mut is_declared, mut is_open) = (true, false);
    for step in path {
        let holder = if step == EACH_ITEM { Type::Array } else { Type::Object };
        if node.int_or_string || node.kind.is_some_and(|kind| kind != holder) {
            return Found::Blocked;
        }
        is_open |= node.preserves_unknown || matches!(node.additional, Additional::Allowed);
        let next = if step == EACH_ITEM { node.items.as_deref() } else { node.member(step) };
        is_declared = step == EACH_ITEM || node.properties.contains_key(step);
        match next {
            Some(next) => node = next,
            None if is_open => return Found::Allowed(None),
            None => return Found::Unknown(near_miss(step, node.properties.keys().map(String::as_str))),
        }
        // A list that keeps unknown fields keeps those of its items.
        is_open &= step == EACH_ITEM;
    }
    if is_declared { Found::Declared(node) } else { Found::Allowed(Some(node)) }
}
