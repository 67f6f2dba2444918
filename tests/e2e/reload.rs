//! The configuration changes under a running server.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use api::EventType::{Added, Modified};
use futures::future::join;
use tempfile::TempDir;

use crate::stored_crds::CRDS;
use crate::support::*;

on_every_backend!(
    a_bad_file_keeps_the_last_good_configuration_and_says_so,
    a_reload_cannot_take_a_resource_from_its_objects,
    a_hundred_reloads_fail_no_request_and_drop_no_event,
    a_changed_schema_ends_only_its_own_watches,
);

const CONFIG_MAPS: Kind =
    Kind { plural: "configmaps", group: "", kind: "ConfigMap", versions: &["v1"], namespaced: true };

/// A folder that changes as a mounted ConfigMap does.
struct Mount {
    folder: TempDir,
    cluster: String,
}

impl Mount {
    fn new(backend: &Backend) -> Self {
        let cluster = backend.cluster("main");
        let mount = Self { folder: TempDir::new().unwrap(), cluster };
        symlink("..data/config.yaml", mount.path("config.yaml")).unwrap();
        mount.set("", &[WIDGETS.crd(), GADGETS.crd()]);
        mount
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn set(&self, rules: &str, documents: &[Value]) {
        let storage = storage_configuration(std::slice::from_ref(&self.cluster), rules);
        let text = documents.iter().fold(storage, |text, document| format!("{text}\n---\n{document}"));
        let generation = tempfile::Builder::new().prefix("..").tempdir_in(self.folder.path()).unwrap().keep();
        fs::write(generation.join("config.yaml"), text).unwrap();
        symlink(generation, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }

    fn serve(&self) -> Server {
        Setup::default().arg("-c").arg(self.folder.path()).start()
    }
}

async fn route_when(
    server: &Server,
    kind: Kind,
    holds: impl Fn(&api::ExplainResponse) -> bool,
) -> api::ExplainResponse {
    let request = api::ExplainRequest { resource: kind.resource(), ..Default::default() };
    let attempt = async || Some(server.catalog().explain(request.clone()).await.ok()?.into_inner()).filter(&holds);
    eventually("the reload shows", attempt).await
}

fn with_prefix(kind: Kind, prefix: &str) -> String {
    format!("overrides: [{{resource: {}, prefix: {prefix}}}]", kind.resource())
}

async fn a_bad_file_keeps_the_last_good_configuration_and_says_so(backend: &Backend) {
    let mount = Mount::new(backend);
    let server = mount.serve();
    mount.set("overides: []", &[WIDGETS.crd()]);
    route_when(&server, GADGETS, |route| route.reload_error.contains("overides")).await;
    server.objects(WIDGETS).add("a", json!({})).await;

    mount.set(&with_prefix(GADGETS, "/elsewhere"), &[WIDGETS.crd(), GADGETS.crd(), ZONES.crd()]);
    assert_eq!(
        route_when(&server, GADGETS, |route| route.key.starts_with("/elsewhere")).await.key,
        "/elsewhere/example.com/gadgets/"
    );
    route_when(&server, ZONES, |route| route.reload_error.is_empty()).await;
    assert!(server.stop("TERM").stderr.contains("the last good configuration stays"));
}

async fn a_reload_cannot_take_a_resource_from_its_objects(backend: &Backend) {
    let mount = Mount::new(backend);
    let server = mount.serve();
    let widgets = server.objects(WIDGETS);
    let created = widgets.add("a", json!({})).await;
    let both = [WIDGETS.crd(), LEGACY_WIDGETS.crd()];
    for (rules, crds, expected) in [
        ("", &[GADGETS.crd()][..], "would be dropped"),
        ("", &[Kind { namespaced: false, ..WIDGETS }.crd()], "scope from Namespaced to Cluster"),
        ("default: {prefix: /other}", &both, "to /other/"),
    ] {
        mount.set(rules, crds);
        let refusal = route_when(&server, WIDGETS, |route| route.reload_error.contains(expected)).await.reload_error;
        assert!(refusal.contains("1 stored object"), "{refusal}");
        assert_eq!(widgets.get("a").await.unwrap(), created);
    }
    widgets.delete("a").await.unwrap();
    server.signal("HUP");
    route_when(&server, WIDGETS, |route| route.key.starts_with("/other/")).await;
    server.objects(GADGETS).list().await.refused("NotFound");
}

async fn a_hundred_reloads_fail_no_request_and_drop_no_event(backend: &Backend) {
    let mount = Mount::new(backend);
    let server = mount.serve();
    let widgets = server.objects(WIDGETS);
    let created = widgets.add("a", json!({"count": 0})).await;
    let mut watch = widgets.watch(version_of(&created)).await.unwrap();
    let is_done = std::cell::Cell::new(false);
    let reloads = async {
        for round in 0..100 {
            // The watched resource's own route changes too, in how it is written.
            let media_type = ["json", "cbor"][round % 2];
            let rules = format!(
                "default: {{mediaType: application/{media_type}}}\n{}",
                with_prefix(GADGETS, &format!("/p{round}"))
            );
            mount.set(&rules, &[WIDGETS.crd(), GADGETS.crd()]);
            server.signal("HUP");
            route_when(&server, GADGETS, |route| route.key.starts_with(&format!("/p{round}/"))).await;
        }
        is_done.set(true);
    };
    let load = async {
        for count in (1..).take_while(|_| !is_done.get()) {
            widgets.patch("a", json!({"spec": {"count": count}})).await.unwrap();
            assert_eq!(watch.expect(Modified, "a").await["spec"]["count"], count);
        }
    };
    join(reloads, load).await;
}

async fn a_changed_schema_ends_only_its_own_watches(backend: &Backend) {
    let mount = Mount::new(backend);
    let server = mount.serve();
    let (widgets, gadgets) = (server.objects(WIDGETS), server.objects(GADGETS));
    let created = widgets.add("a", json!({})).await;
    let mut ended = widgets.watch(version_of(&created)).await.unwrap();
    let mut spared = gadgets.watch("").await.unwrap();
    let mut crd = WIDGETS.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer", "default": 3}});
    mount.set("", &[crd, GADGETS.crd()]);
    ended.next().await.refused("ServiceUnavailable").mentions("resume");
    assert_eq!(widgets.get("a").await.unwrap()["size"], 3);
    gadgets.add("b", json!({})).await;
    spared.expect(Added, "b").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_clusters_copy_is_required_or_optional_and_is_followed() {
    let backend = Backend::Etcd(Etcd::start());
    let setup = |need: &str| backend.setup("").test_kinds().arg("--config-from-cluster").arg(need);
    assert!(setup("required").fail_to_start().stderr.contains("kube-system/stowage-storage is required"));

    let server = setup("optional").start();
    let maps = server.objects(CONFIG_MAPS).namespace("kube-system");
    let map = |name: &str, data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let text =
        format!("apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\n{}", with_prefix(WIDGETS, "/shared"));
    maps.create(&map("stowage-storage", json!({"config.yaml": text}))).await.unwrap();
    route_when(&server, WIDGETS, |route| route.key.starts_with("/shared/")).await;

    maps.create(&map("stowage-catalog", json!({"other.yaml": ""}))).await.unwrap();
    route_when(&server, WIDGETS, |route| route.reload_error.contains("has no key")).await;
    assert!(setup("optional").fail_to_start().stderr.contains("has no key \"config.yaml\""));

    maps.patch("stowage-catalog", json!({"data": {"config.yaml": "# nothing"}})).await.unwrap();
    let second = setup("required").start();
    assert!(route_when(&second, WIDGETS, |_| true).await.key.starts_with("/shared/"));
}

#[tokio::test]
async fn what_a_cluster_holds_cannot_hold_back_a_revocation() {
    let policy = |verbs: &[&str]| {
        let rule = json!({"identities": ["anonymous"], "verbs": verbs, "resources": ["*"], "namespaces": ["*"]});
        let (version, kind) = ("server.stowage.dev/v1", "AuthorizationPolicy");
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, "rules": [rule]})
    };
    // In the last case the reload drops a resource that has an object.
    for (data, crd) in [
        (json!({"other.yaml": ""}), WIDGETS.crd()),
        (json!({"config.yaml": "["}), WIDGETS.crd()),
        (json!({"config.yaml": "# nothing"}), GADGETS.crd()),
    ] {
        let mount = Mount::new(&Backend::Embedded);
        mount.set("", &[WIDGETS.crd(), policy(&["*"])]);
        let server = Setup::default().arg("-c").arg(mount.folder.path()).arg("--config-from-cluster=optional").start();
        let widgets = server.objects(WIDGETS);
        widgets.add("a", json!({})).await;
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "stowage-storage"}, "data": data});
        server.objects(CONFIG_MAPS).namespace("kube-system").create(&map).await.unwrap();
        eventually("the ConfigMap is read", async || server.log().contains("reload").then_some(())).await;

        mount.set("", &[crd, policy(&["list", "explain"])]);
        let refusal = eventually("the revocation", async || widgets.get("a").await.err()).await;
        assert_eq!(refusal.code(), Code::Unauthenticated, "{data}");
        route_when(&server, WIDGETS, |route| !route.reload_error.is_empty()).await;
        assert_eq!(widgets.list().await.unwrap().items.len(), 1);
    }
}

