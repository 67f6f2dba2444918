//! Errors say what to fix, and follow the table whichever layer raises them.

use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn a_bad_document_is_refused_with_what_to_fix() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let send = async |text: &str| {
        let object = Some(api::Document::json(text));
        widgets.create_with(&Value::Null, |request| request.object = object).await
    };
    send(r#"{"apiVersion": "example.com/v1", "kind": }"#).await.refused("BadRequest").mentions("JSON");
    send("[]").await.refused("BadRequest").mentions("object");
    send(&"[".repeat(100_000)).await.refused("BadRequest");
    widgets.create_with(&Value::Null, |request| request.object = None).await.refused("BadRequest").mentions("object");

    let wrong_kind = widgets.create(&GADGETS.object("g", json!({}))).await.unwrap_err();
    assert_eq!(wrong_kind.code(), Code::InvalidArgument);
    assert!(["Gadget", "Widget"].iter().all(|kind| wrong_kind.message().contains(kind)), "{wrong_kind}");
    let wrong_group = widgets.create(&LEGACY_WIDGETS.object("w", json!({}))).await;
    wrong_group.refused("BadRequest").mentions("legacy.example.com/v1beta1").mentions("example.com/v1");
    assert!(widgets.list().await.unwrap().items.is_empty());
}

#[tokio::test]
async fn an_unknown_resource_is_told_from_a_missing_object() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let misspelt = server.objects(Kind { plural: "wigdets", ..WIDGETS }).get("w").await;
    assert!(misspelt.refused("NotFound").mentions("widgets.example.com").detail.unknown_resource);
    assert!(!widgets.get("w").await.refused("NotFound").mentions("\"w\"").detail.unknown_resource);
    widgets.get_with("w", |request| request.version = "v9".into()).await.refused("NotFound").mentions("v9");
}

#[tokio::test]
async fn a_request_past_the_message_limit_is_too_large() {
    let server = Backend::Embedded.serve();
    let huge = WIDGETS.object("w", json!({"padding": "x".repeat(5 << 20)}));
    let refusal = server.objects(WIDGETS).create(&huge).await.refused("RequestEntityTooLarge");
    assert!(!refusal.detail.outcome_unknown);
}

#[tokio::test]
async fn a_deadline_that_passes_is_a_timeout() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    // The server answers just before the deadline; on a busy machine the client's own timer may still come first.
    let answer = eventually("the server reports the deadline before the client does", async || {
        let unreached = api::GetRequest { resource_version: "1000000".into(), ..widgets.get_request("w") };
        let mut request = tonic::Request::new(unreached);
        request.set_timeout(Duration::from_millis(500));
        Some(widgets.raw().get(request).await).filter(|answer| !matches!(answer, Err(e) if e.code() == Code::Cancelled))
    });
    answer.await.refused("Timeout");
}

#[tokio::test]
async fn many_causes_are_cut_to_fit_the_trailers() {
    let server = Backend::Embedded.serve();
    let mut object = WIDGETS.object("w", json!({}));
    object["metadata"]["labels"] =
        (0..500).map(|index| (format!("label{index}"), format!("not valid {index}"))).collect();
    let error = server.objects(WIDGETS).create(&object).await.unwrap_err();
    let encoded = error.details().len() * 4 / 3 + error.message().len();
    assert!(encoded < 8192, "{encoded} bytes of trailers");
    let refusal = Err::<(), _>(error).refused("Invalid");
    let causes = refusal.status["details"]["causes"].as_array().unwrap().len();
    assert!(causes > 0);
    assert_eq!(causes + usize::try_from(refusal.detail.omitted_causes).unwrap(), 500);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_stored_value_that_is_garbage_is_named_and_spoils_no_other() {
    const KEY: &str = "/registry/example.com/widgets/default/garbage";
    let etcd = Etcd::start();
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let sound = widgets.add("sound", json!({})).await;
    let mut watcher = widgets.watch(version_of(&sound)).await.unwrap();
    direct.put(KEY, *b"\xff{", None).await.unwrap();

    watcher.next().await.refused("StorageReadError").mentions(KEY);
    widgets.get("garbage").await.refused("StorageReadError").mentions(KEY);
    widgets.list().await.refused("StorageReadError").mentions(KEY);
    assert_eq!(widgets.get("sound").await.unwrap(), sound);
}
