//! A frontend registers Passthrough resources at run time.

use api::EventType::{Added, Deleted};
use api::{RegisterResourceRequest as Registration, Scope};
use futures::future::{join, join_all};
use tonic::Status;

use crate::stored_crds::CRDS;
use crate::support::*;

on_every_backend!(
    a_resource_is_served_when_the_call_returns_and_after_a_restart,
    a_resource_leaves_its_keys_only_without_objects,
    a_registration_takes_no_name_and_no_key_of_another_resource,
    a_mixed_resource_has_keys_with_and_without_a_namespace,
    a_reload_cannot_leave_the_records_behind,
);

pub const FLUNDERS: Kind = Kind { plural: "flunders", group: "wardle.example.com", kind: "Flunder", ..WIDGETS };
const FISCHERS: Kind = Kind { plural: "fischers", ..FLUNDERS };
const RECORDS: &str = "/registry/_stowage/resources/";

pub fn registration(kind: Kind, scope: Scope) -> Registration {
    Registration { resource: kind.resource(), kind: kind.kind.into(), scope: scope.into(), ..Default::default() }
}

fn at(kind: Kind, prefix: &str, resource_prefix: &str) -> Registration {
    Registration {
        prefix: prefix.into(),
        resource_prefix: resource_prefix.into(),
        ..registration(kind, Scope::Namespaced)
    }
}

pub async fn register(server: &Server, request: Registration) -> Result<String, Status> {
    Ok(server.catalog().register_resource(request).await?.into_inner().key_prefix)
}

async fn unregister(server: &Server, kind: Kind) -> Result<(), Status> {
    server.catalog().unregister_resource(api::UnregisterResourceRequest { resource: kind.resource() }).await.map(drop)
}

async fn explain(server: &Server, kind: Kind) -> api::ExplainResponse {
    let request = api::ExplainRequest { resource: kind.resource(), ..Default::default() };
    server.catalog().explain(request).await.unwrap().into_inner()
}

async fn a_resource_is_served_when_the_call_returns_and_after_a_restart(backend: &Backend) {
    let rules = "overrides: [{resource: fischers.wardle.example.com, prefix: /ours, resourcePrefix: fish}]";
    let server = backend.setup(rules).start();
    server.objects(FLUNDERS).list().await.refused("NotFound");
    let request = at(FLUNDERS, "registry/wardle.example.com/", "");
    let directory = "/registry/wardle.example.com/wardle.example.com/flunders/";
    for answer in join_all((0..4).map(|_| register(&server, request.clone()))).await {
        assert_eq!(answer.unwrap(), directory);
    }
    let created = server.objects(FLUNDERS).add("a", json!({})).await;
    assert!(created["metadata"].get("uid").is_none());
    register(&server, request).await.unwrap();
    assert_eq!(server.objects(FLUNDERS).stats().await.unwrap().resource_version, version_of(&created));
    assert_eq!(register(&server, at(FISCHERS, "/theirs", "theirs")).await.unwrap(), "/ours/fish/");

    let server = server.crash_and_restart();
    assert_eq!(server.objects(FLUNDERS).get("a").await.unwrap(), created);
    let route = explain(&server, FLUNDERS).await;
    assert_eq!(
        (&*route.key, &*route.prefix.unwrap().source),
        (directory, "registration of flunders.wardle.example.com")
    );
    let request = api::ListResourcesRequest { name: "flunders".into() };
    let listed = server.catalog().list_resources(request).await.unwrap().into_inner().resources;
    assert_eq!((listed.len(), &*listed[0].kind, listed[0].namespaced), (1, "Flunder", true));
}

async fn a_resource_leaves_its_keys_only_without_objects(backend: &Backend) {
    let server = backend.setup("").start();
    let flunders = server.objects(FLUNDERS);
    register(&server, at(FLUNDERS, "", "")).await.unwrap();
    flunders.add("a", json!({})).await;
    for request in [at(FLUNDERS, "/other", ""), at(FLUNDERS, "", "other"), registration(FLUNDERS, Scope::Mixed)] {
        register(&server, request).await.refused("Conflict").mentions("1 stored object");
    }
    unregister(&server, FLUNDERS).await.refused("Conflict").mentions("1 stored object");
    let same_keys = Registration { kind: "Renamed".into(), ..at(FLUNDERS, "/registry", "") };
    register(&server, same_keys).await.unwrap();
    flunders.delete("a").await.unwrap();

    assert_eq!(register(&server, at(FLUNDERS, "/", "moved")).await.unwrap(), "/moved/");
    let mut watch = flunders.watch("").await.unwrap();
    for _ in 0..2 {
        unregister(&server, FLUNDERS).await.unwrap();
    }
    watch.next().await.refused("ServiceUnavailable");
    flunders.list().await.refused("NotFound");
}

