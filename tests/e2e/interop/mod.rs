//! stowage and a real kube-apiserver on one etcd: each reads what the other writes.

mod autoscalers;
mod catalog;
mod events;
mod objects;

use std::fs;

use crate::support::kube::Kube;
use crate::support::*;

const MIGRATIONS: Kind = Kind {
    plural: "storageversionmigrations",
    group: "storagemigration.k8s.io",
    kind: "StorageVersionMigration",
    versions: &["v1alpha1"],
    namespaced: false,
};

/// Later releases of Kubernetes lack the only versions that this one has of them.
const ALPHA: &str = "{resource: podcertificaterequests.certificates.k8s.io, storageVersion: v1alpha1}, \
                     {resource: storageversionmigrations.storagemigration.k8s.io, storageVersion: v1alpha1}";

const ENCRYPTION: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aescbc: {keys: [{name: one, secret: dGVzdCBrZXkgZm9yIGFlc2NiYy4uLi4uLi4uLi4uLi4=}]}}]
- resources: [widgets.example.com, events]
  providers: [{secretbox: {keys: [{name: two, secret: dGVzdCBrZXkgZm9yIHNlY3JldGJveC4uLi4uLi4uLi4=}]}}]
- resources: ['*.*']
  providers: [{aesgcm: {keys: [{name: three, secret: dGVzdCBrZXkgZm9yIGFlc2djbS4uLi4uLi4uLi4uLi4=}]}}]
