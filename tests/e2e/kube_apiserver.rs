//! Beside a kube-apiserver, of which these tests have only the leases. `interop` has a real one.

use api::admin_client::AdminClient;
use jiff::{SignedDuration, Timestamp};

use crate::placement::scene::*;
use crate::stored_crds::CRDS;
use crate::support::*;

pub const SHARE: &str = "--share-with-kube-apiserver";
pub const CONSENT: &str = "--despite-kube-apiserver";
pub const LEASE: &str = "/registry/leases/kube-system/apiserver-abc";
pub const SECRETS: Kind = Kind { plural: "secrets", group: "", kind: "Secret", versions: &["v1"], namespaced: true };

pub fn lease(holder: &str, seconds_ago: i64) -> Value {
    let renewed = (Timestamp::now() - SignedDuration::from_secs(seconds_ago)).strftime("%FT%T%.6fZ").to_string();
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "apiserver-abc"},
        "spec": {"holderIdentity": holder, "renewTime": renewed}})
}

pub async fn renew(etcd: &Direct) {
    etcd.put(LEASE, lease("apiserver-abc_1", 0)).await;
}

pub fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

/// Asserts that the command is refused for a kube-apiserver.
#[track_caller]
pub fn needs_consent(replica: &Replica, words: &str) {
    let finished = replica.run(words);
    assert!(finished.code == Some(1) && finished.stderr.contains(CONSENT), "{words}: {finished:?}");
}

