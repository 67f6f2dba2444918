//! Certificates that change under a running server.

use super::*;

#[tokio::test]
async fn the_servers_certificate_and_client_ca_rotate_and_half_a_pair_changes_nothing() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (mount, old_client, new_client) = (Mount::of(&old), old.issue("a", &[]), new.issue("a", &[]));
    let server = mount.setup("").start();
    let open = old.channel(&server, &old_client);
    discover(open.clone(), &[]).await.unwrap();

    fs::write(mount.path("tls.crt"), new.issue("leaf", &["127.0.0.1"]).certificate).unwrap();
    logged(&server, "the last good TLS files stay", 1).await;
    discover(old.channel(&server, &old_client), &[]).await.unwrap();

    mount.swap_to(&new);
    logged(&server, "reloaded the TLS files", 1).await;
    discover(new.channel(&server, &new_client), &[]).await.unwrap();
    discover(new.channel(&server, &old_client), &[]).await.unwrap_err();
    discover(old.channel(&server, &new_client), &[]).await.unwrap_err();
    discover(open, &[]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcds_ca_and_client_certificate_rotate() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (ours, theirs) = (Mount::of(&old), Mount::of(&old));
    let mut etcd =
        Etcd::builder().tls(&theirs.path("tls.crt"), &theirs.path("tls.key"), &theirs.path("ca.crt")).start();
    let files = [("--etcd-cafile", "ca.crt"), ("--etcd-certfile", "tls.crt"), ("--etcd-keyfile", "tls.key")];
    let setup = files.iter().fold(Setup::default(), |setup, (flag, name)| setup.arg(flag).arg(ours.path(name)));
    let server = setup.test_kinds().arg("--etcd-servers").arg(etcd.urls().join(",")).start();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;

    etcd.kill(0);
    theirs.swap_to(&new);
    ours.swap_to(&new);
    etcd.restart(0);
    eventually("etcd is reached with the new files", async || widgets.get("a").await.ok()).await;
}
