//! What a watch sends beside the changes: previous states and bookmarks. Each holds with the cache and without.

use std::time::Duration;

use api::EventType::{Added, Bookmark, Deleted, Modified};

use crate::support::*;

on_every_backend!(
    only_a_watcher_that_asks_gets_the_previous_state,
    a_requested_bookmark_follows_every_earlier_change,
    bookmarks_come_at_the_interval_and_keep_up_with_the_cluster,
);

fn servers(backend: &Backend) -> impl Iterator<Item = (Server, &'static str)> {
    [("--watch-cache=true", "cached"), ("--watch-cache=false", "direct")]
        .into_iter()
        .map(|(flag, name)| (backend.setup("").test_kinds().arg(flag).start(), name))
}

async fn only_a_watcher_that_asks_gets_the_previous_state(backend: &Backend) {
    for (server, name) in servers(backend) {
        let widgets = server.objects(WIDGETS).namespace(name);
        let mut watches = Vec::new();
        for view in [api::View::Unspecified, api::View::Metadata] {
            for asks in [false, true, false] {
                let edit = |it: &mut api::WatchRequest| (it.send_previous, it.view) = (asks, view.into());
                watches.push((asks, view, widgets.watch_with(edit).await.unwrap()));
            }
        }
        let created = widgets.add("a", json!({"n": 1})).await;
        for (_, _, watch) in &mut watches {
            assert_eq!(watch.next().await.map(|it| (it.kind, it.previous)).unwrap(), (Added, None));
        }
        widgets.patch("a", json!({"spec": {"n": 2}})).await.unwrap();
        for (asks, view, watch) in &mut watches {
            let Change { kind, previous, .. } = watch.next().await.unwrap();
            assert_eq!((kind, previous.is_some()), (Modified, *asks));
            if let Some(previous) = previous {
                assert_eq!(previous["metadata"], created["metadata"]);
                assert_eq!(previous == created, *view == api::View::Unspecified);
            }
        }
        widgets.delete("a").await.unwrap();
        for (_, _, watch) in &mut watches {
            assert_eq!(watch.next().await.map(|it| (it.kind, it.previous)).unwrap(), (Deleted, None));
        }
    }
}

async fn a_requested_bookmark_follows_every_earlier_change(backend: &Backend) {
    for (server, name) in servers(backend) {
        let widgets = server.objects(WIDGETS).namespace(name);
        let watch = async |group: &str, allow_bookmarks| {
            let edit = |it: &mut api::WatchRequest| {
                (it.bookmark_group, it.allow_bookmarks) = (group.into(), allow_bookmarks);
                it.bookmark_interval = Some(Default::default());
            };
            widgets.watch_with(edit).await.unwrap()
        };
        let ask = async |kind: Kind| {
            let request = api::RequestBookmarkRequest { resource: kind.resource(), bookmark_group: "ours".into() };
            server.storage().request_bookmark(request).await.unwrap().into_inner().watches
        };
        let (mut ours, mut others) =
            (watch("ours", true).await, [watch("theirs", true).await, watch("ours", false).await]);
        assert_eq!(ask(GADGETS).await, 0);
        for round in 0..10 {
            let object = format!("{name}-{round}");
            let mut latest = widgets.add(&object, json!({})).await;
            // Without progress from etcd, only a change of the resource itself shows how far the watch is.
            if round % 2 == 1 && reports_progress(backend).await {
                latest = server.objects(ZONES).add(&object, json!({})).await;
            }
            assert_eq!(ask(WIDGETS).await, 1);
            ours.expect(Added, &object).await;
            let bookmark = ours.next().await.unwrap();
            assert_eq!(bookmark.kind, Bookmark);
            assert!(number(&bookmark.resource_version) >= number_of(&latest));
            for other in &mut others {
                other.expect(Added, &object).await;
            }
        }
        // Where the bookmark cannot be prompt, it waits for the next change, and is still not too old.
        let latest = server.objects(ZONES).add(name, json!({})).await;
        ask(WIDGETS).await;
        widgets.add("last", json!({})).await;
        let events = [ours.next().await.unwrap(), ours.next().await.unwrap()];
        let bookmark = events.iter().find(|it| it.kind == Bookmark).unwrap();
        assert!(number(&bookmark.resource_version) >= number_of(&latest));
        assert!(number(&events[0].resource_version) <= number(&events[1].resource_version));
        drop(ours);
        eventually("the watch has left its group", async || (ask(WIDGETS).await == 0).then_some(())).await;
    }
}

async fn reports_progress(backend: &Backend) -> bool {
    let Backend::Etcd(etcd) = backend else { return true };
    let status = etcd_client::Client::connect(etcd.urls(), None).await.unwrap().status().await.unwrap();
    status.version() != "3.4.23"
}

async fn bookmarks_come_at_the_interval_and_keep_up_with_the_cluster(backend: &Backend) {
    for (server, name) in servers(backend) {
        let watch = async |seconds, nanos| {
            let edit = |it: &mut api::WatchRequest| {
                (it.allow_bookmarks, it.bookmark_interval) = (true, Some(prost_types::Duration { seconds, nanos }));
            };
            server.objects(WIDGETS).watch_with(edit).await
        };
        for (seconds, nanos) in [(0, 99_000_000), (-1, 0), (i64::MAX, 0)] {
            watch(seconds, nanos).await.refused("BadRequest").mentions("bookmark_interval");
        }
        let mut watch = watch(0, 100_000_000).await.unwrap();
        let latest = server.objects(ZONES).add(name, json!({})).await;
        let wanted = if reports_progress(backend).await { number_of(&latest) } else { 0 };
        let reach = async {
            loop {
                let bookmark = watch.next().await.unwrap();
                assert_eq!(bookmark.kind, Bookmark);
                if number(&bookmark.resource_version) >= wanted {
                    break;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(30), reach).await.expect("a bookmark before the default minute");
    }
}
