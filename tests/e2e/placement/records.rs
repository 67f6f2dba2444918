//! The directory and the fences, as they are stored.

use super::scene::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_first_write_claims_a_place_and_reads_write_nothing() {
    let (a, b) = Direct::pair().await;
    let replica = Scene::on(&a, &b).serve(IN_B);
    let widgets = replica.widgets();
    widgets.get("w").await.refused("NotFound");
    let mut watcher = widgets.watch(&widgets.list().await.unwrap().resource_version).await.unwrap();
    assert_eq!(replica.place().await, settled_in("b"));
    let dry_run = Some(api::WriteOptions { dry_run: true, ..Default::default() });
    widgets.create_with(&WIDGETS.object("w", json!({})), |it| it.options = dry_run).await.unwrap();
    assert_eq!((a.revision().await, b.revision().await), (1, 1));

    let created = widgets.add("w", json!({})).await;
    watcher.expect(api::EventType::Added, "w").await;
    assert_eq!(version_of(&created), b.revision().await.to_string(), "a version is a revision until the first move");
    let (record, fence) = (a.json(RECORD).await, b.json(FENCE).await);
    assert_eq!(json!([record["format"], record["home"]["location"]["cluster"]]), json!([1, "b"]));
    assert_eq!(fence, json!({"format": 1, "state": "open", "home": record["home"]}));
    assert_eq!(a.names("/").await, ["b", "history", "widgets.example.com"]);
    assert_eq!(b.names("/").await, ["widgets", "history", "w"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn data_that_has_no_record_is_found_and_adopted() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let whole_group = "overrides: [{resource: '*.example.com', cluster: b, prefix: /elsewhere}]";
    for (holder, rules, expected) in [
        (&a, "", settled_in("a")),
        (&b, IN_B, settled_in("b")),
        (&a, IN_B, pending_in("a")),
        (&a, ELSEWHERE, pending_in("a")),
        (&a, whole_group, pending_in("a")),
        (&a, super::REVERSED_PAIR, pending_in("a")),
        (&b, "", pending_in("b")),
    ] {
        holder.plant("old").await;
        let version = holder.revision().await.to_string();
        let replica = scene.serve(rules);
        // No call is needed for it.
        holder.await_fence("open").await;
        assert_eq!(version_of(&replica.widgets().get("old").await.unwrap()), version, "{rules}");
        replica.add(&["young"]).await;
        assert_eq!(replica.place().await, expected, "{rules}");
        assert_eq!(holder.names(KEYS).await, ["old", "young"], "{rules}");
        drop(replica);
        for direct in [&a, &b] {
            direct.client().delete("/", Some(etcd_client::DeleteOptions::new().with_prefix())).await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_fence_is_enough_to_serve_while_the_default_cluster_is_down() {
    let (mut a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let rules = "overrides: [{resource: '*.example.com', cluster: b}]";
    let running = scene.serve(rules);
    running.add(&["1"]).await;
    a.etcd.kill(0);
    running.add(&["2"]).await;
    b.set_fence("open").await;
    running.add(&["3"]).await;

    let started_since = scene.serve(rules);
    started_since.add(&["4"]).await;
    assert_eq!(names(&started_since.items().await), ["1", "2", "3", "4"]);
    // A first write has to claim its place.
    let refusal = running.objects(GADGETS).create(&GADGETS.object("g", json!({}))).await.refused("ServiceUnavailable");
    assert!(!refusal.detail.outcome_unknown);
    assert!(b.names("/registry/example.com/gadgets/").await.is_empty());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_record_that_cannot_be_read_stops_only_its_resource_and_is_left_as_it_is() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let objects = scene.seed("", &["w"]).await;
    for key in [RECORD, FENCE] {
        let intact = a.json(key).await;
        let mut later = intact.clone();
        later["format"] = json!(3);
        for value in [later.to_string(), "{".to_owned(), r#"{"format":1}"#.to_owned()] {
            a.put(key, &value).await;
            let replica = scene.serve(IN_B);
            replica.objects(GADGETS).add(&format!("g{}", a.revision().await), json!({})).await;
            // The fence is what tells, so an intact one may be served from.
            match replica.widgets().list().await {
                Ok(page) if key == RECORD => assert_eq!(page.items, objects),
                outcome => {
                    outcome.refused("ServiceUnavailable").mentions(key);
                    replica.widgets().create(&WIDGETS.object("x", json!({}))).await.refused("ServiceUnavailable");
                    assert!(replica.explain(WIDGETS).await.placement_error.contains(key));
                }
            }
            assert!(replica.try_move(moving()).await.unwrap_err().message().contains(key), "{key}: {value}");
            assert_eq!(a.get(key).await.unwrap().value(), value.as_bytes());
            assert!(b.names(KEYS).await.is_empty());

            a.put(key, &intact).await;
            assert_eq!(replica.items().await, objects);
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_lost_record_is_made_again_from_the_fences_and_not_from_the_old_copy() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    scene.seed("", &["dead", "kept"]).await;
    let mover = scene.serve(IN_B);
    mover.move_widgets().await;
    mover.widgets().delete("dead").await.unwrap();
    let objects = mover.items().await;
    drop(mover);
    a.delete(RECORD).await;

    let replica = scene.serve("");
    assert_eq!((replica.items().await, replica.place().await), (objects, pending_in("b")));
    replica.add(&["young"]).await;
    assert_eq!(a.json(RECORD).await["home"]["location"]["cluster"], "b");
}