async fn a_registration_takes_no_name_and_no_key_of_another_resource(backend: &Backend) {
    let mut passthrough = GADGETS.crd();
    passthrough["metadata"]["annotations"] = json!({"stowage.dev/lifecycle": "Passthrough"});
    let server = backend.setup("").config(&passthrough.to_string()).start();
    server.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    register(&server, at(FISCHERS, "/sea", "deep/fish")).await.unwrap();
    let before = server.objects(CRDS).stats().await.unwrap().resource_version;
    let named = |resource: &str| Registration { resource: resource.into(), ..at(FLUNDERS, "", "") };
    for (request, reason, expected) in [
        (named(""), "BadRequest", "plural"),
        (named("flunders"), "BadRequest", "group"),
        (named("../x.example.com"), "BadRequest", "plural"),
        (Registration { kind: String::new(), ..at(FLUNDERS, "", "") }, "BadRequest", "kind"),
        (Registration { version: "v/1".into(), ..at(FLUNDERS, "", "") }, "BadRequest", "version"),
        (registration(FLUNDERS, Scope::Unspecified), "BadRequest", "scope"),
        (at(FLUNDERS, "/a/../b", ""), "BadRequest", "'..'"),
        (at(FLUNDERS, "", "/"), "BadRequest", "slashes"),
        (at(FLUNDERS, &"x".repeat(512), ""), "BadRequest", "512 bytes"),
        (named("deployments.apps"), "Conflict", "not Passthrough"),
        (at(WIDGETS, "", ""), "Conflict", "not Passthrough"),
        (at(GADGETS, "/other", ""), "Conflict", "/registry/example.com/gadgets/"),
        (at(FLUNDERS, "", "secrets"), "Conflict", "collide"),
        (at(FLUNDERS, "", "secrets/kube-system"), "Conflict", "nest"),
        (at(FLUNDERS, "", "example.com/widgets"), "Conflict", "collide"),
        (at(FLUNDERS, "/sea", "deep"), "Conflict", "fischers"),
        (at(FLUNDERS, "", "_stowage/later"), "Conflict", "own records"),
        (at(FLUNDERS, "/", "registry"), "Conflict", "own records"),
    ] {
        register(&server, request).await.refused(reason).mentions(expected);
    }
    assert_eq!(register(&server, at(GADGETS, "", "")).await.unwrap(), "/registry/example.com/gadgets/");
    unregister(&server, WIDGETS).await.refused("BadRequest").mentions("not a registered resource");
    server.objects(CRDS).create(&FISCHERS.crd()).await.refused("Invalid").mentions("already a name");
    assert_eq!(server.objects(CRDS).stats().await.unwrap().resource_version, before);
}

#[test]
fn no_route_may_lead_into_our_own_records() {
    let rules = "overrides: [{resource: widgets.example.com, resourcePrefix: _stowage/widgets}]";
    assert!(Backend::Embedded.setup(rules).test_kinds().fail_to_start().stderr.contains("own records"));
}

async fn a_mixed_resource_has_keys_with_and_without_a_namespace(backend: &Backend) {
    let server = backend.setup("").start();
    register(&server, registration(FLUNDERS, Scope::Mixed)).await.unwrap();
    let all = server.objects(FLUNDERS).namespace("");
    let in_a = all.namespace("a");
    let mut whole_watch = all.watch("").await.unwrap();
    let mut namespace_watch = in_a.watch("").await.unwrap();
    let mut key_watch = all.watch_with(|it| it.name = "a".into()).await.unwrap();
    let mut selected_watch = in_a.watch_with(|it| it.field_selector = "metadata.name=z".into()).await.unwrap();
    // No object's metadata is that of its key.
    for (objects, key, name) in [(&all, "a", "x"), (&in_a, "a", "y"), (&in_a, "b", "z"), (&all, "b", "z")] {
        let object = json!({"metadata": {"name": name, "namespace": "elsewhere"}});
        objects.create_with(&object, |it| it.name = key.into()).await.unwrap();
        whole_watch.expect(Added, name).await;
    }
    for (objects, key, fields, expected) in [
        (&all, "", "", &["x", "y", "z", "z"][..]),
        (&in_a, "", "", &["y", "z"]),
        (&all, "a", "", &["x"]),
        (&in_a, "a", "", &["y"]),
        (&in_a, "y", "", &[]),
        (&in_a, "a", "metadata.name=z", &[]),
        (&in_a, "", "metadata.name=z", &["z"]),
        (&all, "", "metadata.name=z,metadata.namespace=elsewhere", &["z", "z"]),
        (&all, "", "metadata.name=a", &[]),
    ] {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let edit = |it: &mut api::ListRequest| {
                (it.name, it.field_selector, it.limit, it.continue_token) = (key.into(), fields.into(), 1, token);
            };
            let page = objects.list_with(edit).await.unwrap();
            items.extend(page.items);
            token = page.continue_token;
            if token.is_empty() {
                break;
            }
        }
        assert_eq!(names(&items), expected, "{key:?} {fields:?}");
    }
    all.delete_all().await.refused("BadRequest").mentions("all_namespaces");
    assert_eq!(in_a.delete_all().await.unwrap().deleted, 2);
    all.delete("a").await.unwrap();
    for (watch, expected) in [
        (&mut namespace_watch, [(Added, "y"), (Added, "z")]),
        (&mut key_watch, [(Added, "x"), (Deleted, "x")]),
        (&mut selected_watch, [(Added, "z"), (Deleted, "z")]),
    ] {
        for (kind, name) in expected {
            watch.expect(kind, name).await;
        }
    }
}

