//! Managed fields and server-side apply, where the conformance cases do not reach.
//! See docs/reference/field-management.md.

use api::guaranteed_update_request::Change;
use tonic::Status;

use crate::support::*;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const GADGETS_V2: Kind = Kind { versions: &["v2"], ..GADGETS };

/// One manager's requests about the object `a`.
struct Manager<'a> {
    objects: &'a Objects,
    name: &'a str,
    subresource: &'a str,
    force: bool,
}

fn by<'a>(name: &'a str, objects: &'a Objects) -> Manager<'a> {
    Manager { objects, name, subresource: "", force: false }
}

impl Manager<'_> {
    async fn send(&self, change: Change) -> Result<Value, Status> {
        let edit = |request: &mut api::GuaranteedUpdateRequest| {
            request.subresource = self.subresource.into();
            request.force = self.force;
            request.options.get_or_insert_default().field_manager = self.name.into();
        };
        self.objects.update_with("a", change, edit).await
    }

    async fn apply(&self, object: Value) -> Result<Value, Status> {
        self.send(Change::Apply(document(&object))).await
    }

    async fn patch(&self, patch: Value) -> Value {
        self.send(Change::MergePatch(document(&patch))).await.unwrap()
    }
}

/// Each manager's fields.
fn owners(object: &Value) -> Value {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.map(|entry| (entry["manager"].as_str().unwrap(), entry["fieldsV1"].clone())).collect()
}

fn widget(spec: Value) -> Value {
    WIDGETS.object("a", spec)
}

fn scale(replicas: u32) -> Value {
    json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {"replicas": replicas}})
}

fn widgets_with(spec: Value) -> Value {
    let mut crd = WIDGETS.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    crd
}

fn serve(crd: &Value) -> Server {
    Setup::default().config(&crd.to_string()).start()
}

/// The same objects under another CRD.
fn redeclare(server: Server, crd: &Value) -> Server {
    let setup = Setup::default().config(&crd.to_string());
    std::fs::rename(server.setup().data_dir(), setup.data_dir()).unwrap();
    server.stop("TERM").success();
    setup.start()
}

#[tokio::test]
async fn a_forced_scale_takes_the_replicas() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    by("m", &widgets).apply(widget(json!({"replicas": 1}))).await.unwrap();
    let hpa = Manager { subresource: "scale", ..by("hpa", &widgets) };
    hpa.apply(scale(4)).await.refused("Conflict").mentions(r#"conflict with "m": .spec.replicas"#);
    Manager { force: true, ..hpa }.apply(scale(4)).await.unwrap();
    let stored = widgets.get("a").await.unwrap();
    assert_eq!(stored["spec"]["replicas"], 4);
    assert_eq!(owners(&stored), json!({"m": {"f:spec": {}}, "hpa": {"f:spec": {"f:replicas": {}}}}));
}

#[tokio::test]
async fn scale_finds_the_owner_at_the_path_of_its_own_version() {
    let mut crd = GADGETS.crd();
    crd["spec"]["versions"][1]["subresources"]["scale"]["specReplicasPath"] = json!(".spec.size");
    let server = serve(&crd);
    let (v1, v2) = (server.objects(GADGETS), server.objects(GADGETS_V2));
    by("m", &v1).apply(GADGETS.object("a", json!({"replicas": 1, "other": 1}))).await.unwrap();
    Manager { subresource: "scale", ..by("hpa", &v2) }.patch(json!({"spec": {"replicas": 2}})).await;
    let expected = json!({"m": {"f:spec": {".": {}, "f:other": {}}}, "hpa": {"f:spec": {"f:size": {}}}});
    assert_eq!(owners(&v1.get("a").await.unwrap()), expected);
}

#[tokio::test]
async fn the_entry_of_a_dropped_version_goes() {
    let server = serve(&GADGETS.crd());
    by("old", &server.objects(GADGETS_V2)).apply(GADGETS_V2.object("a", json!({"x": 1}))).await.unwrap();
    let server = redeclare(server, &Kind { versions: &["v1"], ..GADGETS }.crd());
    let applied = by("new", &server.objects(GADGETS)).apply(GADGETS.object("a", json!({"x": 2}))).await.unwrap();
    assert_eq!(owners(&applied), json!({"new": {"f:spec": {".": {}, "f:x": {}}}}));
}

