//! What the verbs mean for built-in kinds. `interop` holds them against a real kube-apiserver.

use api::guaranteed_update_request::Change::{Apply, JsonPatch, MergePatch, Replace};

use crate::support::*;

const PODS: Kind = Kind { plural: "pods", group: "", kind: "Pod", versions: &["v1"], namespaced: true };
const SECRETS: Kind = Kind { plural: "secrets", kind: "Secret", ..PODS };
const CONFIG_MAPS: Kind = Kind { plural: "configmaps", kind: "ConfigMap", ..PODS };
const NODES: Kind = Kind { plural: "nodes", kind: "Node", namespaced: false, ..PODS };
const NAMESPACES: Kind = Kind { plural: "namespaces", kind: "Namespace", ..NODES };
const DEPLOYMENTS: Kind = Kind { plural: "deployments", group: "apps", kind: "Deployment", ..PODS };
pub const AUTOSCALERS: Kind = Kind {
    plural: "horizontalpodautoscalers",
    group: "autoscaling",
    kind: "HorizontalPodAutoscaler",
    versions: &["v2"],
    namespaced: true,
};

fn merge(patch: Value) -> api::guaranteed_update_request::Change {
    MergePatch(document(&patch))
}

#[tokio::test]
async fn a_namespace_is_held_by_the_finalizers_of_its_spec() {
    let server = Setup::default().start();
    let namespaces = server.objects(NAMESPACES);
    let created = namespaces.add("a", json!({"finalizers": ["example.com/own"]})).await;
    let spec = json!({"finalizers": ["example.com/own", "kubernetes"]});
    assert_eq!((&created["spec"], &created["status"]), (&spec, &json!({"phase": "Active"})));

    namespaces.delete("a").await.unwrap();
    let release = json!({"spec": {"finalizers": []}});
    let held = namespaces.patch("a", release.clone()).await.unwrap();
    assert_eq!((&held["spec"], &held["status"]), (&spec, &json!({"phase": "Terminating"})));
    namespaces.delete("a").await.refused("Conflict").mentions("kubernetes");
    namespaces.update_with("a", merge(release), |it| it.subresource = "finalize".into()).await.unwrap();
    namespaces.get("a").await.refused("NotFound");
}

#[tokio::test]
async fn a_create_resets_the_status_except_of_a_node() {
    let server = Setup::default().start();
    for (kind, phase, generation) in [(PODS, json!("Pending"), json!(1)), (NODES, json!("Running"), Value::Null)] {
        let mut object = kind.object("any:name", json!({}));
        object["status"] = json!({"phase": "Running"});
        let created = server.objects(kind).create(&object).await.unwrap();
        assert!(created["status"].is_object(), "{created}");
        assert_eq!((&created["status"]["phase"], &created["metadata"]["generation"]), (&phase, &generation));
    }
}

#[tokio::test]
async fn another_spelling_of_the_same_object_changes_nothing() {
    let server = Setup::default().start();
    let deployments = server.objects(DEPLOYMENTS);
    let spec = |cpu| json!({"paused": false, "template": {"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": cpu}}}]}}});
    let created = deployments.add("a", spec("0.5")).await;
    let mut again = DEPLOYMENTS.object("a", spec("0.50"));
    again["metadata"] = created["metadata"].clone();
    assert_eq!(deployments.replace(&again).await.unwrap(), created);

    let apply = async |cpu| {
        let applied = Apply(document(&DEPLOYMENTS.object("a", spec(cpu))));
        deployments.update_with("a", applied, |it| it.options.get_or_insert_default().field_manager = "m".into()).await
    };
    assert_eq!(apply("500m").await.unwrap()["metadata"]["generation"], 1);
    let annotated = deployments.patch("a", json!({"metadata": {"annotations": {"a": "b"}}})).await.unwrap();
    assert_eq!(annotated["metadata"]["generation"], 2);
}

#[tokio::test]
async fn a_wrong_type_names_the_field_and_never_the_value() {
    let server = Setup::default().start();
    let secrets = server.objects(SECRETS);
    let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": data});
    secrets.create(&secret(json!({}))).await.unwrap();
    for data in [json!({"word": "sesame!"}), json!({"word": {"a": "sesame"}}), json!("sesame")] {
        let applied = Apply(document(&secret(data.clone())));
        let apply =
            secrets.update_with("a", applied, |it| it.options.get_or_insert_default().field_manager = "m".into());
        for refusal in [
            secrets.create(&secret(data.clone())).await.refused("BadRequest"),
            secrets.patch("a", secret(data.clone())).await.refused("Invalid"),
            apply.await.refused("BadRequest"),
        ] {
            assert!(!format!("{:?}", refusal.mentions("data")).contains("sesame"));
        }
    }
    assert!(!server.stop("TERM").stderr.contains("sesame"));
}

