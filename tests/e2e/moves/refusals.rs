//! What stands in the way of a move, and what it warns of.

use api::MoveStep::{Failed, Moved, Planned};

use crate::placement::scene::*;
use crate::support::*;

fn all() -> api::MoveRequest {
    api::MoveRequest { all: true, ..Default::default() }
}

#[tokio::test]
async fn a_request_names_either_a_resource_or_all() {
    let replica = Scene::embedded().serve("");
    for request in [api::MoveRequest::default(), api::MoveRequest { all: true, ..moving() }] {
        replica.try_move(request).await.refused("BadRequest");
    }
    replica
        .try_move(api::MoveRequest { resource: "nothings.example.com".into(), ..moving() })
        .await
        .refused("NotFound");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_target_that_holds_other_data_is_refused_and_the_other_resources_go_on() {
    let b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve("");
    let objects = replica.add(&["w"]).await;
    replica.objects(ZONES).add("z", json!({})).await;
    b.plant("foreign").await;
    let rules = "overrides: [{resource: widgets.example.com, cluster: b}, {resource: zones.example.org, cluster: b}]";
    replica.reload(rules).await;
    for dry_run in [true, false] {
        let request = api::MoveRequest { dry_run, ..moving() };
        replica.try_move(request).await.refused("Conflict").mentions("holds other data, 1 stored object");
    }
    assert_eq!(b.names("/").await, ["foreign"]);

    let (mut stream, mut outcomes) = (replica.start_move(all()).await.unwrap(), Vec::new());
    let end = loop {
        match stream.message().await {
            Ok(Some(report)) => outcomes.push((report.step(), report.resource)),
            end => break end,
        }
    };
    end.refused("Conflict");
    assert!(outcomes.contains(&(Failed, WIDGETS.resource())) && outcomes.contains(&(Moved, ZONES.resource())));
    assert_eq!((replica.items().await, replica.place().await), (objects, pending_in("a")));
}

#[tokio::test]
async fn a_target_inside_the_source_is_refused() {
    let scene = Scene::embedded();
    let objects = scene.seed("", &["w"]).await;
    let replica = scene.serve("overrides: [{resource: widgets.example.com, resourcePrefix: example.com/widgets/v2}]");
    replica.try_move(moving()).await.refused("Conflict").mentions("overlap");
    assert_eq!(replica.items().await, objects);
}

#[tokio::test]
async fn a_read_only_server_serves_from_the_data_and_only_plans_a_move() {
    let scene = Scene::embedded();
    let objects = scene.seed("", &["w"]).await;
    let reader = scene.serve_with(IN_B, &["--read-only"]);
    assert_eq!((reader.items().await, reader.place().await), (objects, pending_in("a")));
    for request in [moving(), cleaning(), all()] {
        reader.try_move(request).await.refused("MethodNotAllowed").mentions("--read-only");
    }
    let plan = reader.try_move(api::MoveRequest { dry_run: true, ..moving() }).await.unwrap();
    assert!(plan.iter().map(|report| (report.step(), report.objects)).eq([(Planned, 1)]));
}

#[tokio::test]
async fn no_resource_is_put_inside_or_around_the_keys_that_another_still_has() {
    let rules = |gadgets: &str| {
        let widgets = "{resource: widgets.example.com, prefix: /new}";
        format!("overrides: [{widgets}, {{resource: gadgets.example.com, resourcePrefix: {gadgets}}}]")
    };
    let before = "overrides: [{resource: widgets.example.com, resourcePrefix: deep/widgets}]";
    for (keys, has_gadget) in [("deep/widgets/old", true), ("deep/widgets/old", false), ("deep", true), ("deep", false)]
    {
        let replica = Scene::embedded().serve(before);
        let gadgets = replica.objects(GADGETS);
        replica.add(&["w"]).await;
        if has_gadget {
            gadgets.add("g", json!({})).await;
        }
        replica.reload(&rules(keys)).await;
        let advice = "`stowage move widgets.example.com` must come first";
        if has_gadget {
            let output = replica.run("move --all");
            assert_eq!((output.code, output.stderr.matches(advice).count()), (Some(1), 1), "{}", output.stderr);
        } else {
            gadgets.create(&GADGETS.object("g", json!({}))).await.refused("ServiceUnavailable").mentions(advice);
        }
        for words in ["move --all", "move --all", "move --all --cleanup", "move --all"] {
            replica.run(words);
            let listed = gadgets.list().await.map(|page| page.items).unwrap_or_default();
            assert_eq!(listed.len(), usize::from(has_gadget), "{keys}, after {words}");
        }
        replica.run("move --all --cleanup").success();
        replica.await_pending_moves(0).await;
        assert_eq!(names(&replica.items().await), ["w"]);
        assert_eq!(gadgets.list().await.unwrap().items.len(), usize::from(has_gadget));
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_that_is_too_large_for_the_target_is_named() {
    let b = Etcd::builder().flag("--max-request-bytes=100000").start();
    let replica = Scene::embedded().with("b", &b.urls()[0]).serve("");
    replica.add(&["small"]).await;
    replica.widgets().add("huge", json!({"padding": "x".repeat(200_000)})).await;
    replica.reload(IN_B).await;
    replica.try_move(moving()).await.refused("RequestEntityTooLarge").mentions(&key("huge"));
    assert_eq!(replica.place().await, pending_in("a"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_empty_resource_says_that_it_takes_over_what_is_there() {
    let b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve("");
    replica.add(&["gone"]).await;
    b.plant("there").await;
    replica.reload(IN_B).await;
    replica.await_pending_moves(1).await;
    replica.widgets().delete("gone").await.unwrap();
    for dry_run in [true, false] {
        let warnings = replica.try_move(api::MoveRequest { dry_run, ..moving() }).await.unwrap().remove(0).warnings;
        assert!(warnings[0].contains("takes over the 1 stored object"), "{warnings:?}");
    }
    assert_eq!(names(&replica.items().await), ["there"]);
}
