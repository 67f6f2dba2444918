//! This build after, beside and before the last release, whose real binary `scripts/tools` builds.

use std::fs;

use api::EventType::Added;

use crate::placement::scene::*;
use crate::registrations::{FLUNDERS, register, registration};
use crate::stored_crds::CRDS;
use crate::support::proxy::Proxy;
use crate::support::*;

const STORED: Kind = Kind { group: "stored.io", ..WIDGETS };

struct Build(std::path::PathBuf);

impl Build {
    /// The last release, and this one.
    fn both() -> Option<(Self, Self)> {
        Some((Self(programs::released()?), Self(env!("CARGO_BIN_EXE_stowage").into())))
    }

    fn serve(&self, scene: &Scene, rules: &str) -> Server {
        scene.setup(rules).program(&self.0).start()
    }

    /// `words` are split at spaces.
    fn run(&self, server: &Server, words: &str) -> String {
        let words = Vec::from_iter(words.split(' ').chain(["--server", server.address()]));
        Setup::default().program(&self.0).run(&words).success()
    }

    /// Stores objects of a CRD from a file, of a stored one and of a registration, and moves the widgets to `b` if the
    /// rules say so. Gives the last server.
    async fn populate(&self, scene: &Scene, rules: &str) -> Server {
        let server = self.serve(scene, "");
        server.objects(CRDS).create(&STORED.crd()).await.unwrap();
        register(&server, registration(FLUNDERS, api::Scope::Namespaced)).await.unwrap();
        for kind in [WIDGETS, ZONES, STORED, FLUNDERS] {
            server.objects(kind).add("old", json!({"size": 1})).await;
        }
        drop(server);
        let server = self.serve(scene, rules);
        self.run(&server, "move widgets.example.com");
        server.objects(WIDGETS).add("young", json!({})).await;
        server
    }
}

async fn widgets(server: &Server) -> Vec<Value> {
    server.objects(WIDGETS).list().await.unwrap().items
}

/// What [`Build::populate`] stores, with its resource versions.
async fn everything(server: &Server) -> Vec<Value> {
    let mut objects = Vec::new();
    for kind in [CRDS, WIDGETS, ZONES, STORED, FLUNDERS] {
        objects.extend(server.objects(kind).list().await.unwrap().items);
    }
    objects
}

/// It has just these objects, and a client can go on with the versions that it has.
async fn assert_takes_over(server: &Server, objects: &[Value]) {
    assert_eq!(everything(server).await, objects);
    let mut young = server.objects(WIDGETS).get("young").await.unwrap();
    let mut watch = server.objects(WIDGETS).watch(version_of(&young)).await.unwrap();
    young["spec"]["size"] = json!(2);
    let updated = server.objects(WIDGETS).replace(&young).await.unwrap();
    assert_eq!(watch.expect(api::EventType::Modified, "young").await, updated);
}

#[tokio::test]
#[ignore = "needs the last release"]
async fn its_embedded_files_open_with_the_same_versions() {
    let Some((old, new)) = Build::both() else { return };
    for rules in ["", IN_B] {
        let scene = Scene::embedded();
        let objects = everything(&old.populate(&scene, rules).await).await;
        let reader = scene.serve_with(rules, &["--read-only"]);
        assert_eq!(everything(&reader).await, objects);
        drop(reader);
        let server = new.serve(&scene, rules);
        assert_takes_over(&server, &objects).await;
        assert_eq!(new.run(&server, "move --all --cleanup").contains("deleted 1 object"), rules == IN_B);
    }
}

#[tokio::test]
#[ignore = "needs the last release"]
async fn its_backups_restore_with_the_same_versions() {
    let Some((old, new)) = Build::both() else { return };
    for rules in ["", IN_B] {
        let scene = Scene::embedded();
        let backup = |cluster| scene.file_of(cluster).with_extension("backup").display().to_string();
        let server = old.populate(&scene, rules).await;
        let objects = everything(&server).await;
        for cluster in ["a", "b"] {
            old.run(&server, &format!("backup {} --cluster {cluster}", backup(cluster)));
        }
        drop(server);
        for cluster in ["a", "b"] {
            fs::remove_file(scene.file_of(cluster)).unwrap();
            scene.setup(rules).run(&["restore", &backup(cluster)]).success();
        }
        assert_eq!(everything(&new.serve(&scene, rules)).await, objects);
    }
}

