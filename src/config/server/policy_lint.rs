//! Warns of the entries of a policy that can match nothing.
//!
//! A resource that is merely not in the catalog is no mistake: most policies name CRDs that are stored later.

use super::policy::{ANY, ResourcePattern, Rule};
use crate::catalog::config_reader::{near_miss, suggest};
use crate::catalog::{Catalog, Resource, Scope, verbs};
use crate::config::diagnostic::{Report, SourceLocation};
use crate::object::{GroupResource, name};

const SUBRESOURCES: [&str; 3] = ["status", "scale", "finalize"];

/// What is wrong, and what to do about it.
type Mistake = (String, Option<String>);

/// `place` is the rule's.
pub fn check(rule: &Rule, place: &SourceLocation, catalog: &Catalog, report: &mut Report) {
    let mut warn = |list: &str, index: usize, (why, advice): Mistake| {
        let place = SourceLocation { field: format!("{}.{list}[{index}]", place.field), ..place.clone() };
        report.warn(place.says(format!("{why}, so this allows nothing")).suggesting(advice));
    };
    for (index, pattern) in rule.resources.iter().enumerate() {
        if let Some(mistake) = in_resource(pattern, rule, catalog) {
            warn("resources", index, mistake);
        }
    }
    for (index, namespace) in rule.namespaces.iter().enumerate().filter(|(_, namespace)| *namespace != ANY) {
        if let Err(fault) = name::check_dns_label(namespace) {
            warn("namespaces", index, (format!("{namespace:?} is no namespace"), Some(format!("a name {fault}"))));
        }
    }
}

fn in_resource(pattern: &ResourcePattern, rule: &Rule, catalog: &Catalog) -> Option<Mistake> {
    let ResourcePattern { plural, group, subresource } = pattern;
    let has_subresource = !["", ANY].contains(&subresource.as_str());
    // A CRD may declare any other, so only a slip for one of these is certain.
    let is_declared = catalog.iter().flat_map(|it| &it.own_subresources).any(|own| own.name == *subresource);
    if !is_declared && !SUBRESOURCES.contains(&subresource.as_str()) && near_miss(subresource, SUBRESOURCES).is_some() {
        return Some((format!("{subresource:?} is no subresource"), Some(suggest(subresource, &SUBRESOURCES))));
    }
    if plural == ANY {
        return in_group(group, catalog);
    }
    let name = GroupResource::new(group, plural);
    match catalog.get(&name) {
        None => in_name(&name, catalog),
        Some(resource) if has_subresource && !serves(resource, subresource) => {
            Some((format!("{name} has no subresource {subresource:?} here"), None))
        }
        Some(resource) if resource.scope == Scope::Cluster && !rule.has_namespace(ANY) => {
            Some((format!("{name} is cluster-scoped"), Some(r#"give it a rule with namespaces: ["*"]"#.to_owned())))
        }
        Some(_) => None,
    }
}

fn serves(resource: &Resource, subresource: &str) -> bool {
    let mut served = resource.served_versions().flat_map(|version| verbs::subresources(resource, version, true));
    served.any(|it| it.name == subresource)
}

fn in_group(group: &str, catalog: &Catalog) -> Option<Mistake> {
    let nearest = near_miss(group, catalog.iter().map(|resource| resource.name.group.as_str()))?;
    let is_known = group == ANY || catalog.iter().any(|resource| resource.name.group == group);
    (!is_known).then(|| (format!("*.{group} is not in the catalog"), Some(format!("the nearest is \"*.{nearest}\""))))
}

/// No CRD can be of a group without a dot.
fn in_name(name: &GroupResource, catalog: &Catalog) -> Option<Mistake> {
    let (given, nearest) = (name.to_string(), catalog.nearest(&name.to_string())?);
    let is_other_name = catalog.find(&name.plural).iter().any(|resource| resource.name.group == name.group);
    let nearest = nearest.name.to_string();
    let is_mistake = !name.group.contains('.') || is_other_name || near_miss(&given, [nearest.as_str()]).is_some();
    is_mistake.then(|| (format!("{name} is not in the catalog"), Some(format!("the nearest is {nearest:?}"))))
}
