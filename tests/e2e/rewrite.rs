//! Admin.Rewrite and `stowage rewrite`.

use api::admin_client::AdminClient;

use crate::support::*;

const DIRECTORY: &str = "/registry/example.com/gadgets/default/";
const CRD_KEY: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/gadgets.example.com";

/// Gadgets, stored as `v1`, on an etcd that the test writes to as well.
struct Scene {
    server: Server,
    direct: etcd_client::Client,
    backend: Backend,
}

impl Scene {
    async fn new() -> Self {
        let etcd = Etcd::start();
        let direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
        let backend = Backend::Etcd(etcd);
        Self { server: backend.serve(), direct, backend }
    }

    async fn put(&self, key: &str, value: Value) {
        self.direct.clone().put(key, value.to_string(), None).await.unwrap();
    }

    async fn stored(&self, key: &str) -> etcd_client::KeyValue {
        self.direct.clone().get(key, None).await.unwrap().kvs()[0].clone()
    }

    async fn stored_json(&self, key: &str) -> Value {
        serde_json::from_slice(self.stored(key).await.value()).unwrap()
    }

    async fn plant(&self, count: usize) {
        for name in (0..count).map(|index| format!("g{index:03}")) {
            self.put(&key(&name), old_gadget(&name)).await;
        }
    }

    async fn plant_crd(&self, generation: i64) {
        let mut crd = GADGETS.crd();
        crd["metadata"]["generation"] = generation.into();
        crd["status"] = json!({"storedVersions": ["v2", "v1"]});
        self.put(CRD_KEY, crd).await;
    }
}

fn key(name: &str) -> String {
    format!("{DIRECTORY}{name}")
}

fn old_gadget(name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "generation": 7, "uid": name, "creationTimestamp": "2020-01-01T00:00:00Z"});
    json!({"apiVersion": "example.com/v2", "kind": "Gadget", "metadata": metadata, "spec": {"size": 1}})
}

async fn pass(server: &Server, token: &str, dry_run: bool) -> Result<Vec<api::RewriteResponse>, tonic::Status> {
    let request =
        api::RewriteRequest { resource: GADGETS.resource(), dry_run, resume_token: token.into(), ..Default::default() };
    let (mut stream, mut all) = (AdminClient::new(server.channel()).rewrite(request).await?.into_inner(), Vec::new());
    while let Some(response) = stream.message().await? {
        all.push(response);
    }
    Ok(all)
}

async fn report(server: &Server, token: &str, dry_run: bool) -> api::RewriteResponse {
    pass(server, token, dry_run).await.unwrap().pop().filter(|last| last.done).unwrap()
}

fn encryption(providers: Value) -> String {
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": [GADGETS.resource()], "providers": providers}],
    });
    encryption.to_string()
}

