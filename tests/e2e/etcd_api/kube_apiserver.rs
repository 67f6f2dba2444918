//! A stock kube-apiserver, with stowage as its etcd.

use super::*;
use crate::placement::scene::Scene;
use crate::support::kube::Kube;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Creates, watches, lists in pages and deletes the objects of one collection.
fn exercise(kube: &Kube, path: &str, object: impl Fn(&str) -> Value) {
    let start = kube.get(path);
    let written = ["a", "b", "c"].map(|name| kube.send("POST", path, &object(name)));
    let labelled = kube.send("PATCH", &format!("{path}/a"), &json!({"metadata": {"labels": {"seen": "yes"}}}));
    assert_eq!(kube.request("PUT", &format!("{path}/a"), &written[0].to_string()).0, 409);
    let first = kube.get(&format!("{path}?limit=2"));
    kube.send("DELETE", &format!("{path}/c"), &Value::Null);
    let rest = kube.get(&format!("{path}?limit=2&continue={}", first["metadata"]["continue"].as_str().unwrap()));
    assert_eq!(
        (&first["items"][0]["metadata"], &rest["items"][0]["metadata"]),
        (&labelled["metadata"], &written[2]["metadata"])
    );
    assert_eq!(names(kube.get(path)["items"].as_array().unwrap()), ["a", "b"]);

    let mut watch =
        kube.spawn_kubectl(&["get", "--raw", &format!("{path}?watch=1&resourceVersion={}", version_of(&start))]);
    for expected in ["ADDED", "ADDED", "ADDED", "MODIFIED", "DELETED"] {
        assert_eq!(serde_json::from_str::<Value>(&watch.line()).unwrap()["type"], expected);
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn it_runs_on_the_embedded_file_with_no_configuration() {
    let server = Setup::default().etcd_api().start();
    let flags = ["--etcd-compaction-interval=1s".to_owned()];
    let Some(kube) = Kube::stock(&[server.etcd_url()], &flags).await else { return };
    exercise(&kube, "/api/v1/namespaces/test/secrets", |name| json!({"metadata": {"name": name}}));
    let kv = Kv::of(&server).await;
    let stored = kv.get("/registry/secrets/test/a").await.unwrap();
    assert_eq!(stored.mod_revision().to_string(), version_of(&kube.get("/api/v1/namespaces/test/secrets/a")));
    let before = under().with_revision(stored.mod_revision());
    eventually("it compacts", async || kv.get_with("/registry/secrets/", before.clone()).await.err()).await;
    assert_refused(kv.get_with("/registry/secrets/", before).await, Code::OutOfRange, COMPACTED);
}

#[tokio::test]
#[ignore = "needs etcd, PostgreSQL and kube-apiserver"]
async fn it_runs_on_postgres_and_notices_no_move_from_it_or_to_it() {
    const SECRETS: &str = "/api/v1/namespaces/test/secrets";
    let (postgres, etcd) = (Postgres::start(), Etcd::start());
    let scene = Scene::embedded().in_postgres("a", &postgres).with("c", &etcd.urls()[0]);
    let replica = scene.serve_with("", &["--etcd-listen=127.0.0.1:0"]);
    let Some(kube) = Kube::stock(&[replica.etcd_url()], &["--watch-cache-sizes=secrets#0".to_owned()]).await else {
        return;
    };
    exercise(&kube, SECRETS, |name| json!({"metadata": {"name": name}}));
    let watched = format!("{SECRETS}?watch=1&resourceVersion={}", version_of(&kube.get(SECRETS)));
    let mut watch = kube.spawn_kubectl(&["get", "--raw", &watched]);
    for (number, cluster) in ["b", "a", "c", "a"].into_iter().enumerate() {
        let before = kube.get(SECRETS)["items"].take();
        replica.reload(&format!("overrides: [{{resource: secrets, cluster: {cluster}}}]")).await;
        assert!(replica.run("move secrets").success().contains(&format!("in cluster {cluster}, and held")));
        assert_eq!(kube.get(SECRETS)["items"], before);
        let created = kube.send("POST", SECRETS, &json!({"metadata": {"name": format!("moved-{number}")}}));
        assert_eq!(serde_json::from_str::<Value>(&watch.line()).unwrap(), json!({"type": "ADDED", "object": created}));
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn it_keeps_a_new_custom_resource_in_a_second_cluster() {
    const THINGS: Kind = Kind { plural: "things", group: "example.net", kind: "Thing", ..WIDGETS };
    let (a, b) = (Etcd::start(), Etcd::start());
    let server = routes::routed(&a, &b).start();
    let Some(kube) = Kube::stock(&[server.etcd_url()], &[]).await else { return };
    kube.send("POST", CRDS, &THINGS.crd());
    let path = "/apis/example.net/v1/namespaces/default/things";
    eventually("the CRD is served", async || (kube.request("GET", path, "").0 == 200).then_some(())).await;
    exercise(&kube, path, |name| THINGS.object(name, json!({})));
    for (etcd, things, crds) in [(&a, 0, 1), (&b, 2, 0)] {
        let kv = Kv::at(&etcd.urls()[0]).await;
        let count = async |directory| kv.get_with(directory, under()).await.unwrap().count();
        assert_eq!(count("/registry/example.net/things/").await, things);
        assert_eq!(count("/registry/apiextensions.k8s.io/").await, crds);
    }
}
