//! The effective configuration as documents that load again to the same routes. Each handler prints its own.

use super::from_cluster::CATALOG;
use super::handlers::HANDLERS;
use super::{Diagnostic, Diagnostics, Draft, Inputs, Snapshot, load_into};
use crate::object::json::Value;
use crate::object::yaml;

/// Members of `metadata` that an API server or kubectl has added.
const SERVER_SET: [&str; 5] = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, Default)]
pub struct ViewOptions {
    pub shows_secrets: bool,
    pub omits_catalog: bool,
}

/// What a handler prints from.
pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub shows_secrets: bool,
    /// The documents of its group, as they were read.
    given: Vec<&'a Value>,
}

/// The YAML, and the warnings of loading.
pub fn view(inputs: &Inputs, options: ViewOptions) -> Result<(String, Vec<Diagnostic>), Diagnostics> {
    documents(inputs, options).map(|(documents, warnings)| (to_yaml(&documents), warnings))
}

/// What holds where nothing is configured.
pub fn defaults() -> Result<String, Diagnostics> {
    let (mut documents, _) = documents(&Inputs::default(), ViewOptions::default())?;
    // The path follows --data-dir.
    let embedded = documents.iter_mut().filter_map(|it| it.pointer_mut("/clusters/0/embedded")?.as_object_mut());
    embedded.for_each(|members| drop(members.remove("path")));
    Ok(to_yaml(&documents))
}

fn documents(inputs: &Inputs, options: ViewOptions) -> Result<(Vec<Value>, Vec<Diagnostic>), Diagnostics> {
    let (loaded, kept) = load_into(Draft { kept: Some(Vec::new()), ..Draft::default() }, inputs, &[])?;
    let shown = HANDLERS.iter().filter(|handler| !(options.omits_catalog && handler.config_map == Some(CATALOG)));
    let documents = shown.flat_map(|handler| {
        let given = kept.iter().filter(|(group, _)| *group == handler.group).map(|(_, value)| value).collect();
        (handler.print)(&View { snapshot: &loaded.snapshot, shows_secrets: options.shows_secrets, given })
    });
    Ok((documents.collect(), loaded.warnings))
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

fn to_yaml(documents: &[Value]) -> String {
    let one = |document: &Value| {
        let (head, body) = (document.as_object().into_iter().flatten())
            .map(|(name, member)| (name.clone(), member.clone()))
            .partition(|(name, _)| ["apiVersion", "kind", "metadata"].contains(&name.as_str()));
        [head, body].map(|members| yaml::to_string(&Value::Object(members))).concat()
    };
    documents.iter().map(one).collect::<Vec<_>>().join("---\n")
}
