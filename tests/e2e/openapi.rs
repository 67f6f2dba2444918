//! What a frontend needs for discovery: verbs, OpenAPI documents, and word of changes.

use std::fs;

use tempfile::NamedTempFile;
use tonic::Streaming;

use crate::stored_crds::CRDS;
use crate::support::kube::Kube;
use crate::support::*;

on_every_backend!(a_stored_crd_is_published_and_announced_with_every_change);

const WIDGET: &str = "com.example.v1.Widget";

fn described(kind: Kind, description: &str) -> Value {
    let mut crd = kind.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = description.into();
    crd
}

async fn ask(server: &Server, group: &str, version: &str) -> Result<api::GetOpenApiResponse, tonic::Status> {
    let request = api::GetOpenApiRequest { group: group.into(), version: version.into() };
    server.catalog().get_open_api(request).await.map(tonic::Response::into_inner)
}

/// The document of `example.com/v1`, and its hash.
async fn published(server: &Server) -> (Value, String) {
    let answer = ask(server, "example.com", "v1").await.unwrap();
    (serde_json::from_str(&answer.json).unwrap(), answer.hash)
}

struct Changes(Streaming<api::WatchResourcesResponse>);

impl Changes {
    async fn of(server: &Server) -> Self {
        Self(server.catalog().watch_resources(api::WatchResourcesRequest {}).await.unwrap().into_inner())
    }

    /// The hash of `example.com/v1` in the next response, if it has widgets.
    async fn next(&mut self) -> Option<String> {
        let state = tokio::time::timeout(PATIENCE, self.0.message()).await.unwrap().unwrap().unwrap();
        let found = state.group_versions.into_iter().find(|it| it.path == "apis/example.com/v1");
        assert_eq!(found.is_some(), state.resources.iter().any(|it| it.resource == WIDGETS.resource()));
        found.map(|it| it.hash)
    }
}

async fn a_stored_crd_is_published_and_announced_with_every_change(backend: &Backend) {
    let server = backend.setup("").start();
    let (crds, mut changes) = (server.objects(CRDS), Changes::of(&server).await);
    assert_eq!(changes.next().await, None);
    ask(&server, "example.com", "v1").await.refused("NotFound");
    crds.create(&described(WIDGETS, "First.")).await.unwrap();
    let (document, first) = published(&server).await;
    assert_eq!(document["components"]["schemas"][WIDGET]["description"], "First.");
    assert_eq!(changes.next().await.unwrap(), first);

    // A label changes nothing that is announced, so the next response is that of the description.
    crds.patch(&WIDGETS.resource(), json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    crds.patch(&WIDGETS.resource(), json!({"spec": described(WIDGETS, "Second.")["spec"]})).await.unwrap();
    let (document, second) = published(&server).await;
    assert_eq!(document["components"]["schemas"][WIDGET]["description"], "Second.");
    assert_ne!(first, second);
    assert_eq!(changes.next().await.unwrap(), second);

    let server = server.crash_and_restart();
    let mut changes = Changes::of(&server).await;
    assert_eq!(changes.next().await.unwrap(), second);
    server.objects(CRDS).delete(&WIDGETS.resource()).await.unwrap();
    assert_eq!(changes.next().await, None);
    server.signal("TERM");
    changes.0.message().await.refused("ServiceUnavailable").mentions("stopping");
}

#[tokio::test]
async fn a_file_is_published_only_as_it_was_loaded() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, described(WIDGETS, "First.").to_string()).unwrap();
    let server = Backend::Embedded.setup("").arg("-c").arg(file.path()).start();
    let mut changes = Changes::of(&server).await;
    assert_eq!(changes.next().await.unwrap(), published(&server).await.1);

    fs::write(&file, described(WIDGETS, "Second.").to_string()).unwrap();
    server.signal("HUP");
    let announced = changes.next().await.unwrap();
    let (document, hash) = published(&server).await;
    assert_eq!((&document["components"]["schemas"][WIDGET]["description"], hash), (&json!("Second."), announced));

    fs::write(&file, format!("{}\n---\nkind: Unknown", described(WIDGETS, "Refused."))).unwrap();
    let answer = ask(&server, "example.com", "v1").await.unwrap();
    assert!(answer.incomplete && answer.hash.is_empty(), "{answer:?}");
    assert!(answer.json.contains(WIDGET) && !answer.json.contains("Refused."));
}

