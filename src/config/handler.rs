//! What the handler of an API group declares, and what it prints from.

use super::Snapshot;
use crate::object::json::Value;

pub struct Handler {
    pub group: &'static str,
    pub versions: &'static [&'static str],
    pub kinds: &'static [&'static str],
    /// Its part of the effective configuration.
    pub print: fn(&View) -> Vec<Value>,
    /// Where its documents may be in the cluster. `None` if they are only local.
    pub config_map: Option<&'static str>,
}

/// Members of `metadata` that an API server or kubectl has added.
const SERVER_SET: [&str; 5] = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What a handler prints from.
pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub shows_secrets: bool,
    /// The documents of its group, as they were read.
    pub(super) given: Vec<&'a Value>,
}

/// For documents that flags and defaults do not change.
pub fn as_given(view: &View) -> Vec<Value> {
    let clean = |given: &&Value| {
        let mut document = Value::clone(given);
        let members = [("", &["status"][..]), ("/metadata", &SERVER_SET), ("/metadata/annotations", &[LAST_APPLIED])];
        for (pointer, names) in members {
            if let Some(Value::Object(holder)) = document.pointer_mut(pointer) {
                holder.retain(|name, _| !names.contains(&name.as_str()));
            }
        }
        document
    };
    view.given.iter().map(clean).collect()
}