";

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_plain_etcd_is_shared() {
    let etcd = Etcd::start();
    let setup = Setup::default()
        .config(&storage_configuration(&[etcd_cluster("main", &etcd)], &format!("overrides: [{ALPHA}]")));
    let Some(kube) = Kube::start(&etcd, &[]).await else { return };
    let unshared = Setup::default().config(&storage_configuration(&[etcd_cluster("main", &etcd)], ""));
    let unshared = unshared.test_kinds().start();
    let write = unshared.objects(WIDGETS).create(&WIDGETS.object("w", json!({}))).await;
    write.refused("MethodNotAllowed").mentions("/registry/leases/kube-system/apiserver-");
    let unsure = Setup::default().arg("--etcd-servers").arg(&etcd.urls()[0]).arg("--share-with-kube-apiserver").start();
    let write = unsure.objects(MIGRATIONS).create(&MIGRATIONS.object("m", json!({}))).await;
    write.refused("MethodNotAllowed").mentions("`storageVersion`");
    let pair = Pair::new(kube, setup, [&etcd, &etcd]).await;
    catalog::check(&pair).await;
    pair.check().await;
    autoscalers::check(&pair).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn an_encrypted_etcd_is_shared_with_events_in_a_second() {
    let (etcd, second) = (Etcd::start(), Etcd::start());
    let clusters = [etcd_cluster("main", &etcd), etcd_cluster("events", &second)];
    let rules =
        &format!("default: {{cluster: main}}\noverrides: [{{resource: events, cluster: events, ttl: 1h}}, {ALPHA}]");
    let setup = Setup::default().config(&storage_configuration(&clusters, rules)).config(ENCRYPTION);
    let keys = tempfile::NamedTempFile::new().unwrap();
    fs::write(&keys, ENCRYPTION).unwrap();
    let flags = [
        format!("--encryption-provider-config={}", keys.path().display()),
        format!("--etcd-servers-overrides=/events#{}", second.urls()[0]),
    ];
    let Some(kube) = Kube::start(&etcd, &flags).await else { return };
    let pair = Pair::new(kube, setup, [&etcd, &second]).await;
    pair.check().await;
    for (kind, object) in &pair.created {
        assert!(pair.stored(kind, object).await.starts_with(b"k8s:enc:"), "{}", kind.resource());
    }
}

/// The two servers, with an object of every resource that kubectl has created.
struct Pair {
    kube: Kube,
    stowage: Server,
    /// Of the default cluster, and of that of events.
    etcds: [etcd_client::Client; 2],
    /// Every resource of stowage's that kube-apiserver serves too, in the versions that both have.
    resources: Vec<api::Resource>,
    /// As kube-apiserver answered, with the resource in its preferred version.
    created: Vec<(Kind, Value)>,
}

impl Pair {
    async fn new(kube: Kube, setup: Setup, etcds: [&Etcd; 2]) -> Self {
        let mut setup = setup.arg("--share-with-kube-apiserver");
        for kind in [WIDGETS, ZONES] {
            kube.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &kind.crd());
            let is_listed = || kube.request("GET", &format!("/apis/{}", kind.api_version()), "").0 == 200;
            eventually("the CRD is served", async || is_listed().then_some(())).await;
            setup = setup.config(&kind.crd().to_string());
        }
        let manifest = programs::project("tests/e2e/interop/objects.yaml");
        let output = kube.kubectl(&["create", "--validate=false", "-o=json", "-f", manifest.to_str().unwrap()]);
        let stowage = setup.start();
        let listed = stowage.catalog().list_resources(api::ListResourcesRequest::default()).await;
        let listed = listed.unwrap().into_inner().resources;
        let mut resources = listed.clone();
        for resource in &mut resources {
            let served = Vec::from_iter(
                kinds(resource).into_iter().filter(|it| kube.request("GET", &path(it, ""), "").0 == 200),
            );
            resource.versions.retain(|version| served.iter().any(|it| it.versions == [&version.name]));
        }
        resources.retain(|it| !it.versions.is_empty());
        let with_kind = |object: Value| {
            let group = object["apiVersion"].as_str().unwrap().rsplit_once('/').unwrap_or_default().0;
            let resource = resources.iter().find(|known| known.group == group && object["kind"] == known.kind);
            (kinds(resource.unwrap_or_else(|| panic!("no resource for {object}")))[0], object)
        };
        let answers = serde_json::Deserializer::from_str(&output).into_iter();
        let created: Vec<_> = answers.map(Result::unwrap).map(with_kind).collect();
        // The manifest's own CRD reaches the catalog from etcd alone, and has no object.
        let (_, crd) = created.iter().find(|(kind, _)| kind.kind == "CustomResourceDefinition").unwrap();
        assert!(listed.iter().any(|resource| resource.resource == name_of(crd)));
        resources.retain(|resource| resource.resource != name_of(crd));
        assert_eq!(created.len(), resources.len(), "objects.yaml has one object of each resource");
        let connect = async |etcd: &Etcd| etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
        Self { kube, stowage, etcds: [connect(etcds[0]).await, connect(etcds[1]).await], resources, created }
    }

    async fn check(&self) {
        let mut faults = objects::differences(self).await;
        faults.extend(objects::rewrite_all(self).await);
        faults.extend(objects::create_again(self).await);
        faults.extend(objects::differences(self).await);
        assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
        objects::check_scales(self).await;
        objects::check_watch(self).await;
        events::check(self).await;
    }

    fn client(&self, kind: &Kind, object: &Value) -> Objects {
        self.stowage.objects(*kind).namespace(namespace_of(object))
    }

    fn etcd(&self, kind: &Kind) -> etcd_client::Client {
        self.etcds[usize::from(kind.plural == "events")].clone()
    }

    async fn key(&self, kind: &Kind, object: &Value) -> String {
        let (namespace, name) = (namespace_of(object).into(), name_of(object).into());
        let request = api::ExplainRequest { resource: kind.resource(), namespace, name };
        self.stowage.catalog().explain(request).await.unwrap().into_inner().key
    }

    async fn stored(&self, kind: &Kind, object: &Value) -> Vec<u8> {
        let key = self.key(kind, object).await;
        let found = self.etcd(kind).get(key.as_str(), None).await.unwrap();
        found.kvs().first().unwrap_or_else(|| panic!("nothing is stored at {key}")).value().to_vec()
    }
}

/// The resource in each of its versions.
pub fn kinds(resource: &api::Resource) -> Vec<Kind> {
    let keep = |text: &String| -> &'static str { text.clone().leak() };
    let (plural, group, kind) = (keep(&resource.plural), keep(&resource.group), keep(&resource.kind));
    let versions = resource.versions.iter().map(|version| &*vec![keep(&version.name)].leak());
    versions.map(|versions| Kind { plural, group, kind, versions, namespaced: resource.namespaced }).collect()
}

fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or_default()
}

/// kube-apiserver's path of a collection.
fn path(kind: &Kind, namespace: &str) -> String {
    let root = if kind.group.is_empty() { "api" } else { "apis" };
    let namespace = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{}{namespace}/{}", kind.api_version(), kind.plural)
}
