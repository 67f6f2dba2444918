//! A watch delivers every change once and in order, or ends with an error.

use api::EventType::{Added, Modified};
use futures::future::join_all;

use crate::support::*;

on_every_backend!(
    concurrent_changes_arrive_once_and_in_order,
    a_backlog_arrives_in_messages_that_fit,
    every_watcher_gets_a_change_in_the_form_that_it_asked_for,
    a_version_that_is_not_reached_ends_the_watch,
);

async fn concurrent_changes_arrive_once_and_in_order(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let mut watcher = widgets.watch("").await.unwrap();
    let created = join_all((0..100).map(async |index| widgets.add(&format!("w{index}"), json!({})).await)).await;
    let mut expected: Vec<(u64, &Value)> =
        created.iter().map(|object| (version_of(object).parse().unwrap(), object)).collect();
    expected.sort_by_key(|&(version, _)| version);
    for (version, object) in expected {
        let change = watcher.next().await.unwrap();
        assert_eq!((change.kind, change.resource_version, &change.object), (Added, version.to_string(), object));
    }
    widgets.patch("w0", json!({"spec": {"last": true}})).await.unwrap();
    watcher.expect(Modified, "w0").await;
}

async fn a_backlog_arrives_in_messages_that_fit(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let before = widgets.list().await.unwrap().resource_version;
    for index in 0..10 {
        widgets.add(&format!("w{index}"), json!({"padding": "x".repeat(600_000)})).await;
    }
    for start in [before.as_str(), ""] {
        let mut watcher = widgets.watch(start).await.unwrap();
        for index in 0..10 {
            watcher.expect(Added, &format!("w{index}")).await;
        }
    }
}

/// As after a restore from a backup: silence would leave the client with objects that no longer exist.
async fn a_version_that_is_not_reached_ends_the_watch(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let refusal = async { widgets.watch("1000000").await?.next().await }.await.refused("Timeout");
    // The cause on which client-go lists again.
    assert_eq!(refusal.status["details"]["causes"][0]["reason"], "ResourceVersionTooLarge");
    assert!(!refusal.detail.outcome_unknown);
}

async fn every_watcher_gets_a_change_in_the_form_that_it_asked_for(backend: &Backend) {
    use api::{Format, View};
    let server = backend.serve();
    let (resource, namespace) = (WIDGETS.resource(), "default".to_owned());
    let mut watches = Vec::new();
    for format in [Format::Json, Format::Value, Format::Yaml, Format::Cbor].repeat(2) {
        for view in [View::Unspecified, View::Metadata] {
            let (format, view) = (format.into(), view.into());
            let request = api::WatchRequest { resource: resource.clone(), format, view, ..Default::default() };
            let mut stream = server.storage().watch(request).await.unwrap().into_inner();
            while stream.message().await.unwrap().unwrap().resume_resource_version.is_empty() {}
            watches.push((format, view, stream));
        }
    }
    for name in ["a", "b"] {
        server.objects(WIDGETS).add(name, json!({"size": 1})).await;
        for &mut (format, view, ref mut stream) in &mut watches {
            let (resource, namespace, name) = (resource.clone(), namespace.clone(), name.to_owned());
            let get = api::GetRequest { resource, namespace, name, format, view, ..Default::default() };
            let expected = server.storage().get(get).await.unwrap().into_inner().object;
            assert_eq!(stream.message().await.unwrap().unwrap().events[0].object, expected, "{format} {view}");
        }
    }
}
