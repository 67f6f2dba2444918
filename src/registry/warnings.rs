//! What a write that went ahead has to say to its caller. Bounded, whatever the object holds.

use std::collections::HashSet;

use super::ResourceHandler;
use crate::catalog::Resource;
use crate::object::json::{self, Map, Value};
use crate::object::meta::{self, FOREGROUND, ORPHAN};
use crate::object::status::excerpt;

const MAX_WARNINGS: usize = 100;
const MAX_WARNING_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Warnings(Vec<String>);

impl ResourceHandler {
    /// What every request in this version is told.
    pub fn first_warnings(&self) -> Warnings {
        Warnings(self.form.version().deprecation.iter().cloned().collect())
    }
}

impl Warnings {
    pub fn extend(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            if self.0.len() == MAX_WARNINGS {
                self.0.push("more warnings were left out".into());
            }
            if self.0.len() > MAX_WARNINGS {
                return;
            }
            let warning = excerpt(&warning, MAX_WARNING_BYTES);
            if !self.0.contains(&warning) {
                self.0.push(warning);
            }
        }
    }

    pub fn into_vec(self) -> Vec<String> {
        self.0
    }

    pub fn note_new_finalizers(&mut self, resource: &Resource, new: &Map, old: Option<&Map>) {
        if resource.is_built_in() {
            return;
        }
        let is_plain = |name: &&str| !name.contains('/') && !["kubernetes", ORPHAN, FOREGROUND].contains(name);
        let held: HashSet<&str> = old.into_iter().flat_map(|old| meta::finalizers(meta::of(old))).collect();
        let added = meta::finalizers(meta::of(new)).filter(is_plain).filter(|name| !held.contains(name));
        self.extend(added.map(|name| {
            format!("metadata.finalizers: {name:?}: prefer a domain-qualified finalizer name, such as example.com/name")
        }));
    }

    /// Keeps the first of the owner references that are the same in every field.
    pub fn drop_repeated_owners(&mut self, object: &mut Map) {
        let owners = object.get_mut("metadata").and_then(|metadata| metadata.get_mut("ownerReferences"));
        let Some(owners) = owners.and_then(Value::as_array_mut).filter(|owners| owners.len() > 1) else { return };
        let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
        owners.retain(|owner| {
            let is_first = seen.insert(json::to_string(owner));
            if !is_first {
                repeated.push(owner["uid"].as_str().unwrap_or_default().to_owned());
            }
            is_first
        });
        if !repeated.is_empty() {
            let uids = repeated.join(", ");
            self.extend([format!("metadata.ownerReferences had duplicate entries, which were dropped; UIDs: {uids}")]);
        }
    }
}
