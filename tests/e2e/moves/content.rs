//! What is kept of an object, and what becomes of its stored form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::unversioned;
use crate::conversion::{apply, conversion};
use crate::placement::scene::*;
use crate::placement::{PAIR, REVERSED_PAIR};
use crate::support::*;

const MOVED_KEY: &str = "/elsewhere/example.com/widgets/default/w";

fn encrypted(rules: &str) -> String {
    let provider = format!("{{aesgcm: {{keys: [{{name: k, secret: {}}}]}}}}", STANDARD.encode([7; 32]));
    format!(
        "{rules}\n---\napiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
         resources: [{{resources: [widgets.example.com], providers: [{provider}]}}]"
    )
}

#[tokio::test]
async fn uids_managed_fields_and_pending_deletions_are_kept() {
    let replica = Scene::embedded().serve("");
    let widgets = replica.widgets();
    apply(&widgets, "owner", WIDGETS.object("applied", json!({"size": 1})), false).await.unwrap();
    widgets.namespace("other").add("large", json!({"filler": "x".repeat(600_000), "exact": u64::MAX >> 1})).await;
    widgets.add("terminating", json!({})).await;
    widgets.patch("terminating", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await.unwrap();
    widgets.delete("terminating").await.unwrap();
    let before = widgets.namespace("").list().await.unwrap().items;
    assert!(before[0]["metadata"]["uid"].is_string() && before[0]["metadata"]["managedFields"].is_array());

    replica.reload(IN_B).await;
    replica.move_widgets().await;
    assert!(widgets.namespace("").list().await.unwrap().items == before);
    let contested = WIDGETS.object("applied", json!({"size": 2}));
    apply(&widgets, "rival", contested, false).await.refused("Conflict").mentions("owner");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_object_keeps_the_time_that_it_had_left() {
    let b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve("");
    let widgets = replica.widgets();
    for (name, seconds) in [("brief", 3), ("lasting", 0), ("long", 600)] {
        let ttl = Some(prost_types::Duration { seconds, nanos: 0 });
        let options = Some(api::WriteOptions { ttl, ..Default::default() });
        widgets.create_with(&WIDGETS.object(name, json!({})), |it| it.options = options).await.unwrap();
    }
    // The route's own TTL is for writes, which a move is not.
    let in_b = "overrides: [{resource: widgets.example.com, cluster: b, ttl: 1h}]";
    for rules in [in_b, "", in_b] {
        replica.reload(rules).await;
        replica.move_widgets().await;
    }
    assert_eq!(b.get(&key("lasting")).await.unwrap().lease(), 0);
    let lease = b.get(&key("long")).await.unwrap().lease();
    let left = b.client().lease_time_to_live(lease, None).await.unwrap().ttl();
    assert!((500..=610).contains(&left), "{left}");
    let has_expired = async || (names(&replica.items().await) == ["lasting", "long"]).then_some(());
    eventually("the brief one has gone", has_expired).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_is_encrypted_again_for_its_new_key() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    let objects = scene.seed(&encrypted(""), &["w"]).await;

    let keyless = scene.serve(&encrypted(ELSEWHERE).replace("name: k,", "name: other,"));
    let moved = keyless.try_move(moving()).await;
    assert!(moved.is_err() || a.get(MOVED_KEY).await.is_none(), "a value that cannot be opened would be lost");
    drop(keyless);

    let replica = scene.serve(&encrypted(ELSEWHERE));
    assert!(replica.move_widgets().await.warnings.is_empty());
    assert!(a.get(MOVED_KEY).await.unwrap().value().starts_with(b"k8s:enc:aesgcm:v1:k:"));
    assert_eq!(unversioned(replica.items().await), unversioned(objects));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_that_changes_its_key_takes_the_media_type_and_the_version_of_its_new_route() {
    let b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve("");
    let objects = replica.add(&["w"]).await;
    let gadget = replica.objects(GADGETS).add("g", json!({"size": 1})).await;
    let rules = "overrides: [{resource: widgets.example.com, cluster: b, prefix: /new, mediaType: application/cbor}, \
                 {resource: gadgets.example.com, cluster: b, prefix: /new, storageVersion: v2}]";
    replica.reload(rules).await;
    replica.run("move --all").success();
    assert!(b.get("/new/example.com/widgets/default/w").await.unwrap().value().starts_with(&[0xd9, 0xd9, 0xf7]));
    assert_eq!(b.json("/new/example.com/gadgets/default/g").await["apiVersion"], "example.com/v2");
    assert_eq!(unversioned(replica.items().await), unversioned(objects));
    assert_eq!(unversioned(replica.objects(GADGETS).list().await.unwrap().items), unversioned(vec![gadget]));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_to_a_cohabitant_stores_the_objects_in_its_group() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    let ends = (("widgets.example.com", "v1"), ("widgets.legacy.example.com", "v1beta1"));
    let renaming = conversion("widgets", ends.0, ends.1, "{from: spec.size, to: spec.bulk}");
    let objects = scene.seed(&format!("{PAIR}\n---\n{renaming}"), &["w"]).await;
    let replica = scene.serve(&format!("{REVERSED_PAIR}\n---\n{renaming}"));
    replica.move_widgets().await;
    let stored = a.json("/registry/legacy.example.com/widgets/default/w").await;
    let form = json!([stored["apiVersion"], stored["kind"], stored["spec"]]);
    assert_eq!(form, json!(["legacy.example.com/v1beta1", "LegacyWidget", {"bulk": 1}]));
    assert_eq!(unversioned(replica.items().await), unversioned(objects));
    assert_eq!(replica.objects(LEGACY_WIDGETS).get("w").await.unwrap()["spec"], json!({"bulk": 1}));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_unreadable_value_is_moved_as_it_is_unless_that_would_lose_it() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    scene.seed(&encrypted(""), &["w"]).await;
    let values = [("garbage", "{not json"), ("locked", "k8s:enc:aesgcm:v1:lost:0123456789abcdef0123456789abcdef")];
    for (name, value) in values {
        a.put(&key(name), value).await;
    }
    // Its ciphertext is bound to its key.
    let replica = scene.serve(&encrypted(ELSEWHERE));
    replica.try_move(moving()).await.refused("StorageReadError").mentions("cannot be encrypted for another key");
    assert_eq!(replica.place().await, pending_in("a"));

    replica.reload(&encrypted(IN_B)).await;
    let moved = replica.move_widgets().await;
    assert!(moved.objects == 3 && moved.warnings.is_empty(), "{moved:?}");
    for (name, value) in values {
        assert_eq!(b.get(&key(name)).await.unwrap().value(), value.as_bytes());
    }
    replica.widgets().get("w").await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_that_cannot_be_converted_for_its_new_key_is_moved_as_it_is_and_counted() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed("", &["w"]).await;
    a.put(&key("garbage"), "{not json").await;
    let moved = scene.serve(ELSEWHERE).move_widgets().await;
    assert!(moved.objects == 2 && moved.warnings[0].starts_with("1 of the values"), "{moved:?}");
    assert_eq!(a.get("/elsewhere/example.com/widgets/default/garbage").await.unwrap().value(), b"{not json");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_that_changes_only_its_cluster_keeps_its_bytes() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let objects = scene.seed(&encrypted(""), &["w"]).await;
    let replica = scene
        .serve(&encrypted("overrides: [{resource: widgets.example.com, cluster: b, mediaType: application/cbor}]"));
    replica.move_widgets().await;
    assert_eq!(b.get(&key("w")).await.unwrap().value(), a.get(&key("w")).await.unwrap().value());
    assert_eq!(replica.items().await, objects);
}
