//! Values that other releases of Kubernetes have stored: newer kinds and versions, and fields that no table has.

use api::document::Body;
use api::guaranteed_update_request::Change::MergePatch;
use base64::prelude::{BASE64_STANDARD, Engine};
use etcd_client::Client;

use crate::support::programs::project;
use crate::support::*;

const PODS: Kind = Kind { plural: "pods", group: "", kind: "Pod", versions: &["v1"], namespaced: true };

struct Scene {
    _etcd: Etcd,
    direct: Client,
    server: Server,
}

impl Scene {
    async fn new() -> Self {
        let etcd = Etcd::start();
        let server = Setup::default().arg("--etcd-servers").arg(etcd.urls().join(",")).start();
        Self { direct: Client::connect(etcd.urls(), None).await.unwrap(), server, _etcd: etcd }
    }

    async fn key(&self, kind: Kind) -> String {
        let namespace = if kind.namespaced { "default" } else { "" }.into();
        let request = api::ExplainRequest { resource: kind.resource(), namespace, name: "a".into() };
        self.server.catalog().explain(request).await.unwrap().into_inner().key
    }

    async fn store(&self, kind: Kind, value: Vec<u8>) {
        self.direct.clone().put(self.key(kind).await, value, None).await.unwrap();
    }

    async fn stored(&self, kind: Kind) -> String {
        let found = self.direct.clone().get(self.key(kind).await, None).await.unwrap();
        found.kvs()[0].value().escape_ascii().to_string()
    }
}

fn field(number: u64, parts: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::encode_varint(number << 3 | 2, &mut out);
    prost::encoding::encode_varint(parts.concat().len() as u64, &mut out);
    [out, parts.concat()].concat()
}

