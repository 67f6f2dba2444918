//! `undelete` and `diff`.

use tempfile::TempDir;

use super::*;
use crate::placement::scene::{Direct, IN_B, Scene};

const NAMESPACES: Kind = Kind { plural: "namespaces", group: "", kind: "Namespace", namespaced: false, ..WIDGETS };

on_every_backend!(an_object_comes_back_whole_from_the_history, objects_come_back_from_a_backup_and_none_is_overwritten);

async fn an_object_comes_back_whole_from_the_history(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({"size": 1})).await;
    patch_as(&widgets, "operator", "a", json!({"metadata": {"finalizers": ["example.com/held"]}})).await;
    let whole = patch_as(&widgets, "operator", "a", json!({"status": {"address": "192.0.2.1"}})).await;
    run(&server, "undelete widgets.example.com a").fails("exists");
    widgets.delete("a").await.unwrap();
    patch_as(&widgets, "operator", "a", json!({"metadata": {"finalizers": null}})).await;

    assert!(run(&server, "undelete widgets.example.com a --dry-run").success().contains("dry run"));
    widgets.get("a").await.refused("NotFound");
    assert_eq!(run(&server, "undelete widgets.example.com a").success(), "widget.example.com/a restored\n");
    let back = widgets.get("a").await.unwrap();
    assert!(number_of(&back) > number_of(&whole));
    assert_eq!(unversioned(back), unversioned(whole));

    for (name, team) in [("b", "red"), ("c", "blue"), ("d", "red")] {
        widgets.add(name, json!({})).await;
        widgets.patch(name, json!({"metadata": {"labels": {"team": team}}})).await.unwrap();
        widgets.delete(name).await.unwrap();
    }
    assert_eq!(column(&ask(&server, "undelete widgets.example.com -l team=red"), "/name"), json!(["b", "d"]));
    widgets.delete("b").await.unwrap();
    widgets.add("b", json!({})).await;
    run(&server, "undelete widgets.example.com -l team=red").fails("widget.example.com/b has been created again");
    run(&server, "compact").success();
    run(&server, "undelete widgets.example.com c").fails("a snapshot may still have it");
}

async fn objects_come_back_from_a_backup_and_none_is_overwritten(backend: &Backend) {
    let (server, directory) =
        (backend.setup("").test_kinds().config(&encryption(&["one"])).start(), TempDir::new().unwrap());
    let (widgets, file) = (server.objects(WIDGETS), directory.path().join("saved").display().to_string());
    for name in ["changed", "deleted", "recreated", "same"] {
        widgets.add(name, json!({"size": 1})).await;
    }
    let whole = patch_as(&widgets, "operator", "deleted", json!({"status": {"ready": true}})).await;
    let elsewhere = widgets.namespace("other");
    elsewhere.add("far", json!({})).await;
    run(&server, &format!("backup {file}")).success();
    assert_eq!(ask(&server, &format!("diff --snapshot {file}")), json!([]));

    let changed = widgets.patch("changed", json!({"spec": {"size": 2}})).await.unwrap();
    for (objects, name) in [(&widgets, "deleted"), (&widgets, "recreated"), (&elsewhere, "far")] {
        objects.delete(name).await.unwrap();
    }
    let recreated = widgets.add("recreated", json!({"size": 1})).await;
    run(&server, "compact").success();
    let differences = ask(&server, &format!("diff --snapshot {file}"));
    assert_eq!(column(&differences, "/name"), json!(["changed", "deleted", "recreated", "far"]));
    assert_eq!(column(&differences, "/change"), json!(["changed", "deleted", "recreated", "deleted"]));
    assert_eq!(ask(&server, &format!("diff widgets.example.com --snapshot {file}")), differences);
    assert!(differences[0]["fields"].as_array().unwrap().contains(&json!("spec.size")), "{differences}");

    run(&server, &format!("undelete widgets.example.com changed --snapshot {file}")).fails("is left as it is");
    run(&server, &format!("undelete widgets.example.com never --snapshot {file}")).fails("the file has no");
    assert_eq!(column(&ask(&server, &format!("undelete -n default --snapshot {file}")), "/name"), json!(["deleted"]));
    let now = widgets.list().await.unwrap().items;
    assert_eq!((&now[0], unversioned(now[1].clone()), &now[2]), (&changed, unversioned(whole), &recreated));
    elsewhere.get("far").await.refused("NotFound");
}