#[tokio::test]
async fn a_registration_is_published_and_announced() {
    let server = Backend::Embedded.setup("").start();
    let mut changes = Changes::of(&server).await;
    assert_eq!(changes.next().await, None);
    let (resource, scope) = (WIDGETS.resource(), api::Scope::Mixed.into());
    let request = api::RegisterResourceRequest { resource, kind: "Widget".into(), scope, ..Default::default() };
    server.catalog().register_resource(request).await.unwrap();
    let (document, hash) = published(&server).await;
    assert_eq!(changes.next().await.unwrap(), hash);
    for path in ["/apis/example.com/v1/widgets/{name}", "/apis/example.com/v1/namespaces/{namespace}/widgets/{name}"] {
        assert!(document["paths"][path]["put"].is_object(), "{path}");
    }
}

#[tokio::test]
async fn every_document_of_the_index_has_its_hash_its_kinds_and_all_that_it_refers_to() {
    let server = Backend::Embedded.serve();
    let resources = server.catalog().list_resources(api::ListResourcesRequest::default()).await.unwrap().into_inner();
    let index = ask(&server, "", "").await.unwrap().group_versions;
    let of_examples = index.iter().filter(|it| it.group == "example.com");
    assert_eq!(of_examples.map(|it| &it.version).collect::<Vec<_>>(), ["v2", "v1"]);
    assert_eq!(index[0].path, "api/v1");
    for entry in index {
        let answer = ask(&server, &entry.group, &entry.version).await.unwrap();
        assert_eq!(answer.hash, entry.hash, "{}", entry.path);
        let document: Value = serde_json::from_str(&answer.json).unwrap();
        let schemas = document["components"]["schemas"].as_object().unwrap();
        for rest in answer.json.split("\"#/components/schemas/").skip(1) {
            let name = rest.split('"').next().unwrap();
            assert!(schemas.get(name).is_some_and(Value::is_object), "{} lacks {name}", entry.path);
        }
        let is_served = |it: &&api::Resource| it.versions.iter().any(|version| version.name == entry.version);
        for resource in resources.resources.iter().filter(|it| it.group == entry.group).filter(is_served) {
            for kind in [&resource.kind, &resource.list_kind] {
                let mark = json!([{"group": entry.group, "version": entry.version, "kind": kind}]);
                assert!(schemas.values().any(|it| it["x-kubernetes-group-version-kind"] == mark), "{mark}");
            }
        }
    }
    ask(&server, "example.com", "").await.refused("BadRequest");
    ask(&server, "example.com", "v9").await.refused("NotFound").mentions("apis/example.com/v9");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn verbs_and_operations_are_those_that_are_served() {
    let backend = Backend::Etcd(Etcd::start());
    for (lifecycle, flags, verbs, subresources, patches) in [
        ("Standard", &[][..], 8, "scale Scale get,patch,update; status Widget get,patch,update", 3),
        ("Passthrough", &[], 8, "", 2),
        ("Standard", &["--read-only"], 3, "scale Scale get; status Widget get", 0),
    ] {
        let mut crd = WIDGETS.crd();
        crd["metadata"]["annotations"] = json!({"stowage.dev/lifecycle": lifecycle});
        let server = flags.iter().fold(backend.setup("").config(&crd.to_string()), Setup::arg).start();
        let request = api::ListResourcesRequest { name: "widgets".into() };
        let widgets = server.catalog().list_resources(request).await.unwrap().into_inner().resources.remove(0);
        let served = widgets.versions[0].served_subresources.iter();
        let served: Vec<_> = served.map(|it| format!("{} {} {}", it.name, it.kind, it.verbs.join(","))).collect();
        assert_eq!((widgets.verbs.len(), &*served.join("; ")), (verbs, subresources), "{lifecycle} {flags:?}");
        let paths = &published(&server).await.0["paths"];
        let patch = &paths["/apis/example.com/v1/namespaces/{namespace}/widgets/{name}"]["patch"];
        assert_eq!(patch["requestBody"]["content"].as_object().map_or(0, |types| types.len()), patches);
        assert_eq!(paths.as_object().unwrap().len(), 3 + served.len());
    }
}

/// Without the wording of what both servers add to a schema.
fn unworded(value: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let member = |(name, member): (&String, &Value)| {
        let mut member = unworded(member);
        if ["apiVersion", "kind", "metadata"].contains(&&**name) {
            member.as_object_mut().map(|schema| schema.remove("description"));
        }
        (name.clone(), member)
    };
    members.iter().map(member).collect()
}

#[tokio::test]
#[ignore = "needs kube-apiserver and etcd"]
async fn a_crd_is_published_as_kube_apiserver_publishes_it() {
    let etcd = Etcd::start();
    let Some(kube) = Kube::start(&etcd, &[]).await else { return };
    let folder = programs::project("conformance/crds");
    kube.kubectl(&["create", "-f", folder.to_str().unwrap()]);
    let server = Backend::Embedded.setup("").arg("-c").arg(folder).start();
    let index = ask(&server, "", "").await.unwrap().group_versions;
    let custom: Vec<_> = index.iter().filter(|it| it.group.contains("example")).collect();
    assert!(custom.len() > 1);
    for entry in custom {
        let ours: Value =
            serde_json::from_str(&ask(&server, &entry.group, &entry.version).await.unwrap().json).unwrap();
        let keys = |value: &Value| value.as_object().into_iter().flatten().map(|it| it.0.clone()).collect::<Vec<_>>();
        let theirs = eventually("kube-apiserver publishes the same paths", async || {
            let theirs: Value =
                serde_json::from_str(&kube.request("GET", &format!("/openapi/v3/{}", entry.path), "").1).ok()?;
            (keys(&theirs["paths"]) == keys(&ours["paths"])).then_some(theirs)
        })
        .await;
        for (name, schema) in ours["components"]["schemas"].as_object().unwrap() {
            let expected = &theirs["components"]["schemas"][name];
            if name.starts_with("io.k8s.") || schema["required"] == json!(["items"]) {
                assert_eq!(keys(&schema["properties"]), keys(&expected["properties"]), "{name}");
            } else {
                assert_eq!(unworded(schema), unworded(expected), "{name}");
            }
        }
        for (path, item) in ours["paths"].as_object().unwrap() {
            assert_eq!(keys(item), keys(&theirs["paths"][path]), "{path}");
            for method in keys(item).into_iter().filter(|key| key != "parameters") {
                let (ours, theirs) = (&item[&method], &theirs["paths"][path][&method]);
                for member in ["operationId", "x-kubernetes-action", "x-kubernetes-group-version-kind"] {
                    assert_eq!(ours[member], theirs[member], "{method} {path}");
                }
                assert_eq!(keys(&ours["requestBody"]["content"]), keys(&theirs["requestBody"]["content"]), "{path}");
                assert_eq!(ours["responses"]["200"]["content"], theirs["responses"]["200"]["content"], "{path}");
                if ["post", "put", "patch"].contains(&&*method) {
                    let names = |of: &Value| {
                        of["parameters"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Vec<_>>()
                    };
                    assert_eq!(names(ours), names(theirs), "{method} {path}");
                }
            }
        }
    }
}
