//! Who made a version of an object, as far as its managed fields tell.

use crate::object::Object;
use crate::object::json::{self, Value, scan};

/// Empty if it has no entries. Their times are whole seconds, so among the latest it is the owner of a changed field.
pub fn last_manager(object: &Object, previous: impl FnOnce() -> Option<Object>) -> String {
    let entries = scan::at(object.json(), &["metadata", "managedFields"]).unwrap_or_default();
    let entries = Vec::from_iter(scan::items(entries, 0).map(|entry| &entries[entry]));
    let newest = entries.iter().map(|entry| scan::at(entry, &["time"])).max().flatten();
    let mut latest = Vec::from_iter(entries.into_iter().filter(|entry| scan::at(entry, &["time"]) == newest));
    if latest.len() > 1
        && let Some((old, new)) = previous().and_then(|it| it.tree().ok()).zip(object.tree().ok())
    {
        let (old, new) = (Value::from(old), Value::from(new));
        let changed = changed_paths(&old, &new, 16);
        latest.sort_by_cached_key(|entry| {
            let fields =
                scan::at(entry, &["fieldsV1"]).and_then(|it| json::parse(it.as_bytes()).ok()).unwrap_or_default();
            changed.iter().map(|path| owned_depth(&fields, path)).sum::<usize>()
        });
    }
    latest.last().and_then(|entry| scan::string(scan::at(entry, &["manager"])?)).unwrap_or_default().into_owned()
}

fn owned_depth(fields: &Value, path: &[&str]) -> usize {
    path.iter().scan(fields, |fields, name| fields.get(format!("f:{name}")).map(|inner| *fields = inner)).count()
}

/// At most so many members that differ between two objects, but for those that every write changes. Lists count as values.
pub fn changed_paths<'a>(old: &'a Value, new: &'a Value, most: usize) -> Vec<Vec<&'a str>> {
    let (mut pending, mut found) = (vec![(Vec::new(), old, new)], Vec::new());
    while let Some((path, old, new)) = pending.pop().filter(|_| found.len() < most) {
        match (old, new) {
            _ if old == new || matches!(path[..], ["metadata", "managedFields" | "resourceVersion" | "generation"]) => {
            }
            (Value::Object(one), Value::Object(other)) => {
                let names = std::collections::BTreeSet::from_iter(one.keys().chain(other.keys()));
                pending.extend(
                    names.into_iter().rev().map(|name| ([&path[..], &[name]].concat(), &old[name], &new[name])),
                );
            }
            _ => found.push(path),
        }
    }
    found
}