async fn a_reload_cannot_leave_the_records_behind(backend: &Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cluster = backend.cluster("main");
    let configure =
        |rules| std::fs::write(&file, storage_configuration(std::slice::from_ref(&cluster), rules)).unwrap();
    configure("");
    let server = Setup::default().arg("-c").arg(file.path()).start();
    register(&server, at(FLUNDERS, "/sea", "")).await.unwrap();
    configure("default: {prefix: /other}");
    let is_refused = async || explain(&server, CRDS).await.reload_error.contains("registered resources").then_some(());
    eventually("the reload is refused", is_refused).await;

    unregister(&server, FLUNDERS).await.unwrap();
    server.signal("HUP");
    eventually("the reload shows", async || explain(&server, CRDS).await.key.starts_with("/other/").then_some(()))
        .await;
    register(&server, at(FLUNDERS, "/sea", "")).await.unwrap();
    server.crash_and_restart().objects(FLUNDERS).list().await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn replicas_agree_even_when_they_race() {
    let backend = Backend::Etcd(Etcd::start());
    let (one, other) = (backend.setup("").start(), backend.setup("").start());
    let reader = backend.setup("").arg("--read-only").start();
    register(&reader, at(FLUNDERS, "", "")).await.refused("MethodNotAllowed");
    unregister(&reader, FLUNDERS).await.refused("MethodNotAllowed");
    for _ in 0..5 {
        let same = join(register(&one, at(FLUNDERS, "", "")), register(&other, at(FLUNDERS, "", ""))).await;
        assert_eq!(same.0.unwrap(), same.1.unwrap());
        eventually("a third replica serves it", async || reader.objects(FLUNDERS).list().await.ok()).await;
        unregister(&one, FLUNDERS).await.unwrap();
        eventually("it has gone there", async || reader.objects(FLUNDERS).list().await.err()).await;

        let rivals = join(register(&one, at(FLUNDERS, "", "fish")), register(&other, at(FISCHERS, "", "fish"))).await;
        let (winner, lost, loser) = match rivals {
            (Ok(_), lost) => (FLUNDERS, lost, other.objects(FISCHERS)),
            (lost, won) => won.map(|_| (FISCHERS, lost, one.objects(FLUNDERS))).unwrap(),
        };
        lost.refused("Conflict").mentions("collide");
        loser.list().await.refused("NotFound");
        unregister(&one, winner).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_record_that_cannot_be_read_costs_only_its_own_resource() {
    let etcd = Etcd::start();
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.setup("").start();
    register(&server, at(FISCHERS, "sea", "fish")).await.unwrap();
    let record = direct.get(RECORDS.to_owned() + &FISCHERS.resource(), None).await.unwrap();
    assert_eq!(
        record.kvs()[0].value_str().unwrap(),
        r#"{"format":1,"kind":"Flunder","version":"v1","scope":"Namespaced","prefix":"/sea","resourcePrefix":"fish"}"#
    );
    direct.put([RECORDS.as_bytes(), b"\xff/"].concat(), "", None).await.unwrap();
    for (value, expected, can_go) in [
        (r#"{"format":2,"kind":[]}"#.to_owned(), "format 2", false),
        ("[".repeat(100_000), "damaged", true),
        (r#"{"format":1}"#.to_owned(), "kind", true),
        (r#"{"format":1,"kind":"K","version":"v1","scope":"Mixed","prefix":".."}"#.to_owned(), "'..'", true),
    ] {
        direct.put(RECORDS.to_owned() + &FLUNDERS.resource(), value, None).await.unwrap();
        register(&server, at(FLUNDERS, "", "")).await.refused("ServiceUnavailable").mentions(expected);
        server.objects(FLUNDERS).list().await.refused("ServiceUnavailable").mentions(expected);
        server.objects(FISCHERS).list().await.unwrap();
        assert_eq!(unregister(&server, FLUNDERS).await.is_ok(), can_go);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_resource_is_not_unknown_before_the_records_have_loaded() {
    let mut etcd = Etcd::start();
    // The stored CRDs load, since they are in another cluster.
    let clusters = [etcd_cluster("main", &etcd), "{name: local, embedded: {}}".to_owned()];
    let rules = format!("default: {{cluster: main}}\noverrides: [{{resource: {}, cluster: local}}]", CRDS.resource());
    let server = Setup::default().config(&storage_configuration(&clusters, &rules)).open_policy().start();
    server.objects(CRDS).create(&ZONES.crd()).await.unwrap();
    register(&server, at(FLUNDERS, "", "")).await.unwrap();
    etcd.kill(0);
    let server = server.crash_and_restart();
    server.objects(FLUNDERS).list().await.refused("ServiceUnavailable").mentions("registered resources");
    etcd.restart(0);
    eventually("it is served", async || server.objects(FLUNDERS).list().await.ok()).await;
}
