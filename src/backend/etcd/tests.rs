use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use etcd_client::{Client, LeaseTimeToLiveOptions, Permission};
use futures::StreamExt;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::compaction::{Compactor, KEY};
use super::*;
use crate::backend::Expect;
use crate::backend::Tls;
use crate::backend::contract::{all, changes, commit, connect, create, eventually, get, next, write};
use crate::backend::test_etcd::{Etcd as Server, Port};
use crate::backend::test_proxy::Proxy;

const HOUR: Option<Duration> = Some(Duration::from_secs(3600));

fn unavailable<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Unavailable(_)))
}

/// A backend on every member, whose calls and watch go to `member`.
async fn attached_to(server: &Server, member: usize) -> (Etcd, Box<dyn Watch>) {
    let mut urls = server.urls();
    urls.rotate_left(member);
    let etcd = connect(urls);
    assert_eq!(etcd.cluster.members()[0].probe().await, member::Health::Up);
    let watch = etcd.watch(all().range, Revision(1)).await.unwrap();
    (etcd, watch)
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn one_dead_or_hung_member_of_three_fails_no_read_and_no_watch() {
    for (hung, offset_from_leader) in [(true, 0), (true, 1), (false, 0), (false, 1)] {
        let mut server = Server::cluster(3);
        let victim = (server.leader() + offset_from_leader) % 3;
        let (on_victim, mut watch) = attached_to(&server, victim).await;
        let (on_other, _) = attached_to(&server, (victim + 1) % 3).await;
        let before = commit(&on_victim, create("/a/before")).await;
        if hung {
            server.freeze(victim)
        } else {
            server.kill(victim)
        }

        let (first, second) = tokio::join!(on_victim.read(all()), on_other.read(all()));
        let counts = (first.map(|page| page.count), second.map(|page| page.count));
        assert_eq!(counts, (Ok(1), Ok(1)), "hung {hung}, {offset_from_leader} after the leader");
        let after = commit(&on_victim, create("/a/after")).await;
        assert!(changes(&mut *watch, 2).await.iter().map(|change| change.revision).eq([before, after]));
        assert_eq!(on_victim.health().await.iter().filter(|health| health.state.is_ok()).count(), 2);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cluster_that_is_down_or_hung_is_unavailable_until_it_is_back() {
    let mut server = Server::stopped();
    let etcd = connect(server.urls());
    assert!(etcd.read(all()).await.unwrap_err().to_string().contains(&server.urls()[0]));
    assert!(unavailable(etcd.swap(create("/a/x")).await));
    assert!(unavailable(etcd.swap(write("/a/x", Expect::Absent, "", HOUR)).await));
    server.restart(0);
    eventually("the start", async || etcd.read(all()).await.is_ok()).await;
    let created = commit(&etcd, write("/a/x", Expect::Absent, "", HOUR)).await;

    let mut watch = etcd.watch(all().range, created).await.unwrap();
    server.freeze(0);
    assert!(unavailable(etcd.read(all()).await));
    assert!(unavailable(etcd.swap(create("/a/y")).await));
    assert!(unavailable(next(&mut *watch).await));
    server.thaw(0);
    eventually("recovery", async || etcd.read(all()).await.is_ok()).await;
    commit(&etcd, create("/a/y")).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_member_without_a_quorum_is_unavailable() {
    let mut server = Server::cluster(2);
    let etcd = connect(server.urls());
    commit(&etcd, create("/a/x")).await;
    server.kill(1);
    assert!(unavailable(etcd.read(all()).await));
    assert!(unavailable(etcd.swap(create("/a/y")).await));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watch_survives_a_restart_but_not_a_restore() {
    let mut server = Server::start();
    let etcd = connect(server.urls());
    let mut watch = etcd.watch(all().range, Revision(1)).await.unwrap();
    for key in ["/a/x", "/a/y"] {
        server.restart(0);
        eventually("recovery", async || etcd.read(all()).await.is_ok()).await;
        let created = commit(&etcd, create(key)).await;
        assert!(changes(&mut *watch, 1).await.iter().map(|change| change.revision).eq([created]));
    }
    server.wipe(0);
    server.restart(0);
    assert!(next(&mut *watch).await.unwrap_err().to_string().contains("restored"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_write_whose_answer_is_lost_has_an_unknown_outcome_and_is_not_repeated() {
    let server = Server::start();
    let proxy = Proxy::to(&server.urls()[0]);
    let (etcd, direct) = (connect(vec![proxy.url()]), connect(server.urls()));
    proxy.lose_answers_after(b"/a/x");
    let (outcome, ()) = tokio::join!(etcd.swap(create("/a/x")), async {
        eventually("the write", async || get(&direct, "/a/x").await.is_some()).await;
        proxy.cut();
    });
    assert!(proxy.has_met_trigger() && matches!(outcome, Err(Error::OutcomeUnknown(_))), "{outcome:?}");
    assert_eq!(etcd.read(all()).await.unwrap().latest, Revision(2));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_full_database_says_so() {
    let server = Server::builder().flag("--quota-backend-bytes=500000").start();
    let outcome = connect(server.urls()).swap(write("/a/x", Expect::Absent, &"x".repeat(600_000), None)).await;
    assert!(matches!(outcome, Err(Error::Full(_))), "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn leases_are_shared_by_at_most_a_thousand_keys_and_replaced_if_revoked() {
    let server = Server::start();
    let etcd = connect(server.urls());
    let expiring = |index| commit(&etcd, write(&format!("/a/{index}"), Expect::Absent, "", HOUR));
    futures::stream::iter(0..2100).map(expiring).buffer_unordered(64).count().await;
    let mut client = etcd.cluster.members()[0].client();
    let mut leases = Vec::new();
    for lease in client.leases().await.unwrap().leases() {
        let state =
            client.lease_time_to_live(lease.id(), Some(LeaseTimeToLiveOptions::new().with_keys())).await.unwrap();
        leases.push((state.keys().len(), state.granted_ttl()));
        client.lease_revoke(lease.id()).await.unwrap();
    }
    leases.sort_unstable();
    assert_eq!(leases, [(100, 3660), (1000, 3660), (1000, 3660)]);
    expiring(0).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn servers_take_turns_to_compact() {
    let server = Server::start();
    let etcd = connect(server.urls());
    let mut ours = Compactor::default();
    let readable = async |at| etcd.read(Read { at: Some(Revision(at)), ..all() }).await.is_ok();
    ours.take_turn(&etcd.cluster).await.unwrap();
    assert_eq!(get(&etcd, KEY).await, None);
    commit(&etcd, create("/a/w")).await;

    // Another server takes this turn, as kube-apiserver would.
    etcd.cluster.members()[0].kv().put(KEY, "1", None).await.unwrap();
    ours.take_turn(&etcd.cluster).await.unwrap();
    assert_eq!((etcd.compacted().await, readable(1).await), (Ok(Some(Revision(1))), true));

    commit(&etcd, create("/a/x")).await;
    ours.take_turn(&etcd.cluster).await.unwrap();
    assert_eq!(get(&etcd, KEY).await.unwrap().value, "3");
    assert_eq!((readable(2).await, readable(3).await), (false, true));

    struct Open;
    #[async_trait::async_trait]
    impl crate::backend::Gate for Open {
        async fn check_write(&self, _: &[u8]) -> Result<(), Error> {
            Ok(())
        }

        async fn check_periodic_compaction(&self) -> Result<(), Error> {
            Ok(())
        }
    }
    etcd.compact_every(Duration::from_millis(50), std::sync::Arc::new(Open));
    eventually("periodic compaction", async || !readable(4).await).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_user_who_may_not_compact_takes_no_turn() {
    let server = Server::builder().flag("--bcrypt-cost=4").start();
    let mut admin = Client::connect(server.urls(), None).await.unwrap();
    for user in ["root", "confined"] {
        admin.role_add(user).await.unwrap();
        admin.user_add(user, user, None).await.unwrap();
        admin.user_grant_role(user, user).await.unwrap();
    }
    admin.role_grant_permission("confined", Permission::read_write(KEY)).await.unwrap();
    admin.auth_enable().await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let [confined, root] = ["confined", "root"].map(|user| {
        let file = directory.path().join(user);
        std::fs::write(&file, user).unwrap();
        let login = Some(crate::backend::Login { username_file: file.clone(), password_file: file });
        Etcd::new(EtcdOptions { endpoints: server.urls(), tls: Tls::default(), login }).unwrap()
    });
    let first = commit(&root, create("/a/x")).await;
    commit(&root, create("/a/y")).await;

    let (mut denied, mut allowed) = (Compactor::default(), Compactor::default());
    denied.take_turn(&confined.cluster).await.unwrap();
    allowed.take_turn(&root.cluster).await.unwrap();
    assert!(unavailable(denied.take_turn(&confined.cluster).await));
    assert_eq!(root.compacted().await, Ok(None));
    allowed.take_turn(&root.cluster).await.unwrap();
    assert_eq!(root.read(Read { at: Some(first), ..all() }).await, Err(Error::Compacted));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_full_database_is_compacted_in_turn_and_on_request() {
    let server = Server::builder().flag("--quota-backend-bytes=500000").start();
    let etcd = connect(server.urls());
    let (first, second) = (commit(&etcd, create("/a/x")).await, commit(&etcd, create("/a/y")).await);
    let mut compactor = Compactor::default();
    compactor.take_turn(&etcd.cluster).await.unwrap();
    let third = commit(&etcd, create("/a/z")).await;
    etcd.swap(write("/a/large", Expect::Absent, &"x".repeat(600_000), None)).await.unwrap_err();
    assert!(matches!(etcd.swap(create("/a/small")).await, Err(Error::Full(_))));

    let read = async |at| etcd.read(Read { at: Some(at), ..all() }).await;
    assert_eq!((compactor.take_turn(&etcd.cluster).await, read(first).await), (Ok(()), Err(Error::Compacted)));
    assert_eq!((etcd.compact(third).await, read(second).await), (Ok(()), Err(Error::Compacted)));
}

/// `etcd grpc-proxy`, which is killed on drop.
struct GrpcProxy {
    process: Child,
    port: Port,
}

impl GrpcProxy {
    fn to(server: &Server) -> Self {
        let port = Port::claim();
        let process = Command::new(std::env::var_os("STOWAGE_TEST_ETCD").unwrap_or_else(|| "etcd".into()))
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .args(["grpc-proxy", "start", "--endpoints", &server.urls()[0]])
            .args(["--listen-addr", "--advertise-client-url"].map(|flag| format!("{flag}=127.0.0.1:{}", port.number)))
            .stderr(Stdio::null())
            .spawn();
        Self { process: process.unwrap(), port }
    }
}

impl Drop for GrpcProxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn watches_that_lag_miss_nothing_through_grpc_proxy() {
    let server = Server::start();
    let proxy = GrpcProxy::to(&server);
    let (direct, proxied) = (connect(server.urls()), connect(vec![proxy.port.url("http")]));
    eventually("the proxy answers", async || proxied.read(all()).await.is_ok()).await;
    let put = async || {
        let response = direct.cluster.members()[0].kv().put("/a/x", "", None).await.unwrap();
        kv::revision(response.0.header.as_ref())
    };
    for (range, lags) in [(all().range, &[2500, 1200, 300][..]), (KeyRange::single(b"/a/x"), &[2500])] {
        // The proxy merges the others with this one, which is up to date.
        let mut current = proxied.watch(range.clone(), put().await).await.unwrap();
        futures::stream::iter(0..2500).map(|_| put()).buffer_unordered(32).count().await;
        let latest = changes(&mut *current, 2500).await[2499].revision.0;
        let mut watches = Vec::new();
        for lag in lags {
            watches.push((latest - lag, proxied.watch(range.clone(), Revision(latest - lag)).await.unwrap()));
        }
        let mut seen = Vec::new();
        for (_, watch) in &mut watches {
            seen.push(changes(&mut **watch, 1).await);
        }
        let last = put().await;
        for ((after, mut watch), mut seen) in watches.into_iter().zip(seen) {
            while seen[seen.len() - 1].revision < last {
                seen.extend(changes(&mut *watch, 1).await);
            }
            let is_whole = seen.iter().map(|change| change.revision.0).eq(after + 1..=last.0);
            assert!(is_whole, "{range:?}: {} of {} changes", seen.len(), last.0 - after);
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_rotated_client_certificate_is_used_without_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str| directory.path().join(name);
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let issue = |name: &str, issuer: &CertifiedIssuer<KeyPair>| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, issuer).unwrap();
        std::fs::write(file(&format!("{name}.crt")), certificate.pem()).unwrap();
        std::fs::write(file(&format!("{name}.key")), key.serialize_pem()).unwrap();
    };
    let trusted = authority("trusted");
    std::fs::write(file("ca.crt"), trusted.pem()).unwrap();
    issue("server", &trusted);
    issue("client", &authority("unknown"));
    let server = Server::builder().tls(&file("server.crt"), &file("server.key"), &file("ca.crt")).start();
    let open = |ca_file| {
        let tls = Tls { ca_file, cert_file: Some(file("client.crt")), key_file: Some(file("client.key")) };
        Etcd::new(EtcdOptions { endpoints: server.urls(), tls, login: None }).unwrap()
    };

    let etcd = open(Some(file("ca.crt")));
    assert!(unavailable(etcd.swap(create("/a/x")).await));
    issue("client", &trusted);
    eventually("the new certificate", async || etcd.read(all()).await.is_ok()).await;
    commit(&etcd, create("/a/x")).await;
    assert!(unavailable(open(None).read(all()).await), "the system's roots do not know this server");
}

#[tokio::test]
async fn unusable_options_are_refused_with_the_cause() {
    let missing = || Some(PathBuf::from("missing.pem"));
    for (endpoints, tls, cause) in [
        (&[][..], Tls::default(), "at least one endpoint"),
        (&["ftp://127.0.0.1:1"], Tls::default(), "ftp://127.0.0.1:1"),
        (&["https://127.0.0.1:1"], Tls { ca_file: missing(), ..Tls::default() }, "missing.pem"),
        (&["https://127.0.0.1:1"], Tls { cert_file: missing(), ..Tls::default() }, "needs a key"),
    ] {
        let endpoints = endpoints.iter().map(ToString::to_string).collect();
        let error = Etcd::new(EtcdOptions { endpoints, tls, login: None }).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
