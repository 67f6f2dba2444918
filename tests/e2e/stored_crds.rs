//! CRDs that are stored in the cluster are part of the catalog.

use api::EventType::Deleted;

use crate::support::*;

on_both_backends!(
    a_crd_is_usable_as_soon_as_its_create_returns_and_after_a_restart,
    a_crd_is_validated_before_it_is_stored,
    a_crd_goes_only_without_objects_and_ends_its_watches,
);

const CRDS: Kind = Kind {
    plural: "customresourcedefinitions",
    group: "apiextensions.k8s.io",
    kind: "CustomResourceDefinition",
    versions: &["v1"],
    namespaced: false,
};

async fn a_crd_is_usable_as_soon_as_its_create_returns_and_after_a_restart(backend: &Backend) {
    let server = backend.setup("").start();
    server.objects(WIDGETS).list().await.refused("NotFound");
    let crd = server.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    assert_eq!(
        (&crd["status"]["storedVersions"], &crd["status"]["conditions"][1]["type"]),
        (&json!(["v1"]), &json!("Established"))
    );
    server.objects(WIDGETS).add("a", json!({})).await;

    let mut changed = crd;
    changed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer", "default": 3}});
    server.objects(CRDS).replace(&changed).await.unwrap();
    assert_eq!(server.objects(WIDGETS).get("a").await.unwrap()["size"], 3);
    assert_eq!(server.crash_and_restart().objects(WIDGETS).get("a").await.unwrap()["size"], 3);
}

async fn a_crd_is_validated_before_it_is_stored(backend: &Backend) {
    let server = backend.setup("cohabitation: [[widgets.legacy.example.com, widgets.example.com]]").start();
    let crds = server.objects(CRDS);
    crds.create(&WIDGETS.crd()).await.unwrap();
    server.objects(WIDGETS).add("a", json!({})).await;
    let mut bad_rule = GADGETS.crd();
    bad_rule["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{"rule": "1 +"}]);
    for (crd, expected) in [
        (bad_rule, "x-kubernetes-validations"),
        (Kind { kind: "Widget", ..GADGETS }.crd(), "already a name"),
        (Kind { plural: "ingresses", group: "networking.k8s.io", ..GADGETS }.crd(), "built-in"),
        (LEGACY_WIDGETS.crd(), "1 stored object"),
    ] {
        crds.create(&crd).await.refused("Invalid").mentions(expected);
    }
    let without_v1 = Kind { versions: &["v2"], ..WIDGETS }.crd()["spec"].clone();
    for (spec, expected) in [(json!({"scope": "Cluster"}), "immutable"), (without_v1, "storedVersions")] {
        crds.patch(&WIDGETS.resource(), json!({"spec": spec})).await.refused("Invalid").mentions(expected);
    }
    assert_eq!(names(&crds.list().await.unwrap().items), [WIDGETS.resource()]);
}

async fn a_crd_goes_only_without_objects_and_ends_its_watches(backend: &Backend) {
    let server = backend.setup("").start();
    let (crds, widgets) = (server.objects(CRDS), server.objects(WIDGETS));
    crds.create(&WIDGETS.crd()).await.unwrap();
    widgets.add("a", json!({})).await;
    let last = widgets.add("b", json!({})).await;
    let mut watch = widgets.watch(version_of(&last)).await.unwrap();
    crds.delete(&WIDGETS.resource()).await.refused("Conflict").mentions("2 stored objects");
    for name in ["a", "b"] {
        widgets.delete(name).await.unwrap();
        watch.expect(Deleted, name).await;
    }
    assert!(crds.delete(&WIDGETS.resource()).await.unwrap().deleted);
    watch.next().await.refused("ServiceUnavailable");
    assert!(widgets.create(&WIDGETS.object("c", json!({}))).await.refused("NotFound").detail.unknown_resource);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn another_replica_follows_and_an_unusable_crd_costs_only_itself() {
    let etcd = Etcd::start();
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let key = |kind: Kind| format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{}", kind.resource());
    let mut unusable = GADGETS.crd();
    unusable["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["type"] = "thing".into();
    client.put(key(GADGETS), unusable.to_string(), None).await.unwrap();
    client.put(key(ZONES), "garbage", None).await.unwrap();
    client
        .put("/registry/example.com/gadgets/default/a", GADGETS.object("a", json!({})).to_string(), None)
        .await
        .unwrap();

    let backend = Backend::Etcd(etcd);
    let (first, second) = (backend.setup("").start(), backend.setup("").start());
    first.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    eventually("the other replica serves it", async || second.objects(WIDGETS).list().await.ok()).await;
    for kind in [GADGETS, ZONES] {
        second.objects(kind).list().await.refused("ServiceUnavailable").mentions("cannot be used");
    }
    second.objects(CRDS).delete(&GADGETS.resource()).await.refused("Conflict").mentions("1 stored object");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn until_the_crds_have_loaded_an_unknown_resource_is_unavailable() {
    let mut etcd = Etcd::stopped();
    let server = Setup::default().arg("--etcd-servers").arg(etcd.urls().join(",")).start();
    server.objects(WIDGETS).list().await.refused("ServiceUnavailable").mentions("have not loaded");
    assert!(server.catalog().list_resources(api::ListResourcesRequest::default()).await.unwrap().get_ref().incomplete);
    etcd.restart(0);
    let is_unknown = |error: &tonic::Status| error.code() == Code::NotFound;
    eventually("they have loaded", async || server.objects(WIDGETS).list().await.err().filter(is_unknown)).await;
}
