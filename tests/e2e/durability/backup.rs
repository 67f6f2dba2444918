//! `stowage backup` and `stowage restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use api::EventType::Added;
use tempfile::tempdir;

use super::*;

#[tokio::test]
async fn a_restore_keeps_objects_and_ttls_and_sends_watchers_to_relist() {
    let (server, directory) = (Backend::Embedded.serve(), tempdir().unwrap());
    let (widgets, file) = (server.objects(WIDGETS), directory.path().join("backup"));
    let kept = widgets.add("kept", json!({"size": 1})).await;
    let ttl = api::WriteOptions { ttl: Some(prost_types::Duration { seconds: 2, nanos: 0 }), ..Default::default() };
    widgets.create_with(&WIDGETS.object("brief", json!({})), |request| request.options = Some(ttl)).await.unwrap();
    assert!(save(&server, &file).success().contains("of cluster main"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut newest = widgets.add("lost", json!({})).await;

    // The second restore must pass what the first one served, though it never sees that file.
    for _ in 0..2 {
        let setup = fresh();
        restore(&setup, &file, &[]).success();
        let restored = setup.start();
        let widgets = restored.objects(WIDGETS);
        eventually("the TTL ends", async || widgets.get("brief").await.err()).await;
        let page = widgets.list().await.unwrap();
        assert_eq!(page.items, std::slice::from_ref(&kept));
        assert!(number(&page.resource_version) > number_of(&newest));
        async { widgets.watch(version_of(&newest)).await?.next().await }.await.refused("Expired");
        let mut watch = widgets.watch(&page.resource_version).await.unwrap();
        newest = widgets.add("new", json!({})).await;
        watch.expect(Added, "new").await;
    }
}

#[tokio::test]
async fn a_backup_is_one_snapshot_though_the_file_is_changed_and_shrunk_meanwhile() {
    let (server, directory) = (Backend::Embedded.serve(), tempdir().unwrap());
    let (gadgets, widgets) = (server.objects(GADGETS), server.objects(WIDGETS));
    // More than the connection buffers.
    add_ballast(&gadgets, 40).await.unwrap();
    let before = widgets.add("w", json!({"size": 1})).await;
    let mut parts =
        AdminClient::new(server.channel()).backup(api::BackupRequest::default()).await.unwrap().into_inner();
    widgets.patch("w", json!({"spec": {"size": 2}})).await.unwrap();
    drop_ballast(&gadgets, AdminClient::new(server.channel())).await.unwrap();
    eventually("it shrinks", async || (data_file(&server).metadata().unwrap().len() < 4 << 20).then_some(())).await;

    let (mut bytes, mut is_done) = (Vec::new(), false);
    while let Some(part) = parts.message().await.unwrap() {
        bytes.extend(part.data);
        is_done = part.done && part.keys_sent == part.keys;
    }
    assert!(is_done);
    let (setup, file) = (fresh(), directory.path().join("backup"));
    fs::write(&file, bytes).unwrap();
    restore(&setup, &file, &["--bump-revision", "0"]).success();
    let restored = setup.start();
    let page = restored.objects(WIDGETS).list().await.unwrap();
    assert_eq!(page.resource_version, version_of(&before));
    assert_eq!(page.items, [before]);
    restored.objects(GADGETS).get("ballast-39").await.unwrap();
}

#[tokio::test]
async fn nothing_is_overwritten_by_mistake() {
    let (server, directory) = (Backend::Embedded.serve(), tempdir().unwrap());
    let (file, bad) = (directory.path().join("backup"), directory.path().join("bad"));
    let kept = server.objects(WIDGETS).add("w", json!({"text": "some words"})).await;
    save(&server, &file).success();
    save(&server, &file).success();
    save(&server, &data_file(&server)).fails("is not a backup");
    stowage(&["backup", "--server", server.address(), "--cluster", "mian"], &file).fails("there are: main");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    restore(server.setup(), &file, &["--force"]).fails("is in use");

    let setup = fresh();
    let target = setup.data_dir().join("main.redb");
    restore(&setup, &file, &[]).success();
    let (good, data) = (fs::read(&file).unwrap(), fs::read(&target).unwrap());
    restore(&setup, &file, &[]).fails("--force");
    restore(&setup, &file, &["--force", "--bump-revision", &u64::MAX.to_string()]).fails("revision above");
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 0x40], &good[at + 1..]].concat();
    for (bytes, cause) in [
        (Vec::new(), "empty"),
        (good[..7].to_vec(), "truncated"),
        (good[..good.len() / 2].to_vec(), "truncated"),
        (good[..good.len() - 1].to_vec(), "truncated"),
        ([&good[..], b"\n"].concat(), "after its checksum"),
        (flipped(0), "not a backup"),
        (flipped(19), "format 66"),
        (flipped(36), "damaged"),
        (flipped(44), "damaged"),
        (flipped(good.len() - 40), "checksum does not match"),
        (data.clone(), "a data file"),
    ] {
        fs::write(&bad, bytes).unwrap();
        restore(&setup, &bad, &["--force"]).fails(cause);
    }
    assert!(fs::read(&target).unwrap() == data);

    fs::write(&target, &data[..5000]).unwrap();
    restore(&setup, &file, &["--force"]).success();
    assert_eq!(fs::read_dir(setup.data_dir()).unwrap().count(), 1);
    assert_eq!(setup.start().objects(WIDGETS).get("w").await.unwrap(), kept);
}

/// Format 1, spelled out so that it does not follow changes to the code. Never edit it.
#[tokio::test]
async fn a_backup_of_format_1_keeps_its_meaning() {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
    let mut bytes = b"stowage-backup\r\n\0\0\0\x01".to_vec();
    bytes.extend([9_u64, 1_700_000_000_000, 2].map(u64::to_be_bytes).concat());
    bytes.extend(sized(b"main"));
    for (name, modified, deadline) in [("expired", 5_u64, 1_u64), ("kept", 7, 0)] {
        let mut object = WIDGETS.object(name, json!({}));
        object["metadata"]["namespace"] = json!("default");
        bytes.extend([modified, deadline].map(u64::to_be_bytes).concat());
        bytes.extend(sized(format!("/registry/example.com/widgets/default/{name}").as_bytes()));
        bytes.extend(sized(object.to_string().as_bytes()));
    }
    bytes.extend(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref());
    let (setup, file) = (fresh(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, bytes).unwrap();
    let summary = stowage(&["restore", "--verify-only"], file.path()).success();
    assert_eq!(summary, "intact: 2 keys of cluster main at revision 9, taken at 2023-11-14T22:13:20Z\n");
    restore(&setup, file.path(), &["--bump-revision", "100"]).success();
    let page = setup.start().objects(WIDGETS).list().await.unwrap();
    assert_eq!((names(&page.items), version_of(&page.items[0])), (vec!["kept"], "7"));
    // The expiry is one write, and the records that adopt the widgets are two more.
    assert!(["110", "111", "112"].contains(&&*page.resource_version), "{}", page.resource_version);
}

#[tokio::test]
async fn only_a_file_is_saved_on_its_own() {
    let backend = Backend::Etcd(Etcd::stopped());
    let request = api::BackupRequest { cluster: "main".into() };
    let server = backend.setup("").open_policy().start();
    AdminClient::new(server.channel()).backup(request).await.refused("MethodNotAllowed").mentions("etcdctl");
}