#[tokio::test]
#[ignore = "needs etcd and the last release"]
async fn each_build_serves_what_the_other_has_left_in_etcd() {
    let Some((old, new)) = Build::both() else { return };
    for (first, second, rules) in [(&old, &new, ""), (&old, &new, IN_B), (&new, &old, "")] {
        let (a, b) = Direct::pair().await;
        let scene = Scene::on(&a, &b);
        let objects = everything(&first.populate(&scene, rules).await).await;
        let server = second.serve(&scene, rules);
        assert_takes_over(&server, &objects).await;
        assert_eq!(second.run(&server, "move --all --cleanup").contains("deleted 1 object"), rules == IN_B);
        let objects = everything(&server).await;
        drop(server);
        assert_eq!(everything(&first.serve(&scene, rules)).await, objects);
    }
}

/// It would show other versions, or what has expired since the cut.
async fn assert_refuses_widgets(release: &Server) {
    let widgets = release.objects(WIDGETS);
    widgets.list().await.refused("ServiceUnavailable").mentions("format 2");
    widgets.create(&WIDGETS.object("refused", json!({}))).await.refused("ServiceUnavailable");
}

#[tokio::test]
#[ignore = "needs etcd and the last release"]
async fn the_release_refuses_just_the_resource_that_this_build_has_moved_between_clusters() {
    let Some((old, new)) = Build::both() else { return };
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let zones = new.populate(&scene, IN_B).await.objects(ZONES).list().await.unwrap().items;
    let server = old.serve(&scene, IN_B);
    assert_refuses_widgets(&server).await;
    assert_eq!(server.objects(ZONES).list().await.unwrap().items, zones);
    assert_eq!(b.names(KEYS).await, ["old", "young"]);
}

#[tokio::test]
#[ignore = "needs etcd and the last release"]
async fn this_build_finishes_a_move_in_which_the_release_died() {
    let Some((old, new)) = Build::both() else { return };
    finish_moves(&old, &new, true).await;
}

#[tokio::test]
#[ignore = "needs etcd and the last release"]
async fn the_release_finishes_a_move_in_which_this_build_died_unless_that_had_frozen_the_fence() {
    let Some((old, new)) = Build::both() else { return };
    finish_moves(&new, &old, false).await;
}

