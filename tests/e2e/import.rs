//! `stowage import`. See docs/how-to/import.md.

use std::process::{Command, Stdio};
use std::time::Duration;

use etcd_client::{Client, GetOptions, PutOptions};

use crate::placement::scene::*;
use crate::support::etcd::Port;
use crate::support::kube::{Kube, Running};
use crate::support::proxy::Proxy;
use crate::support::*;

on_every_backend!(ignore = "needs etcd"; every_key_arrives_with_its_ttl_and_a_higher_version, an_unfinished_import_serves_nothing);

fn import(setup: &Setup, url: &str, more: &[&str]) -> Finished {
    setup.run(&[&["import", "--data-dir=data", "--from", url], more].concat())
}

async fn all_under(url: &str, prefix: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut kv = Client::connect([url], None).await.unwrap().kv_client().max_decoding_message_size(usize::MAX);
    let mut found = kv.get(prefix, Some(GetOptions::new().with_prefix())).await.unwrap();
    found.take_kvs().into_iter().map(etcd_client::KeyValue::into_key_value).collect()
}

async fn every_key_arrives_with_its_ttl_and_a_higher_version(backend: &Backend) {
    let source = Direct::start().await;
    source.plant("kept").await;
    source.put("/bootstrap/abc", "of k3s").await;
    source.put("compact_rev_key", 1).await;
    for index in 0..150 {
        let size = if index % 50 == 0 { 1_400_000 } else { 10 };
        source.put(&format!("/registry/secrets/a/{index}"), index.to_string() + &"x".repeat(size)).await;
    }
    for (key, seconds) in [("/registry/events/a/short", 6), ("/registry/events/a/long", 3600)] {
        let lease = source.client().lease_grant(seconds, None).await.unwrap().id();
        source.client().put(key, "event", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    }
    let (before, setup) = (source.revision().await, backend.setup("").test_kinds().etcd_api());
    let said = import(&setup, &source.url(), &[]).success();
    assert!(said.contains("imported 154 keys, 2 of them with a TTL"), "{said}");
    import(&setup, &source.url(), &["--start-over"]).fails("is not empty");

    let server = setup.start();
    for prefix in ["/registry/secrets/", "/bootstrap/", KEYS] {
        assert!(all_under(&server.etcd_url(), prefix).await == all_under(&source.url(), prefix).await, "{prefix}");
    }
    assert_eq!(all_under(&server.etcd_url(), "compact_rev_key").await, []);
    let widgets = server.objects(WIDGETS);
    let kept = widgets.get("kept").await.unwrap();
    assert!(number_of(&kept) > before && number_of(&widgets.add("new", json!({})).await) > number_of(&kept));
    let empty = server.objects(ZONES).list().await.unwrap();
    assert!(empty.resource_version.parse::<i64>().unwrap() > before);
    let from_before = async { widgets.watch(&before.to_string()).await?.next().await };
    from_before.await.map(drop).refused("Expired");
    let events = async || Some(all_under(&server.etcd_url(), "/registry/events/").await).filter(|it| it.len() < 2);
    assert_eq!(eventually("an event expires", events).await, [(b"/registry/events/a/long".into(), b"event".into())]);
}

async fn an_unfinished_import_serves_nothing(backend: &Backend) {
    let source = Direct::start().await;
    for index in 0..100 {
        source.plant(&format!("w{index:02}")).await;
    }
    let (proxy, setup) = (Proxy::to(&source.url()), backend.setup("").test_kinds());
    // The request for the third page, by when the first is written.
    proxy.lose_answers_after(b"widgets/default/w47");
    let cut = std::thread::scope(|scope| {
        let importing = scope.spawn(|| import(&setup, &proxy.url(), &[]));
        while !proxy.has_met_trigger() && !importing.is_finished() {
            std::thread::sleep(Duration::from_millis(20));
        }
        proxy.cut();
        importing.join().unwrap()
    });
    cut.fails("--start-over");

    let server = setup.start();
    server.objects(WIDGETS).list().await.refused("ServiceUnavailable").mentions("has not finished");
    let setup = server.into_setup();
    import(&setup, &source.url(), &[]).fails("has not finished");
    source.delete(&key("w00")).await;
    import(&setup, &source.url(), &["--start-over"]).success();
    let items = setup.start().objects(WIDGETS).list().await.unwrap().items;
    assert_eq!((items.len(), name_of(&items[0])), (99, "w01"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_source_that_would_give_a_wrong_copy_is_refused() {
    let (source, setup) = (Direct::start().await, Backend::Embedded.setup(""));
    source.put("/kubernetes.io/secrets/a/b", "x").await;
    import(&setup, &source.url(), &[]).fails("--etcd-prefix");
    import(&setup, &Port::claim().url("http"), &[]).fails("refused");
    import(&setup, "http://me:hunter2@127.0.0.1:1", &[]).fails("cannot hold a user");
    source.plant("a").await;
    import(&setup, &source.url(), &["--cluster=other"]).fails("there are: main");
    import(&setup, &source.url(), &["--from-prefix=/kubernetes.io"]).fails("not among");
    source.put(RECORD, "{}").await;
    import(&setup, &source.url(), &[]).fails("stowage move");
    assert!(!setup.data_dir().exists());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn another_cluster_than_the_default_raises_the_versions_of_all() {
    let source = Direct::start().await;
    for name in ["a", "b", "c"] {
        source.plant(name).await;
    }
    let clusters = ["main", "other"].map(|name| Backend::Embedded.cluster(name));
    let setup = Setup::default().config(&storage_configuration(&clusters, "default: {cluster: main}")).test_kinds();
    import(&setup, &source.url(), &["--cluster=other"]).success();
    let (server, before) = (setup.start(), source.revision().await);
    assert!(number_of(&server.objects(WIDGETS).get("a").await.unwrap()) > before);
    assert!(number_of(&server.objects(ZONES).add("z", json!({})).await) > before);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_that_starts_before_the_copy_keeps_what_it_has_written() {
    let (source, backend) = (Direct::start().await, Backend::Etcd(Etcd::start()));
    source.plant("imported").await;
    source.put("/registry/leases/kube-system/a", "a lease").await;
    let (url, setup) = (source.url(), backend.setup("").test_kinds());
    let importing = std::thread::spawn(move || import(&setup, &url, &[]));
    // Into the time in which the import watches the lease.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let server = backend.serve();
    server.objects(WIDGETS).add("written", json!({})).await;
    let refused = importing.join().unwrap();
    assert!(
        refused.code == Some(1) && ["is not empty", "has been in use"].iter().any(|it| refused.stderr.contains(it)),
        "{refused:?}"
    );
    assert_eq!(names(&server.objects(WIDGETS).list().await.unwrap().items), ["written"]);
}

/// kine on that database if `STOWAGE_TEST_KINE` names it, since it takes minutes to build. Otherwise etcd.
async fn old_store(postgres: &Postgres) -> (String, Box<dyn Send>) {
    let Some(kine) = std::env::var_os("STOWAGE_TEST_KINE") else {
        let etcd = Etcd::start();
        return (etcd.urls().remove(0), Box::new(etcd));
    };
    let (port, mut command) = (Port::claim(), Command::new(kine));
    command.arg(format!("--endpoint={}?sslmode=disable", postgres.url())).arg("--metrics-bind-address=0");
    let kine = Running::spawn(command.arg(format!("--listen-address=127.0.0.1:{}", port.number)).stderr(Stdio::null()));
    eventually("kine listens", async || std::net::TcpStream::connect(("127.0.0.1", port.number)).ok()).await;
    (port.url("http"), Box::new((kine, port)))
}

#[tokio::test]
#[ignore = "needs etcd, PostgreSQL and kube-apiserver"]
async fn a_kube_apiserver_goes_on_where_it_was_stopped() {
    let postgres = Postgres::start();
    let (url, _store) = old_store(&postgres).await;
    let setup = Backend::Postgres(postgres);
    let (setup, maps) = (setup.setup("").etcd_api(), "/api/v1/namespaces/default/configmaps");
    let Some(kube) = Kube::stock(std::slice::from_ref(&url), &[]).await else { return };
    for index in 0..50 {
        kube.send("POST", maps, &json!({"metadata": {"name": format!("m{index}")}, "data": {"a": "b"}}));
    }
    let event = json!({"metadata": {"name": "e"}, "involvedObject": {"namespace": "default"}});
    kube.send("POST", "/api/v1/namespaces/default/events", &event);
    import(&setup, &url, &[]).fails("is in use");
    let before = kube.get(maps);
    drop(kube);

    let said = import(&setup, &url, &[]).success();
    assert!(!said.contains(" 0 of them"), "{said}");
    let server = setup.start();
    let kube = Kube::stock(&[server.etcd_url()], &[]).await.unwrap();
    let after = kube.get(maps);
    let [old, new] = [&before, &after].map(|list| list["items"].as_array().unwrap().clone());
    assert_eq!((old.len(), new.len()), (50, 50));
    for (old, mut new) in old.into_iter().zip(new) {
        assert!(number_of(&new) > number_of(&before));
        new["metadata"]["resourceVersion"] = version_of(&old).into();
        assert_eq!(new, old);
    }
    kube.get("/api/v1/namespaces/default/events/e");
    assert!(number_of(&kube.send("PATCH", &format!("{maps}/m0"), &json!({"data": {"a": "c"}}))) > number_of(&after));
    let watched = kube.request("GET", &format!("{maps}?watch=1&resourceVersion={}", version_of(&before)), "").1;
    assert!(watched.contains("Expired"), "{watched}");
}
