//! Every object is the same through both servers, whichever of them wrote it.

use api::guaranteed_update_request::Change::{MergePatch, Replace};

use super::{Pair, kinds, namespace_of, path};
use crate::support::*;

/// Compares all that is stored, kube-apiserver's own objects too, in every version.
pub async fn differences(pair: &Pair) -> Vec<String> {
    let mut faults = Vec::new();
    for kind in pair.resources.iter().flat_map(kinds) {
        let objects = pair.stowage.objects(kind).namespace("");
        // kube-apiserver's controllers may write between the two reads.
        let (ours, theirs) = eventually("both list the same revisions", async || {
            let ours = objects.list().await.unwrap().items;
            let theirs: Vec<Value> = serde_json::from_value(pair.kube.get(&path(&kind, ""))["items"].take()).unwrap();
            ours.iter().map(version_of).eq(theirs.iter().map(version_of)).then_some((ours, theirs))
        })
        .await;
        assert!(!ours.is_empty(), "{kind:?}");
        for (ours, mut theirs) in ours.iter().zip(theirs) {
            (theirs["apiVersion"], theirs["kind"]) = (kind.api_version().into(), kind.kind.into());
            compare(&format!("{} {} {}", kind.api_version(), kind.kind, name_of(ours)), ours, &theirs, &mut faults);
        }
    }
    faults
}

fn compare(place: &str, ours: &Value, theirs: &Value, faults: &mut Vec<String>) {
    match (ours, theirs) {
        _ if ours == theirs => {}
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().for_each(|(name, value)| compare(&format!("{place}.{name}"), value, &b[name], faults));
        }
        _ => faults.push(format!("{place}: stowage has {ours}, kube-apiserver {theirs}")),
    }
}

/// Has stowage write each object again, unchanged.
pub async fn rewrite_all(pair: &Pair) -> Vec<String> {
    let mut faults = Vec::new();
    for (kind, object) in &pair.created {
        let (objects, name) = (pair.client(kind, object), name_of(object));
        let force =
            |it: &mut api::GuaranteedUpdateRequest| it.options.get_or_insert_default().ttl = Some(Default::default());
        let (read, before, written) = eventually("no controller writes in between", async || {
            let (read, before) = (objects.get(name).await.unwrap(), pair.stored(kind, object).await);
            match objects.update_with(name, Replace(document(&read)), force).await {
                Err(conflict) if conflict.code() == Code::Aborted => None,
                written => Some((read, before, written.unwrap())),
            }
        })
        .await;
        assert_ne!(version_of(&read), version_of(&written), "{kind:?}");
        let mut written = written;
        written["metadata"]["resourceVersion"] = version_of(&read).into();
        compare(&format!("rewritten {}", kind.kind), &written, &read, &mut faults);
        let after = pair.stored(kind, object).await;
        let is_same = match kind.kind {
            // Each encryption has a nonce of its own, so only the provider and the key can agree.
            _ if before.starts_with(b"k8s:enc:") => {
                before.split(|&b| b == b':').take(5).eq(after.split(|&b| b == b':').take(5))
            }
            _ => before == after,
        };
        if !is_same {
            faults.push(format!("{}: rewrote\n  {}\nas\n  {}", kind.kind, before.escape_ascii(), after.escape_ascii()));
        }
    }
    faults
}

/// Takes each object out of etcd, then creates and updates it through stowage.
pub async fn create_again(pair: &Pair) -> Vec<String> {
    let mut faults = Vec::new();
    for (kind, first) in &pair.created {
        let (objects, name) = (pair.client(kind, first), name_of(first));
        // What kube-apiserver answers has the defaults, which stowage does not add.
        let mut object = pair.kube.get(&format!("{}/{name}", path(kind, namespace_of(first))));
        for own in ["resourceVersion", "generation", "managedFields"] {
            object["metadata"].as_object_mut().unwrap().remove(own);
        }
        pair.etcd(kind).delete(pair.key(kind, first).await, None).await.unwrap();
        let created = objects.create(&object).await.unwrap_or_else(|error| panic!("{kind:?}: {error}"));
        let traits = |object: &Value| json!([object["metadata"]["generation"], object.get("status").is_some()]);
        compare(
            &format!("generation and status of a new {}", kind.kind),
            &traits(&created),
            &traits(first),
            &mut faults,
        );
        if let Some(status) = object.get("status") {
            let patch = MergePatch(document(&json!({"status": status})));
            objects.update_with(name, patch, |it| it.subresource = "status".into()).await.unwrap();
        }
        objects.patch(name, json!({"metadata": {"labels": {"through": "stowage"}}})).await.unwrap();
    }
    let resources: Vec<_> = pair.created.iter().map(|(kind, _)| kind.resource()).collect();
    let found = pair.kube.kubectl(&["get", &resources.join(","), "-A", "-l=through=stowage", "-o=name"]);
    assert!(pair.created.iter().all(|(kind, _)| found.contains(&kind.kind.to_lowercase())), "{found}");
    faults
}

pub async fn check_scales(pair: &Pair) {
    let scalable = ["Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"];
    for (kind, object) in pair.created.iter().filter(|(kind, _)| scalable.contains(&kind.kind)) {
        let patch = MergePatch(document(&json!({"spec": {"replicas": 4}})));
        let ours = pair.client(kind, object).update_with("demo", patch, |it| it.subresource = "scale".into()).await;
        assert_eq!(ours.unwrap(), pair.kube.get(&format!("{}/demo/scale", path(kind, "default"))));
    }
}

pub async fn check_watch(pair: &Pair) {
    let (kind, object) = pair.created.iter().find(|(kind, _)| kind.kind == "Secret").unwrap();
    let format = r#"-o=jsonpath={.type} {.object.metadata.name} {.object.data.word}{"\n"}"#;
    let mut watch =
        pair.kube.spawn_kubectl(&["get", "secrets", "-w", "--output-watch-events", "--request-timeout=60s", format]);
    assert_eq!(watch.line(), "ADDED demo c2VzYW1l");
    let secrets = pair.client(kind, object);
    let new = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "new"}, "data": {"word": "YQ=="}});
    secrets.create(&new).await.unwrap();
    secrets.patch("new", json!({"data": {"word": "Yg=="}})).await.unwrap();
    secrets.delete("new").await.unwrap();
    assert_eq!([(); 3].map(|()| watch.line()), ["ADDED new YQ==", "MODIFIED new Yg==", "DELETED new Yg=="]);
}
