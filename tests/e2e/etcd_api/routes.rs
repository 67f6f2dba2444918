//! Which cluster a key is in, and whose revisions it has.

use super::*;

const THINGS: &str = "/registry/example.net/things/";

/// `things`, of which no CRD tells, is in the second cluster.
pub fn routed(default: &Etcd, second: &Etcd) -> Setup {
    let clusters = [etcd_cluster("a", default), etcd_cluster("b", second)];
    let rules = "default: {cluster: a}\noverrides: [{resource: things.example.net, cluster: b}]";
    Setup::default().config(&storage_configuration(&clusters, rules)).etcd_api()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_resource_has_the_revisions_of_its_own_cluster_and_fails_alone() {
    let (a, mut b) = (Etcd::start(), Etcd::start());
    let (in_a, in_b) = (Kv::at(&a.urls()[0]).await, Kv::at(&b.urls()[0]).await);
    for index in 0..50 {
        in_b.create(&format!("/other/{index}"), "1").await;
    }
    let server = routed(&a, &b).start();
    let (kv, thing) = (Kv::of(&server).await, format!("{THINGS}default/a"));
    let (of_pod, of_thing) = (kv.create(&pod("a"), "pod").await, kv.create(&thing, "thing").await);
    assert!(of_pod < 50 && of_thing > 50);
    assert_eq!(in_b.get(&thing).await.unwrap().value(), b"thing");
    assert!(in_a.get(&thing).await.is_none() && in_a.get(&pod("a")).await.is_some());
    assert!(kv.latest("/registry/example.net/things").await >= of_thing && kv.latest("/registry/pods").await < 50);

    kv.0.kv_client().compact(of_pod, None).await.unwrap();
    in_b.get_with("/other/0", GetOptions::new().with_revision(2)).await.unwrap();

    let (mut stream, _) = kv.watch(THINGS, from(of_thing + 1)).await;
    b.kill(0);
    assert_refused(stream.try_next().await, Code::Unavailable, "interrupted");
    assert_refused(kv.get_with(&thing, GetOptions::new()).await, Code::Unavailable, "cluster b");
    kv.create(&pod("b"), "pod").await;
    kv.latest("/registry/health").await;
    assert_eq!(kv.0.maintenance_client().status().await.unwrap().errors(), ["cluster b does not answer"]);
}

#[tokio::test]
async fn both_apis_show_the_same_objects_at_the_same_versions() {
    let server = Setup::default().test_kinds().etcd_api().start();
    let (kv, widgets, key) =
        (Kv::of(&server).await, server.objects(WIDGETS), "/registry/example.com/widgets/default/w");
    let added = widgets.add("w", json!({"size": 1})).await;
    let stored = kv.get(key).await.unwrap();
    assert_eq!(stored.mod_revision().to_string(), version_of(&added));
    let changed = stored.value_str().unwrap().replace(r#""size":1"#, r#""size":2"#);
    let revision = kv.write(key, stored.mod_revision(), Some(&changed)).await;
    let read = widgets.get("w").await.unwrap();
    assert_eq!((version_of(&read), &read["spec"]["size"]), (&*revision.to_string(), &json!(2)));
}

#[tokio::test]
async fn a_route_to_other_keys_is_refused() {
    let rules =
        "overrides: [{resource: pods, prefix: /elsewhere}, {resource: things.example.net, resourcePrefix: stuff}]";
    let server = Backend::Embedded.setup(rules).etcd_api().start();
    let kv = Kv::of(&server).await;
    for (directory, routed) in [(PODS, "/elsewhere/pods/"), (THINGS, "/registry/stuff/")] {
        assert_refused(kv.get_with(directory, under()).await, Code::FailedPrecondition, routed);
        assert_refused(kv.swap(&format!("{directory}a/b"), 0, Some("1")).await, Code::FailedPrecondition, routed);
    }
}