#[tokio::test]
async fn an_absent_field_is_selected_by_its_zero_value() {
    let server = Setup::default().start();
    let pods = server.objects(PODS);
    pods.add("a", json!({"nodeName": "n", "hostNetwork": true})).await;
    pods.add("b", json!({})).await;
    for (selector, name) in [
        ("spec.nodeName=n", "a"),
        ("spec.nodeName=", "b"),
        ("spec.hostNetwork=true", "a"),
        ("spec.hostNetwork=false", "b"),
    ] {
        assert_eq!(names(&pods.list_with(|it| it.field_selector = selector.into()).await.unwrap().items), [name]);
    }
}

#[tokio::test]
async fn a_version_that_cannot_be_converted_is_refused_and_its_managers_stay() {
    let server = Setup::default().start();
    let kind = Kind { plural: "resourceslices", group: "resource.k8s.io", kind: "ResourceSlice", ..NODES };
    let slices = server.objects(kind);
    let entry = json!({
        "manager": "old", "operation": "Update", "apiVersion": "resource.k8s.io/v1beta1", "fieldsType": "FieldsV1",
        "fieldsV1": {"f:spec": {"f:nodeName": {}}},
    });
    let mut object = kind.object("a", json!({"driver": "one"}));
    object["metadata"]["managedFields"] = json!([entry]);
    slices.create(&object).await.unwrap();
    let patched = slices.patch("a", json!({"spec": {"driver": "two"}})).await.unwrap();
    assert!(patched["metadata"]["managedFields"].as_array().unwrap().contains(&entry), "{patched}");
    slices.get_with("a", |it| it.version = "v1beta1".into()).await.refused("NotFound").mentions("to convert");
}

#[tokio::test]
async fn a_crd_replaces_the_built_in_resource_of_its_name() {
    let own = Kind { versions: &["v3"], ..AUTOSCALERS };
    let server = Setup::default().config(&own.crd().to_string()).start();
    assert_eq!(server.objects(own).add("a", json!({"any": 1})).await["spec"]["any"], 1);
    server.objects(AUTOSCALERS).get("a").await.refused("NotFound").mentions("not served");
}

#[test]
fn a_declared_cohabitation_replaces_the_built_in_one() {
    let reversed = "cohabitation: [[events.events.k8s.io, events]]";
    for (rules, stored_as) in [("", "events"), (reversed, "events.events.k8s.io")] {
        for resource in ["events", "events.events.k8s.io"] {
            let route = Backend::Embedded.setup(rules).run(&["explain", resource, "-o", "json"]).success();
            assert_eq!(serde_json::from_str::<Value>(&route).unwrap()["storedAs"]["value"], stored_as);
        }
    }
}

#[tokio::test]
async fn the_scale_of_an_object_without_replicas_is_one() {
    let server = Setup::default().start();
    for kind in [
        DEPLOYMENTS,
        Kind { plural: "replicasets", kind: "ReplicaSet", ..DEPLOYMENTS },
        Kind { plural: "statefulsets", kind: "StatefulSet", ..DEPLOYMENTS },
        Kind { plural: "replicationcontrollers", kind: "ReplicationController", ..PODS },
    ] {
        let objects = server.objects(kind);
        objects.add("a", json!({})).await;
        let read = async || objects.get_with("a", |it| it.subresource = "scale".into()).await.unwrap();
        assert_eq!(read().await["spec"], json!({"replicas": 1}), "{kind:?}");
        for (patch, spec) in [(json!({}), json!({"replicas": 1})), (json!({"spec": {"replicas": 0}}), json!({}))] {
            objects.update_with("a", merge(patch), |it| it.subresource = "scale".into()).await.unwrap();
            assert_eq!(read().await["spec"], spec, "{kind:?}");
        }
    }
}

on_every_backend!(string_data_is_merged_into_data_by_every_write, what_is_immutable_cannot_be_changed);

fn holding(kind: Kind, name: &str, mut members: Value) -> Value {
    (members["apiVersion"], members["kind"], members["metadata"]) =
        ("v1".into(), kind.kind.into(), json!({"name": name}));
    members
}

fn by_manager(request: &mut api::GuaranteedUpdateRequest) {
    request.options.get_or_insert_default().field_manager = "m".into();
    request.unconditional = matches!(request.change, Some(Replace(_)));
}