#[tokio::test]
async fn the_owner_of_a_part_owns_all_of_what_becomes_atomic() {
    let list = |list_type| {
        let tags = json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": list_type});
        widgets_with(json!({"type": "object", "properties": {"tags": tags}}))
    };
    let server = serve(&list("set"));
    by("m", &server.objects(WIDGETS)).apply(widget(json!({"tags": ["a"]}))).await.unwrap();
    let server = redeclare(server, &list("atomic"));
    let refused = by("n", &server.objects(WIDGETS)).apply(widget(json!({"tags": ["b"]}))).await;
    refused.refused("Conflict").mentions(r#"conflict with "m": .spec.tags"#);
}

#[tokio::test]
async fn a_default_completes_an_items_key() {
    let ports = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["protocol", "port"],
        "items": {"type": "object", "required": ["port"], "properties": {
            "port": {"type": "integer"}, "protocol": {"type": "string", "default": "TCP"}, "name": {"type": "string"},
        }},
    });
    let server = serve(&widgets_with(json!({"type": "object", "properties": {"ports": ports}})));
    let widgets = server.objects(WIDGETS);
    let (m, n) = (by("m", &widgets), by("n", &widgets));
    m.apply(widget(json!({"ports": [{"port": 80, "name": "web"}, {"port": 81}]}))).await.unwrap();
    let renamed = widget(json!({"ports": [{"port": 80, "protocol": "TCP", "name": "www"}]}));
    n.apply(renamed).await.refused("Conflict").mentions(r#".spec.ports[port=80,protocol="TCP"].name"#);
    let twice = widget(json!({"ports": [{"port": 80}, {"port": 80, "protocol": "TCP"}]}));
    n.apply(twice).await.refused("InternalError").mentions("duplicate entries");
    let fewer = m.apply(widget(json!({"ports": [{"port": 81}]}))).await.unwrap();
    assert_eq!(fewer["spec"]["ports"], json!([{"port": 81, "protocol": "TCP"}]));
}

#[tokio::test]
async fn the_oldest_updates_become_one_entry() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    by("applier", &widgets).apply(widget(json!({}))).await.unwrap();
    for number in 10..22 {
        by(&format!("m{number}"), &widgets).patch(json!({"spec": {number.to_string(): 1}})).await;
    }
    let owners = owners(&widgets.get("a").await.unwrap());
    assert_eq!(owners.as_object().unwrap().len(), 11);
    assert_eq!(owners["ancient-changes"], json!({"f:spec": {"f:10": {}, "f:11": {}, "f:12": {}}}));
}

#[tokio::test]
async fn a_reset_object_is_untracked_until_it_is_applied_to() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let m = by("m", &widgets);
    let first = m.apply(widget(json!({"x": 1}))).await.unwrap();
    let malformed = m.patch(json!({"metadata": {"managedFields": [{"manager": "x"}]}})).await;
    assert_eq!(malformed, first);
    m.patch(json!({"metadata": {"managedFields": [{}]}})).await;
    assert_eq!(owners(&m.patch(json!({"spec": {"x": 2}})).await), json!({}));
    m.apply(widget(json!({"x": 3}))).await.refused("Conflict").mentions("before-first-apply");
}

#[tokio::test]
async fn kubectl_takes_over_what_its_client_side_apply_left() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let mut object = widget(json!({"kept": 1, "edited": 2}));
    object["metadata"]["annotations"] = json!({LAST_APPLIED: widget(json!({"kept": 1, "edited": 1})).to_string()});
    widgets.create(&object).await.unwrap();
    let kubectl = by("kubectl", &widgets);
    by("other", &widgets).apply(widget(json!({"kept": 3}))).await.refused("Conflict");
    let both = widget(json!({"kept": 3, "edited": 3}));
    kubectl.apply(both).await.refused("Conflict").mentions("1 conflict").mentions(".spec.edited");
    let applied = kubectl.apply(widget(json!({"kept": 3}))).await.unwrap();
    assert_eq!(applied["metadata"]["annotations"][LAST_APPLIED], format!("{}\n", widget(json!({"kept": 3}))));
}

#[tokio::test]
async fn a_write_that_would_change_only_a_time_is_not_made() {
    let server = Backend::Embedded.serve();
    let widgets = server.objects(WIDGETS);
    let m = by("m", &widgets);
    let mut entries = m.apply(widget(json!({"x": 1}))).await.unwrap()["metadata"]["managedFields"].take();
    entries[0]["time"] = json!("2020-01-01T00:00:00Z");
    let aged = m.patch(json!({"metadata": {"managedFields": entries, "labels": {"a": "b"}}})).await;
    assert_eq!(aged["metadata"]["managedFields"][0]["time"], "2020-01-01T00:00:00Z");
    let mut with_status = widget(json!({"x": 1}));
    with_status["status"] = json!({"ignored": true});
    assert_eq!(m.apply(with_status).await.unwrap(), aged);
}
