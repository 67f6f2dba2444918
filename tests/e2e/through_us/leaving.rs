//! `stowage leave`, and the whole way of docs/how-to/serve-kube-apiserver.md.

use super::*;
use crate::kube_apiserver::needs_consent;
use crate::support::kube::Kube;

fn plan(scene: &Scene, rules: &str) -> Value {
    let finished = scene.setup(rules).run(&["leave", "-o", "json"]);
    let plan: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    assert_eq!(finished.code, Some(if plan["ready"] == true { 0 } else { 1 }), "{finished:?}");
    plan
}

#[track_caller]
fn assert_obstacles(plan: &Value, expected: &[&str]) {
    let obstacles = plan["obstacles"].as_array().unwrap();
    let matches = obstacles.iter().zip(expected).all(|(it, start)| it.as_str().unwrap().starts_with(start));
    assert!(matches && obstacles.len() == expected.len() && plan["steps"] == json!([]), "{plan:#}");
}

#[test]
fn an_embedded_file_has_to_be_left_first() {
    assert_obstacles(&plan(&Scene::embedded(), ""), &["the default cluster, a, is not an etcd"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_plan_has_what_each_cluster_needs() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    assert_obstacles(&plan(&scene, ""), &["cluster a has no placements"]);
    let replica = scene.serve_with(&in_b(&["events", "deployments.apps"]), &[LISTEN]);
    let kube = Caller::of(&replica).await;
    for directory in ["events", "deployments", "pods", "ranges", "example.com/widgets"] {
        kube.put(&format!("/registry/{directory}/default/a"), "bytes").await;
    }
    let unmoved = plan(&scene, "");
    let overrides = format!("--etcd-servers-overrides=apps/deployments#{0},/events#{0}", b.url());
    assert_eq!(
        unmoved["kubeApiserverFlags"],
        json!([format!("--etcd-servers={}", a.url()), "--etcd-prefix=/registry", overrides])
    );
    assert!(!unmoved.to_string().contains("--bump-revision"), "{unmoved:#}");

    a.set_fence("frozen").await;
    assert_obstacles(&plan(&scene, ""), &["widgets.example.com is amid a move"]);
    a.set_fence("open").await;

    let moving = scene.serve(&in_b(&["events", "deployments.apps", "pods", "ranges"]));
    moving.run("move --all").success();
    let expected = ["pods has an old copy", "ranges has an old copy", "ranges is in cluster b"];
    assert_obstacles(&plan(&scene, ""), &expected);
    replica.run("move ranges").success();
    replica.run("move --all --cleanup").success();
    let moved = plan(&scene, "");
    for (index, key) in [(0, "/registry/ranges/default/a"), (1, "/registry/pods/default/a")] {
        let (shown, bump) = (kube.put(key, "more").await, moved["clusters"][index]["bumpRevision"].as_i64().unwrap());
        assert!(shown > a.revision().await.max(b.revision().await) && bump > shown, "{shown} in {moved:#}");
        assert!(
            scene.setup("").run(&["leave"]).success().contains(&format!("--bump-revision {bump} --mark-compacted"))
        );
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_kube_apiserver_comes_in_beside_another_and_goes_out_again() {
    const WIDGET_LIST: &str = "/apis/example.com/v1/namespaces/default/widgets";
    let (mut a, b) = Direct::pair().await;
    let Some(direct) = Kube::stock(&[a.url()], &[]).await else { return };
    direct.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &WIDGETS.crd());
    let is_served = async |kube: &Kube| {
        eventually("the CRD is served", async || (kube.request("GET", WIDGET_LIST, "").0 == 200).then_some(())).await
    };
    is_served(&direct).await;

    // In: both servers have one store, even for a resource that is empty and has an override.
    let scene = Scene::on(&a, &b);
    let listener = scene.serve_with(IN_B, &[LISTEN]);
    let kube = Kube::stock(&[listener.etcd_url()], &[]).await.unwrap();
    is_served(&kube).await;
    for (name, writer, reader) in [("ours", &kube, &direct), ("theirs", &direct, &kube)] {
        let created = writer.send("POST", WIDGET_LIST, &WIDGETS.object(name, json!({})));
        assert_eq!(reader.get(&format!("{WIDGET_LIST}/{name}")), created);
    }
    needs_consent(&listener, "move widgets.example.com");
    drop(direct);
    // A replica that has never seen the direct one need not wait for it to count as dead.
    let leases = "/registry/leases/kube-system/apiserver-";
    let renewed = async || {
        let options = Some(GetOptions::new().with_prefix());
        a.client().get(leases, options).await.unwrap().kvs().iter().map(|it| it.mod_revision()).min()
    };
    let before = renewed().await;
    eventually("the lease that both had is renewed", async || (renewed().await > before).then_some(())).await;
    let mover = scene.serve(IN_B);
    mover.run("move widgets.example.com").success();
    kube.send("POST", WIDGET_LIST, &WIDGETS.object("moved", json!({})));
    assert_eq!(b.names(KEYS).await, ["moved", "ours", "theirs"]);

    // Out.
    assert_obstacles(
        &plan(&scene, IN_B),
        &["widgets.example.com has an old copy", "widgets.example.com is in cluster b"],
    );
    mover.reload("").await;
    mover.run("move --all").success();
    mover.run("move --all --cleanup").success();
    let last = kube.send("POST", WIDGET_LIST, &WIDGETS.object("back", json!({})));
    let shown = last["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    drop((kube, listener, mover));
    assert!(shown.parse::<i64>().unwrap() > a.revision().await);
    let bump = plan(&scene, "")["clusters"][0]["bumpRevision"].to_string();
    EtcdSnapshot::take(&a.etcd).await.restore_with(&mut a.etcd, &["--bump-revision", &bump, "--mark-compacted"]);
    let kube = Kube::stock(&[a.url()], &[]).await.unwrap();
    is_served(&kube).await;
    assert_eq!(names(kube.get(WIDGET_LIST)["items"].as_array().unwrap()), ["back", "moved", "ours", "theirs"]);
    let (_, events) = kube.request("GET", &format!("{WIDGET_LIST}?watch&resourceVersion={shown}&timeoutSeconds=5"), "");
    assert!(events.contains(r#""code":410"#), "{events:?}");
    scene.setup("").run(&["placement", "forget", "a", "--force", "--share-with-kube-apiserver"]).success();
    assert!(a.names("/registry/_stowage/").await.is_empty());
}
