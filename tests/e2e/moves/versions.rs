//! Resource versions across a switch.

use api::EventType::{Added, Modified};
use api::ResourceVersionMatch::{Exact, NotOlderThan};

use crate::placement::number;
use crate::placement::scene::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd"]
async fn versions_rise_although_the_target_is_far_behind_and_on_the_way_back() {
    let a = Direct::start().await;
    futures::future::join_all((0..500).map(|index| a.put("/filler", index))).await;
    let replica = Scene::embedded().with("a", &a.url()).serve("");
    let widgets = replica.widgets();
    let mut highest = number(version_of(&widgets.add("w", json!({})).await));
    assert!(highest > 500);
    for (round, rules) in [IN_B, "", IN_B].into_iter().enumerate() {
        replica.reload(rules).await;
        replica.move_widgets().await;
        let page = widgets.list().await.unwrap();
        let patched = widgets.patch("w", json!({"spec": {"round": round}})).await.unwrap();
        let [moved, listed, written] =
            [version_of(&page.items[0]), &page.resource_version, version_of(&patched)].map(number);
        assert!(highest < moved && moved <= listed && listed < written, "{highest}, {moved}, {listed}, {written}");
        highest = written;
    }
}

#[tokio::test]
async fn what_was_begun_before_the_switch_ends_as_expired_and_can_begin_again() {
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        let scene = Scene::embedded();
        scene.seed("", &["1", "2"]).await;
        let replica = scene.serve_with(IN_B, &[cache]);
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
async fn an_old_version_as_a_precondition_matches_nothing() {
    let scene = Scene::embedded();
    let mut old = scene.seed("", &["w"]).await;
    let replica = scene.serve(IN_B);
    let widgets = replica.widgets();
    // Every low revision is tried, since one of them is the copy's in its cluster.
    for version in 1..12 {
        old.push(old[0].clone());
        old.last_mut().unwrap()["metadata"]["resourceVersion"] = version.to_string().into();
    }
    for rules in ["", IN_B] {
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
