//! An installation remembers that it has had a policy.

use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

on_every_backend!(a_start_without_the_policy_serves_only_unix_sockets_until_it_is_forgotten);

/// What outlives its servers.
struct Installation {
    directory: TempDir,
    clusters: Vec<String>,
}

impl Installation {
    fn on(backends: &[&Backend]) -> Self {
        let directory = TempDir::new().unwrap();
        let cluster = |(name, backend): (&str, &&Backend)| match backend {
            Backend::Embedded => format!("{{name: {name}, embedded: {{path: {:?}}}}}", directory.path().join(name)),
            backend => backend.cluster(name),
        };
        Self { clusters: ["a", "b"].into_iter().zip(backends).map(cluster).collect(), directory }
    }

    fn without_policy(&self, default: &str) -> Setup {
        let rules = format!("default: {{cluster: {default}}}");
        Setup::default().config(&storage_configuration(&self.clusters, &rules)).test_kinds()
    }

    fn with_policy(&self) -> Setup {
        self.without_policy("a").open_policy()
    }
}

async fn is_ready(server: &Server) -> bool {
    let answer = HealthClient::new(server.channel()).check(HealthCheckRequest::default()).await;
    answer.unwrap().get_ref().status() == ServingStatus::Serving
}

async fn assert_closed(server: &Server) {
    server.objects(WIDGETS).list().await.refused("Forbidden").mentions("stowage forget-policy");
    assert!(!is_ready(server).await);
}

async fn a_start_without_the_policy_serves_only_unix_sockets_until_it_is_forgotten(backend: &Backend) {
    let installation = Installation::on(&[backend]);
    let object = installation.with_policy().start().objects(WIDGETS).add("w", json!({})).await;
    let socket = format!("unix:{}/socket", installation.directory.path().display());
    for flag in ["--watch-cache", "--allow-unauthenticated", "--read-only"] {
        let server = installation.without_policy("a").arg(flag).arg("--listen").arg(&socket).start();
        assert_closed(&server).await;
        let channel = Endpoint::from_shared(socket.clone()).unwrap().connect_lazy();
        assert_eq!(Objects::new(StorageClient::new(channel), WIDGETS).get("w").await.unwrap(), object);
    }
    assert_eq!(installation.with_policy().run(&["forget-policy"]).code, Some(1));
    for said in ["no longer needs", "has no record"] {
        assert!(installation.without_policy("a").run(&["forget-policy"]).success().contains(said));
    }
    let server = installation.without_policy("a").start();
    assert_eq!(server.objects(WIDGETS).get("w").await.unwrap(), object);
    assert!(is_ready(&server).await);
}

#[tokio::test]
async fn a_new_default_cluster_does_not_forget_the_policy() {
    let mut installation = Installation::on(&[&Backend::Embedded, &Backend::Embedded]);
    for _ in 0..2 {
        drop(installation.with_policy().start());
        assert_closed(&installation.without_policy("b").arg("--read-only").start()).await;
        installation.without_policy("b").run(&["forget-policy"]).success();
        installation.without_policy("b").start().objects(WIDGETS).list().await.unwrap();
    }
    drop(installation.with_policy().start());
    assert_closed(&installation.without_policy("b").start()).await;
    installation.clusters.remove(0);
    assert_closed(&installation.without_policy("b").start()).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_running_replica_follows_the_record() {
    let backend = Backend::Etcd(Etcd::start());
    let installation = Installation::on(&[&backend]);
    let open = installation.without_policy("a").start();
    drop(installation.with_policy().arg("--read-only").start());
    let mut watch = open.objects(WIDGETS).watch("").await.unwrap();

    let guarded = installation.with_policy().start();
    watch.next().await.map(drop).refused("Forbidden");
    assert_closed(&open).await;
    drop(guarded);
    installation.without_policy("a").run(&["forget-policy"]).success();
    eventually("it is open again", async || open.objects(WIDGETS).list().await.ok()).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_record_is_written_late_and_nothing_opens_while_it_cannot_be_read() {
    let mut etcd = Etcd::stopped();
    let directory = TempDir::new().unwrap();
    let installation = Installation { directory, clusters: vec![etcd_cluster("a", &etcd)] };
    let (guarded, open) = (installation.with_policy().start(), installation.without_policy("a").start());
    discover(guarded.channel(), &[]).await.unwrap();
    open.objects(WIDGETS).list().await.refused("ServiceUnavailable").mentions("AuthorizationPolicy");
    open.catalog().list_backends(api::ListBackendsRequest {}).await.unwrap();
    etcd.restart(0);
    logged(&open, "stowage forget-policy", 1).await;
    assert_closed(&open).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_copy_of_the_record_keeps_a_cluster_closed_while_the_default_is_down() {
    let (mut a, b) = (Etcd::start(), Etcd::start());
    let rules = "default: {cluster: a}\noverrides: [{resource: widgets.example.com, cluster: b}]";
    let configuration = storage_configuration(&[etcd_cluster("a", &a), etcd_cluster("b", &b)], rules);
    let setup = || Setup::default().config(&configuration).test_kinds();
    let guarded = setup().open_policy().start();
    guarded.objects(WIDGETS).add("w", json!({})).await;
    let mut direct = etcd_client::Client::connect(b.urls(), None).await.unwrap();
    let copy = async || direct.get("/registry/_stowage/access/policy", None).await.unwrap().take_kvs().pop();
    eventually("the record is copied", copy).await;
    a.kill(0);
    let open = setup().start();
    logged(&open, "stowage forget-policy", 1).await;
    open.objects(WIDGETS).list().await.refused("Forbidden");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_data_directory_keeps_the_record_that_the_cluster_refuses() {
    let a = crate::placement::scene::Direct::start().await;
    for flag in ["--read-only", "--watch-cache"] {
        let clusters = [etcd_cluster("a", &a.etcd)];
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("policy.yaml");
        let policy = "apiVersion: server.stowage.dev/v1\nkind: AuthorizationPolicy\nmetadata: {name: open}\n\
                      rules: [{identities: [anonymous], verbs: ['*'], resources: ['*'], namespaces: ['*']}]";
        let setup = || Setup::default().config(&storage_configuration(&clusters, "")).test_kinds();
        if flag != "--read-only" {
            a.put("/registry/masterleases/192.0.2.1", "").await;
        }
        std::fs::write(&file, policy).unwrap();
        let guarded = setup().arg(flag).arg("-c").arg(&file).start();
        std::fs::write(&file, "# none").unwrap();
        let server = guarded.crash_and_restart();
        assert_closed(&server).await;
        assert!(a.names("/registry/_stowage/access/").await.is_empty());
        let said = setup().arg("--data-dir").arg(server.setup().data_dir()).run(&["forget-policy"]).success();
        assert!(said.contains("no longer needs"), "{said}");
        eventually("it is open again", async || server.objects(WIDGETS).list().await.ok()).await;

        let homeless = setup().arg(flag).open_policy();
        std::fs::write(homeless.data_dir(), "a file").unwrap();
        logged(&homeless.start(), "can record that there is an AuthorizationPolicy", 1).await;
    }
}
