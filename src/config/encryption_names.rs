//! Tells a slip in the `resources` of an EncryptionConfiguration from the name of a resource that may be defined later.

use std::sync::Arc;

use strsim::osa_distance;

use crate::catalog::{Catalog, Provider, Providers, Resource, builtin};
use crate::object::GroupResource;
use crate::routing::{Rules, Setting, Target};

/// Shorter names differ by one letter without being slips.
const MIN_MISSPELT_LENGTH: usize = 5;

/// What a name that is not in the catalog was meant to be, if it is a slip. `is_plain` tells which resources are not
/// encrypted: a name that merely looks like another is taken for a slip only if that would leave the other so.
pub fn correction(
    name: &GroupResource,
    catalog: &Catalog,
    is_plain: impl Fn(&GroupResource) -> bool,
) -> Option<String> {
    let group = without_version(&name.group);
    let is_meant = |known: &&Resource| {
        let (theirs, is_named) = (known.name.group.as_str(), has_name(known, &name.plural));
        let is_misspelt = is_one_off(&name.plural, &known.name.plural) && group == theirs
            || is_named && group.len() > "a.io".len() && is_one_off(group, theirs);
        let is_cut_short = theirs.strip_prefix(group).is_some_and(|rest| rest.starts_with('.'));
        is_named && (group == theirs || !group.contains('.'))
            || (is_misspelt || is_named && (is_cut_short || is_mistaken(group, known))) && is_plain(&known.name)
    };
    let candidates = catalog.iter().map(|known| &**known).filter(is_meant);
    let meant = candidates.min_by_key(|known| known.name.group != group).map(|known| &known.name);
    // Nothing can be added to the core group.
    let meant = meant.or_else(|| catalog.nearest(&name.plural).filter(|_| group.is_empty()).map(|known| &known.name));
    meant.map(ToString::to_string)
}

/// The same for the group of a wildcard.
pub fn group_correction(given: &str, catalog: &Catalog, is_plain: impl Fn(&GroupResource) -> bool) -> Option<String> {
    let group = without_version(given);
    let is_meant = |known: &&GroupResource| {
        let is_cut_short = known.group.strip_prefix(group).is_some_and(|rest| rest.starts_with('.'));
        let is_misspelt = is_one_off(group, &known.group) || known.group.strip_suffix('s') == Some(group);
        // A wildcard covers no subdomain.
        let is_parent = known.group.strip_suffix(group).is_some_and(|rest| group == "k8s.io" && rest.ends_with('.'));
        known.group == group || !group.is_empty() && (is_cut_short || is_misspelt || is_parent) && is_plain(known)
    };
    catalog.iter().map(|known| &known.name).find(is_meant).map(|known| format!("*.{}", known.group))
}

/// Marks each resource without keys for which an entry is a slip. Only a stored definition can reveal one this late.
pub fn mark_slips(rules: &mut Rules, catalog: &Catalog, stored: &[Arc<Resource>]) {
    let names = || catalog.iter().chain(stored).map(|resource| &resource.name);
    let is_plain = |name: &GroupResource| rules.encryption_of(name).value.is_fallback;
    let mut marks = Vec::new();
    for (target, entry) in rules.encryption.targets.iter().filter(|(_, it)| it.value.first != Provider::Identity) {
        let meant = match target {
            Target::Resource(name) if names().all(|it| it != name) => correction(name, catalog, is_plain),
            Target::Group(group) if names().all(|it| it.group != *group) => group_correction(group, catalog, is_plain),
            Target::Resource(_) | Target::Group(_) => None,
        };
        let Some(meant) = meant.map(|meant| GroupResource::parse(&meant)) else { continue };
        let covered = names().filter(|it| **it == meant || meant.plural == "*" && it.group == meant.group);
        let routes = covered.filter_map(|name| rules.route(catalog, name).ok());
        for route in routes.filter(|route| route.encryption.value.is_fallback) {
            let providers = Arc::new(Providers { misspelt_entry: Some(target.to_string()), ..Providers::default() });
            let mark = Setting::new(providers, format!("missed by the {}", entry.source));
            let names = [&route.stored_as.value].into_iter().chain(&route.cohabitants).map(|it| &it.name);
            marks.extend(names.map(|name| (Target::Resource(name.clone()), mark.clone())));
        }
    }
    rules.encryption.targets.extend(marks);
}

/// Whether `mark_slips` could mark others with this resource in the catalog than without it.
pub fn may_change_slips(rules: &Rules, catalog: &Catalog, resource: &Arc<Resource>) -> bool {
    let alone = Catalog::of_one(resource);
    let mut keyed = rules.encryption.targets.iter().filter(|(_, it)| it.value.first != Provider::Identity);
    keyed.any(|(target, _)| match target {
        Target::Resource(name) => {
            *name == resource.name || catalog.get(name).is_none() && correction(name, &alone, |_| true).is_some()
        }
        Target::Group(group) => {
            catalog.of_group(group).iter().all(|other| other.name == resource.name)
                && (*group == resource.name.group || group_correction(group, &alone, |_| true).is_some())
        }
    })
}

/// The group in `v1.apps`, as kubectl writes it. The core group has no name, and is often called `core` or `v1`.
fn without_version(group: &str) -> &str {
    let (first, rest) = group.split_once('.').unwrap_or((group, ""));
    let numbers = first.strip_prefix('v').map(|rest| rest.replacen("alpha", "", 1).replacen("beta", "", 1));
    let is_version = numbers.is_some_and(|numbers| numbers.parse::<u64>().is_ok());
    match if is_version { rest } else { group } {
        "core" | "core.v1" | "core.k8s.io" => "",
        group => group,
    }
}

fn has_name(resource: &Resource, name: &str) -> bool {
    let names = [&resource.name.plural, &resource.singular, &resource.kind].into_iter().chain(&resource.short_names);
    names.into_iter().any(|own| own.eq_ignore_ascii_case(name))
}

fn is_one_off(given: &str, known: &str) -> bool {
    known.len() >= MIN_MISSPELT_LENGTH && osa_distance(given, known) == 1
}

/// A built-in resource under another of Kubernetes' groups, or under a group that has a version after it.
fn is_mistaken(group: &str, known: &Resource) -> bool {
    let after = group.strip_prefix(&known.name.group).and_then(|rest| rest.strip_prefix('.'));
    known.is_built_in() && (builtin::is_own_group(group) || format!(".{group}").ends_with(".k8s.io"))
        || after.is_some_and(|after| without_version(after).is_empty() || after == "k8s.io")
}
