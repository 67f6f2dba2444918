//! No name, namespace or continue token reaches a key that is not its own.

use api::EventType::Added;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::support::*;

on_every_backend!(
    a_name_or_namespace_cannot_reach_another_key,
    a_namespace_does_not_include_one_that_starts_like_it,
    a_continue_token_cannot_leave_its_list,
);

async fn a_name_or_namespace_cannot_reach_another_key(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let victim = widgets.namespace("a").add("b", json!({})).await;

    for (namespace, name) in [
        ("", "a/b"),
        ("", "b"),
        ("a", ""),
        ("a", "."),
        ("a", ".."),
        ("a", "./b"),
        ("a", "/b"),
        ("a", "b/"),
        ("a/", "b"),
        ("a/b", ""),
        (".", "a/b"),
        ("..", "widgets/a/b"),
        ("..", "b"),
        ("x", "../a/b"),
        ("x", "..%2Fa%2Fb"),
        ("x/../a", "b"),
    ] {
        let objects = widgets.namespace(namespace);
        for (verb, error) in [
            ("get", objects.get(name).await.err()),
            ("create", objects.create(&WIDGETS.object(name, json!({}))).await.err()),
            ("patch", objects.patch(name, json!({"spec": {"reached": true}})).await.err()),
            ("delete", objects.delete(name).await.err()),
        ] {
            assert_eq!(error.map(|error| error.code()), Some(Code::InvalidArgument), "{verb} {namespace:?} {name:?}");
        }
    }
    for namespace in [".", "..", "a/", "a/b", "x/../a"] {
        let objects = widgets.namespace(namespace);
        for (verb, error) in [
            ("list", objects.list().await.err()),
            ("watch", objects.watch("").await.err()),
            ("delete all", objects.delete_all().await.err()),
        ] {
            assert_eq!(error.map(|error| error.code()), Some(Code::InvalidArgument), "{verb} {namespace:?}");
        }
    }
    widgets.namespace("").delete_all().await.refused("BadRequest");
    for (namespace, selector) in [("x", "metadata.name=../a/b"), ("", "metadata.name=a/b")] {
        // Refusing it and matching nothing are both safe.
        match widgets.namespace(namespace).list_with(|request| request.field_selector = selector.into()).await {
            Ok(page) => assert!(page.items.is_empty(), "{selector}"),
            Err(error) => assert_eq!(error.code(), Code::InvalidArgument, "{selector}"),
        }
    }

    assert_eq!(widgets.namespace("").list().await.unwrap().items, [victim]);
}

async fn a_namespace_does_not_include_one_that_starts_like_it(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let short = widgets.namespace("a");
    let mut watcher = short.watch("").await.unwrap();
    for namespace in ["ab", "a-b", "a0", "a"] {
        widgets.namespace(namespace).add(&format!("in-{namespace}"), json!({})).await;
    }
    assert_eq!(names(&short.list().await.unwrap().items), ["in-a"]);
    watcher.expect(Added, "in-a").await;
    assert_eq!(short.delete_all().await.unwrap().deleted, 1);
    assert_eq!(names(&widgets.namespace("").list().await.unwrap().items), ["in-a-b", "in-a0", "in-ab"]);
}

async fn a_continue_token_cannot_leave_its_list(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS).namespace("a");
    widgets.add("mine", json!({})).await;
    let other = widgets.namespace("b").add("theirs", json!({})).await;
    let revision: i64 = version_of(&other).parse().unwrap();
    let encode = |token: Value| URL_SAFE_NO_PAD.encode(token.to_string());
    let starting = |start: &str| encode(json!({"v": "meta.k8s.io/v1", "rv": revision, "start": start}));
    let resume = async |token: &str| widgets.list_with(|request| request.continue_token = token.into()).await;

    assert_eq!(names(&resume(&starting("m")).await.unwrap().items), ["mine"], "a sound token is accepted");
    for token in [
        "not base64!".to_owned(),
        URL_SAFE_NO_PAD.encode("not JSON"),
        encode(json!([])),
        encode(json!({"v": "meta.k8s.io/v9", "rv": revision, "start": "m"})),
        encode(json!({"v": "meta.k8s.io/v1", "rv": 0, "start": "m"})),
        encode(json!({"v": "meta.k8s.io/v1", "rv": "one", "start": "m"})),
        starting(""),
        starting(".."),
        starting("../b/"),
        starting("/../b/theirs"),
        starting("m/../../b/theirs"),
    ] {
        println!("token {token}");
        resume(&token).await.refused("BadRequest").mentions("continue");
    }
}
