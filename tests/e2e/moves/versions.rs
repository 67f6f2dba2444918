//! Resource versions across a switch.

use api::EventType::{Added, Deleted, Modified};
use api::ResourceVersionMatch::{Exact, NotOlderThan};

use crate::placement::scene::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd"]
async fn versions_stay_and_later_ones_rise_although_the_target_is_far_behind_and_on_the_way_back() {
    let a = Direct::start().await;
    futures::future::join_all((0..500).map(|index| a.put("/filler", index))).await;
    let replica = Scene::embedded().with("a", &a.url()).serve("");
    let widgets = replica.widgets();
    let mut highest = number_of(&widgets.add("w", json!({})).await);
    assert!(highest > 500);
    for (round, rules) in [IN_B, "", IN_B].into_iter().enumerate() {
        replica.reload(rules).await;
        replica.move_widgets().await;
        let page = widgets.list().await.unwrap();
        let patched = widgets.patch("w", json!({"spec": {"round": round}})).await.unwrap();
        let [moved, listed, written] =
            [version_of(&page.items[0]), &page.resource_version, version_of(&patched)].map(number);
        assert!(highest == moved && moved < listed && listed < written, "{highest}, {moved}, {listed}, {written}");
        highest = written;
    }
}

#[tokio::test]
async fn what_was_begun_before_a_move_to_other_keys_ends_as_expired_and_can_begin_again() {
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        let scene = Scene::embedded();
        scene.seed("", &["1", "2"]).await;
        let replica = scene.serve_with(ELSEWHERE, &[cache]);
        let widgets = replica.widgets();
        let page = widgets.list_with(|it| it.limit = 1).await.unwrap();
        let mut running = widgets.watch(&page.resource_version).await.unwrap();
        replica.move_widgets().await;

        running.next().await.refused("Expired");
        async { widgets.watch(&page.resource_version).await?.next().await }.await.refused("Expired");
        widgets.list_with(|it| it.continue_token = page.continue_token.clone()).await.refused("Expired");
        let at = |how: api::ResourceVersionMatch| {
            let version = page.resource_version.clone();
            widgets.list_with(move |it| (it.resource_version, it.resource_version_match) = (version, how.into()))
        };
        at(Exact).await.refused("Expired");
        widgets.get_with("1", |it| it.resource_version = page.resource_version.clone()).await.unwrap();

        // As an informer does.
        let again = at(NotOlderThan).await.unwrap();
        assert_eq!(names(&again.items), ["1", "2"]);
        let mut watcher = widgets.watch(&again.resource_version).await.unwrap();
        widgets.add("3", json!({})).await;
        widgets.patch("1", json!({"spec": {"size": 2}})).await.unwrap();
        watcher.expect(Added, "3").await;
        watcher.expect(Modified, "1").await;
    }
}

