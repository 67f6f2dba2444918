//! Kubernetes' own documents for discovery, by their paths, so that a frontend only has to pass them on.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::encoding::{bytes, string};
use serde_json::json;

use super::discovery::{index, off_thread};
use super::proto::{GetDiscoveryRequest, GetDiscoveryResponse};
use crate::catalog::{Catalog, Resource, Scope, Version, compare_versions, verbs};
use crate::control::Control;
use crate::object::json::{self, Value};
use crate::object::status::excerpt;
use crate::object::{Status, name};

const JSON: &str = "application/json";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const OPEN_API_V2: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// A group's versions, the preferred one first, each with its resources.
type Versions<'a> = Vec<(&'a str, Vec<(&'a Resource, &'a Version)>)>;

/// The release of Kubernetes whose built-in kinds the catalog has.
pub fn version() -> Value {
    let git_version = concat!("v1.34.0+stowage-", env!("CARGO_PKG_VERSION"));
    json!({
        "major": "1", "minor": "34", "gitVersion": git_version, "gitCommit": "", "gitTreeState": "", "buildDate": "",
        "goVersion": "", "compiler": "rustc", "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

pub async fn get(control: &Control, request: GetDiscoveryRequest) -> Result<GetDiscoveryResponse, Status> {
    let answer = |content_type: &str, body: Vec<u8>| GetDiscoveryResponse {
        body,
        content_type: content_type.to_owned(),
        cache_control: "no-cache, private".to_owned(),
    };
    let GetDiscoveryRequest { path, accept, hash } = request;
    let (group, version) = match Vec::from_iter(path.trim_matches('/').splitn(6, '/'))[..] {
        ["version"] => return Ok(answer(JSON, json::to_string(&version()).into())),
        ["openapi", "v2"] if accept.contains("+protobuf") => return Ok(answer(OPEN_API_V2, empty_open_api_v2())),
        ["openapi", "v3", "api", version] if !version.is_empty() => ("", version),
        ["openapi", "v3", "apis", group, version] if !group.is_empty() => (group, version),
        _ => {
            // A client would conclude from a partial catalog that resources are gone.
            let snapshot = control.whole_snapshot().await.map_err(|(_, why)| why)?;
            let is_writable = control.check_writable().is_ok();
            let write = move || {
                let found = document(&snapshot.catalog, &path, &accept, is_writable);
                let missing = || Status::unknown_resource(format_args!("nothing is served at {}", excerpt(&path, 300)));
                found.map(|(content_type, it)| answer(content_type, json::to_string(&it).into())).ok_or_else(missing)
            };
            return off_thread(write).await?;
        }
    };
    let document = control.open_api(group, version).await?;
    let mut response = answer(JSON, document.json.into());
    if document.hash == Some(hash) {
        "private, immutable, max-age=31536000".clone_into(&mut response.cache_control);
    }
    Ok(response)
}

/// kubectl wants one before it sends a `List`. With no definitions, it leaves validation to the server.
fn empty_open_api_v2() -> Vec<u8> {
    let mut document = Vec::new();
    string::encode(1, &"2.0".to_owned(), &mut document);
    for empty_message in [2, 8, 9] {
        bytes::encode(empty_message, &Vec::new(), &mut document);
    }
    document
}

fn document(catalog: &Catalog, path: &str, accept: &str, is_writable: bool) -> Option<(&'static str, Value)> {
    let is_aggregated = accept.split(',').any(|wanted| {
        let has = |parameter| wanted.split(';').any(|given| given.trim() == parameter);
        ["g=apidiscovery.k8s.io", "v=v2", "as=APIGroupDiscoveryList"].into_iter().all(has)
    });
    let all = |is_core: bool| groups(catalog.iter().filter(move |it| it.name.group.is_empty() == is_core));
    let one = |group| groups(catalog.of_group(group)).pop().map(|(_, versions)| versions);
    let resources = |group, version| {
        let (_, members) = one(group)?.into_iter().find(|(name, _)| *name == version)?;
        let entries = members.into_iter().flat_map(|(resource, version)| entries(resource, version, is_writable));
        let (name, entries) = (name::api_version(group, version), Vec::from_iter(entries));
        Some(json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": name, "resources": entries}))
    };
    let document = match Vec::from_iter(path.trim_matches('/').splitn(4, '/'))[..] {
        [root @ ("api" | "apis")] if is_aggregated => {
            return Some((AGGREGATED, aggregated(&all(root == "api"), is_writable)));
        }
        ["api"] => {
            let versions = Vec::from_iter(one("").into_iter().flatten().map(|(name, _)| name));
            json!({"kind": "APIVersions", "versions": versions, "serverAddressByClientCIDRs": []})
        }
        ["apis"] => {
            let groups = Vec::from_iter(all(false).iter().map(|(name, versions)| group(name, versions)));
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
        ["apis", name] => {
            let mut group = group(name, &one(name)?);
            (group["kind"], group["apiVersion"]) = ("APIGroup".into(), "v1".into());
            group
        }
        ["api", version] => resources("", version)?,
        ["apis", group, version] if !group.is_empty() => resources(group, version)?,
        ["openapi", "v2"] => json!({"swagger": "2.0", "info": {"title": "stowage", "version": "v2"}, "paths": {}}),
        ["openapi", "v3"] => {
            let paths = index(catalog, is_writable).into_iter().map(|it| {
                let url = format!("/openapi/v3/{}?hash={}", it.path, it.hash);
                (it.path, json!({"serverRelativeURL": url}))
            });
            json!({"paths": Value::from_iter(paths)})
        }
        [""] => json!({"paths": ["/api", "/apis", "/healthz", "/livez", "/openapi/v3", "/readyz", "/version"]}),
        _ => return None,
    };
    Some((JSON, document))
}

/// Kubernetes' own come first, since a client gives a name that two groups have to the earlier.
fn groups<'a>(resources: impl IntoIterator<Item = &'a Arc<Resource>>) -> Vec<(&'a str, Versions<'a>)> {
    let mut all: BTreeMap<&str, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
    for resource in resources {
        for version in resource.served_versions() {
            all.entry(&resource.name.group).or_default().entry(&version.name).or_default().push((&**resource, version));
        }
    }
    let mut all: Vec<(_, Versions)> =
        all.into_iter().map(|(name, versions)| (name, Vec::from_iter(versions))).collect();
    all.iter_mut().for_each(|(_, versions)| versions.sort_by(|a, b| compare_versions(a.0, b.0)));
    all.sort_by_key(|(_, versions)| !versions.iter().flat_map(|it| &it.1).any(|(resource, _)| resource.is_built_in()));
    all
}

fn group(name: &str, versions: &Versions) -> Value {
    let entry =
        |(version, _): &(&str, _)| json!({"groupVersion": name::api_version(name, version), "version": version});
    json!({"name": name, "versions": Vec::from_iter(versions.iter().map(entry)), "preferredVersion": versions.first().map(entry)})
}

/// With the names that it has beside its own.
fn named(mut entry: Value, resource: &Resource) -> Value {
    for (member, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        if !names.is_empty() {
            entry[member] = json!(names);
        }
    }
    entry
}

fn entries(resource: &Resource, version: &Version, is_writable: bool) -> Vec<Value> {
    let entry = |name: &str, singular: &str, kind: &str, verbs: &[&str]| {
        let namespaced = resource.scope == Scope::Namespaced;
        json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verbs})
    };
    let main =
        entry(&resource.name.plural, &resource.singular, &resource.kind, verbs::of_resource(resource, is_writable));
    let subresources = verbs::subresources(resource, version, is_writable).into_iter().map(|it| {
        let mut entry = entry(&format!("{}/{}", resource.name.plural, it.name), "", it.kind, it.verbs);
        if it.group != resource.name.group {
            (entry["group"], entry["version"]) = (it.group.into(), it.version.into());
        }
        entry
    });
    [named(main, resource)].into_iter().chain(subresources).collect()
}

fn aggregated(groups: &[(&str, Versions)], is_writable: bool) -> Value {
    let resource = |&(resource, version): &(&Resource, &Version)| {
        let subresources = verbs::subresources(resource, version, is_writable).into_iter().map(|it| {
            let kind = json!({"group": it.group, "version": it.version, "kind": it.kind});
            json!({"subresource": it.name, "responseKind": kind, "verbs": it.verbs})
        });
        let entry = json!({
            "resource": resource.name.plural,
            "responseKind": {"group": resource.name.group, "version": version.name, "kind": resource.kind},
            "scope": if resource.scope == Scope::Namespaced { "Namespaced" } else { "Cluster" },
            "singularResource": resource.singular,
            "verbs": verbs::of_resource(resource, is_writable),
            "subresources": Vec::from_iter(subresources),
        });
        named(entry, resource)
    };
    let items = groups.iter().map(|(name, versions)| {
        let versions = versions.iter().map(|(version, members)| {
            json!({"version": version, "resources": Vec::from_iter(members.iter().map(resource)), "freshness": "Current"})
        });
        json!({"metadata": {"name": name}, "versions": Vec::from_iter(versions)})
    });
    let items = Vec::from_iter(items);
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items})
}
