//! Reads, writes, leases and compaction.

use etcd_client::{DeleteOptions, LeaseGrantOptions, SortOrder, SortTarget};

use super::*;

on_every_backend!(
    a_write_wins_only_at_the_revision_that_it_names,
    a_plain_write_replaces_whatever_is_there,
    pages_are_of_one_revision_and_count_the_whole_range,
    a_large_range_is_the_same_whole_and_streamed,
    a_lease_is_a_ttl,
    kube_apiservers_take_turns_at_compaction,
);

async fn a_write_wins_only_at_the_revision_that_it_names(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    for key in [&pod("a"), "/registry/new.example.com/things/a", "/outside/a"] {
        let created = kv.create(key, "1").await;
        let updated = kv.write(key, created, Some("2")).await;
        assert!(updated > created);
        for (stale, value) in [(0, Some("3")), (created, Some("3")), (created, None), (-1, None), (i64::MAX, None)] {
            let current = found_by(&kv.swap(key, stale, value).await.unwrap()).unwrap();
            assert_eq!((current.value(), current.mod_revision()), (&b"2"[..], updated), "{key} at {stale}");
        }
        assert!(kv.write(key, updated, None).await > updated);
        assert!(found_by(&kv.swap(key, updated, Some("3")).await.unwrap()).is_none());
        let earlier = kv.get_with(key, GetOptions::new().with_revision(created)).await.unwrap();
        assert_eq!(earlier.kvs()[0].value(), b"1");
    }
}

async fn a_plain_write_replaces_whatever_is_there(backend: &Backend) {
    let (_server, Kv(mut client)) = Kv::serving(backend).await;
    let with_previous = || Some(PutOptions::new().with_prev_key());
    assert!(client.put(pod("a"), "1", with_previous()).await.unwrap().prev_key().is_none());
    assert_eq!(client.put(pod("a"), "2", with_previous()).await.unwrap().prev_key().unwrap().value(), b"1");
    let deleted = client.delete(pod("a"), Some(DeleteOptions::new().with_prev_key())).await.unwrap();
    assert_eq!((deleted.deleted(), deleted.prev_kvs()[0].value()), (1, &b"2"[..]));
    assert_eq!(client.delete(pod("a"), None).await.unwrap().deleted(), 0);
}

async fn pages_are_of_one_revision_and_count_the_whole_range(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    for key in [pod("a"), pod("b"), pod("c"), format!("{PODS}other/a"), "/registry/podtemplates/default/a".into()] {
        kv.create(&key, "1").await;
    }
    let first = kv.get_with(PODS, under().with_limit(2)).await.unwrap();
    assert_eq!((keys_of(&first), first.count(), first.more()), (vec![&*pod("a"), &pod("b")], 4, true));
    let added = kv.create(&pod("d"), "1").await;
    let rest = GetOptions::new().with_range("/registry/pods0").with_revision(first.header().unwrap().revision());
    let second = kv.get_with(&pod("b\0"), rest.with_limit(2)).await.unwrap();
    assert_eq!((second.kvs()[0].key(), second.count(), second.more()), (pod("c").as_bytes(), 2, false));
    assert!(second.header().unwrap().revision() >= added && kv.latest("/registry/pods").await >= added);

    let counted = kv.get_with(&pod(""), under().with_count_only()).await.unwrap();
    assert_eq!((counted.count(), counted.kvs().len(), counted.more()), (4, 0, false));
    let named = kv.get_with(PODS, under().with_keys_only()).await.unwrap();
    assert!(named.kvs().len() == 5 && named.kvs().iter().all(|it| it.value().is_empty()));
    let future = "etcdserver: mvcc: required revision is a future revision";
    assert_refused(kv.get_with(PODS, under().with_revision(added + 1000)).await, Code::OutOfRange, future);
}