/// The object `a`, with these fields after its metadata.
fn protobuf(kind: Kind, fields: &[&[u8]]) -> Vec<u8> {
    let namespace = field(3, &[if kind.namespaced { b"default" } else { b"" }]);
    let metadata = field(1, &[&field(1, &[b"a"]), &namespace, &field(5, &[b"uid"])]);
    let names = field(1, &[&field(1, &[kind.api_version().as_bytes()]), &field(2, &[kind.kind.as_bytes()])]);
    [b"k8s\0".to_vec(), names, field(2, &[&metadata, &fields.concat()])].concat()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn every_version_of_every_release_is_read_whole_and_never_written_as_one_that_it_lacks() {
    let scene = Scene::new().await;
    let resources = scene.server.catalog().list_resources(api::ListResourcesRequest::default()).await;
    let (resources, mut checked) = (resources.unwrap().into_inner().resources, Vec::new());
    let samples = std::fs::read_to_string(project("tests/data/builtin-objects-newest.txt")).unwrap();
    let samples =
        Vec::from_iter(samples.lines().map(|line| BASE64_STANDARD.decode(line.rsplit(' ').next().unwrap()).unwrap()));
    for kind in resources.iter().flat_map(crate::interop::kinds).filter(|it| it.resource() != "events.events.k8s.io") {
        let names = field(1, &[&field(1, &[kind.api_version().as_bytes()]), &field(2, &[kind.kind.as_bytes()])]);
        let Some(sample) = samples.iter().rfind(|it| it[4..].starts_with(&names)) else { continue };
        scene.store(kind, sample.clone()).await;
        let objects = scene.server.objects(kind);
        let read =
            objects.raw().get(objects.get_request("a")).await.unwrap_or_else(|error| panic!("{kind:?}: {error}"));
        assert!(read.get_ref().warnings.is_empty(), "{kind:?}: {:?}", read.get_ref().warnings);
        checked.push(format!("{} {}", kind.versions[0], kind.kind));
    }
    for wanted in
        ["v1 Node", "v1 CSINode", "v1 MutatingAdmissionPolicy", "v1 ClusterTrustBundle", "v1beta2 DeviceTaintRule"]
    {
        assert!(checked.iter().any(|it| it == wanted), "{wanted}");
    }

    let requests =
        Kind { plural: "podcertificaterequests", group: "certificates.k8s.io", kind: "PodCertificateRequest", ..PODS };
    for versions in [&["v1alpha1"], &["v1beta1"], &["v1"]] {
        let kind = Kind { versions, ..requests };
        scene.store(kind, protobuf(kind, &[])).await;
        let patched =
            scene.server.objects(requests).patch("a", json!({"metadata": {"labels": {"a": "labelled"}}})).await;
        assert_eq!(patched.unwrap()["apiVersion"], "certificates.k8s.io/v1");
        let stored = scene.stored(kind).await;
        assert!(stored.contains(&format!("{}\\x12", kind.api_version())) && stored.contains("labelled"), "{stored}");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_field_that_no_release_has_yet_survives_a_write_and_a_read_says_that_it_is_left_out() {
    let scene = Scene::new().await;
    let pods = scene.server.objects(PODS);
    let container = |name: &str| {
        field(2, &[&field(1, &[name.as_bytes()]), &field(2, &[b"image"]), &field(900, &[b"of-", name.as_bytes()])])
    };
    let spec = field(2, &[&container("one"), &container("two"), &field(901, &[b"of-spec"])]);
    scene.store(PODS, protobuf(PODS, &[&spec, &field(3, &[&field(902, &[b"of-status"])])])).await;

    let got = pods.raw().get(pods.get_request("a")).await.unwrap().into_inner();
    let list = api::ListRequest { resource: "pods".into(), ..Default::default() };
    let listed = pods.raw().list(list).await.unwrap().into_inner();
    for warnings in [&got.warnings, &listed.warnings] {
        assert!(warnings.len() == 1 && warnings[0].contains("spec.containers[0]: protobuf field 900"), "{warnings:?}");
    }
    let as_stored = api::GetRequest { format: api::Format::Protobuf.into(), ..pods.get_request("a") };
    let as_stored = pods.raw().get(as_stored).await.unwrap().into_inner();
    let Some(Body::Protobuf(bytes)) = as_stored.object.unwrap().body else { panic!("not protobuf") };
    assert!(as_stored.warnings.is_empty() && bytes.escape_ascii().to_string().contains("of-spec"));

    let kept = async || {
        let stored = scene.stored(PODS).await;
        Vec::from_iter(["of-one", "of-two", "of-spec", "of-status"].into_iter().filter(|it| stored.contains(it)))
    };
    let labelled = pods.patch("a", json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    assert_eq!(pods.replace(&labelled).await.unwrap(), labelled);
    let status = MergePatch(document(&json!({"status": {"phase": "Running"}})));
    pods.update_with("a", status, |it| it.subresource = "status".into()).await.unwrap();
    assert_eq!(kept().await, ["of-one", "of-two", "of-spec", "of-status"]);
    pods.patch("a", json!({"spec": {"containers": [{"name": "new", "image": "x"}, {"name": "two", "image": "x"}]}}))
        .await
        .unwrap();
    assert_eq!(kept().await, ["of-two", "of-spec", "of-status"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_write_that_cannot_tell_where_such_a_field_belongs_is_refused() {
    let scene = Scene::new().await;
    let toleration = field(22, &[&field(1, &[b"key"]), &field(900, &[b"of-toleration"])]);
    let volume = field(1, &[&field(1, &[b"v"]), &field(2, &[&field(900, &[b"source"])])]);
    scene.store(PODS, protobuf(PODS, &[&field(2, &[&volume, &toleration])])).await;
    let (pods, before) = (scene.server.objects(PODS), scene.stored(PODS).await);
    for spec in
        [json!({"tolerations": [{"key": "other"}]}), json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]})]
    {
        pods.patch("a", json!({"spec": spec})).await.refused("BadRequest").mentions("would lose it");
        assert_eq!(scene.stored(PODS).await, before);
    }
    let labelled = pods.patch("a", json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    assert_eq!(labelled["spec"]["volumes"], json!([{"name": "v"}]));
}
