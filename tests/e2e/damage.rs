//! One value that cannot be read does not hide the rest.

use api::EventType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::*;

const DIRECTORY: &str = "/registry/example.com/widgets/default/";

struct Scene {
    widgets: Objects,
    direct: etcd_client::Client,
    running: (Server, Backend),
}

impl Scene {
    async fn new(healthy: &[&str]) -> Self {
        let etcd = Etcd::start();
        let direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
        let backend = Backend::Etcd(etcd);
        let server = backend.serve();
        let widgets = server.objects(WIDGETS);
        for name in healthy {
            widgets.add(name, json!({})).await;
        }
        Self { widgets, direct, running: (server, backend) }
    }

    /// Gives the value's resource version.
    async fn put(&self, name: &str, value: &str) -> String {
        let response = self.direct.clone().put(key(name), value, None).await.unwrap();
        response.header().unwrap().revision().to_string()
    }

    async fn remove(&self, name: &str, options: api::DeleteOptions) -> Result<api::DeleteResponse, tonic::Status> {
        let request = api::DeleteRequest {
            resource: WIDGETS.resource(),
            namespace: "default".into(),
            name: name.into(),
            options: Some(options),
            remove_unreadable: true,
            ..Default::default()
        };
        Ok(self.widgets.raw().delete(request).await?.into_inner())
    }
}

fn key(name: &str) -> String {
    format!("{DIRECTORY}{name}")
}

