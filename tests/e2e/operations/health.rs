//! gRPC health, `/livez` and `/readyz`.

use ServingStatus::{NotServing, ServiceUnknown, Serving};

use super::*;

#[tokio::test]
async fn each_check_has_a_path_and_a_line() {
    let server = with_admin(Backend::Embedded.setup("")).start();
    for service in ["", "stowage.v1.Storage", "stowage.v1.Catalog", "stowage.v1.Admin", "cluster/main"] {
        await_line(&server, "/readyz?verbose", "[+]cluster/main ok").await;
        eventually(service, async || (check(&server, service).await == Ok(Serving)).then_some(())).await;
    }
    for service in ["main", "cluster/", "cluster/other"] {
        assert_eq!(check(&server, service).await, Err(Code::NotFound));
    }
    for (path, expected) in [
        ("/livez", "ok\n"),
        ("/livez/ping", "ok\n"),
        ("/livez?verbose", "[+]ping ok\nlivez check passed\n"),
        ("/readyz", "ok\n"),
        ("/readyz/shutdown", "ok\n"),
        ("/readyz/cluster/main", "ok\n"),
        (
            "/readyz?verbose=1&exclude=shutdown",
            "[+]ping ok\n[+]definitions ok\n[+]shutdown excluded: ok\n[+]cluster/main ok\nreadyz check passed\n",
        ),
    ] {
        assert_eq!(http(&server, path), (200, expected.to_owned()), "{path}");
    }
    for path in ["/", "/readyz/cluster/other", "/livez/shutdown"] {
        assert_eq!(http(&server, path).0, 404, "{path}");
    }
}

#[tokio::test]
async fn list_gives_every_name_that_check_knows() {
    #[derive(prost::Message)]
    struct Listed {
        #[prost(btree_map = "string, message", tag = 1)]
        statuses: std::collections::BTreeMap<String, tonic_health::pb::HealthCheckResponse>,
    }
    let server = Backend::Embedded.serve();
    eventually("it serves", async || (check(&server, "").await == Ok(Serving)).then_some(())).await;
    let (mut grpc, path) = (tonic::client::Grpc::new(server.channel()), "/grpc.health.v1.Health/List".parse().unwrap());
    grpc.ready().await.unwrap();
    let listed: Listed =
        grpc.unary(tonic::Request::new(()), path, tonic_prost::ProstCodec::default()).await.unwrap().into_inner();
    for name in ["", "stowage.v1.Storage", "stowage.v1.Admin", "cluster/main"] {
        assert_eq!(listed.statuses[name].status(), Serving, "{name}");
    }
}

#[tokio::test]
async fn the_health_of_clusters_follows_reloads() {
    let directory = tempfile::TempDir::new().unwrap();
    let file = directory.path().join("storage.yaml");
    let write = |rules: &str| {
        let clusters = ["main", "late"].map(|name| format!("{{name: {name}, embedded: {{}}}}"));
        std::fs::write(&file, storage_configuration(&clusters, &format!("default: {{cluster: main}}\n{rules}")))
            .unwrap();
    };
    write("");
    let server = Setup::default().arg("-c").arg(&file).test_kinds().start();
    let mut late = Statuses::of(&server, "cluster/late").await;
    assert_eq!(late.next().await, Ok(ServiceUnknown));
    for (rules, status) in
        [("overrides: [{resource: gadgets.example.com, cluster: late}]", Serving), ("", ServiceUnknown)]
    {
        write(rules);
        server.signal("HUP");
        assert_eq!(late.next().await, Ok(status));
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_is_not_ready_until_it_has_reached_its_default_cluster() {
    let mut etcd = Etcd::stopped();
    let policy = "apiVersion: server.stowage.dev/v1\nkind: AuthorizationPolicy\nmetadata: {name: none}\nrules: []";
    let clusters = [etcd_cluster("main", &etcd)];
    let server = with_admin(Setup::default().config(&storage_configuration(&clusters, ""))).config(policy).start();
    await_line(&server, "/readyz/definitions", "definitions failed: this server has never reached its default cluster")
        .await;
    assert_eq!([http(&server, "/livez").0, http(&server, "/readyz").0], [200, 503]);
    let mut statuses = Statuses::of(&server, "").await;
    assert_eq!(statuses.next().await, Ok(NotServing));
    etcd.restart(0);
    assert_eq!(statuses.next().await, Ok(Serving));
    assert_eq!(http(&server, "/readyz").0, 200);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_default_cluster_that_goes_down_or_freezes_leaves_the_server_in_service() {
    let mut etcd = Etcd::start();
    let clusters = [etcd_cluster("main", &etcd), "{name: local, embedded: {}}".to_owned()];
    let rules = "default: {cluster: main}\noverrides: [{resource: widgets.example.com, cluster: local}]";
    let server = with_admin(Setup::default().config(&storage_configuration(&clusters, rules))).test_kinds().start();
    server.objects(WIDGETS).add("placed", json!({})).await;
    await_line(&server, "/readyz", "ok").await;
    etcd.kill(0);
    let assert_only_main_is_down = async || {
        await_line(&server, "/metrics", r#"stowage_cluster_up{cluster="main"} 0"#).await;
        await_line(&server, "/readyz?verbose", "readyz check passed").await;
        await_line(&server, "/readyz?verbose", "[-]cluster/main failed: see /readyz/cluster/main").await;
        let (code, why) = http(&server, "/readyz/cluster/main");
        assert!(code == 503 && !why.contains("127.0.0.1"), "{why}");
        eventually("the cause", async || server.log().contains("main is down: http://127.0.0.1").then_some(())).await;
        for (service, status) in [("", Serving), ("cluster/local", Serving), ("cluster/main", NotServing)] {
            assert_eq!(check(&server, service).await, Ok(status), "{service}");
        }
        server.objects(WIDGETS).patch("placed", json!({"spec": {"size": rand::random::<u32>()}})).await.unwrap();
    };
    assert_only_main_is_down().await;

    let mut main = Statuses::of(&server, "cluster/main").await;
    assert_eq!(main.next().await, Ok(NotServing));
    etcd.restart(0);
    assert_eq!(main.next().await, Ok(Serving));
    etcd.freeze(0);
    assert_eq!(main.next().await, Ok(NotServing));
    assert_only_main_is_down().await;
    etcd.thaw(0);
}
