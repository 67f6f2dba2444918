//! The effective configuration as documents that load again to the same routes. Each handler prints its own.

use super::config_maps::CATALOG;
use super::handler::View;
use super::handlers::{self, Draft};
use super::load::load_into;
use super::server::FOLLOWING_THE_BUDGET;
use super::{Diagnostic, Diagnostics, Inputs};
use crate::object::json::Value;
use crate::object::yaml;

#[derive(Clone, Copy, Default)]
pub struct ViewOptions {
    pub shows_secrets: bool,
    pub omits_catalog: bool,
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
    for limits in documents.iter_mut().filter_map(|it| it.get_mut("limits")?.as_object_mut()) {
        limits.retain(|name, _| !FOLLOWING_THE_BUDGET.contains(&name.as_str()));
    }
    Ok(to_yaml(&documents))
}

fn documents(inputs: &Inputs, options: ViewOptions) -> Result<(Vec<Value>, Vec<Diagnostic>), Diagnostics> {
    let (loaded, kept) = load_into(Draft { kept: Some(Vec::new()), ..Draft::default() }, inputs, &[])?;
    let shown = handlers::all().filter(|handler| !(options.omits_catalog && handler.config_map == Some(CATALOG)));
    let documents = shown.flat_map(|handler| {
        let given = kept.iter().filter(|(group, _)| *group == handler.group).map(|(_, value)| value).collect();
        (handler.print)(&View { snapshot: &loaded.snapshot, shows_secrets: options.shows_secrets, given })
    });
    Ok((documents.collect(), loaded.warnings))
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