fn named_keys(refusal: &Refusal) -> Vec<&str> {
    refusal.status["details"]["causes"].as_array().unwrap().iter().map(|it| it["field"].as_str().unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_list_names_every_unreadable_key_up_to_a_limit() {
    let scene = Scene::new(&["a", "c"]).await;
    for name in ["b", "d"] {
        scene.put(name, "garbage").await;
    }
    scene.widgets.get("b").await.refused("StorageReadError").mentions(&key("b"));
    scene.widgets.get("c").await.unwrap();
    assert_eq!(names(&scene.widgets.list_with(|it| it.limit = 1).await.unwrap().items), ["a"]);
    for refusal in [
        scene.widgets.list().await.refused("StorageReadError"),
        scene.widgets.list_with(|it| it.limit = 2).await.refused("StorageReadError"),
        scene.widgets.stream_list_with(|_| ()).await.refused("StorageReadError"),
    ] {
        assert_eq!(named_keys(&refusal.mentions(&key("b")).mentions(&key("d"))), [key("b"), key("d")]);
    }
    for index in 0..12 {
        scene.put(&format!("e{index}"), "garbage").await;
    }
    assert_eq!(named_keys(&scene.widgets.list().await.refused("StorageReadError").mentions("more than 10")).len(), 10);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn pages_that_skip_report_each_key_once() {
    let scene = Scene::new(&["b", "e", "f"]).await;
    for name in ["a", "c", "d", "g"] {
        scene.put(name, "garbage").await;
    }
    let mut request =
        api::ListRequest { resource: WIDGETS.resource(), limit: 1, skip_unreadable: true, ..Default::default() };
    let expected: [(&[&str], &[&str], _); 4] =
        [(&["b"], &["a"], Some(5)), (&["e"], &["c", "d"], Some(2)), (&["f"], &[], Some(1)), (&[], &["g"], None)];
    for (items, skipped, remaining) in expected {
        let page = scene.widgets.raw().list(request.clone()).await.unwrap().into_inner();
        assert_eq!(page.unreadable.iter().map(|it| &it.name).collect::<Vec<_>>(), skipped);
        assert!(page.unreadable.iter().all(|it| it.key == key(&it.name) && it.namespace == "default"));
        assert_eq!((page.remaining_item_count, page.continue_token.is_empty()), (remaining, remaining.is_none()));
        request.continue_token = page.continue_token.clone();
        assert_eq!(names(&Page::from(page).items), items);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn only_an_unreadable_value_can_be_removed_unread() {
    let scene = Scene::new(&["healthy"]).await;
    let version = scene.put("bad", "garbage").await;
    let pinned = |uid: &str, version: &str| api::DeleteOptions {
        preconditions: Some(api::Preconditions { uid: uid.into(), resource_version: version.into() }),
        ..Default::default()
    };
    scene.widgets.delete("bad").await.refused("StorageReadError");
    for (name, options, reason) in [
        ("healthy", pinned("", ""), "Invalid"),
        ("missing", pinned("", ""), "NotFound"),
        ("bad", pinned("", "1"), "Conflict"),
        ("bad", pinned("some-uid", ""), "Invalid"),
    ] {
        scene.remove(name, options).await.refused(reason);
    }
    assert!(scene.remove("bad", api::DeleteOptions { dry_run: true, ..Default::default() }).await.unwrap().deleted);
    scene.widgets.get("bad").await.refused("StorageReadError");
    assert!(scene.remove("bad", pinned("", &version)).await.unwrap().warnings[0].contains(&key("bad")));
    assert_eq!(names(&scene.widgets.list().await.unwrap().items), ["healthy"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watch_ends_where_no_event_can_tell_what_happened() {
    let scene = Scene::new(&[]).await;
    let start = scene.widgets.list().await.unwrap().resource_version;
    scene.widgets.add("a", json!({})).await;
    scene.put("b", "garbage").await;
    let damaged = scene.put("c", "garbage").await;
    scene.put("b", &WIDGETS.object("b", json!({})).to_string()).await;
    scene.remove("c", Default::default()).await.unwrap();
    for (after, added, ends_at) in [(start, "a", "b"), (damaged, "b", "c")] {
        let mut watch = scene.widgets.watch(&after).await.unwrap();
        watch.expect(EventType::Added, added).await;
        watch.next().await.refused("StorageReadError").mentions(&key(ends_at));
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_object_whose_webhook_is_down_is_not_unreadable() {
    let webhook = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", webhook.local_addr().unwrap());
    tokio::spawn(async move { while webhook.accept().await.is_ok() {} });
    let mut crd = Kind { versions: &["v1", "v2"], ..WIDGETS }.crd();
    crd["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}}});
    let mut scene = Scene::new(&["a"]).await;
    let server = scene.running.1.setup("").config(&crd.to_string()).start();
    scene.widgets = server.objects(Kind { versions: &["v2"], ..WIDGETS });
    assert_ne!(scene.widgets.get("a").await.unwrap_err().code(), Code::DataLoss);
    scene.remove("a", Default::default()).await.refused("Invalid");
    assert!(scene.widgets.list_with(|it| it.skip_unreadable = true).await.is_err());
}

/// A widget in kube-apiserver's compression frame, deflated by Go.
const COMPRESSED: &str = "AGs4cwF2kbKV3xDs0EsKAjEQBNC9x6h1UGabg+i6TbdDmMmHfFQYcneJnkJoetUFVYt3gLK/Sqk+RVjIm0Le5exSuDwXGGw+Mixu\
    nldpMAjSiKkR7IFVohRq3+ZiECkILDK5TRi/v2ZyM2R5UN/nQPcMi45hULO4ufNKZWZ011MBFVABFVABFfh3AYxx+gQAAP//\
    ";
/// The same with the algorithm 2, which does not exist yet, and its checksum.
const NEWER_HEADER: &str = "AGs4cwITJ/y8";

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_compressed_value_is_read_like_any_other() {
    let mut scene = Scene::new(&[]).await;
    let mut watch = scene.widgets.watch("").await.unwrap();
    scene.direct.put(key("packed"), STANDARD.decode(COMPRESSED).unwrap(), None).await.unwrap();
    let read = watch.expect(EventType::Added, "packed").await;
    assert_eq!(read["spec"]["word"], "ab".repeat(1000));
    assert_eq!(scene.widgets.list().await.unwrap().items, [read]);
    scene.remove("packed", Default::default()).await.refused("Invalid").mentions("can be read");
    assert_eq!(scene.widgets.patch("packed", json!({"spec": {"size": 1}})).await.unwrap()["spec"]["size"], 1);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_value_of_a_newer_format_is_not_removed_as_damaged() {
    let mut scene = Scene::new(&[]).await;
    let (compressed, protobuf) = (STANDARD.decode(COMPRESSED).unwrap(), envelope("v1", "Secret", b"\x1f\x8b"));
    for (value, is_intact) in [
        ([&STANDARD.decode(NEWER_HEADER).unwrap(), &compressed[9..]].concat(), true),
        (compressed[..40].to_vec(), false),
        (b"k8s:enc:kms:v2:vault:\x01".to_vec(), true),
        (b"k8s:enc:aesgcm:v2:key:\x01".to_vec(), true),
        (b"k8s:enc:chacha:v1:\x01".to_vec(), true),
        (b"k8s:enc:aesgcm:v1:\x01".to_vec(), false),
        (b"k8s:zstd:v1: x".to_vec(), true),
        (b"k8s:\x01".to_vec(), false),
        ([&protobuf[..], b"\x1a\x04gzip"].concat(), true),
        ([b"k8s\x01", &protobuf[4..]].concat(), true),
        (protobuf, false),
    ] {
        let shown = value.escape_ascii().to_string();
        scene.direct.put(key("v"), value, None).await.unwrap();
        let refusal = scene.widgets.get("v").await.refused("StorageReadError");
        assert!(!is_intact || !refusal.message.contains("damaged"), "{shown}: {}", refusal.message);
        assert_eq!(scene.remove("v", Default::default()).await.is_err(), is_intact, "{shown}");
    }
}

/// Kubernetes protobuf of this type, around `object`.
fn envelope(api_version: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let field = |tag: u8, bytes: &[u8]| [&[tag, u8::try_from(bytes.len()).unwrap()], bytes].concat();
    let names = [field(0x0a, api_version.as_bytes()), field(0x12, kind.as_bytes())].concat();
    [b"k8s\0".to_vec(), field(0x0a, &names), field(0x12, object)].concat()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_version_that_is_not_known_fails_by_its_key_and_is_not_removed_unread() {
    const JOBS: Kind = Kind { plural: "cronjobs", group: "batch", kind: "CronJob", ..WIDGETS };
    const SCALER: &str = "HorizontalPodAutoscaler";
    const SCALERS: Kind =
        Kind { plural: "horizontalpodautoscalers", group: "autoscaling", kind: SCALER, versions: &["v2"], ..WIDGETS };
    let mut scene = Scene::new(&[]).await;
    let named = b"\x0a\x03\x0a\x01b";
    let as_json = |api_version, kind| json!({"apiVersion": api_version, "kind": kind}).to_string().into_bytes();
    for (kind, value, says, is_intact) in [
        (JOBS, envelope("batch/v1beta1", "CronJob", named), "batch/v1beta1", true),
        (JOBS, as_json("batch/v1beta1", "CronJob"), "batch/v1beta1", true),
        (JOBS, envelope("batch/v1beta1", "CronJob", &named[..3]), "unreadable", false),
        (JOBS, envelope("", "", named), "unreadable", false),
        (SCALERS, envelope("autoscaling/v2beta1", SCALER, named), "autoscaling/v2beta1", true),
        (SCALERS, as_json("autoscaling/v2beta1", SCALER), "autoscaling/v2beta1", true),
        (SCALERS, as_json("v1", "Pod"), "does not belong", false),
    ] {
        let (objects, key) = (scene.running.0.objects(kind), format!("/registry/{}/default/b", kind.plural));
        objects.add("a", json!({})).await;
        scene.direct.put(key.as_str(), value, None).await.unwrap();
        objects.get("b").await.refused("StorageReadError").mentions(&key).mentions(says);
        objects.delete("b").await.refused("StorageReadError").mentions(&key);
        objects.list().await.refused("StorageReadError").mentions(&key);
        let list = api::ListRequest { resource: kind.resource(), skip_unreadable: true, ..Default::default() };
        let page = objects.raw().list(list).await.unwrap().into_inner();
        assert_eq!(page.unreadable.iter().map(|it| &it.key).collect::<Vec<_>>(), [&key]);
        assert_eq!(names(&Page::from(page).items), ["a"]);

        let (resource, namespace, name) = (kind.resource(), "default".into(), "b".into());
        let removal = api::DeleteRequest { resource, namespace, name, remove_unreadable: true, ..Default::default() };
        let outcome = objects.raw().delete(removal).await;
        if is_intact {
            outcome.refused("Invalid").mentions("intact").mentions(says);
        }
        assert_eq!(scene.direct.get(key, None).await.unwrap().count(), i64::from(is_intact), "{says}");
        objects.delete("a").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_event_with_an_unknown_member_is_read_through_both_groups_and_never_written() {
    const KEY: &str = "/registry/events/default/a";
    let mut scene = Scene::new(&[]).await;
    let metadata = json!({"name": "a", "namespace": "default"});
    let stored = json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "message": "m", "next": 1});
    for (group, text) in [("", "message"), ("events.k8s.io", "note")] {
        let events = scene.running.0.objects(Kind { plural: "events", group, kind: "Event", ..WIDGETS });
        let mut watch = events.watch(&events.list().await.unwrap().resource_version).await.unwrap();
        scene.direct.put(KEY, stored.to_string(), None).await.unwrap();
        watch.expect(EventType::Added, "a").await;
        let listed = events.list().await.unwrap().items.remove(0);
        assert_eq!((&listed[text], &listed["next"]), (&json!("m"), &json!(1)), "{group}");
        events.patch("a", json!({"metadata": {"labels": {"a": "b"}}})).await.refused("BadRequest").mentions("next");
        assert!(events.delete("a").await.unwrap().deleted);
        watch.expect(EventType::Deleted, "a").await;
    }
}