async fn finish_moves(first: &Build, second: &Build, is_upgrade: bool) {
    for state in ["filling", "frozen", "left"] {
        let (a, b) = Direct::pair().await;
        let proxies = [&a, &b].map(|direct| Proxy::to(&direct.url()));
        let scene = Scene::embedded().with("a", &proxies[0].url()).with("b", &proxies[1].url());
        let mut object = first.serve(&scene, "").objects(WIDGETS).add("old", json!({})).await;
        let mover = first.serve(&scene, IN_B);
        let (direct, proxy) = if state == "filling" { (&b, &proxies[1]) } else { (&a, &proxies[0]) };
        proxy.lose_answers_after(format!(r#""state":"{state}""#).as_bytes());
        let call = api::admin_client::AdminClient::new(mover.channel()).r#move(moving()).await.unwrap();
        direct.await_fence(state).await;
        drop((mover, call));
        if !is_upgrade && state != "filling" {
            assert_refuses_widgets(&second.serve(&scene, IN_B)).await;
            assert_eq!(widgets(&first.serve(&scene, IN_B)).await, [object], "{state}");
            continue;
        }
        if state == "left" {
            let offset = a.json(FENCE).await["to"]["offset"].as_i64().unwrap();
            let version = offset + b.get(&key("old")).await.unwrap().mod_revision();
            object["metadata"]["resourceVersion"] = version.to_string().into();
        }

        let server = second.serve(&scene, IN_B);
        assert_eq!(widgets(&server).await, [object], "{state}");
        server.objects(WIDGETS).add("young", json!({})).await;
        second.run(&server, "move widgets.example.com");
        assert_eq!(b.names(KEYS).await, ["old", "young"], "{state}");
        if is_upgrade && state != "left" {
            assert_refuses_widgets(&first.serve(&scene, IN_B)).await;
        } else {
            assert_eq!(widgets(&first.serve(&scene, IN_B)).await, widgets(&server).await, "{state}");
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd and the last release"]
async fn an_embedded_file_opens_in_the_middle_of_a_move() {
    let Some((old, new)) = Build::both() else { return };
    let b = Direct::start().await;
    let proxy = Proxy::to(&b.url());
    let scene = Scene::embedded().with("b", &proxy.url());
    let object = old.serve(&scene, "").objects(WIDGETS).add("old", json!({})).await;
    let mover = old.serve(&scene, IN_B);
    proxy.lose_answers_after(key("old").as_bytes());
    let call = api::admin_client::AdminClient::new(mover.channel()).r#move(moving()).await.unwrap();
    eventually("the copy has begun", async || b.get(&key("old")).await).await;
    drop((mover, call));

    let server = new.serve(&scene, IN_B);
    assert_eq!(widgets(&server).await, [object]);
    assert!(new.run(&server, "move widgets.example.com").contains("moved 1 object"));
}

#[tokio::test]
#[ignore = "needs etcd and the last release"]
async fn both_builds_serve_side_by_side_until_this_one_moves_the_resource() {
    let Some((old, new)) = Build::both() else { return };
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    old.serve(&scene, "").objects(WIDGETS).add("old", json!({})).await;
    // They want the widgets in different places, so each has a move to make in turn.
    let servers = [old.serve(&scene, IN_B), new.serve(&scene, "")];
    let earlier = write_through_both(&servers, "before", 1).await.len();
    let before = servers[1].objects(WIDGETS).list().await.unwrap().resource_version;
    let mut watch = servers[1].objects(WIDGETS).watch(&before).await.unwrap();
    assert!(old.run(&servers[0], "move widgets.example.com").contains(": moved "));
    watch.next().await.refused("Expired");
    let expected = write_through_both(&servers, "after", earlier).await;
    assert!(expected.iter().all(|object| number_of(object) > number(&before)));
    assert_eq!(b.names(KEYS).await, names(&expected));

    assert!(new.run(&servers[1], "move widgets.example.com").contains(": moved "));
    assert_refuses_widgets(&servers[0]).await;
    assert_eq!(widgets(&servers[1]).await, expected);
    assert_eq!(a.names(KEYS).await, names(&expected));
}

/// Each server sees the other's write, and both then have the same widgets, which it gives.
async fn write_through_both(servers: &[Server; 2], stem: &str, earlier: usize) -> Vec<Value> {
    for (writer, reader) in [(0, 1), (1, 0)] {
        let (name, watched) = (format!("{stem}-{writer}"), servers[reader].objects(WIDGETS));
        let mut watch = watched.watch(&watched.list().await.unwrap().resource_version).await.unwrap();
        let added = servers[writer].objects(WIDGETS).add(&name, json!({})).await;
        assert_eq!(watch.expect(Added, &name).await, added);
    }
    let objects = widgets(&servers[0]).await;
    assert_eq!((objects.len(), &objects), (earlier + 2, &widgets(&servers[1]).await));
    objects
}

#[tokio::test]
#[ignore = "needs etcd, etcdutl and the last release"]
async fn the_release_serves_what_this_build_has_settled_after_a_restore() {
    let Some((old, new)) = Build::both() else { return };
    let (a, mut b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let snapshot = EtcdSnapshot::take(&b.etcd).await;
    drop(new.populate(&scene, IN_B).await);
    snapshot.restore(&mut b.etcd);
    let server = new.serve(&scene, IN_B);
    new.run(&server, "placement revert widgets.example.com");
    server.objects(WIDGETS).add("young", json!({})).await;
    let objects = everything(&server).await;
    drop(server);
    assert_takes_over(&old.serve(&scene, IN_B), &objects).await;
}
