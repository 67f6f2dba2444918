//! A start whose configuration would hide what is stored.

use super::*;

const FILE: &str = "default.redb";

/// The data file of a server without a StorageConfiguration, and the widgets that are left in it.
async fn data_file(deleted: &[&str]) -> (Vec<u8>, Vec<Value>) {
    let server = Setup::default().test_kinds().start();
    let widgets = server.objects(WIDGETS);
    widgets.add("old", json!({})).await;
    for name in deleted {
        widgets.delete(name).await.unwrap();
    }
    let objects = widgets.list().await.unwrap().items;
    server.signal("KILL");
    (fs::read(server.setup().data_dir().join(FILE)).unwrap(), objects)
}

fn holding(file: &[u8]) -> Setup {
    let setup = Setup::default().test_kinds();
    fs::create_dir(setup.data_dir()).unwrap();
    fs::write(setup.data_dir().join(FILE), file).unwrap();
    setup
}

fn embedded(name: &str) -> String {
    format!("{{name: {name}, embedded: {{}}}}")
}

async fn widgets_of(setup: Setup) -> Vec<Value> {
    setup.start().objects(WIDGETS).list().await.unwrap().items
}

#[tokio::test]
async fn another_name_for_the_embedded_cluster_is_refused_until_the_old_one_is_declared() {
    let (file, objects) = data_file(&[]).await;
    let renamed = storage_configuration(&[embedded("main")], "");
    refused_start(&holding(&file).config(&renamed), FILE);
    refused_start(&holding(&file).config(&renamed).arg("--read-only"), FILE);
    let both = storage_configuration(&[embedded("main"), embedded("default")], "default: {cluster: main}");
    assert_eq!(widgets_of(holding(&file).config(&both)).await, objects);
}

#[tokio::test]
async fn a_file_without_objects_stops_no_start() {
    let (file, _) = data_file(&["old"]).await;
    assert!(widgets_of(holding(&file).config(&storage_configuration(&[embedded("main")], ""))).await.is_empty());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_servers_is_refused_until_the_objects_have_moved() {
    let ((file, objects), etcd) = (data_file(&[]).await, Direct::start().await);
    let flag = format!("--etcd-servers={}", etcd.url());
    refused_start(&holding(&file).arg(&flag), FILE);

    let both =
        storage_configuration(&[etcd_cluster("main", &etcd.etcd), embedded("default")], "default: {cluster: main}");
    let server = holding(&file).config(&both).start();
    assert_eq!(server.objects(WIDGETS).list().await.unwrap().items, objects);
    Setup::default().run(&["move", "--all", "--server", server.address()]).success();
    server.signal("KILL");
    let file = fs::read(server.setup().data_dir().join(FILE)).unwrap();
    assert_eq!(names(&widgets_of(holding(&file).arg(&flag)).await), ["old"], "an old copy stops no start");
}

#[tokio::test]
async fn another_default_prefix_is_refused_and_the_right_one_named() {
    let (file, objects) = data_file(&[]).await;
    let setup = holding(&file).arg("--etcd-prefix=/other");
    refused_start(&setup, "/registry");
    refused_start(&setup, "/registry");
    assert_eq!(widgets_of(holding(&fs::read(setup.data_dir().join(FILE)).unwrap())).await, objects);
}

#[tokio::test]
async fn a_file_of_no_bytes_is_refused_until_it_is_removed() {
    let setup = holding(&[]);
    for _ in 0..2 {
        refused_start(&setup, "0 bytes");
    }
    refused_start(&holding(&[]).arg("--read-only"), "0 bytes");
    fs::remove_file(setup.data_dir().join(FILE)).unwrap();
    assert!(widgets_of(setup).await.is_empty());
}

#[tokio::test]
async fn a_restart_gives_a_resource_another_scope_only_once_it_is_empty() {
    for namespaced in [true, false] {
        let (earlier, later) = (Kind { namespaced, ..WIDGETS }, Kind { namespaced: !namespaced, ..WIDGETS });
        let directory = tempfile::tempdir().unwrap();
        let cluster = [format!("{{name: main, embedded: {{path: {:?}}}}}", directory.path().join("main"))];
        let serve = |kind: Kind| {
            Setup::default().config(&storage_configuration(&cluster, "")).config(&kind.crd().to_string()).start()
        };
        let object = serve(earlier).objects(earlier).add("old", json!({})).await;

        let server = serve(later);
        let widgets = server.objects(later);
        widgets.list().await.refused("ServiceUnavailable").mentions("scope");
        widgets.get("old").await.refused("ServiceUnavailable");
        widgets.create(&later.object("early", json!({}))).await.refused("ServiceUnavailable");
        drop(server);

        serve(ZONES).objects(earlier).list().await.refused("NotFound");

        let server = serve(earlier);
        assert_eq!(server.objects(earlier).list().await.unwrap().items, [object]);
        server.objects(earlier).delete("old").await.unwrap();
        drop(server);
        serve(later).objects(later).add("young", json!({})).await;
    }
}
