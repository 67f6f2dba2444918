//! Who gets to etcd's API, which shows everything.

use super::*;
use crate::etcd_api::{Kv, assert_refused};

const KEY: &str = "/registry/secrets/default/a";
const RANGE: &str = "/etcdserverpb.KV/Range";

pub(super) async fn kv_on(channel: Channel) -> Kv {
    Kv(etcd_client::Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.unwrap())
}

#[tokio::test]
async fn only_its_own_verb_opens_it_and_a_write_is_audited_by_its_key() {
    let directory = TempDir::new().unwrap();
    Guarded::write_policy(&directory, &[EVERYTHING]);
    let socket = format!("unix:{}/etcd", directory.path().display());
    let server = Setup::default().arg("-c").arg(directory.path()).serve_arg(format!("--etcd-listen={socket}")).start();
    let kv = kv_on(Endpoint::from_shared(socket).unwrap().connect_lazy()).await;
    assert_refused(kv.swap(KEY, 0, Some("hidden")).await, Code::PermissionDenied, "the verb etcd");

    Guarded::write_policy(&directory, &["verbs: [etcd]"]);
    eventually("the policy is reloaded", async || kv.swap(KEY, 0, Some("hidden")).await.ok()).await;
    kv.swap(KEY, 0, None).await.unwrap();
    for (operation, outcome) in [("put", "OK"), ("delete", "Conflict")] {
        let line = format!(r#"verb="etcd" resource="secrets" key="{KEY}" operation="{operation}" outcome="{outcome}""#);
        logged(&server, &line, 1).await;
    }
    assert!(!server.log().contains("hidden"));

    let mut watch = kv.0.watch_client().watch(KEY, None).await.unwrap();
    assert!(watch.message().await.unwrap().unwrap().created());
    Guarded::write_policy(&directory, &[EVERYTHING]);
    let end = tokio::time::timeout(PATIENCE, watch.message()).await.unwrap();
    assert_refused(end, Code::PermissionDenied, "the verb etcd");
}

#[tokio::test]
async fn neither_listener_serves_the_api_of_the_other() {
    let server = Setup::default().etcd_api().start();
    let etcd = Endpoint::from_shared(server.etcd_url()).unwrap().connect_lazy();
    assert_eq!(discover(etcd, &[]).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(raw(server.channel(), RANGE, &[], framed(&[])).await.unwrap_err().code(), Code::Unimplemented);
}

#[test]
fn off_loopback_it_needs_client_certificates_and_a_policy() {
    let mount = Mount::of(&Authority::new("ca"));
    let file = |flag: &str, name| format!("--{flag}={}", mount.path(name).display());
    let [cert, key, ca] =
        [file("tls-cert-file", "tls.crt"), file("tls-private-key-file", "tls.key"), file("client-ca-file", "ca.crt")];
    for (flags, cause) in [
        (&[][..], "without client certificates"),
        (&["--allow-unauthenticated"], "without client certificates"),
        (&[&cert, &key], "without client certificates"),
        (&[&cert, &key, &ca], "verbs: [etcd]"),
    ] {
        let ended = flags.iter().fold(Setup::default().arg("--etcd-listen=0.0.0.0:0"), Setup::arg).fail_to_start();
        assert!(ended.code == Some(1) && ended.stderr.contains(cause), "{flags:?}: {ended:?}");
    }
    let open = Setup::default().config(&format!("{SERVER}etcdListeners: [{{address: '0.0.0.0:2379'}}]"));
    let checked = open.run(&["config", "check", "--strict"]);
    assert!(checked.code != Some(0) && checked.stderr.contains("etcdListeners[0].address"), "{checked:?}");
}

#[tokio::test]
async fn a_configured_listener_knows_its_callers_by_their_certificates() {
    let authority = Authority::new("ca");
    let mount = Mount::of(&authority);
    let tls = "tls: {certFile: tls.crt, keyFile: tls.key, clientCAFile: ca.crt}";
    fs::write(mount.path("server.yaml"), format!("{SERVER}etcdListeners: [{{address: '127.0.0.1:0', {tls}}}]"))
        .unwrap();
    let setup = Setup::default().arg("-c").arg(mount.path("server.yaml"));
    let setup = setup.config(&policy("{identities: ['name:kube-apiserver'], verbs: [etcd]}"));
    assert!(setup.run(&["config", "view"]).success().contains("etcdListeners"));
    let server = setup.start();
    let address = server.etcd_url().replace("http://", "");
    let kv_of = async |issuer: &Authority, name| kv_on(authority.channel_to(&address, &issuer.issue(name, &[]))).await;
    kv_of(&authority, "kube-apiserver").await.create(KEY, "1").await;
    assert_refused(kv_of(&authority, "web").await.swap(KEY, 0, None).await, Code::PermissionDenied, "name:web");
    assert!(kv_of(&Authority::new("other"), "kube-apiserver").await.swap(KEY, 0, None).await.is_err());
}