async fn a_large_range_is_the_same_whole_and_streamed(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    // More than a stream's first read, and more than one of its messages.
    let (names, value) = (Vec::from_iter((0..520).map(|index| pod(&format!("{index:03}")))), "x".repeat(3000));
    futures::future::join_all(names.iter().map(|name| kv.create(name, &value))).await;
    for (limit, expected) in [(0, 520), (510, 510), (500, 500)] {
        let whole = kv.get_with(PODS, under().with_limit(limit)).await.unwrap();
        assert_eq!(keys_of(&whole), names[..expected]);
        let mut stream = kv.0.kv_client().get_stream(PODS, Some(under().with_limit(limit))).await.unwrap();
        let mut parts = Vec::new();
        while let Some(part) = stream.message().await.unwrap() {
            parts.push(part.0);
        }
        let last = parts.last().unwrap();
        assert!(parts.len() > 1 && parts[..parts.len() - 1].iter().all(|it| it.header.is_none() && it.count == 0));
        assert_eq!((last.header.is_some(), last.count, last.more), (true, 520, expected < 520));
        assert!(parts.iter().all(|part| !part.kvs.is_empty()), "kube-apiserver reads no further than its last key");
        assert!(parts.iter().flat_map(|part| &part.kvs).eq(&whole.0.kvs));
    }
}

async fn a_lease_is_a_ttl(backend: &Backend) {
    let (_server, kv) = Kv::serving(backend).await;
    let mut client = kv.0.clone();
    // Of another server, since no replica keeps anything of a lease.
    let (_other, Kv(mut other)) = Kv::serving(&Backend::Embedded).await;
    for (name, seconds) in [("stays", 3600), ("goes", 1)] {
        let lease = other.lease_grant(seconds, None).await.unwrap();
        client.put(pod(name), "1", Some(PutOptions::new().with_lease(lease.id()))).await.unwrap();
    }
    eventually("the key expires", async || kv.get(&pod("goes")).await.is_none().then_some(())).await;
    assert!(kv.get(&pod("stays")).await.is_some());
    let unknown = client.put(pod("a"), "1", Some(PutOptions::new().with_lease(7))).await;
    assert_refused(unknown, Code::NotFound, "etcdserver: requested lease not found");
    assert_refused(client.lease_grant(i64::MAX, None).await, Code::OutOfRange, "etcdserver: too large lease TTL");
}

async fn kube_apiservers_take_turns_at_compaction(backend: &Backend) {
    const KEY: &str = "compact_rev_key";
    let (_server, kv) = Kv::serving(backend).await;
    let turn = async |version, revision: i64| {
        let txn = Txn::new().when([Compare::version(KEY, CompareOp::Equal, version)]);
        let txn = txn.and_then([TxnOp::put(KEY, revision.to_string(), None)]).or_else([TxnOp::get(KEY, None)]);
        kv.0.kv_client().txn(txn).await.unwrap()
    };
    assert_eq!(found_by(&turn(5, 0).await).unwrap().version(), 0);
    let (mut turns, _) = kv.watch(KEY, WatchOptions::new()).await;
    let created = kv.create(&pod("a"), "1").await;
    let updated = kv.write(&pod("a"), created, Some("2")).await;
    assert!(turn(0, 0).await.succeeded() && turn(1, updated).await.succeeded());
    let current = found_by(&turn(1, 0).await).unwrap();
    assert_eq!((current.version(), current.value()), (2, updated.to_string().as_bytes()));
    assert_eq!(turns.events(2).await[1].kv().unwrap().value(), current.value());

    kv.0.kv_client().compact(updated, None).await.unwrap();
    assert_refused(kv.get_with(PODS, under().with_revision(created)).await, Code::OutOfRange, COMPACTED);
    let mut stream = kv.0.kv_client().get_stream(PODS, Some(under().with_revision(created))).await.unwrap();
    assert_refused(stream.message().await, Code::OutOfRange, COMPACTED);
    kv.get_with(PODS, under().with_revision(updated)).await.unwrap();
    let (mut late, _) = kv.watch(PODS, from(created)).await;
    let end = late.next().await;
    assert!(end.canceled() && end.compact_revision() >= updated, "{end:?}");
    assert!(turn(2, updated).await.succeeded());
}

