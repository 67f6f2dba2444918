//! CRDs that are stored in the cluster are part of the catalog.

use api::EventType::Deleted;
use api::FieldValidation::{Ignore, Strict, Unspecified as Warn};
use api::guaranteed_update_request::Change::{Apply, MergePatch, Replace};

use crate::support::*;

on_every_backend!(
    a_crd_is_usable_as_soon_as_its_create_returns_and_after_a_restart,
    a_crd_is_validated_before_it_is_stored,
    a_crd_goes_only_without_objects_and_ends_its_watches,
    a_crd_replaces_a_mapped_kind_unless_that_hides_its_objects,
    of_concurrent_crds_of_one_kind_only_one_is_created,
    unknown_fields_of_a_crd_follow_the_field_validation,
    of_a_file_and_a_stored_crd_the_one_with_every_field_is_served,
    a_write_that_began_before_a_field_was_added_does_not_prune_it,
);

pub const CRDS: Kind = Kind {
    plural: "customresourcedefinitions",
    group: "apiextensions.k8s.io",
    kind: "CustomResourceDefinition",
    versions: &["v1"],
    namespaced: false,
};

async fn a_crd_is_usable_as_soon_as_its_create_returns_and_after_a_restart(backend: &Backend) {
    let server = backend.setup("").start();
    server.objects(WIDGETS).list().await.refused("NotFound");
    let crd = server.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    assert_eq!(
        (&crd["status"]["storedVersions"], &crd["status"]["conditions"][1]["type"]),
        (&json!(["v1"]), &json!("Established"))
    );
    server.objects(WIDGETS).add("a", json!({})).await;

    let mut changed = crd;
    changed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer", "default": 3}});
    server.objects(CRDS).replace(&changed).await.unwrap();
    assert_eq!(server.objects(WIDGETS).get("a").await.unwrap()["size"], 3);
    assert_eq!(server.crash_and_restart().objects(WIDGETS).get("a").await.unwrap()["size"], 3);
}

