//! The replicas field changes hands between an object and its Scale.

use std::collections::HashSet;

use serde_json::json;

use super::entries::{self, Entries, Entry, FIELDS, Identity};
use crate::object::json::{self, Map, Value};
use crate::registry::ResourceHandler;
use crate::schema::fields::FieldSet;

pub const API_VERSION: &str = "autoscaling/v1";
const REPLICAS: [&str; 2] = ["spec", "replicas"];

/// All of a Scale that has an owner in the end. A Scale leaves out zero, so setting that gives the field up.
pub fn replicas_only(scale: &Map) -> Map {
    let replicas = json::at(scale, &REPLICAS).filter(|replicas| replicas.as_f64().is_some_and(|count| count != 0.0));
    Map::from_iter([("spec".into(), replicas.map_or_else(|| json!({}), |replicas| json!({"replicas": replicas})))])
}

/// Gives the Scale an entry for each manager that owns the replicas of `parent`, at its own version's path.
pub fn lend_to_scale(endpoint: &ResourceHandler, parent: &Map, scale: &mut Map) {
    let lend = |entry: &Map| {
        let form = endpoint.form_of(json::text(entry, "apiVersion"))?;
        FieldSet::holds(entry.get(FIELDS)?.as_object()?, &form.version().scale.as_ref()?.spec_replicas).then(|| {
            let header = entry.iter().filter(|(name, _)| *name != FIELDS);
            let header = header.map(|(name, value)| (name.clone(), value.clone())).collect();
            let mut lent = Entry { header, fields: FieldSet::of_path(&REPLICAS) };
            lent.set_api_version(API_VERSION);
            lent
        })
    };
    let stored = entries::of(parent).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    // A Scale can leave two entries of one identity behind. As everywhere, only the last counts.
    let mut seen = HashSet::new();
    let latest =
        stored.iter().rev().filter_map(Value::as_object).filter(|entry| seen.insert(Identity::of(entry).key()));
    let lent = latest.filter_map(lend).collect();
    entries::take(scale);
    Entries(lent).store(scale);
}

/// Makes the owners of the Scale's replicas those of the replicas of `parent`.
pub fn take_from_scale(endpoint: &ResourceHandler, scale: &Map, parent: &mut Map) {
    let form = endpoint.form();
    let Some(paths) = &form.version().scale else { return };
    let returned = Entries::read(entries::of(scale).cloned()).unwrap_or_default();
    let owned_key = |entry: &Entry| format!("{:?}", entry.identity().key());
    let mut new_owners: HashSet<String> = returned.0.iter().map(owned_key).collect();
    let mut entries = Entries::read(entries::take(parent)).unwrap_or_default();
    entries.0.retain_mut(|entry| {
        let Some(form) = endpoint.form_of(entry.identity().api_version) else { return false };
        if let Some(replicas) = form.version().scale.as_ref().map(|paths| FieldSet::of_path(&paths.spec_replicas)) {
            // Only an applier is known again: an updater's identity has its version in it, and comes back as a new one.
            if entry.fields.includes(&replicas) && !new_owners.remove(&owned_key(entry)) {
                entry.fields.subtract(&replicas);
            }
        }
        true
    });
    let replicas = FieldSet::of_path(&REPLICAS);
    for owner in
        returned.0.iter().filter(|entry| entry.fields.includes(&replicas) && new_owners.contains(&owned_key(entry)))
    {
        // As in Kubernetes, an entry that comes from a Scale brings no time with it.
        let mut entry = entries.remove(owner.identity()).unwrap_or_else(|| Entry::new(owner.identity()));
        entry.fields = FieldSet::of_path(&paths.spec_replicas);
        entry.set_api_version(form.api_version());
        entries.0.push(entry);
    }
    entries.drop_empty();
    entries.store(parent);
}