#[tokio::test]
async fn a_deleted_namespace_comes_back_with_its_owners_first() {
    let server = Setup::default().test_kinds().arg("--standalone").start();
    let namespaces = server.objects(NAMESPACES);
    let shop = namespaces.add("shop", json!({})).await;
    let owner = server.objects(WIDGETS).namespace("shop").add("owner", json!({})).await;
    let (gadgets, mut dependent) = (server.objects(GADGETS).namespace("shop"), GADGETS.object("dependent", json!({})));
    dependent["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    let dependent = gadgets.create(&dependent).await.unwrap();
    namespaces.delete("shop").await.unwrap();
    eventually("the namespace is gone", async || namespaces.get("shop").await.err()).await;

    for words in ["undelete -n shop --dry-run", "undelete -n shop"] {
        assert_eq!(column(&ask(&server, words), "/name"), json!(["shop", "owner", "dependent"]));
    }
    assert_eq!(unversioned(namespaces.get("shop").await.unwrap()), unversioned(shop));
    assert_eq!(unversioned(gadgets.get("dependent").await.unwrap()), unversioned(dependent));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_namespace_that_cannot_be_searched_is_not_taken_for_one_that_was_never_deleted() {
    let mut etcd = Etcd::start();
    let replica = Scene::embedded().with("b", &etcd.urls()[0]).serve("overrides: [{resource: namespaces, cluster: b}]");
    replica.objects(NAMESPACES).add("default", json!({})).await;
    replica.add(&["a"]).await;
    replica.widgets().delete("a").await.unwrap();
    assert_eq!(column(&ask(&replica, "undelete -n default --dry-run"), "/name"), json!(["a"]));

    etcd.kill(0);
    replica.run("undelete -n default --dry-run").fails("cluster b");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn what_was_deleted_before_a_snapshot_comes_back_from_its_history() {
    let (a, b) = Direct::pair().await;
    let replica = Scene::on(&a, &b).serve("");
    // So that the versions are not etcd's own revisions.
    replica.add(&["first"]).await;
    replica.reload(IN_B).await;
    replica.move_widgets().await;
    let added = replica.add(&["a", "b", "c"]).await;
    for name in ["a", "b", "c"] {
        replica.widgets().delete(name).await.unwrap();
    }
    let snapshot = EtcdSnapshot::take(&b.etcd).await;
    let undelete =
        |words: &str| format!("undelete widgets.example.com {words} --snapshot {}", snapshot.path().display());

    run(&replica, &undelete("--all")).fails("give --at");
    run(&replica, &undelete("--all --at 5")).fails("does not have that version");
    assert_eq!(column(&ask(&replica, &undelete("a")), "/name"), json!(["a"]));
    let at = format!("--all --at {}", version_of(&added[1]));
    assert_eq!(column(&ask(&replica, &undelete(&at)), "/name"), json!(["b"]));
    assert_eq!(unversioned(replica.widgets().get("a").await.unwrap()), unversioned(added[0].clone()));
}

#[tokio::test]
async fn a_version_of_one_cluster_passes_over_no_deletion_in_another() {
    let replica = Scene::embedded().serve(IN_B);
    let widget = replica.add(&["a"]).await.remove(0);
    replica.widgets().delete("a").await.unwrap();
    let since = |words: &str, version: i64| replica.run(&format!("undelete {words} --dry-run --since {version}"));
    since("-n default", 1).exits(2, "one cluster at a time");
    since("widgets.example.com --all", number_of(&widget) + 1000).fails("has not reached that version");
    assert!(since("widgets.example.com --all", number_of(&widget)).success().contains("/a restored"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_silent_cluster_is_reported_once_and_not_for_each_type_or_object() {
    let (etcd, directory) = (Direct::start().await, TempDir::new().unwrap());
    let file = directory.path().join("saved").display().to_string();
    for (silent, rules) in [("b", IN_B), ("a", "")] {
        let replica = Scene::embedded()
            .with(silent, &etcd.url())
            .serve(&format!("default: {{cluster: a, prefix: /{silent}}}\n{rules}"));
        replica.add(&["a", "b", "c", "d", "e", "f"]).await;
        replica.run(&format!("backup {file}{silent}")).success();
        etcd.etcd.freeze(0);
        let failed = replica.run(&format!("diff --snapshot {file}{silent}"));
        etcd.etcd.thaw(0);
        failed.fails("cluster");
        assert!(failed.stderr.lines().count() < 6, "{}", failed.stderr);
    }
}

#[tokio::test]
async fn apply_says_when_it_drops_a_status() {
    let (server, file) = (Backend::Embedded.serve(), tempfile::NamedTempFile::new().unwrap());
    for (status, warns) in [(json!({"ready": true}), true), (json!({"conditions": [], "replicas": 0}), false)] {
        let mut widget = WIDGETS.object("a", json!({}));
        widget["status"] = status;
        std::fs::write(&file, widget.to_string()).unwrap();
        let applied = run(&server, &format!("apply -f {}", file.path().display()));
        assert_eq!(applied.stderr.contains("the status is not applied"), warns, "{applied:?}");
        applied.success();
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_last_secret_and_a_deleted_crd_come_back_beside_a_kube_apiserver_that_encrypts() {
    let (etcd, keys) = (Etcd::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&keys, encryption(&["one"]).replace("widgets.example.com", "secrets")).unwrap();
    let flag = format!("--encryption-provider-config={}", keys.path().display());
    let Some(kube) = kube::Kube::stock(&etcd.urls(), std::slice::from_ref(&flag)).await else { return };
    let (crds, widgets) =
        ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/apis/example.com/v1/namespaces/shop/widgets");
    kube.kubectl(&["create", "namespace", "shop"]);
    kube.kubectl(&["create", "secret", "generic", "db", "-n", "shop", "--from-literal=password=x"]);
    kube.send("POST", crds, &WIDGETS.crd());
    let widget = WIDGETS.object("a", json!({})).to_string();
    eventually("the CRD is served", async || (kube.request("POST", widgets, &widget).0 == 201).then_some(())).await;
    let before = kube.get(&format!("{widgets}/a"));
    kube.kubectl(&["delete", "secret/db", "crd/widgets.example.com", "-n", "shop"]);
    kube.kubectl(&["delete", "namespace", "shop", "--wait=false"]);

    let setup = Setup::default().arg(flag).arg(format!("--etcd-servers={}", etcd.urls()[0]));
    let server = setup.arg("--share-with-kube-apiserver").start();
    run(&server, "undelete namespace shop").fails("is still being deleted");
    let partly = run(&server, "undelete -n shop");
    for warning in ["the namespace shop is being deleted", "`stowage undelete crd widgets.example.com`"] {
        assert!(partly.stderr.contains(warning), "{partly:?}");
    }
    assert_eq!(partly.success(), "secret/db restored\n");
    run(&server, "undelete -A --all").fails("run this again");
    eventually("the widget is back", async || {
        (run(&server, "undelete widgets a -n shop").code == Some(0)).then_some(())
    })
    .await;
    for path in ["/api/v1/namespaces/shop/secrets/db", &format!("{widgets}/a")] {
        eventually(path, async || (kube.request("GET", path, "").0 == 200).then_some(())).await;
    }
    assert_eq!(unversioned(kube.get(&format!("{widgets}/a"))), unversioned(before));
}
