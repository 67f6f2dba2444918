//! Holds the rules against the catalog: what cannot work is an error, and what has no effect is a warning.

use std::collections::BTreeSet;

use super::DeclaredStorage;
use super::declared::DeclaredOverride;
use crate::catalog::config_reader::{near_miss, suggest};
use crate::catalog::{Catalog, Resource};
use crate::config::diagnostic::{Diagnostic, Report, SourceLocation};
use crate::routing::{Route, Rules, Target};

pub fn against_catalog(declared: &DeclaredStorage, rules: &Rules, catalog: &Catalog, report: &mut Report) {
    let routes: Vec<Route> = catalog.iter().filter_map(|resource| rules.route(catalog, &resource.name).ok()).collect();
    for (target, rule) in &declared.overrides {
        check_effect(target, rule, &routes, catalog, report);
    }
    for route in routes.iter().filter(|route| has_own_storage(route)) {
        check_storage_version(declared, &route.requested, report);
        check_ttl(declared, route, report);
        if let Err(why) = rules.check_reserved(route) {
            let message = format!("{}: {why}", route.requested.name);
            report.error(
                place_of_keys(declared, &[route])
                    .says(message)
                    .suggesting("change a prefix or resourcePrefix".to_owned()),
            );
        }
    }
    check_cohabitation(declared, catalog, report);
    check_disabled(declared, rules, &routes, catalog, report);
    check_keys(declared, &routes, report);
}

fn has_own_storage(route: &Route) -> bool {
    route.requested.name == route.stored_as.value.name
}

fn covered<'r>(target: &Target, routes: &'r [Route]) -> Vec<&'r Route> {
    routes.iter().filter(|route| target.covers(&route.requested.name)).collect()
}

fn version_names(resource: &Resource) -> Vec<&str> {
    resource.versions.iter().map(|version| version.name.as_str()).collect()
}

fn not_in_catalog(target: &Target, place: &SourceLocation, catalog: &Catalog) -> Diagnostic {
    let nearest = match target {
        Target::Group(group) => near_miss(group, catalog.iter().map(|resource| resource.name.group.as_str()))
            .map(|near| format!("*.{near}")),
        Target::Resource(name) => catalog.nearest(&name.to_string()).map(|resource| resource.name.to_string()),
    };
    let suggestion = nearest.map(|nearest| format!("the nearest is {nearest:?}"));
    place
        .says(format!(
            "{target} is neither built in nor in these files, so this needs a stored CRD, a registration or a kube-apiserver \
             that stores it"
        ))
        .suggesting(suggestion)
        .unless_stored(target.clone())
}

fn check_effect(target: &Target, rule: &DeclaredOverride, routes: &[Route], catalog: &Catalog, report: &mut Report) {
    let covered = covered(target, routes);
    let Some(first) = covered.first() else { return report.warn(not_in_catalog(target, &rule.place, catalog)) };
    if !covered.iter().any(|route| has_own_storage(route)) {
        let (requested, stored) = (&first.requested.name, &first.stored_as.value.name);
        let message = format!("this override has no effect, because {requested} is stored as {stored}");
        report.warn(rule.place.says(message).suggesting(format!("write it for {stored}")));
    }
}

fn check_storage_version(declared: &DeclaredStorage, resource: &Resource, report: &mut Report) {
    let targets = Target::all_covering(&resource.name);
    let chosen = targets.iter().find_map(|target| declared.overrides.get(target)?.storage_version.as_ref());
    if let Some(version) = chosen.filter(|version| resource.version(&version.value).is_none()) {
        let message = format!("{} has no version {:?}", resource.name, version.value);
        report.error(version.place.says(message).suggesting(suggest(&version.value, &version_names(resource))));
    }
}

/// A CRD that expired would hide its objects.
fn check_ttl(declared: &DeclaredStorage, route: &Route, report: &mut Report) {
    let name = &route.requested.name;
    if route.ttl.value.is_some() && name.is_crds() {
        let rules = Target::all_covering(name).into_iter().filter_map(|target| declared.overrides.get(&target));
        for rule in rules.filter(|rule| rule.settings.ttl.is_some()) {
            report.error(rule.place.says(format!("{name} take no ttl, since one may go only when it has no objects")));
        }
    }
}

