//! The resource of a mapped kind that no CRD defines.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::Config;
use crate::catalog::crd::check_label;
use crate::catalog::{Lifecycle, Resource, Scope, Version, priority};
use crate::object::GroupResource;

/// A kind with one of these endings is its own plural.
const ALREADY_PLURAL: [&str; 3] = ["ies", "settings", "metrics"];
const SIBILANTS: [&str; 5] = ["s", "x", "z", "ch", "sh"];

/// It is served in the version of each config, and stored in the preferred one.
pub fn schemaless(
    group: &str,
    kind: &str,
    configs: &[Arc<Config>],
    default_version: Option<&str>,
    origin: String,
) -> Result<Resource, String> {
    let no_version = || format!("{kind} has no version: give one here, or as spec.version");
    let versions = configs.iter().map(|config| config.version.as_deref().or(default_version));
    let mut versions: Vec<&str> = versions.collect::<Option<_>>().ok_or_else(no_version)?;
    versions.sort_by(|a, b| priority::compare(a, b));
    versions.dedup();
    let singular = kind.to_ascii_lowercase();
    let plural = plural(&singular);
    check_label(&plural).map_err(|fault| format!("the plural {plural:?} {fault}"))?;
    Ok(Resource {
        name: GroupResource::new(group, &plural),
        kind: kind.to_owned(),
        list_kind: format!("{kind}List"),
        singular,
        short_names: Vec::new(),
        categories: Vec::new(),
        scope: Scope::Namespaced,
        lifecycle: Lifecycle::Standard,
        own_subresources: Vec::new(),
        webhook: None,
        storage_version: (*versions.first().ok_or_else(no_version)?).to_owned(),
        versions: versions.iter().map(|name| Version::bare(group, name)).collect(),
        key_prefix: format!("{group}/{plural}"),
        origin,
        fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one((group, kind, &versions)),
        is_placeholder: true,
        built_in: None,
        registration: None,
    })
}

fn plural(singular: &str) -> String {
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| singular.ends_with(ending));
    match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ends_with_any(&ALREADY_PLURAL) => singular.to_owned(),
        _ if ends_with_any(&SIBILANTS) => format!("{singular}es"),
        _ => format!("{singular}s"),
    }
}