async fn until_noticed(replica: &Replica) {
    let is_refused = async || replica.run("move widgets.example.com --dry-run").stderr.contains(CONSENT).then_some(());
    eventually("the kube-apiserver is noticed", is_refused).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn nothing_is_written_beside_a_live_one_and_everything_can_be_read() {
    for (key, value) in [
        (LEASE, lease("apiserver-abc_1", 5).to_string()),
        (LEASE, "k8s:enc:aescbc:v1:theirs:0123".into()),
        ("/registry/masterleases/192.0.2.1", String::new()),
    ] {
        let a = Direct::start().await;
        a.plant("theirs").await;
        a.put(key, value).await;
        let before = a.revision().await;
        let replica = Scene::embedded().with("a", &a.url()).serve_with("", &["--etcd-compaction-interval=50ms"]);
        assert_eq!(names(&replica.items().await), ["theirs"]);
        let widgets = replica.widgets();
        widgets.create(&WIDGETS.object("w", json!({}))).await.refused("MethodNotAllowed").mentions(SHARE).mentions(key);
        widgets.patch("theirs", json!({"spec": {"size": 2}})).await.refused("MethodNotAllowed");
        widgets.delete("theirs").await.refused("MethodNotAllowed");
        let compact = api::CompactRequest { resource: WIDGETS.resource(), resource_version: before.to_string() };
        AdminClient::new(replica.channel()).compact(compact).await.refused("MethodNotAllowed").mentions(SHARE);
        assert_eq!((names(&replica.items().await), a.revision().await), (vec!["theirs"], before));
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_lease_of_a_dead_one_or_of_another_program_stops_nothing() {
    let a = Direct::start().await;
    a.put(LEASE, lease("apiserver-abc_1", 600)).await;
    a.put("/registry/leases/kube-system/apiserver-proxy", lease("proxy-1", 0)).await;
    a.put("/registry/leases/kube-system/kube-scheduler", lease("scheduler", 0)).await;
    let replica = Scene::embedded().with("a", &a.url()).serve("");
    replica.add(&["w"]).await;

    // It comes back, with a clock that is far behind.
    a.put(LEASE, lease("apiserver-abc_2", 500)).await;
    let patch = async || replica.widgets().patch("w", json!({"spec": {"size": a.revision().await}})).await.err();
    Err::<(), _>(eventually("it is noticed", patch).await).refused("MethodNotAllowed").mentions(SHARE);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn writes_go_on_once_it_has_stopped_renewing() {
    let a = Direct::start().await;
    a.put(LEASE, lease("apiserver-abc_1", 52)).await;
    let widgets = Scene::embedded().with("a", &a.url()).serve("");
    let create = async || widgets.widgets().create(&WIDGETS.object("w", json!({}))).await;
    create().await.refused("MethodNotAllowed");
    eventually("it counts as dead", async || create().await.ok()).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_second_cluster_is_guarded_for_the_resources_that_it_can_keep_there() {
    let (a, b) = Direct::pair().await;
    let rules = "overrides: [{resource: widgets.example.com, cluster: b}, {resource: secrets, cluster: b}]";
    let replica = Scene::on(&a, &b).serve(rules);
    replica.add(&["1"]).await;
    replica.objects(SECRETS).create(&secret("s")).await.unwrap();
    renew(&a).await;
    let label = async || json!({"metadata": {"labels": {"at": b.revision().await.to_string()}}});
    let patch = async || replica.objects(SECRETS).patch("s", label().await).await.err();
    Err::<(), _>(eventually("it is noticed", patch).await).refused("MethodNotAllowed").mentions("in cluster a");
    replica.add(&["2"]).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_and_a_cleanup_each_need_their_own_consent() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed("", &["w"]).await;
    renew(&a).await;
    needs_consent(&scene.serve(IN_B), &format!("move widgets.example.com {CONSENT}"));

    let replica = scene.serve_with(IN_B, &[SHARE]);
    replica.add(&["shared"]).await;
    for words in ["move widgets.example.com", "move widgets.example.com --dry-run", "move --all"] {
        needs_consent(&replica, words);
    }
    assert_eq!(replica.place().await, pending_in("a"));
    replica.run(&format!("move widgets.example.com {CONSENT}")).success();
    renew(&a).await;
    for words in ["move widgets.example.com --cleanup", "move --all --cleanup"] {
        needs_consent(&replica, words);
    }
    assert_eq!(a.names(KEYS).await, ["shared", "w"]);
    replica.run(&format!("move widgets.example.com --cleanup {CONSENT}")).success();
    assert!(a.names(KEYS).await.is_empty());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_empty_resource_does_not_follow_an_override() {
    let a = Direct::start().await;
    renew(&a).await;
    let replica = Scene::embedded().with("a", &a.url()).serve_with("", &[SHARE]);
    replica.add(&["gone"]).await;
    replica.widgets().delete("gone").await.unwrap();
    replica.reload(IN_B).await;
    until_noticed(&replica).await;
    a.plant("theirs").await;
    replica.add(&["ours"]).await;
    assert_eq!(replica.place().await, pending_in("a"));
    assert_eq!(names(&replica.items().await), ["ours", "theirs"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_resource_that_was_never_written_does_not_get_a_second_store() {
    let a = Direct::start().await;
    renew(&a).await;
    let rules = "overrides: [{resource: '*.stored.io', cluster: b}, {resource: secrets, cluster: b}]";
    let replica = Scene::embedded().with("a", &a.url()).serve_with(rules, &[SHARE]);
    let stored = Kind { group: "stored.io", ..WIDGETS };
    replica.objects(CRDS).create(&stored.crd()).await.unwrap();
    replica.objects(stored).add("s", json!({})).await;
    assert_eq!(a.names("/registry/stored.io/").await, ["s"]);

    replica.objects(SECRETS).create(&secret("s")).await.refused("MethodNotAllowed").mentions(CONSENT);
    replica.run(&format!("move secrets {CONSENT}")).success();
    replica.objects(SECRETS).create(&secret("s")).await.unwrap();
    assert!(a.names("/registry/secrets/").await.is_empty());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_change_of_key_needs_its_own_consent() {
    let keys = |names: &[&str]| {
        let keys = Vec::from_iter(names.iter().map(|it| format!("{{name: {it}, secret: {}}}", it.repeat(8))));
        format!(
            "\n---\napiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
             resources: [{{resources: [widgets.example.com], providers: [{{aesgcm: {{keys: [{}]}}}}]}}]",
            keys.join(", ")
        )
    };
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed(&keys(&["old1"]), &["w"]).await;
    renew(&a).await;
    let replica = scene.serve_with(&keys(&["old1"]), &[SHARE]);
    replica.add(&["same-key"]).await;
    replica.run("rewrite widgets.example.com").success();

    replica.reload(&keys(&["new2", "old1"])).await;
    replica.widgets().create(&WIDGETS.object("x", json!({}))).await.refused("MethodNotAllowed").mentions(CONSENT);
    needs_consent(&replica, "rewrite widgets.example.com");
    assert!(a.get(&key("w")).await.unwrap().value().starts_with(b"k8s:enc:aesgcm:v1:old1:"));
    replica.run(&format!("rewrite widgets.example.com {CONSENT}")).success();
    assert!(a.get(&key("w")).await.unwrap().value().starts_with(b"k8s:enc:aesgcm:v1:new2:"));
    scene.serve_with(&keys(&["new2", "old1"]), &[SHARE]).add(&["x"]).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn only_a_cluster_that_keeps_our_objects_is_compacted() {
    let (a, b) = Direct::pair().await;
    for round in 0..3 {
        a.put("/tenant/key", round).await;
    }
    let cluster = |name, etcd: &Direct| {
        format!("{{name: {name}, etcd: {{servers: [{:?}], compactionInterval: 50ms}}}}", etcd.url())
    };
    let rules = "default: {cluster: a}\noverrides: [{resource: widgets.example.com, cluster: b}]";
    let server = Setup::default().config(&storage_configuration(&[cluster("a", &a), cluster("b", &b)], rules));
    let server = server.test_kinds().start();
    server.objects(WIDGETS).add("w", json!({})).await;
    let turns = async || b.get("compact_rev_key").await.filter(|key| key.version() > 5);
    eventually("the cluster of the widgets is compacted", turns).await;

    let compact = api::CompactRequest { resource: ZONES.resource(), resource_version: "3".into() };
    AdminClient::new(server.channel()).compact(compact).await.refused("MethodNotAllowed").mentions("no objects");
    assert!(a.get("compact_rev_key").await.is_none());
    let first = a.client().get("/tenant/key", Some(etcd_client::GetOptions::new().with_revision(2))).await.unwrap();
    assert_eq!(first.kvs()[0].value(), b"0");
}

fn encrypting_widgets(provider: &str) -> String {
    format!(
        "\n---\napiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
         resources: [{{resources: [widgets.example.com], providers: [{provider}]}}]"
    )
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_under_the_same_name_proves_nothing_unless_our_writing_key_decrypts_it() {
    let [theirs, ours] =
        ["aaaa", "bbbb"].map(|it| format!("{{aescbc: {{keys: [{{name: k, secret: {}}}]}}}}", it.repeat(8)));
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed(&encrypting_widgets(&theirs), &["w"]).await;
    renew(&a).await;
    for providers in [ours.clone(), format!("{ours}, {theirs}")] {
        let replica = scene.serve_with(&encrypting_widgets(&providers), &[SHARE]);
        replica.widgets().create(&WIDGETS.object("x", json!({}))).await.refused("MethodNotAllowed").mentions(CONSENT);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_first_object_in_plain_text_needs_consent_where_it_may_be_meant_to_be_encrypted() {
    for sign in ["/registry/secrets/zz/theirs", "/registry/leases/kube-system/apiserver-other"] {
        let a = Direct::start().await;
        renew(&a).await;
        let scene = Scene::embedded().with("a", &a.url());
        let replica = scene.serve_with("", &[SHARE]);
        replica.objects(SECRETS).create(&secret("s")).await.refused("MethodNotAllowed").mentions(CONSENT);
        replica.run(&format!("rewrite secrets {CONSENT}")).success();
        replica.objects(SECRETS).create(&secret("s")).await.unwrap();

        a.put(sign, "k8s:enc:aescbc:v1:theirs:0123").await;
        replica.widgets().create(&WIDGETS.object("w", json!({}))).await.refused("MethodNotAllowed").mentions(sign);
        replica.reload(&encrypting_widgets("{identity: {}}")).await;
        replica.add(&["w"]).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_change_of_media_type_needs_its_own_consent() {
    let a = Direct::start().await;
    a.plant("w").await;
    renew(&a).await;
    let rules = "default: {cluster: a, mediaType: application/cbor}";
    let replica = Scene::embedded().with("a", &a.url()).serve_with(rules, &[SHARE]);
    needs_consent(&replica, "rewrite widgets.example.com");
    assert!(a.get(&key("w")).await.unwrap().value().starts_with(b"{"));
    replica.run(&format!("rewrite widgets.example.com {CONSENT}")).success();
    assert!(!a.get(&key("w")).await.unwrap().value().starts_with(b"{"));
}
