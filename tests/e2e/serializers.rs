//! The four stored formats and the five encodings of a document, against what kube-apiserver stored.

use api::document::Body;
use api::guaranteed_update_request::Change::Replace;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use etcd_client::Client;

use crate::support::programs::project;
use crate::support::*;

const CONFIG_MAPS: Kind =
    Kind { plural: "configmaps", group: "", kind: "ConfigMap", versions: &["v1"], namespaced: true };
const KEY: &str = "/registry/example.com/widgets/default/a";

async fn value_of(client: &mut Client, key: &str) -> Vec<u8> {
    client.get(key, None).await.unwrap().kvs()[0].value().to_vec()
}

async fn read_as(objects: &Objects, name: &str, format: api::Format) -> Result<Body, tonic::Status> {
    let request = api::GetRequest { format: format.into(), ..objects.get_request(name) };
    Ok(objects.raw().get(request).await?.into_inner().object.unwrap().body.unwrap())
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_change_of_media_type_strands_nothing_and_takes_effect_at_the_next_write() {
    let etcd = Etcd::start();
    let mut client = Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let spec =
        json!({"on": "yes", "max": i64::MAX, "third": 1.0 / 3.0, "text": "a\n\u{0}é: <", "none": null, "0644": [{}]});
    backend.serve().objects(WIDGETS).add("a", spec.clone()).await;
    for (media_type, start) in [
        ("application/yaml", &b"apiVersion: example.com/v1\n"[..]),
        ("application/cbor", b"\xd9\xd9\xf7"),
        ("application/vnd.kubernetes.protobuf", b"{"),
    ] {
        let server = backend.serve_with(&format!("default: {{mediaType: {media_type}}}"));
        let widgets = server.objects(WIDGETS);
        let before = widgets.get("a").await.unwrap();
        let rewritten = widgets.replace(&before).await.unwrap();
        assert_ne!(version_of(&rewritten), version_of(&before), "{media_type}");
        assert!(value_of(&mut client, KEY).await.starts_with(start), "{media_type}");
        assert_eq!((&rewritten["spec"], &rewritten["metadata"]["generation"]), (&spec, &json!(1)), "{media_type}");
        assert_eq!(widgets.get("a").await.unwrap(), rewritten, "{media_type}");
        assert_eq!(widgets.replace(&rewritten).await.unwrap(), rewritten, "{media_type}");
    }
}

on_every_backend!(cbor_and_protobuf_work_on_the_wire);

async fn cbor_and_protobuf_work_on_the_wire(backend: &Backend) {
    for rules in ["", "default: {mediaType: application/cbor, prefix: /cbor}"] {
        let server = backend.serve_with(rules);
        let maps = server.objects(CONFIG_MAPS);
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "binaryData": {"k": "/wA="}});
        let created = maps.create(&object).await.unwrap();
        for format in [api::Format::Cbor, api::Format::Protobuf] {
            // It changes nothing, and is refused without its version, so it must say just what the JSON does.
            let same = Replace(read_as(&maps, "a", format).await.unwrap().into());
            assert_eq!(maps.update_with("a", same, |it| it.set_format(api::Format::Json)).await.unwrap(), created);
        }
        read_as(&server.objects(WIDGETS), "a", api::Format::Protobuf)
            .await
            .refused("BadRequest")
            .mentions("no protobuf");
        for body in [Body::Cbor(vec![0xa1].into()), Body::Protobuf(b"k8s\0\xff".to_vec().into())] {
            maps.create_document(body).await.refused("BadRequest").mentions("is not valid");
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_field_in_stored_json_that_the_table_lacks_is_served_and_never_dropped() {
    let etcd = Etcd::start();
    let mut client = Client::connect(etcd.urls(), None).await.unwrap();
    let server = Backend::setup(&Backend::Embedded, "").arg("--etcd-servers").arg(etcd.urls().join(",")).start();
    let maps = server.objects(CONFIG_MAPS);
    let stored = br#"{"kind":"ConfigMap","apiVersion":"v1","metadata":{"name":"a","namespace":"default"},"next":1}"#;
    let key = "/registry/configmaps/default/a";
    client.put(key, *stored, None).await.unwrap();
    assert_eq!(maps.get("a").await.unwrap()["next"], 1);
    maps.patch("a", json!({"data": {"k": "v"}})).await.refused("BadRequest").mentions("does not know");
    assert_eq!(value_of(&mut client, key).await, stored);
    assert!(maps.delete("a").await.unwrap().deleted);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn what_kube_apiserver_stored_reads_as_it_answered_and_is_written_back_the_same() {
    let etcd = Etcd::start();
    let mut client = Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.setup("").arg("-c").arg(project("conformance/crds")).start();
    let resources = server.catalog().list_resources(api::ListResourcesRequest::default()).await.unwrap().into_inner();
    for file in ["built-in", "custom"] {
        for line in std::fs::read_to_string(project(&format!("conformance/stored/{file}.jsonl"))).unwrap().lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            let (key, mut expected) = (record["key"].as_str().unwrap(), record["json"].clone());
            let stored = BASE64_STANDARD.decode(record["value"].as_str().unwrap()).unwrap();
            let revision = client.put(key, stored.clone(), None).await.unwrap().header().unwrap().revision();
            expected["metadata"]["resourceVersion"] = revision.to_string().into();

            let api_version = expected["apiVersion"].as_str().unwrap();
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let resource =
                resources.resources.iter().find(|it| it.group == group && expected["kind"] == it.kind).unwrap();
            let get = api::GetRequest {
                resource: resource.resource.clone(),
                version: version.into(),
                namespace: expected["metadata"]["namespace"].as_str().unwrap_or_default().into(),
                name: name_of(&expected).into(),
                ..Default::default()
            };
            let read = server.storage().get(get.clone()).await.unwrap().into_inner().object;
            assert_eq!(parse(read.clone()), expected, "{key}");

            let api::GetRequest { resource, version, namespace, name, .. } = get;
            let forced = Some(api::WriteOptions { ttl: Some(Default::default()), ..Default::default() });
            let (change, rest) = (read.map(Replace), Default::default());
            let update =
                api::GuaranteedUpdateRequest { resource, version, namespace, name, change, options: forced, ..rest };
            server.storage().guaranteed_update(update).await.unwrap();
            let written = client.get(key, None).await.unwrap();
            assert!(written.kvs()[0].mod_revision() > revision, "{key}");
            let written = written.kvs()[0].value();

            // A custom object is written as it was read, so a default that only the read added is stored from then on.
            expected["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            let was_defaulted = |before: Value| before["apiVersion"] == expected["apiVersion"] && before != expected;
            if file == "custom" && was_defaulted(serde_json::from_slice(&stored).unwrap()) {
                assert_eq!(serde_json::from_slice::<Value>(written).unwrap(), expected, "{key}");
            } else {
                assert_eq!(written.escape_ascii().to_string(), stored.escape_ascii().to_string(), "{key}");
            }
        }
    }
}
