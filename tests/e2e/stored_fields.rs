//! No reload, rewrite or move takes a field from a stored object unasked.

use crate::conversion::conversion;
use crate::placement::scene::*;
use crate::support::*;

const V1: Kind = Kind { plural: "memos", kind: "Memo", versions: &["v1"], ..WIDGETS };
const V2: Kind = Kind { versions: &["v2"], ..V1 };
const REWRITE: &str = "rewrite memos.example.com";
const REFUSED: &str = "the reload is refused";

on_every_backend!(
    a_lost_conversion_costs_no_field,
    an_older_crd_file_costs_no_field,
    a_version_is_retired_with_its_fields_where_the_configuration_says_so,
);

fn scene(backend: &Backend) -> Scene {
    match backend {
        Backend::Embedded => Scene::embedded(),
        Backend::Etcd(etcd) => Scene::embedded().with("a", &etcd.urls()[0]),
        Backend::Postgres(postgres) => Scene::embedded().in_postgres("a", postgres),
    }
}

/// A CRD whose versions `v1`, `v2` and so on have these integers in `spec`.
fn crd(storage: &str, versions: &[&[&str]]) -> String {
    let version = |(index, fields): (usize, &&[&str])| {
        let members: Value = fields.iter().map(|name| (*name, json!({"type": "integer"}))).collect();
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": members}}});
        let name = format!("v{}", index + 1);
        json!({"name": name, "served": true, "storage": name == storage, "schema": {"openAPIV3Schema": schema}})
    };
    let mut crd = V1.crd();
    crd["spec"]["versions"] = versions.iter().enumerate().map(version).collect();
    format!("\n---\n{crd}\n")
}

fn link(moves: &str) -> String {
    format!("---\n{}", conversion("memos", (&V1.resource(), "v1"), (&V1.resource(), "v2"), moves))
}

async fn spec(replica: &Replica, kind: Kind) -> Value {
    replica.objects(kind).get("m").await.unwrap()["spec"].take()
}

#[track_caller]
fn leaves(replica: &Replica, field: &str) {
    for words in [format!("{REWRITE} --dry-run"), REWRITE.to_owned()] {
        let finished = replica.run(&words);
        let is_named = ["/memos/default/m", field, "--prune"].iter().all(|part| finished.stderr.contains(part));
        assert!(finished.code == Some(1) && is_named, "{finished:?}");
    }
}

async fn a_lost_conversion_costs_no_field(backend: &Backend) {
    let (scene, moved) = (scene(backend), link("{from: spec.old, to: spec.new}"));
    let [before, after] = ["v1", "v2"].map(|storage| crd(storage, &[&["old"], &["new"]]));
    let replica = scene.serve(&format!("{before}{moved}"));
    replica.objects(V1).add("m", json!({"old": 1})).await;
    replica.reload_as(&scene, &before, "drops or changes a Conversion").await;
    replica.reload(&format!("{after}{moved}")).await;
    for lost in [after.clone(), after.clone() + &link("")] {
        replica.reload_as(&scene, &lost, REFUSED).await;
        assert_eq!(spec(&replica, V2).await, json!({"new": 1}));
    }
    drop(replica);

    let elsewhere = "overrides: [{resource: memos.example.com, prefix: /elsewhere}]";
    let replica = scene.serve(&format!("{elsewhere}{after}"));
    leaves(&replica, "spec.old");
    replica.run("move memos.example.com").success();
    replica.run("move memos.example.com --cleanup").success();
    replica.reload(&format!("{elsewhere}{after}{moved}")).await;
    replica.run(REWRITE).success();
    replica.reload(&format!("{elsewhere}{}", after.replacen(r#""served":true"#, r#""served":false"#, 1))).await;
    assert_eq!(spec(&replica, V2).await, json!({"new": 1}));
}

async fn an_older_crd_file_costs_no_field(backend: &Backend) {
    let scene = scene(backend);
    let replica = scene.serve(&crd("v2", &[&["a"], &["a", "b", "unused"]]));
    replica.objects(V2).add("m", json!({"a": 1, "b": 2})).await;
    let without_field = crd("v2", &[&["a"], &["a"]]);
    for older in [without_field.clone(), crd("v1", &[&["a"]]), crd("v1", &[&["a"], &["a", "b"]])] {
        replica.reload_as(&scene, &older, "/memos/default/m: it would lose spec.b").await;
        replica.objects(V2).patch("m", json!({"metadata": {"labels": {"at": older.len().to_string()}}})).await.unwrap();
    }
    let newer = crd("v2", &[&["a"], &["a", "b"]]);
    replica.reload(&newer).await;
    drop(replica);

    let as_cbor = format!("default: {{cluster: a, mediaType: application/cbor}}{without_field}");
    leaves(&scene.serve(&as_cbor), "spec.b");
    assert_eq!(spec(&scene.serve(&newer), V2).await, json!({"a": 1, "b": 2}));
    scene.serve(&as_cbor).run(&format!("{REWRITE} --prune")).success();
    assert_eq!(spec(&scene.serve(&newer), V2).await, json!({"a": 1}));
}

async fn a_version_is_retired_with_its_fields_where_the_configuration_says_so(backend: &Backend) {
    let scene = scene(backend);
    for (fields, link) in [(&["a"][..], String::new()), (&["a", "new"], link(""))] {
        let replica = scene.serve(&crd("v1", &[&["a", "old"], fields]));
        replica.objects(V1).add("m", json!({"a": 1, "old": 2})).await;
        replica.reload(&(crd("v2", &[&["a", "old"], fields]) + &link)).await;
        replica.run(REWRITE).success();
        assert_eq!(spec(&replica, V1).await, json!({"a": 1}));
        replica.objects(V1).delete("m").await.unwrap();
    }
}
