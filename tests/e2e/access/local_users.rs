//! Other users of the host, on loopback TCP.

use std::io::Write;
use std::net::TcpStream;

use hyper_util::rt::TokioIo;
use rustix::process::{Uid, geteuid};

use super::*;

const OTHER: u32 = 4242;

/// Only root can play another user.
fn can_change_user() -> bool {
    if !geteuid().is_root() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI may not skip a test: this one needs root");
        std::io::stderr().write_all(b"SKIPPED a test of other local users: needs root\n").unwrap();
    }
    geteuid().is_root()
}

/// On Linux each thread has its own uid, and a socket belongs to the one that made it.
fn channel_of(uid: u32, address: &str) -> Channel {
    let address = address.to_owned();
    Endpoint::from_static("http://stowage").connect_with_connector_lazy(tower::service_fn(move |_| {
        let address = address.clone();
        let connect = std::thread::spawn(move || {
            rustix::thread::set_thread_uid(Uid::from_raw(uid)).unwrap();
            TcpStream::connect(address).unwrap()
        });
        let stream = connect.join().unwrap();
        stream.set_nonblocking(true).unwrap();
        std::future::ready(tokio::net::TcpStream::from_std(stream).map(TokioIo::new))
    }))
}

#[tokio::test]
async fn another_user_gets_only_health_checks_over_any_kind_of_address() {
    if !can_change_user() {
        return;
    }
    let (v4, mapped) = ("127.0.0.1", "[::ffff:127.0.0.1]");
    for (listen, connect) in [(v4, v4), ("127.0.0.2", "127.0.0.2"), ("[::1]", "[::1]"), (v4, mapped), (mapped, v4)] {
        let data = TempDir::new().unwrap();
        let flags = [format!("--listen={listen}:0"), format!("--data-dir={}", data.path().display())];
        let server = stowage::Server::start(flags).await.unwrap();
        let address = format!("{connect}:{}", server.addresses()[0].rsplit_once(':').unwrap().1);
        discover(channel_of(0, &address), &[]).await.unwrap();
        let other = channel_of(OTHER, &address);
        discover(other.clone(), &[]).await.refused("Unauthorized").mentions("uid 4242").mentions("--allow-unauth");
        let secrets = api::ListRequest { resource: "secrets".into(), ..Default::default() };
        StorageClient::new(other.clone()).list(secrets).await.refused("Unauthorized");
        raw(other, "/grpc.health.v1.Health/Check", &[], framed(&[])).await.unwrap();
        server.shutdown().await;
    }
}

#[tokio::test]
async fn another_user_does_not_get_to_the_api_of_etcd() {
    if !can_change_user() {
        return;
    }
    let server = Setup::default().etcd_api().start();
    let address = server.etcd_url().replace("http://", "");
    let create = async |uid| etcd_api::kv_on(channel_of(uid, &address)).await.swap("/a", 0, Some("1")).await;
    crate::etcd_api::assert_refused(create(OTHER).await, Code::Unauthenticated, "uid 4242");
    assert!(create(0).await.unwrap().succeeded());
}

#[tokio::test]
async fn another_user_is_served_once_the_operator_says_who_may_call() {
    if !can_change_user() {
        return;
    }
    let proxy =
        format!("{SERVER}listeners: [{{address: '127.0.0.1:0', proxy: {{mesh: linkerd, peers: [127.0.0.1]}}}}]");
    for setup in [
        Setup::default().arg("--allow-unauthenticated"),
        Setup::default().config(&policy("{identities: [anonymous], verbs: [discover]}")),
        Setup::default().config(&proxy),
    ] {
        let server = setup.start();
        discover(channel_of(OTHER, server.address()), &[("l5d-client-id", "web")]).await.unwrap();
    }
}

#[tokio::test]
async fn a_front_proxy_lets_no_other_user_in_without_a_policy() {
    if !can_change_user() {
        return;
    }
    let listeners = "listeners: [{address: '127.0.0.1:0', frontProxy: {peers: [127.0.0.1]}}]";
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("server.yaml");
    std::fs::write(&file, format!("apiVersion: server.stowage.dev/v1\nkind: ServerConfiguration\n{listeners}"))
        .unwrap();
    let flags = [format!("--config={}", file.display()), format!("--data-dir={}", directory.path().display())];
    let server = stowage::Server::start(flags).await.unwrap();
    let as_alice = async |uid| discover(channel_of(uid, &server.addresses()[0]), &[("x-remote-user", "alice")]).await;
    as_alice(0).await.unwrap();
    as_alice(OTHER).await.refused("Unauthorized").mentions("uid 4242");
    server.shutdown().await;
}
