//! What happens between SIGTERM and the exit.

use ServingStatus::{NotServing, Serving};
use tokio::task::spawn_blocking;

use super::*;

async fn end_of(server: Server) -> Finished {
    spawn_blocking(move || server.finish()).await.unwrap()
}

#[tokio::test]
async fn readiness_goes_first_and_a_second_signal_stops_at_once() {
    let server = with_admin(configured("shutdown: {delay: 1h}")).test_kinds().start();
    await_line(&server, "/readyz", "ok").await;
    let mut health = Statuses::of(&server, "").await;
    assert_eq!(health.next().await, Ok(Serving));
    server.signal("TERM");
    assert_eq!(health.next().await, Ok(NotServing));
    assert_eq!(check(&server, "cluster/default").await, Ok(NotServing));
    let (code, checks) = http(&server, "/readyz");
    assert!(code == 503 && checks.contains("[-]shutdown failed"), "{checks}");
    assert_eq!(http(&server, "/livez").0, 200);
    server.objects(WIDGETS).add("on-a-new-connection", json!({})).await;
    assert_eq!(server.stop("TERM").code, Some(1));
}

#[tokio::test]
async fn an_update_under_way_is_finished_and_answered() {
    let server = with_admin(Setup::default()).arg("--shutdown-timeout=1h").test_kinds().start();
    let widgets = server.objects(WIDGETS);
    widgets.add("w", json!({"size": 1})).await;
    await_line(&server, "/readyz", "ok").await;
    let mut health = Statuses::of(&server, "").await;
    assert_eq!(health.next().await, Ok(Serving));
    let propose = async |mut current: Value| {
        server.signal("TERM");
        assert_eq!([health.next().await, health.next().await], [Ok(NotServing), Err(Code::Unavailable)]);
        assert_eq!([http(&server, "/livez").0, http(&server, "/readyz").0], [200, 503]);
        current["spec"]["size"] = json!(2);
        current
    };
    let written = widgets.update_stream("w", |_| (), propose).await.unwrap();
    assert_eq!(parse(written.object)["spec"]["size"], 2);
    end_of(server).await.success();
}

#[tokio::test]
async fn a_crd_that_is_written_during_the_drain_is_answered_at_once() {
    let server = configured("shutdown: {timeout: 2500ms}").start();
    let crds = server.objects(crate::stored_crds::CRDS);
    crds.create(&WIDGETS.crd()).await.unwrap();
    let mut health = Statuses::of(&server, "").await;
    let propose = async |mut current: Value| {
        server.signal("TERM");
        while health.next().await.is_ok() {}
        current["metadata"]["labels"] = json!({"a": "b"});
        current
    };
    crds.update_stream(&WIDGETS.resource(), |_| (), propose).await.unwrap();
}

#[tokio::test]
async fn a_silent_update_stream_holds_the_exit_only_until_the_timeout() {
    let server = configured("shutdown: {timeout: 100ms}").test_kinds().start();
    let widgets = server.objects(WIDGETS);
    widgets.add("w", json!({})).await;
    let mut server = Some(server);
    let propose = async |current| {
        let server = server.take().unwrap();
        server.signal("TERM");
        let finished = end_of(server).await;
        assert!(finished.code == Some(0) && finished.stderr.contains("100ms"), "{finished:?}");
        current
    };
    widgets.update_stream("w", |_| (), propose).await.unwrap_err();
}

#[tokio::test]
async fn a_watch_ends_with_a_version_past_the_changes_that_were_not_for_it() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let first = widgets.add("first", json!({})).await;
    let request = api::WatchRequest {
        resource: WIDGETS.resource(),
        namespace: "quiet".to_owned(),
        resource_version: version_of(&first).to_owned(),
        ..Default::default()
    };
    let mut quiet = widgets.raw().watch(request).await.unwrap().into_inner();
    quiet.message().await.unwrap();
    let mut busy = widgets.watch(version_of(&first)).await.unwrap();
    let last = widgets.add("last", json!({})).await;
    busy.expect(api::EventType::Added, "last").await;

    server.signal("TERM");
    let farewell = quiet.message().await.unwrap().unwrap();
    assert_eq!((farewell.events.len(), farewell.resume_resource_version.as_str()), (0, version_of(&last)));
    quiet.message().await.refused("ServiceUnavailable").mentions("resume");
    end_of(server).await.success();
}
