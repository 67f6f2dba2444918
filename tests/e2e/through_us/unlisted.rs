//! Resources that the catalog lacks.

use futures::future::join_all;

use super::*;
use crate::registrations::register;
use crate::stored_crds::CRDS;

const THINGS: Kind = Kind { plural: "things", group: "unknown.io", kind: "Thing", ..WIDGETS };
const THING: &str = "/registry/unknown.io/things/default/t";
const CRD: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/things.unknown.io";

/// The target of an override, a directory that it covers, and what that is called.
const ROUTED: [(&str, &str, &str); 6] = [
    ("things.unknown.io", "unknown.io/things", "things.unknown.io"),
    ("*.other.io", "other.io/things", "things.other.io"),
    ("ranges", "ranges", "ranges"),
    ("futures.scheduling.k8s.io", "futures", "futures"),
    ("*.services", "services/extras", "extras.services"),
    ("nodes", "minions", "nodes"),
];

#[tokio::test]
async fn the_overrides_apply_by_the_spelling_of_a_key() {
    let replica = Scene::embedded().serve_with(&in_b(&ROUTED.map(|it| it.0)), &[LISTEN]);
    let kube = &Caller::of(&replica).await;
    // At once, as at the start of a kube-apiserver.
    let others = Vec::from_iter((0..60).map(|number| format!("unknown.io/kind{number}")));
    let directories = others.iter().map(String::as_str).chain(ROUTED.map(|it| it.1));
    join_all(directories.map(async |it| kube.put(&format!("/registry/{it}/a"), "bytes").await)).await;
    for (_, _, name) in ROUTED {
        assert_eq!(placement(&replica, name), serving("b"), "{name}");
    }
    assert_eq!(placement(&replica, "kind59.unknown.io"), serving("a"));
}

#[tokio::test]
async fn they_are_moved_and_cleaned_up_like_any_other() {
    let scene = Scene::embedded();
    let replica = scene.serve_with("", &[LISTEN]);
    let (kube, mut versions) = (Caller::of(&replica).await, Vec::new());
    for (_, directory, _) in ROUTED {
        versions.push(kube.put(&format!("/registry/{directory}/a"), directory).await);
    }
    assert_eq!(kube.count("/registry/other.io/empties/").await, 0);
    replica.reload(&in_b(&ROUTED.map(|it| it.0))).await;
    replica.await_pending_moves(ROUTED.len()).await;
    assert_eq!(placement(&replica, "empties.other.io"), serving("b"));
    assert_eq!(placement(&replica, "ranges"), pending("a"));

    for name in ["ranges", "things.unknown.io", "futures.scheduling.k8s.io"] {
        assert!(replica.run(&format!("move {name}")).success().contains("moved 1 object"), "{name}");
    }
    assert_eq!(replica.run("move rangez").code, Some(1));
    assert_eq!(replica.run("move --all").success().matches("moved 1 object").count(), 3);
    assert!(replica.run("move ranges --cleanup").success().contains("deleted 1 object"));
    assert_eq!(replica.run("move --all --cleanup").success().matches("deleted 1 object").count(), 5);
    for ((_, directory, name), version) in ROUTED.into_iter().zip(versions) {
        let stored = kube.get(&format!("/registry/{directory}/a")).await.unwrap();
        assert_eq!((stored.value_str().unwrap(), stored.mod_revision()), (directory, version));
        assert_eq!(placement(&replica, name), serving("b"));
    }
}

#[tokio::test]
async fn a_cluster_that_holds_one_cannot_be_removed() {
    let scene = Scene::embedded();
    let replica = scene.serve_with(&in_b(&["ranges"]), &[LISTEN]);
    Caller::of(&replica).await.put("/registry/ranges/serviceips", "bytes").await;
    replica.reload_as(&scene.without("b"), "", "ranges has 1 stored object there").await;
    drop(replica);
    let refused = scene.without("b").setup("").etcd_api().fail_to_start();
    assert!(refused.stderr.contains("ranges is stored at"), "{refused:?}");

    let replica = scene.serve("");
    replica.run("move --all").success();
    replica.reload_as(&scene.without("b"), "", "reloaded the configuration").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_directory_that_nobody_asks_for_is_moved_too() {
    let a = Direct::start().await;
    a.put("/registry/podsecuritypolicy/p", "bytes").await;
    let (scene, rules) = (Scene::embedded().with("a", &a.url()), "default: {cluster: b}");
    assert!(!scene.serve(rules).run("move --all").success().contains("podsecuritypolicy"));
    let replica = scene.serve_with(rules, &[LISTEN]);
    assert!(replica.run("move --all").success().contains("podsecuritypolicy: moved 1 object"));
}

#[tokio::test]
async fn one_keeps_its_place_and_its_versions_when_the_catalog_learns_of_it() {
    let futures = Kind { plural: "futures", group: "scheduling.k8s.io", kind: "Future", ..WIDGETS };
    let replica = Scene::embedded().serve_with("", &[LISTEN]);
    let (kube, mut versions) = (Caller::of(&replica).await, Vec::new());
    let keys = [(THINGS, THING), (futures, "/registry/futures/default/t")];
    for (kind, key) in keys {
        let mut object = kind.object("t", json!({}));
        object["metadata"] = json!({"name": "t", "namespace": "default", "uid": "1"});
        versions.push(kube.put(key, object).await);
    }
    replica.reload(&in_b(&["things.unknown.io", "futures.scheduling.k8s.io"])).await;
    replica.run("move --all").success();

    kube.put(CRD, THINGS.crd()).await;
    let registration = api::RegisterResourceRequest {
        resource: futures.resource(),
        kind: futures.kind.into(),
        scope: api::Scope::Namespaced.into(),
        resource_prefix: "futures".into(),
        ..Default::default()
    };
    register(&replica, registration).await.unwrap();
    for ((kind, key), version) in keys.into_iter().zip(versions) {
        let object = eventually("it is served", async || replica.objects(kind).get("t").await.ok()).await;
        assert_eq!(object["metadata"]["resourceVersion"], version.to_string(), "{key}");
        assert_eq!(kube.get(key).await.unwrap().mod_revision(), version, "{key}");
        assert_eq!(placement(&replica, &kind.resource()), serving("b"));
    }
    assert_eq!(placement(&replica, "futures"), Default::default());
}

#[tokio::test]
async fn a_stored_crd_that_is_of_no_use_to_us_stops_nothing() {
    let cluster_scoped = Kind { namespaced: false, ..THINGS }.crd().to_string();
    for crd in ["k8s:enc:kms:v2:theirs:0123", "garbage", &cluster_scoped] {
        let replica = Scene::embedded().serve_with("", &[LISTEN]);
        let kube = Caller::of(&replica).await;
        kube.put(THING, "k8s:enc:kms:v2:theirs:4567").await;
        kube.put(CRD, crd).await;
        let is_unusable = async || replica.objects(THINGS).list().await.err().filter(|it| it.code() != Code::NotFound);
        eventually("the CRD has been seen", is_unusable).await;
        let version = kube.put(THING, "k8s:enc:kms:v2:theirs:89ab").await;
        if crd != cluster_scoped {
            replica.reload(&in_b(&["things.unknown.io", &CRDS.resource()])).await;
            replica.run("move things.unknown.io").success();
            replica.run("move --all").success();
            assert_eq!(placement(&replica, "things.unknown.io"), serving("b"), "{crd}");
        }
        assert_eq!(kube.get(THING).await.unwrap().mod_revision(), version, "{crd}");
    }
}