#[tokio::test]
async fn a_new_compaction_interval_keeps_the_open_file_and_an_unchanged_crd_its_watches() {
    let mut mount = Mount::new(&Backend::Embedded);
    let server = mount.serve();
    let widgets = server.objects(WIDGETS);
    let mut watch = widgets.watch("").await.unwrap();
    mount.cluster = "{name: main, embedded: {compactionInterval: 1m}}".into();
    let mut reworded = WIDGETS.crd();
    reworded["metadata"]["labels"] = json!({"team": "a"});
    mount.set("", &[ZONES.crd(), reworded]);
    route_when(&server, ZONES, |route| route.reload_error.is_empty()).await;
    widgets.add("a", json!({})).await;
    watch.expect(Added, "a").await;
    drop(watch);
    assert!(server.stop("TERM").stderr.contains("compactionInterval needs a restart"));
}

#[tokio::test]
async fn a_reload_cannot_take_an_unusable_crd_from_its_objects() {
    let mount = Mount::new(&Backend::Embedded);
    let server = mount.serve();
    server.objects(CRDS).create(&ZONES.crd()).await.unwrap();
    server.objects(ZONES).add("a", json!({})).await;
    let files = [WIDGETS.crd(), GADGETS.crd()];
    mount.set(&format!("overrides: [{{resource: {}, storageVersion: v9}}]", ZONES.resource()), &files);
    let server = server.crash_and_restart();
    server.objects(ZONES).list().await.refused("ServiceUnavailable").mentions("cannot be used");
    server.objects(CRDS).delete(&ZONES.resource()).await.refused("Conflict").mentions("1 stored object");

    mount.set(&with_prefix(ZONES, "/other"), &files);
    route_when(&server, WIDGETS, |route| route.reload_error.contains("1 stored object")).await;
    mount.set("", &files);
    route_when(&server, ZONES, |route| route.reload_error.is_empty()).await;
    server.objects(ZONES).get("a").await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_reload_that_may_reroute_a_stored_crd_waits_until_they_have_loaded() {
    let mut backend = Backend::Etcd(Etcd::start());
    let mount = Mount::new(&backend);
    let Backend::Etcd(etcd) = &mut backend else { unreachable!() };
    let (first, files) = (mount.serve(), [WIDGETS.crd(), GADGETS.crd()]);
    first.objects(CRDS).create(&ZONES.crd()).await.unwrap();
    first.objects(ZONES).add("a", json!({})).await;
    drop(first);
    etcd.kill(0);
    let server = Setup::default().arg("-c").arg(mount.folder.path()).open_policy().start();
    mount.set(&with_prefix(ZONES, "/other"), &files);
    route_when(&server, WIDGETS, |route| route.reload_error.contains("when the stored CRDs have loaded")).await;
    etcd.restart(0);
    route_when(&server, ZONES, |route| route.move_pending && route.reload_error.is_empty()).await;
    server.objects(ZONES).get("a").await.unwrap();
}
