//! Who needs a flag or consent beside whom.

use api::admin_client::AdminClient;

use super::*;
use crate::kube_apiserver::{CONSENT, SECRETS, SHARE, needs_consent, renew, secret};
use crate::registrations::register;

const MASTER_LEASE: &str = "/registry/masterleases/192.0.2.1";
const NOTES: &str = "/registry/_stowage/kube-apiservers/";

#[tokio::test]
#[ignore = "needs etcd"]
async fn no_replica_needs_consent_to_move_and_clean_up_even_its_leases() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let listener = scene.serve_with("", &[LISTEN]);
    let kube = Caller::of(&listener).await;
    let renew_all = async |round: u32| {
        kube.renew().await;
        kube.put(MASTER_LEASE, round).await;
        kube.put("/registry/leases/kube-system/apiserver-other", format!("k8s:enc:aescbc:v1:theirs:{round}")).await;
    };
    renew_all(0).await;
    kube.put(&key("w"), "bytes").await;

    let rules = in_b(&["widgets.example.com", "leases.coordination.k8s.io", "masterleases"]);
    scene.serve(&rules).run("move --all").success();
    assert_eq!((b.names(KEYS).await, b.names(MASTER_LEASE).await.len()), (vec!["w".to_owned()], 1));
    // By now no note has the values of the old copies.
    for round in 1..20 {
        renew_all(round).await;
    }
    scene.serve(&rules).run("move --all --cleanup").success();
    assert!(a.get(&key("w")).await.is_none() && a.get(LEASE).await.is_none());

    // Wherever the leases are, one that goes round us shows.
    a.put(LEASE, "k8s:enc:aescbc:v1:theirs:direct").await;
    needs_consent(&scene.serve(""), "move widgets.example.com");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn beside_a_direct_one_it_is_served_but_nothing_moves() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    scene.serve("").objects(ZONES).add("z", json!({})).await;
    scene.serve(&in_b(&["zones.example.org"])).run("move zones.example.org").success();
    a.plant("theirs").await;
    a.put("/registry/leases/kube-system/apiserver-direct", lease("apiserver-direct_1", 0)).await;

    let replica = scene.serve_with(IN_B, &[LISTEN]);
    let kube = Caller::of(&replica).await;
    kube.renew().await;
    let version = kube.put(&key("ours"), "bytes").await;
    assert_eq!(a.get(&key("ours")).await.unwrap().mod_revision(), version);
    assert_eq!(kube.count(KEYS).await, 2);
    needs_consent(&replica, "move widgets.example.com");
    needs_consent(&replica, &format!("move widgets.example.com {CONSENT}"));
    needs_consent(&replica, "move zones.example.org --cleanup");
    replica.widgets().create(&WIDGETS.object("w", json!({}))).await.refused("MethodNotAllowed").mentions(SHARE);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_empty_resource_is_placed_where_a_direct_one_has_it() {
    let (a, b) = Direct::pair().await;
    renew(&a).await;
    let flag = format!("--etcd-servers-overrides=/events#{}", b.url());
    let rules = in_b(&["secrets", "ranges", "*.example.com", "*.unknown.io"]);
    let replica = Scene::on(&a, &b).serve_with(&rules, &[LISTEN, &flag]);
    let kube = Caller::of(&replica).await;
    for (directory, etcd) in
        [("secrets", &a), ("ranges", &a), ("example.com/widgets", &a), ("unknown.io/things", &a), ("events", &b)]
    {
        let directory = format!("/registry/{directory}/");
        assert_eq!(kube.count(&directory).await, 0);
        etcd.put(&format!("{directory}default/theirs"), "bytes").await;
        kube.put(&format!("{directory}default/ours"), "bytes").await;
        assert_eq!((kube.count(&directory).await, etcd.names(&directory).await.len()), (2, 2), "{directory}");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn one_that_has_been_switched_over_stops_blocking_moves() {
    let a = Direct::start().await;
    a.plant("w").await;
    a.put(LEASE, lease("apiserver-abc_1", 52)).await;
    let replica = Scene::embedded().with("a", &a.url()).serve_with(IN_B, &[LISTEN]);
    needs_consent(&replica, "move widgets.example.com");
    let kube = Caller::of(&replica).await;
    let moved = async || {
        kube.renew().await;
        (replica.run("move widgets.example.com").code == Some(0)).then_some(())
    };
    eventually("it counts as one that comes through us", moved).await;
}

async fn assert_own_writes_are_refused(replica: &Replica) {
    let mut size = 0;
    let patch = async || {
        size += 1;
        replica.widgets().patch("w", json!({"spec": {"size": size}})).await.err()
    };
    let refusal = eventually("it is noticed", patch).await;
    Err::<(), _>(refusal).refused("MethodNotAllowed").mentions(SHARE).mentions("through stowage");
    replica.widgets().delete("w").await.refused("MethodNotAllowed");
    replica.objects(ZONES).create(&ZONES.object("z", json!({}))).await.refused("MethodNotAllowed");
    let compact = api::CompactRequest { resource: WIDGETS.resource(), resource_version: "2".into() };
    AdminClient::new(replica.channel()).compact(compact).await.refused("MethodNotAllowed").mentions(SHARE);
    let registration = api::RegisterResourceRequest {
        resource: "things.example.net".into(),
        kind: "Thing".into(),
        scope: api::Scope::Namespaced.into(),
        ..Default::default()
    };
    register(replica, registration).await.refused("MethodNotAllowed").mentions(SHARE);
    assert_eq!(names(&replica.items().await), ["w"]);
}

#[tokio::test]
async fn our_own_api_needs_the_flag_on_embedded_files() {
    let scene = Scene::embedded();
    let replica = scene.serve_with(IN_B, &[LISTEN]);
    replica.add(&["w"]).await;
    Caller::of(&replica).await.renew().await;
    assert_own_writes_are_refused(&replica).await;
    drop(replica);

    let replica = scene.serve_with(IN_B, &[SHARE]);
    replica.add(&["shared"]).await;
    replica.objects(SECRETS).create(&secret("s")).await.refused("MethodNotAllowed").mentions(CONSENT);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn our_own_api_needs_the_flag_on_a_replica_without_the_listener() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let (replica, listener) = (scene.serve(IN_B), scene.serve_with(IN_B, &[LISTEN]));
    replica.add(&["w"]).await;
    Caller::of(&listener).await.renew().await;
    assert_own_writes_are_refused(&replica).await;
    let forget = scene.setup(IN_B).run(&["placement", "forget", "b", "--force"]);
    assert!(forget.code == Some(1) && forget.stderr.contains(SHARE), "{forget:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_notes_of_servers_that_are_long_gone_are_deleted() {
    let a = Direct::start().await;
    let replica = Scene::embedded().with("a", &a.url()).serve_with("", &[LISTEN]);
    let kube = Caller::of(&replica).await;
    for number in 0..203 {
        kube.put(&format!("/registry/masterleases/{number:03}"), "").await;
    }
    kube.put("/registry/leases/kube-system/kube-scheduler", "").await;
    assert_eq!(a.names(NOTES).await, Vec::from_iter((3..203).map(|number| format!("{number:03}"))));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_direct_ones_cluster_is_left_for_it_to_compact() {
    let (a, b) = Direct::pair().await;
    let cluster = |name, etcd: &Direct| {
        format!("{{name: {name}, etcd: {{servers: [{:?}], compactionInterval: 50ms}}}}", etcd.url())
    };
    renew(&a).await;
    let rules = storage_configuration(&[cluster("a", &a), cluster("b", &b)], "default: {cluster: a}");
    let flag = format!("--etcd-servers-overrides=/events#{}", b.url());
    let server = Setup::default().config(&rules).arg(flag).etcd_api().start();
    let kube = Caller::of(&server).await;
    kube.put("/registry/pods/default/p", "bytes").await;
    kube.put("/registry/events/default/e", "bytes").await;
    let turns = async || b.get("compact_rev_key").await.filter(|key| key.version() > 5);
    eventually("the second cluster is compacted", turns).await;
    assert!(a.get("compact_rev_key").await.is_none());
}

/// `scripts/test-old-etcd` takes the other branch.
#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_warns_just_if_the_targets_progress_cannot_be_trusted() {
    let b = Direct::start().await;
    let status = b.client().status().await.unwrap();
    let version = Vec::from_iter(status.version().split('.').map_while(|it| it.parse::<u32>().ok()));
    let is_trusted = version >= vec![3, 5, 13] || (version[1] == 4 && version[2] >= 31);
    let scene = Scene::embedded().with("b", &b.url());
    scene.seed("", &["w"]).await;
    for (flags, expected) in [(&[][..], false), (&[LISTEN], !is_trusted)] {
        let finished = scene.serve_with(IN_B, flags).run("move widgets.example.com --dry-run");
        assert_eq!((finished.code, finished.stderr.contains("progress")), (Some(0), expected), "{finished:?}");
    }
}
