//! What shows when etcd's user has too few permissions.

use etcd_client::{Client, ConnectOptions, Permission, RoleRevokePermissionOptions};

use super::*;

/// A server whose user may read and write only `/registry/`, and a client for etcd's root.
async fn confined(etcd: &Etcd) -> (Server, Client) {
    let mut root = Client::connect(etcd.urls(), None).await.unwrap();
    for user in ["root", "stowage"] {
        root.role_add(user).await.unwrap();
        root.user_add(user, user, None).await.unwrap();
        root.user_grant_role(user, user).await.unwrap();
    }
    root.role_grant_permission("stowage", Permission::read_write("/registry/").with_prefix()).await.unwrap();
    root.auth_enable().await.unwrap();
    let root = Client::connect(etcd.urls(), Some(ConnectOptions::new().with_user("root", "root"))).await.unwrap();

    let setup = with_admin(Setup::default()).arg(format!("--etcd-servers={}", etcd.urls()[0]));
    std::fs::write(setup.data_dir().with_file_name("login"), "stowage").unwrap();
    let flags = ["--etcd-username-file=login", "--etcd-password-file=login", "--etcd-compaction-interval=100ms"];
    (flags.into_iter().fold(setup, Setup::arg).start(), root)
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cluster_that_denies_the_prefix_is_down() {
    let etcd = Etcd::builder().flag("--bcrypt-cost=4").start();
    let (server, mut root) = confined(&etcd).await;
    await_line(&server, "/readyz/cluster/default", "ok").await;
    let prefix = RoleRevokePermissionOptions::new().with_prefix();
    root.role_revoke_permission("stowage", "/registry/", Some(prefix)).await.unwrap();
    await_line(&server, "/metrics", r#"stowage_cluster_up{cluster="default"} 0"#).await;
    let backends = server.catalog().list_backends(api::ListBackendsRequest {}).await.unwrap().into_inner().backends;
    assert!(!backends[0].healthy && format!("{backends:?}").contains("no permission"), "{backends:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_user_who_is_confined_to_the_prefix_gets_stats() {
    let etcd = Etcd::builder().flag("--bcrypt-cost=4").start();
    let (server, _) = confined(&etcd).await;
    let config_maps = server.objects(Kind { plural: "configmaps", group: "", kind: "ConfigMap", ..WIDGETS });
    config_maps.add("a", json!({})).await;
    assert_eq!(config_maps.stats().await.unwrap().object_count, 1);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_compaction_that_is_denied_is_counted() {
    let etcd = Etcd::builder().flag("--bcrypt-cost=4").start();
    let (server, _) = confined(&etcd).await;
    server.objects(Kind { plural: "configmaps", group: "", kind: "ConfigMap", ..WIDGETS }).add("a", json!({})).await;
    let series = r#"stowage_compaction_failures_total{cluster="default"}"#;
    eventually("a failure", async || sample(&http(&server, "/metrics").1, series).filter(|count| *count > 0.0)).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_user_who_may_read_only_some_resources_can_tell_that_no_move_is_pending() {
    let etcd = Etcd::builder().flag("--bcrypt-cost=4").start();
    let (server, mut root) = confined(&etcd).await;
    let crds = "/registry/apiextensions.k8s.io/";
    for keys in ["/registry/_stowage/", "/registry/secrets/", crds] {
        root.role_grant_permission("stowage", Permission::read_write(keys).with_prefix()).await.unwrap();
    }
    let prefix = RoleRevokePermissionOptions::new().with_prefix();
    root.role_revoke_permission("stowage", "/registry/", Some(prefix)).await.unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_stowage"));
    let output = Finished::run(command.args(["move", "--all", "--server", server.address()])).success();
    assert_eq!(output, "no move is pending\n");
}
