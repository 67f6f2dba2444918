//! Watches, several to a stream.

use etcd_client::{EventType, WatchFilterType};

use super::*;

on_every_backend!(
    an_event_tells_a_creation_and_has_what_it_replaced,
    each_watch_of_a_stream_has_its_own_events_and_progress,
    a_watch_from_the_future_tells_nothing_before_its_start,
    a_watch_that_is_not_read_holds_up_nobody_and_misses_nothing,
);

fn revisions(events: &[etcd_client::Event]) -> Vec<i64> {
    events.iter().map(|event| event.kv().unwrap().mod_revision()).collect()
}

async fn an_event_tells_a_creation_and_has_what_it_replaced(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    let (key, before) = (pod("a"), kv.create(&pod("before"), "0").await);
    let (mut live, answer) = kv.watch(PODS, from(0).with_prev_key()).await;
    assert!(answer.header().unwrap().revision() >= before);
    let created = kv.create(&key, "1").await;
    let updated = kv.write(&key, created, Some("2")).await;
    let deleted = kv.write(&key, updated, None).await;
    let told = live.events(3).await;
    let told = Vec::from_iter(told.iter().map(|event| {
        let (now, previous) = (event.kv().unwrap(), event.prev_kv().map(|it| it.value_str().unwrap()));
        (event.event_type(), now.mod_revision(), now.create_revision() == now.mod_revision(), previous)
    }));
    let (put, delete) = (EventType::Put, EventType::Delete);
    assert_eq!(
        told,
        [(put, created, true, None), (put, updated, false, Some("1")), (delete, deleted, false, Some("2"))]
    );

    let (mut replayed, _) = kv.watch(&key, WatchOptions::new().with_start_revision(before)).await;
    let events = replayed.events(3).await;
    assert!(revisions(&events) == [created, updated, deleted] && events.iter().all(|it| it.prev_kv().is_none()));
    let (mut filtered, _) = kv.watch(PODS, from(before).with_filters([WatchFilterType::NoPut])).await;
    assert_eq!(revisions(&filtered.events(1).await), [deleted]);
}

async fn each_watch_of_a_stream_has_its_own_events_and_progress(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    let (mut stream, pods) = kv.watch(PODS, from(0)).await;
    stream.0.watch("/registry/secrets/", Some(from(0).with_watch_id(7))).await.unwrap();
    assert_eq!(stream.next().await.watch_id(), 7);
    for (key, options, reason) in [
        ("/registry/", from(0), "across resources"),
        ("/registry/_stowage/", from(0), "own records"),
        (PODS, from(0).with_watch_id(7), "duplicate watch ID"),
    ] {
        stream.0.watch(key, Some(options)).await.unwrap();
        let refusal = stream.next().await;
        assert!(refusal.canceled() && refusal.cancel_reason().contains(reason), "{refusal:?}");
    }
    let written = kv.create(&pod("a"), "1").await;
    let event = stream.next().await;
    assert_eq!((event.watch_id(), revisions(event.events())), (pods.watch_id(), vec![written]));

    stream.0.request_progress().await.unwrap();
    let mut answers = [stream.next().await, stream.next().await];
    answers.sort_by_key(WatchResponse::watch_id);
    assert_eq!(answers.each_ref().map(WatchResponse::watch_id), [pods.watch_id(), 7]);
    assert!(answers.iter().all(|it| it.events().is_empty() && it.header().unwrap().revision() >= written));

    stream.0.cancel(pods.watch_id()).await.unwrap();
    let end = stream.next().await;
    assert_eq!((end.watch_id(), end.canceled(), end.compact_revision()), (pods.watch_id(), true, 0));
    kv.create(&pod("b"), "1").await;
    kv.create("/registry/secrets/default/a", "1").await;
    assert_eq!(stream.next().await.watch_id(), 7);
}

async fn a_watch_from_the_future_tells_nothing_before_its_start(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    let start = kv.create(&pod("first"), "1").await + 4;
    let (mut stream, _) = kv.watch(PODS, from(start)).await;
    stream.0.request_progress().await.unwrap();
    let mut written = Vec::new();
    for index in 0..5 {
        written.push(kv.create(&pod(&index.to_string()), "1").await);
    }
    written.retain(|revision| *revision >= start);
    let mut told = Vec::new();
    while told.len() < written.len() {
        let response = stream.next().await;
        assert!(response.header().unwrap().revision() >= start - 1, "a client would resume too early: {response:?}");
        told.extend(revisions(response.events()));
    }
    assert_eq!(told, written);
}

async fn a_watch_that_is_not_read_holds_up_nobody_and_misses_nothing(backend: &Backend) {
    let (server, kv) = Kv::serving(backend).await;
    let (mut stalled, _) = Kv::of(&server).await.watch(PODS, from(0)).await;
    let (mut lively, _) = kv.watch(PODS, from(0)).await;
    // More than HTTP/2's windows hold.
    let (value, mut written) = ("x".repeat(512 << 10), Vec::new());
    for index in 0..16 {
        written.push(kv.create(&pod(&index.to_string()), &value).await);
        assert_eq!(revisions(&lively.events(1).await), written[index..]);
    }
    assert_eq!(revisions(&stalled.events(16).await), written);
}

#[tokio::test]
async fn an_idle_watch_on_the_embedded_file_gets_progress_unasked() {
    let (_server, kv) = Kv::serving(&Backend::Embedded).await;
    let (mut stream, created) = kv.watch(PODS, from(0).with_progress_notify()).await;
    let elsewhere = kv.create("/registry/secrets/default/a", "1").await;
    while stream.next().await.header().unwrap().revision() < elsewhere {}
    stream.0.cancel(created.watch_id()).await.unwrap();
    assert!(stream.next().await.canceled());
}