fn command(address: &str) -> Finished {
    Setup::default().run(&["rewrite", &GADGETS.resource(), "--server", address])
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_object_keeps_its_generation_and_lease_and_loses_managers_of_gone_versions() {
    let mut scene = Scene::new().await;
    let entry = |version: &str| json!({"manager": version, "operation": "Update", "apiVersion": format!("example.com/{version}"), "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}});
    let mut gadget = old_gadget("a");
    gadget["metadata"]["managedFields"] = json!([entry("v0"), entry("v2")]);
    let lease = scene.direct.lease_grant(1000, None).await.unwrap().id();
    scene
        .direct
        .put(key("a"), gadget.to_string(), Some(etcd_client::PutOptions::new().with_lease(lease)))
        .await
        .unwrap();
    scene.server.objects(GADGETS).add("b", json!({})).await;

    for (dry_run, expected) in [(true, 1), (false, 1), (false, 0)] {
        let last = report(&scene.server, "", dry_run).await;
        assert_eq!(
            [last.examined, last.rewritten, last.old_version, last.old_managed_fields],
            [2, expected, expected, expected]
        );
    }
    (gadget["apiVersion"], gadget["metadata"]["managedFields"]) = ("example.com/v1".into(), json!([entry("v2")]));
    assert_eq!(scene.stored_json(&key("a")).await, gadget);
    let (a, b) = (scene.stored(&key("a")).await, scene.stored(&key("b")).await);
    assert_eq!((a.lease(), a.version(), b.version()), (lease, 2, 1));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_rewrite_loses_no_live_write_and_brings_nothing_back() {
    let scene = Scene::new().await;
    scene.plant(120).await;
    let gadgets = scene.server.objects(GADGETS);
    let live = futures::future::join_all((0..120).map(async |index| {
        let name = format!("g{index:03}");
        match index % 2 {
            0 => drop(gadgets.delete(&name).await.unwrap()),
            _ => drop(gadgets.patch(&name, json!({"spec": {"size": 2}})).await.unwrap()),
        }
    }));
    let (last, _) = tokio::join!(report(&scene.server, "", false), live);
    let items = gadgets.list().await.unwrap().items;
    assert_eq!((last.failed, items.len()), (0, 60));
    assert!(items.iter().all(|item| item["spec"]["size"] == 2));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn stored_versions_are_pruned_only_after_a_whole_clean_pass() {
    let mut scene = Scene::new().await;
    scene.plant(110).await;
    scene.plant_crd(1).await;
    scene.put(&key("bad"), json!("garbage")).await;
    let first = pass(&scene.server, "", false).await.unwrap().remove(0);
    assert_eq!((first.examined, first.remaining, &first.left[0].key), (100, 11, &key("bad")));
    let finished = command(scene.server.address());
    assert!(finished.code == Some(1) && finished.stderr.contains(&key("bad")), "{finished:?}");

    let latest = scene.direct.delete(key("bad"), None).await.unwrap().header().unwrap().revision();
    scene.direct.compact(latest, None).await.unwrap();
    let resumed = report(&scene.server, &first.resume_token, false).await;
    assert_eq!((resumed.examined, resumed.unreadable), (111, 1));
    assert!(resumed.stored_versions_kept_because.contains("left some objects"));

    let token = pass(&scene.server, "", true).await.unwrap().remove(0).resume_token;
    assert_eq!(report(&scene.server, &token, true).await.pruned_stored_versions, ["v2"]);
    for foreign in [&token, "nonsense"] {
        pass(&scene.server, foreign, false).await.refused("BadRequest");
    }
    scene.plant_crd(3).await;
    assert!(report(&scene.server, &token, true).await.stored_versions_kept_because.contains("has changed"));
    assert_eq!(scene.stored_json(CRD_KEY).await["status"]["storedVersions"], json!(["v2", "v1"]));

    assert!(command(scene.server.address()).success().contains("lost v2"));
    assert_eq!(scene.stored_json(CRD_KEY).await["status"]["storedVersions"], json!(["v1"]));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn after_a_rewrite_the_old_key_is_not_needed() {
    let scene = Scene::new().await;
    let serve = |keys: &[&str], media_type: &str| {
        let keys = keys.iter().map(|name| json!({"name": name, "secret": name.repeat(42) + "A="}));
        let providers = json!([{"aesgcm": {"keys": keys.collect::<Vec<_>>()}}]);
        let rules = format!("default: {{mediaType: {media_type}}}");
        scene.backend.setup(&rules).test_kinds().config(&encryption(providers)).start()
    };
    serve(&["x"], "application/json").objects(GADGETS).add("a", json!({"size": 1})).await;
    let without_old_key = serve(&["y"], "application/cbor");
    without_old_key.objects(GADGETS).get("a").await.refused("StorageReadError").mentions(&key("a"));
    without_old_key.objects(GADGETS).list().await.refused("StorageReadError").mentions(&key("a"));

    let last = report(&serve(&["y", "x"], "application/cbor"), "", false).await;
    assert_eq!([last.rewritten, last.old_encryption, last.old_media_type, last.old_version], [1, 1, 1, 0]);
    assert_eq!(without_old_key.objects(GADGETS).get("a").await.unwrap()["spec"]["size"], 1);
}

#[tokio::test]
async fn the_command_finds_a_unix_socket_or_says_how_to_start_a_server() {
    let directory = tempfile::tempdir().unwrap();
    let address = format!("unix:{}", directory.path().join("socket").display());
    let finished = command(&address);
    assert!(finished.code == Some(1) && finished.stderr.contains("stowage serve --listen unix:"), "{finished:?}");
    let server = Setup::default().test_kinds().arg("--listen").arg(&address).start();
    server.objects(GADGETS).add("a", json!({})).await;
    assert!(command(&address).success().contains("in example.com/v1"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_passthrough_object_keeps_its_text() {
    let scene = Scene::new().await;
    let text = r#"{"z": 1.50,"apiVersion":"other/v9","metadata":{"managedFields":[{"apiVersion":"gone/v1"}]}}"#;
    scene.direct.clone().put(key("a"), text, None).await.unwrap();
    let mut crd = GADGETS.crd();
    crd["metadata"]["annotations"] = json!({"stowage.dev/lifecycle": "Passthrough"});
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version.as_object_mut().unwrap().remove("subresources");
    }
    let keyed = json!({"aesgcm": {"keys": [{"name": "k", "secret": "x".repeat(42) + "A="}]}});
    for providers in [json!([keyed, {"identity": {}}]), json!([{"identity": {}}, keyed])] {
        let setup = scene.backend.setup("").config(&crd.to_string()).config(&encryption(providers));
        assert_eq!(report(&setup.start(), "", false).await.rewritten, 1);
    }
    assert_eq!(scene.stored(&key("a")).await.value_str().unwrap().trim_end(), text);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_object_of_an_unknown_version_is_left_if_it_would_lose_a_field() {
    let scene = Scene::new().await;
    let mut crd = GADGETS.crd();
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
        version.as_object_mut().unwrap().remove("subresources");
    }
    for (name, spec) in [("fits", json!({"size": 1})), ("more", json!({"size": 1, "precious": "x"}))] {
        let mut gadget = old_gadget(name);
        (gadget["apiVersion"], gadget["spec"]) = ("example.com/v9".into(), spec);
        scene.put(&key(name), gadget).await;
    }
    let server = scene.backend.setup("").config(&crd.to_string()).start();
    for dry_run in [true, false] {
        let responses = pass(&server, "", dry_run).await.unwrap();
        let (last, left) = (responses.last().unwrap(), &responses[0].left[0]);
        assert_eq!((last.rewritten, last.failed, &left.key), (1, 1, &key("more")));
        assert!(left.reason.contains("example.com/v9") && left.reason.contains("spec.precious"), "{left:?}");
    }
    assert_eq!(scene.stored(&key("more")).await.version(), 1);
    assert_eq!(scene.stored_json(&key("fits")).await["apiVersion"], "example.com/v1");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn managers_of_a_version_that_only_kube_apiserver_converts_stay() {
    const BUILT_IN: Kind = Kind {
        plural: "horizontalpodautoscalers",
        group: "autoscaling",
        kind: "HorizontalPodAutoscaler",
        versions: &["v2"],
        namespaced: true,
    };
    const CUSTOM: Kind = Kind { group: "example.com", ..BUILT_IN };
    let scene = Scene::new().await;
    let cohabiting = format!("cohabitation: [[{}, {}]]", CUSTOM.resource(), BUILT_IN.resource());
    for (kind, rules, directory) in [(BUILT_IN, "", "/registry"), (CUSTOM, &cohabiting, "/registry/example.com")] {
        let entries = json!([{"manager": "old", "operation": "Update", "apiVersion": "autoscaling/v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}]);
        let mut object = kind.object("a", json!({"maxReplicas": 1}));
        object["metadata"] = json!({"name": "a", "namespace": "default", "managedFields": entries});
        scene.put(&format!("{directory}/horizontalpodautoscalers/default/a"), object).await;
        let server = scene.backend.setup(rules).config(&CUSTOM.crd().to_string()).start();
        let request = api::RewriteRequest { resource: kind.resource(), ..Default::default() };
        let mut stream = AdminClient::new(server.channel()).rewrite(request).await.unwrap().into_inner();
        while let Some(response) = stream.message().await.unwrap() {
            assert_eq!((response.examined, response.failed, response.old_managed_fields), (1, 0, 0));
        }
        assert_eq!(server.objects(kind).get("a").await.unwrap()["metadata"]["managedFields"], entries);
    }
}