#[tokio::test]
async fn what_is_not_served_is_refused_with_a_reason() {
    let (_server, kv) = Kv::serving(&Backend::Embedded).await;
    let (mut client, a) = (kv.0.clone(), pod("a"));
    let (absent, put) = (|| Compare::mod_revision(&*a, CompareOp::Equal, 0), || TxnOp::put(&*a, "1", None));
    for txn in [
        Txn::new().and_then([put()]),
        Txn::new().when([absent(), absent()]).and_then([put()]),
        Txn::new().when([absent()]).and_then([TxnOp::put(pod("b"), "1", None)]),
        Txn::new().when([absent()]).and_then([put(), TxnOp::put(pod("b"), "1", None)]),
        Txn::new().when([absent()]).and_then([TxnOp::txn(Txn::new().and_then([put()]))]),
        Txn::new().when([absent()]).and_then([put()]).or_else([put()]),
        Txn::new().when([absent()]).and_then([put()]).or_else([TxnOp::get(&*a, Some(under()))]),
        Txn::new().when([absent().with_prefix()]).and_then([put()]),
        Txn::new().when([Compare::mod_revision(&*a, CompareOp::Less, 9)]).and_then([put()]),
        Txn::new().when([Compare::version(&*a, CompareOp::Equal, 0)]).and_then([put()]),
    ] {
        assert_refused(client.txn(txn).await, Code::Unimplemented, "must compare one key's mod_revision");
    }
    for (key, options, words) in [
        ("/registry/", under(), "across resources"),
        ("/", under(), "across resources"),
        ("/registry/pods", under(), "with its final slash"),
        ("/registry/example.com/", under(), "across resources"),
        (PODS, GetOptions::new().with_range("/registry/secrets0"), "across resources"),
        (PODS, GetOptions::new().with_from_key(), "across resources"),
        (PODS, under().with_sort(SortTarget::Mod, SortOrder::Ascend), "sorting"),
        (PODS, under().with_sort(SortTarget::Key, SortOrder::Descend), "sorting"),
        (PODS, under().with_min_mod_revision(1), "filtered by revision"),
    ] {
        assert_refused(kv.get_with(key, options).await, Code::Unimplemented, words);
    }
    let all = Some(DeleteOptions::new().with_prefix());
    assert_refused(client.delete(PODS, all).await, Code::Unimplemented, "one key at a time");
    let chosen = Some(LeaseGrantOptions::new().with_id(7));
    assert_refused(client.lease_grant(5, chosen).await, Code::Unimplemented, "chosen ID");
    assert_refused(client.lease_revoke(7).await, Code::Unimplemented, "only a TTL");
    assert_refused(client.member_list().await, Code::Unimplemented, "not members");
    assert_refused(client.snapshot().await, Code::Unimplemented, "stowage backup");
    assert_refused(client.user_list().await, Code::Unimplemented, "AuthorizationPolicy");
    assert_refused(client.lock("a", None).await, Code::Unimplemented, "--listen");

    assert_refused(client.put("", "1", None).await, Code::InvalidArgument, "etcdserver: key is not provided");
    for size in [1600 << 10, 5 << 20] {
        let large = client.put(&*a, vec![0; size], None).await;
        assert_refused(large, Code::InvalidArgument, "etcdserver: request is too large");
    }
    for directory in [PODS, "/registry/pods"] {
        assert_refused(client.put(directory, "1", None).await, Code::InvalidArgument, "is the directory of pods");
    }
    let record = "/registry/_stowage/placements/pods";
    assert_refused(client.get(record, None).await, Code::PermissionDenied, "own records");
    assert_refused(client.put(record, "1", None).await, Code::PermissionDenied, "own records");
    assert_refused(client.delete(record, None).await, Code::PermissionDenied, "own records");
    assert_eq!(kv.get_with(PODS, under()).await.unwrap().count(), 0);
}

#[tokio::test]
async fn a_damaged_value_is_never_served_and_its_key_can_be_deleted() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("main.redb");
    let cluster = [format!("{{name: main, embedded: {{path: {file:?}}}}}")];
    let start = || Setup::default().config(&storage_configuration(&cluster, "")).etcd_api().start();
    let (server, key) = (start(), pod("a"));
    let created = Kv::of(&server).await.create(&key, "some words").await;
    server.stop("TERM").success();
    crate::durability::change_a_byte(&file, "some words");

    let server = start();
    let kv = Kv::of(&server).await;
    assert_refused(kv.get_with(PODS, under()).await, Code::DataLoss, &key);
    assert_refused(kv.swap(&key, 0, Some("1")).await, Code::DataLoss, &key);
    let (mut watch, _) = kv.watch(PODS, from(created)).await;
    assert!(watch.next().await.compact_revision() > 0);
    assert_eq!(kv.0.kv_client().delete(&*key, None).await.unwrap().deleted(), 1);
    kv.get_with(PODS, under()).await.unwrap();
}