async fn a_crd_is_validated_before_it_is_stored(backend: &Backend) {
    let server = backend.setup("cohabitation: [[widgets.legacy.example.com, widgets.example.com]]").start();
    let crds = server.objects(CRDS);
    crds.create(&WIDGETS.crd()).await.unwrap();
    server.objects(WIDGETS).add("a", json!({})).await;
    let mut bad_rule = GADGETS.crd();
    bad_rule["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{"rule": "1 +"}]);
    for (crd, expected) in [
        (bad_rule, "x-kubernetes-validations"),
        (Kind { kind: "Widget", ..GADGETS }.crd(), "already a name"),
        (Kind { plural: "ingresses", group: "networking.k8s.io", ..GADGETS }.crd(), "built-in"),
    ] {
        crds.create(&crd).await.refused("Invalid").mentions(expected);
    }
    let without_v1 = Kind { versions: &["v2"], ..WIDGETS }.crd()["spec"].clone();
    for (spec, expected) in [(json!({"scope": "Cluster"}), "immutable"), (without_v1, "storedVersions")] {
        crds.patch(&WIDGETS.resource(), json!({"spec": spec})).await.refused("Invalid").mentions(expected);
    }
    assert_eq!(names(&crds.list().await.unwrap().items), [WIDGETS.resource()]);

    // It would be the one that is stored, so the objects stay where they are.
    crds.create(&LEGACY_WIDGETS.crd()).await.unwrap();
    for kind in [WIDGETS, LEGACY_WIDGETS] {
        server.objects(kind).get("a").await.unwrap();
    }
}

async fn a_crd_goes_only_without_objects_and_ends_its_watches(backend: &Backend) {
    let server = backend.setup("").start();
    let (crds, widgets) = (server.objects(CRDS), server.objects(WIDGETS));
    crds.create(&WIDGETS.crd()).await.unwrap();
    widgets.add("a", json!({})).await;
    let last = widgets.add("b", json!({})).await;
    let mut watch = widgets.watch(version_of(&last)).await.unwrap();
    crds.delete(&WIDGETS.resource()).await.refused("Conflict").mentions("2 stored objects");
    for name in ["a", "b"] {
        widgets.delete(name).await.unwrap();
        watch.expect(Deleted, name).await;
    }
    assert!(crds.delete(&WIDGETS.resource()).await.unwrap().deleted);
    watch.next().await.refused("ServiceUnavailable");
    assert!(widgets.create(&WIDGETS.object("c", json!({}))).await.refused("NotFound").detail.unknown_resource);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn another_replica_follows_and_an_unusable_crd_costs_only_itself() {
    let etcd = Etcd::start();
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let key = |kind: Kind| format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{}", kind.resource());
    let mut unusable = GADGETS.crd();
    unusable["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["type"] = "thing".into();
    client.put(key(GADGETS), unusable.to_string(), None).await.unwrap();
    client.put(key(ZONES), "garbage", None).await.unwrap();
    client
        .put("/registry/example.com/gadgets/default/a", GADGETS.object("a", json!({})).to_string(), None)
        .await
        .unwrap();

    let backend = Backend::Etcd(etcd);
    let (first, second) = (backend.setup("").start(), backend.setup("").start());
    first.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    eventually("the other replica serves it", async || second.objects(WIDGETS).list().await.ok()).await;
    for kind in [GADGETS, ZONES] {
        second.objects(kind).list().await.refused("ServiceUnavailable").mentions("cannot be used");
    }
    second.objects(CRDS).delete(&GADGETS.resource()).await.refused("Conflict").mentions("1 stored object");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn until_the_crds_have_loaded_an_unknown_resource_is_unavailable() {
    let mut etcd = Etcd::stopped();
    let server = Setup::default().arg("--etcd-servers").arg(etcd.urls().join(",")).open_policy().start();
    server.objects(WIDGETS).list().await.refused("ServiceUnavailable").mentions("have not loaded");
    assert!(server.catalog().list_resources(api::ListResourcesRequest::default()).await.unwrap().get_ref().incomplete);
    etcd.restart(0);
    let is_unknown = |error: &tonic::Status| error.code() == Code::NotFound;
    eventually("they have loaded", async || server.objects(WIDGETS).list().await.err().filter(is_unknown)).await;
}

async fn a_crd_replaces_a_mapped_kind_unless_that_hides_its_objects(backend: &Backend) {
    let mapped =
        Kind { plural: "netindexes", group: "net.example.com", kind: "NetIndex", versions: &["v1"], namespaced: true };
    let configs = json!([{"name": "index", "kind": mapped.kind}]);
    let spec = json!({"name": "Net", "version": "v1", "serviceHostName": "net.example.net", "resources": configs});
    let api_version = "core.cnrm.cloud.google.com/v1alpha1";
    let mapping =
        json!({"apiVersion": api_version, "kind": "ServiceMapping", "metadata": {"name": mapped.group}, "spec": spec});
    let server = backend.setup("").config(&mapping.to_string()).start();
    let (crds, indexes) = (server.objects(CRDS), server.objects(mapped));
    indexes.add("a", json!({})).await;
    let renamed = Kind { plural: "netindices", ..mapped };
    for (kind, expected) in [(renamed, "would be dropped"), (Kind { namespaced: false, ..mapped }, "its scope")] {
        crds.create(&kind.crd()).await.refused("Invalid").mentions(expected);
    }
    let mut crd = mapped.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer", "default": 3}});
    crds.create(&crd).await.unwrap();
    assert_eq!(indexes.get("a").await.unwrap()["size"], 3);

    indexes.delete("a").await.unwrap();
    crds.delete(&mapped.resource()).await.unwrap();
    crds.create(&renamed.crd()).await.unwrap();
    server.objects(renamed).add("a", json!({})).await;
    indexes.list().await.refused("NotFound");
}

async fn of_concurrent_crds_of_one_kind_only_one_is_created(backend: &Backend) {
    let server = backend.setup("").start();
    let crds = server.objects(CRDS);
    let rivals = ["zs", "ys", "xs", "ws"].map(|plural| Kind { plural, ..WIDGETS });
    let answers = futures::future::join_all(rivals.map(async |kind| crds.create(&kind.crd()).await)).await;
    assert_eq!(answers.iter().flatten().count(), 1);
    for (kind, answer) in rivals.into_iter().zip(answers) {
        assert_eq!(server.objects(kind).list().await.is_ok(), answer.is_ok());
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_crd_that_is_served_keeps_its_kind_even_against_an_older_one() {
    let etcd = Etcd::start();
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.setup("").start();
    server.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    let rival = Kind { plural: "rivals", ..WIDGETS };
    let mut crd = rival.crd();
    crd["metadata"]["creationTimestamp"] = "2001-01-01T00:00:00Z".into();
    let key = format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{}", rival.resource());
    client.put(key, crd.to_string(), None).await.unwrap();
    server.objects(CRDS).patch(&WIDGETS.resource(), json!({"spec": {"names": {"shortNames": ["w"]}}})).await.unwrap();
    server.objects(rival).list().await.refused("ServiceUnavailable").mentions("already a name");
    server.objects(WIDGETS).list().await.unwrap();
}

#[tokio::test]
async fn equal_parts_of_schemas_are_each_checked_where_they_are() {
    let server = Backend::Embedded.setup("").start();
    let with_spec = |kind: Kind, spec: &Value| {
        let mut crd = kind.crd();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": spec});
        crd
    };
    let object = |member: Value| json!({"type": "object", "properties": {"n": member}});
    let immutable = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
    let crds = server.objects(CRDS);
    crds.create(&with_spec(WIDGETS, &object(immutable.clone()))).await.unwrap();
    let in_list = with_spec(GADGETS, &json!({"type": "array", "items": immutable}));
    crds.create(&in_list).await.refused("Invalid").mentions("oldSelf");
    crds.create(&with_spec(GADGETS, &object(json!({"type": "integer", "maximum": 1})))).await.unwrap();
    server.objects(WIDGETS).add("a", json!({"n": 2})).await;
    server.objects(GADGETS).create(&GADGETS.object("a", json!({"n": 2}))).await.refused("Invalid");
}

/// The CRD of widgets whose `spec` has these integers.
fn widgets_with(fields: &[&str]) -> Value {
    let members: Value = fields.iter().map(|name| (*name, json!({"type": "integer"}))).collect();
    let spec = json!({"type": "object", "properties": members});
    let mut crd = WIDGETS.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    crd
}

/// CRDs with one slip each, and its path.
fn slips() -> Vec<(Value, String)> {
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let rule = json!([{"rule": "true"}]);
    [
        (format!("{spec}/properties/a"), "maximun", json!(1)),
        (spec.to_owned(), "x-kubernetes-validation", rule.clone()),
        (format!("{spec}/x-kubernetes-validations/0"), "mesage", json!("no")),
        ("/spec/versions/0".to_owned(), "subresource", json!({"status": {}})),
        ("/spec/versions/0/subresources/status".to_owned(), "scale", json!({})),
        ("/spec/names".to_owned(), "shortName", json!(["w"])),
        ("/metadata".to_owned(), "annotation", json!({"a": "b"})),
    ]
    .map(|(pointer, name, value)| {
        let mut crd = widgets_with(&["a"]);
        crd.pointer_mut(spec).unwrap()["x-kubernetes-validations"] = rule.clone();
        crd.pointer_mut(&pointer).unwrap()[name] = value;
        (crd, format!("{}.{name}", pointer[1..].replace("/0", "[0]").replace('/', ".")))
    })
    .into()
}

async fn unknown_fields_of_a_crd_follow_the_field_validation(backend: &Backend) {
    let server = backend.setup("").start();
    let (crds, name) = (server.objects(CRDS), WIDGETS.resource());
    let options = |validation: api::FieldValidation| {
        let field_manager = "m".into();
        Some(api::WriteOptions { field_validation: validation.into(), field_manager, ..Default::default() })
    };
    for (crd, path) in slips() {
        let pointer = format!("/{}", path.replace("[0]", "/0").replace('.', "/"));
        let unknown = format!("unknown field {path:?}");
        crds.create_with(&crd, |it| it.options = options(Strict)).await.refused("BadRequest").mentions(&unknown);
        let request =
            api::CreateRequest { resource: CRDS.resource(), object: Some(document(&crd)), ..Default::default() };
        assert_eq!(crds.raw().create(request).await.unwrap().into_inner().warnings, [unknown.as_str()]);
        assert_eq!(crds.get(&name).await.unwrap().pointer(&pointer), None);

        let update = async |change, validation| {
            let unconditional = matches!(change, Replace(_));
            crds.update_with(&name, change, |it| (it.options, it.unconditional) = (options(validation), unconditional))
                .await
        };
        update(Replace(document(&crd)), Strict).await.refused("BadRequest").mentions(&unknown);
        update(MergePatch(document(&crd)), Strict).await.refused("Invalid").mentions(&unknown);
        for validation in [Ignore, Warn] {
            for change in [Replace(document(&crd)), MergePatch(document(&crd))] {
                assert_eq!(update(change, validation).await.unwrap().pointer(&pointer), None);
            }
            update(Apply(document(&crd)), validation).await.refused("InternalError").mentions(&path);
        }
        crds.delete(&name).await.unwrap();
    }
}

#[test]
fn a_crd_file_with_an_unknown_field_is_refused() {
    for (crd, path) in slips() {
        let refusal = Setup::default().config(&crd.to_string()).fail_to_start().stderr;
        assert!(refusal.contains(&format!("{path}: unknown field")), "{refusal}");
    }
}

/// A server with one CRD file, which a test rewrites.
fn serve_file(backend: &Backend, crd: &Value) -> (Server, std::path::PathBuf) {
    let setup = backend.setup("");
    let file = setup.data_dir().with_file_name("crd.yaml");
    std::fs::write(&file, crd.to_string()).unwrap();
    (setup.arg("-c").arg(&file).start(), file)
}

async fn await_log(server: &Server, text: &str) {
    eventually(text, async || server.log().contains(text).then_some(())).await;
}

async fn of_a_file_and_a_stored_crd_the_one_with_every_field_is_served(backend: &Backend) {
    let keeps = async |server: &Server, label: &str, spec: Value| {
        let patched = server.objects(WIDGETS).patch("w", json!({"metadata": {"labels": {label: ""}}})).await;
        assert_eq!(patched.unwrap()["spec"], spec, "{label}");
    };
    let (server, file) = serve_file(backend, &widgets_with(&["a"]));
    let reload = |server: &Server, fields: &[&str]| {
        std::fs::write(file.with_extension("new"), widgets_with(fields).to_string()).unwrap();
        std::fs::rename(file.with_extension("new"), &file).unwrap();
        server.signal("HUP");
    };
    server.objects(WIDGETS).add("w", json!({"a": 1})).await;
    server.objects(CRDS).create(&widgets_with(&["b"])).await.refused("Invalid").mentions("would prune spec.b");
    server.objects(CRDS).create(&widgets_with(&["a", "b"])).await.unwrap();
    server.objects(WIDGETS).patch("w", json!({"spec": {"b": 2}})).await.unwrap();
    keeps(&server, "stored-later", json!({"a": 1, "b": 2})).await;
    let server = server.crash_and_restart();
    keeps(&server, "started", json!({"a": 1, "b": 2})).await;

    reload(&server, &["a", "c"]);
    await_log(&server, "the reload is refused").await;
    keeps(&server, "refused", json!({"a": 1, "b": 2})).await;
    let server = server.crash_and_restart();
    server.objects(WIDGETS).patch("w", json!({})).await.refused("ServiceUnavailable").mentions("would prune spec.b");

    reload(&server, &["a", "b", "c"]);
    eventually("it is served", async || server.objects(WIDGETS).patch("w", json!({"spec": {"c": 3}})).await.ok()).await;
    keeps(&server, "newer-file", json!({"a": 1, "b": 2, "c": 3})).await;
    reload(&server, &["a"]);
    await_log(&server, "it would lose spec.c").await;
    keeps(&server, "field-in-use", json!({"a": 1, "b": 2, "c": 3})).await;
    server.objects(WIDGETS).patch("w", json!({"spec": {"c": null}})).await.unwrap();
    let reloads = || server.log().matches("reloaded the").count();
    let before = reloads();
    reload(&server, &["a"]);
    eventually("the reload", async || (reloads() > before).then_some(())).await;
    keeps(&server, "older-file", json!({"a": 1, "b": 2})).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_file_stands_in_for_an_unusable_crd_only_with_all_of_its_fields() {
    let etcd = Etcd::start();
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let (server, _) = serve_file(&backend, &widgets_with(&["a"]));
    let unusable = |fields| {
        let mut crd = widgets_with(fields);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{"rule": "1 +"}]);
        crd.to_string()
    };
    let key = format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{}", WIDGETS.resource());
    let widgets = server.objects(WIDGETS);
    for stored in [unusable(&["a", "b"]), "garbage".to_owned()] {
        client.put(&*key, stored, None).await.unwrap();
        let refusal = eventually("it is refused", async || widgets.list().await.err()).await;
        assert!(refusal.message().contains("would prune"), "{refusal}");
        client.put(&*key, unusable(&["a"]), None).await.unwrap();
        eventually("it is served", async || widgets.list().await.ok()).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_file_that_prunes_is_not_served_before_the_stored_crds_have_loaded() {
    let (mut of_crds, main) = (Etcd::start(), Etcd::start());
    let clusters = [etcd_cluster("main", &main), etcd_cluster("crds", &of_crds)];
    let rules = format!("default: {{cluster: main}}\noverrides: [{{resource: {}, cluster: crds}}]", CRDS.resource());
    let setup = || Setup::default().config(&storage_configuration(&clusters, &rules));
    // Every cluster has to answer once, since it may have anything.
    setup().test_kinds().start().objects(ZONES).add("z", json!({})).await;
    of_crds.kill(0);
    let server = setup().config(&widgets_with(&["a"]).to_string()).config(&GADGETS.crd().to_string()).start();
    let (widgets, widget) = (server.objects(WIDGETS), WIDGETS.object("w", json!({})));
    widgets.create(&widget).await.refused("ServiceUnavailable").mentions("have not loaded");
    server.objects(GADGETS).add("g", json!({})).await;
    of_crds.restart(0);
    eventually("it is served", async || widgets.create(&widget).await.ok()).await;
}

#[tokio::test]
async fn a_file_that_would_store_in_a_version_with_fewer_fields_gives_way() {
    let in_two_versions = |storage: &str| {
        let mut crd = widgets_with(&["a"]);
        let mut versions = [&["a"][..], &["a", "b"]].map(|fields| widgets_with(fields)["spec"]["versions"][0].clone());
        for (version, name) in versions.iter_mut().zip(["v1", "v2"]) {
            (version["name"], version["storage"]) = (name.into(), (name == storage).into());
        }
        crd["spec"]["versions"] = json!(versions);
        crd
    };
    for file in [widgets_with(&["a"]), in_two_versions("v1")] {
        let (server, _) = serve_file(&Backend::Embedded, &file);
        server.objects(CRDS).create(&in_two_versions("v2")).await.unwrap();
        let widgets = server.objects(Kind { versions: &["v2"], ..WIDGETS });
        widgets.add("w", json!({"b": 2})).await;
        assert_eq!(widgets.get("w").await.unwrap()["spec"], json!({"b": 2}));
    }
}

async fn a_write_that_began_before_a_field_was_added_does_not_prune_it(backend: &Backend) {
    let (server, _) = serve_file(backend, &widgets_with(&["a"]));
    let widgets = server.objects(WIDGETS);
    widgets.add("w", json!({"a": 1})).await;
    let mut newer = Some(widgets_with(&["a", "b"]));
    let propose = async |mut widget: Value| {
        if let Some(crd) = newer.take() {
            server.objects(CRDS).create(&crd).await.unwrap();
            widgets.patch("w", json!({"spec": {"b": 2}})).await.unwrap();
        }
        widget["metadata"]["labels"] = json!({"late": ""});
        widget
    };
    widgets.update_stream("w", |_| (), propose).await.refused("ServiceUnavailable").mentions("nothing was written");
    assert_eq!(widgets.get("w").await.unwrap()["spec"], json!({"a": 1, "b": 2}));
}

#[tokio::test]
async fn an_override_is_warned_of_only_if_no_stored_crd_has_its_resource() {
    let rules = "overrides: [{resource: widgets.example.com, ttl: 1h}, {resource: zebras.example.com, ttl: 1h}]";
    let server = Backend::Embedded.setup(rules).start();
    server.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    let server = server.crash_and_restart();
    eventually("the warning", async || server.log().contains("zebras.example.com").then_some(())).await;
    assert!(!server.log().contains("overrides[0]"), "{}", server.log());
}
