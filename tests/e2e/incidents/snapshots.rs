//! `--snapshot`: the commands that read a file, with no server.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::placement::scene::*;

on_every_backend!(a_backup_is_read_with_its_own_crds_and_the_given_keys);

const CRDS: Kind = Kind {
    plural: "customresourcedefinitions",
    group: "apiextensions.k8s.io",
    kind: "CustomResourceDefinition",
    namespaced: false,
    ..WIDGETS
};

/// A server whose CRD is stored, and the last state of its widget `a`.
async fn filled(setup: Setup) -> (Server, Value) {
    let server = setup.start();
    server.objects(CRDS).create(&WIDGETS.crd()).await.unwrap();
    let widgets = server.objects(WIDGETS);
    eventually("the CRD is served", async || widgets.list().await.ok()).await;
    widgets.add("a", json!({"word": "swordfish", "filler": "x".repeat(20_000)})).await;
    for index in 0..60 {
        widgets.add(&format!("w{index}"), json!({"filler": "y".repeat(500)})).await;
    }
    widgets.delete("w0").await.unwrap();
    let last = patch_as(&widgets, "editor", "a", json!({"spec": {"size": 2}})).await;
    (server, last)
}

async fn a_backup_is_read_with_its_own_crds_and_the_given_keys(backend: &Backend) {
    let (server, last) = filled(backend.setup("").config(&encryption(&["one"]))).await;
    let directory = TempDir::new().unwrap();
    let [file, keys] = ["saved", "keys.yaml"].map(|name| directory.path().join(name).display().to_string());
    run(&server, &format!("backup {file}")).success();
    drop(server);
    fs::write(&keys, encryption(&["one"])).unwrap();
    let bytes = fs::read(&file).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("swordfish"));

    offline(&format!("get widgets a --snapshot {file}")).fails("aesgcm");
    offline(&format!("get widgets --snapshot {file}")).fails("EncryptionConfiguration with -c");
    assert_eq!(
        json_of(offline(&format!("get widgets a --show-managed-fields -o json --snapshot {file} -c {keys}"))),
        last
    );
    assert_eq!(json_of(offline(&format!("top -o json --snapshot {file}")))[0]["objects"], 60);
    let versions = json_of(offline(&format!("history widgets a -o json --snapshot {file} -c {keys}")));
    assert_eq!(column(&versions, "/resourceVersion"), json!([version_of(&last)]));
    assert!(fs::read(&file).unwrap() == bytes);
    fs::write(&file, &bytes[..bytes.len() - 40]).unwrap();
    offline(&format!("get widgets --snapshot {file} -c {keys}")).fails(&file);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_snapshot_and_a_members_file_have_the_objects_and_their_history() {
    let mut etcd = Etcd::start();
    let (server, last) = filled(Setup::default().arg(format!("--etcd-servers={}", etcd.urls()[0]))).await;
    let (snapshot, member) = (EtcdSnapshot::take(&etcd).await, etcd.data_dir(0).join("member/snap/db"));
    let [listed, history] = ["get widgets", "history widgets a"].map(|words| ask(&server, words));
    offline(&format!("get widgets --snapshot {}", member.display())).fails("is in use by a server");
    drop(server);
    etcd.kill(0);

    for path in [snapshot.path(), &member] {
        let (file, bytes) = (path.display(), fs::read(path).unwrap());
        let read = |words: &str| {
            let finished = offline(&format!("{words} -o json --snapshot {file}"));
            assert_eq!(finished.stderr, "");
            json_of(finished)
        };
        assert_eq!((read("get widgets"), read("history widgets a")), (listed.clone(), history.clone()));
        assert_eq!(read(&format!("get widgets w0 --at {}", number_of(&last) - 2))["metadata"]["name"], "w0");
        assert_eq!(column(&read("top --by object --limit 1"), "/writer"), json!(["editor"]));
        let server = Setup::default().arg("--read-only").arg("--snapshot").arg(path).start();
        let widgets = server.objects(WIDGETS);
        assert_eq!(eventually("the CRD is served", async || widgets.get("a").await.ok()).await, last);
        widgets.delete("a").await.refused("MethodNotAllowed");
        assert!(fs::read(path).unwrap() == bytes);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_file_under_another_prefix_does_not_read_as_empty() {
    let etcd = Direct::start().await;
    etcd.plant("a").await;
    let snapshot = EtcdSnapshot::take(&etcd.etcd).await;
    offline(&format!("get configmaps -A --snapshot {} --etcd-prefix /other", snapshot.path().display()))
        .fails("no key under /other/, but such as /registry/");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_file_that_is_not_whole_is_refused_with_its_fault() {
    let (etcd, directory) = (Direct::start().await, TempDir::new().unwrap());
    etcd.plant("a").await;
    let whole = fs::read(EtcdSnapshot::take(&etcd.etcd).await.path()).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(8).position(|it| it == b"uid-of-a").unwrap()] ^= 1;
    let file = directory.path().join("file");
    for (bytes, why) in [
        (&whole[..whole.len() / 2], "is cut short"),
        (&whole[..whole.len() - 1], "it ends amid a page or a hash"),
        (&flipped, "its hash does not match"),
        (&[], "is neither a snapshot of etcd nor a backup"),
        (b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n", "is neither a snapshot of etcd nor a backup"),
    ] {
        fs::write(&file, bytes).unwrap();
        offline(&format!("get configmaps --snapshot {}", file.display())).fails(why);
    }
    offline(&format!("top --snapshot {}", directory.path().display())).fails("member/snap/db");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_snapshot_of_one_cluster_never_shows_anothers_resource_as_empty() {
    let (a, b) = Direct::pair().await;
    let replica = Scene::on(&a, &b).serve("");
    replica.add(&["old"]).await;
    replica.reload(IN_B).await;
    replica.move_widgets().await;
    replica.add(&["new"]).await;
    let read = |snapshot: &EtcdSnapshot| {
        let path = snapshot.path().to_str().unwrap();
        Setup::default().test_kinds().run(&["get", "widgets.example.com", "-o", "name", "--snapshot", path])
    };
    let (of_a, of_b) = (EtcdSnapshot::take(&a.etcd).await, EtcdSnapshot::take(&b.etcd).await);
    read(&of_a).fails("cluster");
    assert_eq!(read(&of_b).success(), "widget.example.com/new\nwidget.example.com/old\n");
    replica.widgets().delete("new").await.unwrap();
    let undelete = |from: &EtcdSnapshot| {
        run(&replica, &format!("undelete widgets.example.com new --snapshot {}", from.path().display()))
    };
    undelete(&of_a).fails("another cluster had it");
    undelete(&of_b).success();

    replica.objects(GADGETS).add("g", json!({})).await;
    let diff = |words: &str| run(&replica, &format!("diff {words} --snapshot {}", of_b.path().display()));
    diff("gadgets.example.com").fails("another cluster had it");
    diff("-A").fails("another cluster had it");
    diff("widgets.example.com -n slip").fails("nothing was compared");
    let with_one_crd = Setup::default().config(&WIDGETS.crd().to_string());
    let listed = with_one_crd.run(&["get", "widgets", "-o", "name", "--snapshot", of_b.path().to_str().unwrap()]);
    assert_eq!(listed.success(), "widget.example.com/new\nwidget.example.com/old\n");
}