async fn string_data_is_merged_into_data_by_every_write(backend: &Backend) {
    let server = backend.setup("").start();
    let secrets = server.objects(SECRETS);
    let whole = |text| holding(SECRETS, "a", json!({"data": {"a": "eA==", "b": "eA=="}, "stringData": {"a": text}}));
    let created = secrets.create(&whole("y")).await.unwrap();
    assert_eq!((&created["data"], created.get("stringData")), (&json!({"a": "eQ==", "b": "eA=="}), None));
    let apply = || Apply(document(&holding(SECRETS, "a", json!({"stringData": {"a": "p"}}))));
    for (change, expected) in [
        (Replace(document(&whole("z"))), "eg=="),
        (merge(json!({"stringData": {"a": "m", "b": null}})), "bQ=="),
        (JsonPatch(document(&json!([{"op": "add", "path": "/stringData", "value": {"a": "j"}}]))), "ag=="),
        (apply(), "cA=="),
    ] {
        secrets.update_with("a", change, by_manager).await.unwrap();
        let read = secrets.get("a").await.unwrap();
        assert_eq!((&read["data"], read.get("stringData")), (&json!({"a": expected, "b": "eA=="}), None));
    }
    let before = secrets.get("a").await.unwrap();
    assert_eq!(secrets.update_with("a", apply(), by_manager).await.unwrap(), before);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn string_data_that_was_stored_does_not_override_a_patch() {
    let etcd = Etcd::start();
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let mut stored = holding(SECRETS, "a", json!({"stringData": {"a": "x", "b": "x"}}));
    stored["metadata"]["namespace"] = "default".into();
    direct.put("/registry/secrets/default/a", stored.to_string(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.setup("").start();
    let patched = server.objects(SECRETS).patch("a", json!({"data": {"a": "eQ=="}})).await.unwrap();
    assert_eq!((&patched["data"], patched.get("stringData")), (&json!({"a": "eQ==", "b": "eA=="}), None));
}

async fn what_is_immutable_cannot_be_changed(backend: &Backend) {
    let server = backend.setup("").start();
    for (kind, other_data, field) in [(SECRETS, "stringData", "data"), (CONFIG_MAPS, "binaryData", "binaryData")] {
        let objects = server.objects(kind);
        objects.create(&holding(kind, "a", json!({"data": {"a": "eQ=="}}))).await.unwrap();
        objects.patch("a", json!({"immutable": true, "data": {"a": "eA=="}})).await.unwrap();
        for (change, field) in [
            (merge(json!({"immutable": null})), "immutable"),
            (merge(json!({"immutable": false})), "immutable"),
            (merge(json!({"data": {"a": "eQ=="}})), "data"),
            (merge(json!({other_data: {"b": "eQ=="}})), field),
            (JsonPatch(document(&json!([{"op": "remove", "path": "/data/a"}]))), "data"),
            (Replace(document(&holding(kind, "a", json!({"immutable": true})))), "data"),
            (Apply(document(&holding(kind, "a", json!({"data": {"b": "eQ=="}})))), "data"),
        ] {
            let refusal = objects.update_with("a", change, by_manager).await.refused("Invalid");
            let cause = &refusal.status["details"]["causes"][0];
            assert_eq!((&cause["reason"], &cause["field"]), (&json!("FieldValueForbidden"), &json!(field)));
        }
        objects.patch("a", json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
        objects.delete("a").await.unwrap();
    }
    let secrets = server.objects(SECRETS);
    secrets.create(&holding(SECRETS, "b", json!({"immutable": true, "stringData": {"a": "x"}}))).await.unwrap();
    secrets.patch("b", json!({"type": "Opaque", "stringData": {"a": "x"}})).await.unwrap();
    secrets.create(&holding(SECRETS, "c", json!({"type": "example.com/own"}))).await.unwrap();
    for given in [json!("example.com/other"), Value::Null] {
        secrets.patch("c", json!({"type": given})).await.refused("Invalid").mentions("immutable");
    }
}

#[tokio::test]
async fn a_write_of_an_autoscaler_as_v1_adds_nothing_to_its_metrics() {
    let server = Setup::default().start();
    let target = json!({"type": "AverageValue", "averageValue": "5"});
    let source =
        json!({"describedObject": {"kind": "Service", "name": "s"}, "metric": {"name": "m"}, "target": target});
    let metrics = json!([{"type": "Object", "object": source}]);
    server.objects(AUTOSCALERS).add("a", json!({"maxReplicas": 1, "metrics": metrics})).await;
    server
        .objects(Kind { versions: &["v1"], ..AUTOSCALERS })
        .patch("a", json!({"spec": {"maxReplicas": 2}}))
        .await
        .unwrap();
    assert_eq!(server.objects(AUTOSCALERS).get("a").await.unwrap()["spec"]["metrics"], metrics);
}
