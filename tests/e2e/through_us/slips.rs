//! An operator's ordinary mistakes, which must hide nothing from a kube-apiserver.

use super::{Caller, LISTEN, in_b, pending, placement};
use crate::kube_apiserver::{LEASE, lease};
use crate::placement::scene::*;

const SECRET: &str = "/registry/secrets/default/a";

#[tokio::test]
async fn a_kube_apiserver_with_another_prefix_cannot_start() {
    let replica = Scene::embedded().serve_with("", &[LISTEN]);
    let kube = Caller::of(&replica).await;
    for key in ["/kubernetes.io/ranges/serviceips", "/a/b/c/d/masterleases/10.0.0.1"] {
        let errors = [kube.0.clone().get(key, None).await.err(), kube.0.clone().put(key, "", None).await.err()];
        assert!(
            errors.iter().all(|it| it.as_ref().is_some_and(|it| it.to_string().contains("--etcd-prefix"))),
            "{errors:?}"
        );
    }
    kube.put("/another/program", "x").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_replica_with_another_prefix_does_not_go_round_the_placements() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    Caller::of(&scene.serve_with(&in_b(&["secrets"]), &[LISTEN])).await.put(SECRET, "x").await;
    let mistyped = scene.without("b").serve_with("default: {cluster: a, prefix: /registy}", &[LISTEN]);
    let mut kube = Caller::of(&mistyped).await.0;
    for key in [SECRET, "/registry/_stowage/placements/secrets"] {
        for error in [kube.get(key, None).await.err(), kube.put(key, "y", None).await.err()] {
            assert!(error.as_ref().is_some_and(|it| it.to_string().contains("has placements")), "{key}: {error:?}");
        }
    }
}

#[tokio::test]
async fn a_start_without_the_cluster_of_many_resources_is_refused() {
    let scene = Scene::embedded();
    let replica = scene.serve_with(&in_b(&["*.many.io"]), &[LISTEN]);
    let kube = Caller::of(&replica).await;
    futures::future::join_all((0..70).map(async |index| kube.put(&format!("/registry/many.io/r{index}/a"), "x").await))
        .await;
    kube.put(&key("w"), "x").await;
    replica.reload(&in_b(&["*.many.io", "widgets.example.com"])).await;
    replica.move_widgets().await;
    drop(replica);
    let refusal = scene.without("b").setup("").arg(LISTEN).fail_to_start();
    assert!(refusal.stderr.contains("the configuration lacks that cluster"), "{refusal:?}");
}

#[tokio::test]
async fn a_resource_is_not_moved_to_keys_that_its_kube_apiserver_cannot_reach() {
    let replica = Scene::embedded().serve_with("", &[LISTEN]);
    let kube = Caller::of(&replica).await;
    kube.renew().await;
    let version = kube.put(SECRET, "x").await;
    replica.reload("overrides: [{resource: secrets, prefix: /other}]").await;
    let refusal = replica.run("move secrets");
    assert!(refusal.code == Some(1) && refusal.stderr.contains("would not find it there"), "{refusal:?}");
    replica.reload("").await;
    assert_eq!(kube.get(SECRET).await.unwrap().mod_revision(), version);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn leftovers_in_a_new_cluster_are_not_handed_to_it_unasked() {
    let b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve_with("", &[LISTEN]);
    let kube = Caller::of(&replica).await;
    kube.renew().await;
    assert_eq!(kube.count("/registry/pods/").await, 0);
    b.put("/registry/pods/old/ghost", "x").await;
    replica.reload(&in_b(&["pods"])).await;
    replica.await_pending_moves(1).await;
    assert_eq!((kube.count("/registry/pods/").await, placement(&replica, "pods")), (0, pending("a")));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_direct_server_is_noticed_although_one_that_comes_through_us_overwrites_its_lease() {
    let (a, b) = Direct::pair().await;
    a.put(LEASE, lease("apiserver-abc_direct", 0)).await;
    let replica = Scene::on(&a, &b).serve_with(&in_b(&["pods"]), &[LISTEN]);
    let kube = Caller::of(&replica).await;
    kube.renew().await;
    kube.put("/registry/pods/default/a", "x").await;
    assert!(a.get("/registry/pods/default/a").await.is_some());
}