fn check_cohabitation(declared: &DeclaredStorage, catalog: &Catalog, report: &mut Report) {
    for list in &declared.cohabitation {
        let mut first: Option<&Resource> = None;
        for member in &list.value {
            let Some(resource) = catalog.get(&member.value) else {
                report.warn(not_in_catalog(&Target::Resource(member.value.clone()), &member.place, catalog));
                continue;
            };
            let first = *first.get_or_insert(resource);
            if resource.scope != first.scope {
                report.error(member.place.says(format!(
                    "cohabitants must have one scope, but {} is {:?} and {} is {:?}",
                    resource.name, resource.scope, first.name, first.scope
                )));
            }
        }
    }
}

fn check_disabled(declared: &DeclaredStorage, rules: &Rules, routes: &[Route], catalog: &Catalog, report: &mut Report) {
    for rule in &declared.storage_disabled {
        let (target, version) = (&rule.value.target, &rule.value.version);
        let covered = covered(target, routes);
        if covered.is_empty() {
            report.warn(not_in_catalog(target, &rule.place, catalog));
        } else if covered.iter().all(|route| route.requested.version(version).is_none()) {
            report.warn(rule.place.says(format!("{target} has no version {version:?}, so this has no effect")));
        }
        for route in covered.iter().filter(|route| has_own_storage(route) && route.storage_version.value == *version) {
            let name = &route.requested.name;
            let enabled =
                version_names(&route.requested).into_iter().find(|other| rules.is_storage_enabled(name, other));
            let advice = enabled.map(|other| format!("to change that, give it `storageVersion: {other}`"));
            report.warn(rule.place.says(format!("{name} is still stored as {version}")).suggesting(advice));
        }
    }
}

/// No resource's keys may lie among another's. Clusters that share an endpoint are one key space.
fn check_keys(declared: &DeclaredStorage, routes: &[Route], report: &mut Report) {
    let mut directories = Vec::new();
    for route in routes.iter().filter(|route| has_own_storage(route)) {
        let endpoints = route.cluster.value.endpoints().into_iter();
        directories.extend(endpoints.map(|endpoint| (endpoint, route.directory(), route)));
    }
    // Once sorted, whatever lies within a directory follows it directly.
    directories.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    let mut reported = BTreeSet::new();
    let mut rest = directories.as_slice();
    while let [(endpoint, directory, outer), tail @ ..] = rest {
        let within = tail.iter().take_while(|other| other.0 == *endpoint && other.1.starts_with(directory)).count();
        for (_, _, inner) in &tail[..within] {
            if reported.insert((&outer.requested.name, &inner.requested.name)) {
                report.error(overlap(declared, outer, inner));
            }
        }
        rest = &tail[within..];
    }
}

/// The override that most likely put the keys of these where they are, or else the definition of the first.
fn place_of_keys(declared: &DeclaredStorage, routes: &[&Route]) -> SourceLocation {
    let targets = routes.iter().flat_map(|route| Target::all_covering(&route.requested.name));
    let cause = targets
        .filter_map(|target| declared.overrides.get(&target))
        .min_by_key(|rule| (rule.settings.resource_prefix.is_none(), rule.settings.prefix.is_none()));
    cause.map_or_else(|| SourceLocation::whole(&routes[0].requested.origin), |rule| rule.place.clone())
}

fn overlap(declared: &DeclaredStorage, outer: &Route, inner: &Route) -> Diagnostic {
    let (outer_name, inner_name) = (&outer.requested.name, &inner.requested.name);
    let place = place_of_keys(declared, &[inner, outer]);
    let verb = if outer.directory() == inner.directory() { "collide with" } else { "nest in" };
    let message = format!(
        "the keys of {inner_name} ({}) would {verb} those of {outer_name} ({}) in cluster {:?}",
        inner.directory(),
        outer.directory(),
        outer.cluster.value.name
    );
    place.says(message).suggesting("change a prefix or resourcePrefix, or make them cohabitants".to_owned())
}