#[tokio::test]
async fn a_version_from_before_a_move_to_other_keys_matches_nothing() {
    let scene = Scene::embedded();
    let mut old = scene.seed("", &["w"]).await;
    let replica = scene.serve(ELSEWHERE);
    let widgets = replica.widgets();
    // Every low revision is tried, since one of them is the copy's in its cluster.
    for version in 1..12 {
        old.push(old[0].clone());
        old.last_mut().unwrap()["metadata"]["resourceVersion"] = version.to_string().into();
    }
    for rules in ["", ELSEWHERE] {
        replica.move_widgets().await;
        for object in &old {
            widgets.replace(object).await.refused("Conflict");
            let preconditions =
                api::Preconditions { resource_version: version_of(object).into(), ..Default::default() };
            let options = api::DeleteOptions { preconditions: Some(preconditions), ..Default::default() };
            widgets.delete_with("w", options).await.refused("Conflict");
        }
        old.push(widgets.replace(&widgets.get("w").await.unwrap()).await.unwrap());
        replica.reload(rules).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn what_was_begun_before_moves_between_clusters_goes_on() {
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        let b = Direct::start().await;
        let scene = Scene::embedded().with("b", &b.url());
        let seeded = scene.seed("", &["1", "2", "3"]).await;
        let mut replica = scene.serve_with("", &[cache]);
        let page = replica.widgets().list_with(|it| it.limit = 1).await.unwrap();
        let mut running = replica.widgets().watch(&page.resource_version).await.unwrap();
        let (mut events, mut states) = (Vec::new(), Vec::new());
        for (round, rules) in [IN_B, "", IN_B].into_iter().enumerate() {
            let widgets = replica.widgets();
            events.push((Modified, widgets.patch("2", json!({"spec": {"round": round}})).await.unwrap()));
            states.push(widgets.list().await.unwrap());
            replica.reload(rules).await;
            replica.move_widgets().await;
            replica.try_move(cleaning()).await.unwrap();
            assert_eq!(replica.items().await, states[round].items);
            events.push((Added, widgets.add(&format!("new-{round}"), json!({})).await));
        }
        for (kind, object) in &events {
            assert_eq!(running.expect(*kind, name_of(object)).await, *object);
        }

        // A process that has seen none of it has only the records and the clusters' histories.
        drop(replica);
        replica = scene.serve_with(IN_B, &[cache]);
        let widgets = replica.widgets();
        let rest = widgets.list_with(|it| it.continue_token = page.continue_token.clone()).await.unwrap();
        assert_eq!((&rest.items[..], &rest.resource_version), (&seeded[1..], &page.resource_version));
        for state in states {
            let version = state.resource_version;
            let exact =
                widgets.list_with(|it| (it.resource_version, it.resource_version_match) = (version, Exact.into()));
            assert_eq!(exact.await.unwrap().items, state.items);
        }
        let mut resumed = widgets.watch(&page.resource_version).await.unwrap();
        for (kind, object) in &events {
            assert_eq!(resumed.expect(*kind, name_of(object)).await, *object);
        }
        widgets.delete("3").await.unwrap();
        resumed.expect(Deleted, "3").await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn after_a_move_between_clusters_just_the_version_that_an_object_shows_matches() {
    let b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve_with("", &["--watch-cache=false"]);
    let widgets = replica.widgets();
    let mut object = widgets.add("w", json!({})).await;
    for (round, rules) in [IN_B, ""].into_iter().enumerate() {
        let stale = std::mem::replace(&mut object, widgets.patch("w", json!({"spec": {"size": round}})).await.unwrap());
        replica.reload(rules).await;
        replica.move_widgets().await;
        // One of these is the copy's revision in its cluster, with or without the offset.
        let latest = number(&widgets.list().await.unwrap().resource_version);
        let wrong = (1..30).chain(latest - 30..=latest).chain([number_of(&stale)]);
        for version in wrong.filter(|it| *it != number_of(&object)) {
            let mut object = object.clone();
            (object["metadata"]["resourceVersion"], object["spec"]) = (version.to_string().into(), json!({"size": 9}));
            widgets.replace(&object).await.refused("Conflict");
        }
        object["spec"] = json!({"size": 7});
        assert!(number_of(&widgets.replace(&object).await.unwrap()) > latest);
        widgets.replace(&object).await.refused("Conflict");
    }
}

#[tokio::test]
async fn a_watch_of_an_empty_resource_follows_it_to_another_cluster() {
    let replica = Scene::embedded().serve("");
    let widgets = replica.widgets();
    replica.add(&["gone"]).await;
    let mut watcher = widgets.watch(&widgets.list().await.unwrap().resource_version).await.unwrap();
    widgets.delete("gone").await.unwrap();
    replica.reload(IN_B).await;
    eventually("it has followed", async || (replica.place().await == settled_in("b")).then_some(())).await;
    replica.add(&["young"]).await;
    watcher.expect(Deleted, "gone").await;
    watcher.expect(Added, "young").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_version_that_only_a_lost_source_could_serve_is_expired() {
    let mut b = Direct::start().await;
    let scene = Scene::embedded().with("b", &b.url());
    let objects = scene.seed(IN_B, &["1", "2"]).await;
    let replica = scene.serve("");
    replica.move_widgets().await;
    let after = replica.widgets().list().await.unwrap().resource_version;
    drop(replica);
    b.etcd.kill(0);
    b.etcd.wipe(0);
    b.etcd.restart(0);
    // The same revisions now mean something else there.
    for index in 0..50 {
        b.put(&key("foreign"), index).await;
    }
    for scene in [scene.without("b"), scene] {
        let replica = scene.serve("");
        let widgets = replica.widgets();
        async { widgets.watch(version_of(&objects[0])).await?.next().await }.await.refused("Expired");
        assert_eq!(replica.items().await, objects);
        widgets.watch(&after).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn objects_whose_origins_are_lost_get_new_versions() {
    const CHUNK: &str = "/registry/_stowage/origins/registry/example.com/widgets#00000000";
    let b = Direct::start().await;
    let scene = Scene::embedded().with("b", &b.url());
    let objects = scene.seed("", &["w"]).await;
    scene.serve(IN_B).move_widgets().await;
    assert!(b.get(CHUNK).await.is_some());
    b.delete(CHUNK).await;

    let replica = scene.serve(IN_B);
    let (widgets, found) = (replica.widgets(), replica.items().await);
    assert!(number_of(&found[0]) > number_of(&objects[0]));
    async { widgets.watch(version_of(&objects[0])).await?.next().await }.await.refused("Expired");
    widgets.replace(&objects[0]).await.refused("Conflict");
    assert_eq!(super::unversioned(found), super::unversioned(objects));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watch_goes_on_at_a_replica_that_has_other_addresses_for_the_clusters() {
    let (a, b) = Direct::pair().await;
    let (scene, proxies) = (Scene::on(&a, &b), [&a, &b].map(|direct| proxy::Proxy::to(&direct.url())));
    let seeded = scene.seed("", &["1", "2"]).await;
    let behind_proxies = scene.clone().with("a", &proxies[0].url()).with("b", &proxies[1].url());
    let (running, mover) = (behind_proxies.serve(""), scene.serve(IN_B));
    let early = running.widgets().watch(version_of(&seeded[0])).await.unwrap();
    mover.move_widgets().await;
    mover.add(&["3"]).await;
    let started_later = behind_proxies.serve("");
    for mut watcher in [early, started_later.widgets().watch(version_of(&seeded[0])).await.unwrap()] {
        watcher.expect(Added, "2").await;
        watcher.expect(Added, "3").await;
    }
}
