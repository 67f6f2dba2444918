//! The table of built-in resources says what kube-apiserver's discovery says.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

use super::{Pair, kinds, path};
use crate::support::*;

/// Each is tried on every resource, beside those that stowage offers for it.
const SELECTORS: [&str; 6] = ["type", "status.phase", "status.replicas", "spec.nodeName", "spec.signerName", "source"];

pub async fn check(pair: &Pair) {
    let groups = pair.kube.get("/apis");
    // The group of the manifest's APIService has nothing behind it.
    let versions = items(&groups["groups"])
        .filter(|group| group["name"] != "local.example.com")
        .flat_map(|group| items(&group["versions"]));
    let paths = versions.map(|version| format!("/apis/{}", text(&version["groupVersion"])));
    let mut served = BTreeSet::new();
    for list in paths.chain(["/api/v1".to_owned()]).map(|path| pair.kube.get(&path)) {
        for found in items(&list["resources"]).filter(|found| items(&found["verbs"]).any(|verb| verb == "watch")) {
            served.insert(check_resource(pair, &list, found).await);
        }
    }
    for kind in pair.resources.iter().flat_map(kinds) {
        assert!(served.contains(&(kind.resource(), kind.versions[0].to_owned())), "{kind:?} is not served");
        check_selectors(pair, &kind).await;
    }
}

/// Gives the resource's name and version.
async fn check_resource(pair: &Pair, list: &Value, found: &Value) -> (String, String) {
    let api_version = text(&list["groupVersion"]);
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let ours = pair.resources.iter().find(|ours| ours.group == group && found["name"] == ours.plural);
    let ours = ours.unwrap_or_else(|| panic!("the catalog lacks {found}"));
    let texts = |name: &str| items(&found[name]).map(|item| text(item).to_owned()).collect::<Vec<_>>();
    assert_eq!(
        json!([ours.kind, ours.singular, ours.namespaced, ours.short_names, ours.categories]),
        json!([found["kind"], found["singularName"], found["namespaced"], texts("shortNames"), texts("categories")]),
    );
    if let Some(known) = ours.versions.iter().find(|known| known.name == version) {
        let has = |name: &&str| items(&list["resources"]).any(|it| it["name"] == format!("{}/{name}", ours.plural));
        let subresources: Vec<_> = ["finalize", "scale", "status"].into_iter().filter(has).collect();
        let gained_later: &[&str] =
            if ["CSINode", "DeviceTaintRule"].contains(&&*ours.kind) { &["status"] } else { &[] };
        assert_eq!(known.subresources, [&subresources, gained_later].concat(), "{}", ours.resource);
    } else {
        let listed = pair.stowage.objects(kinds(ours)[0]).namespace("");
        listed.list_with(|it| it.version = version.into()).await.refused("NotFound").mentions("to convert");
    }
    if let Some(hash) = found["storageVersionHash"].as_str() {
        let request = api::ExplainRequest { resource: ours.resource.clone(), ..Default::default() };
        let stored = pair.stowage.catalog().explain(request).await.unwrap().into_inner().storage_version.unwrap().value;
        let stored = format!("{}{stored}/{}", if stored.contains('/') { "" } else { "/" }, ours.kind);
        assert_eq!(BASE64_STANDARD.encode(&digest(&SHA256, stored.as_bytes()).as_ref()[..8]), hash, "{stored}");
    }
    (ours.resource.clone(), version.to_owned())
}

async fn check_selectors(pair: &Pair, kind: &Kind) {
    let objects = pair.stowage.objects(*kind).namespace("");
    let refusal = objects.list_with(|it| it.field_selector = "none=".into()).await.refused("BadRequest");
    let offered = refusal.message.split_once("the choices are ").unwrap().1.split(", ");
    for field in offered.filter(|field| !field.starts_with("metadata.")).chain(SELECTORS) {
        for value in ["", "0", "false", "demo", "kubelet", "example.com/demo"] {
            let (code, theirs) =
                pair.kube.request("GET", &format!("{}?fieldSelector={field}%3D{value}", path(kind, "")), "");
            let ours = objects.list_with(|it| it.field_selector = format!("{field}={value}")).await;
            assert_eq!(ours.is_ok(), code == 200, "{} by {field}: {theirs}", kind.resource());
            let Ok(ours) = ours else { break };
            let theirs: Value = serde_json::from_str(&theirs).unwrap();
            assert_eq!(names(&ours.items), names(items(&theirs["items"])), "{} by {field}={value}", kind.resource());
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
