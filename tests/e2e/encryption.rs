//! What an EncryptionConfiguration names is stored encrypted, and nobody who reads through stowage can tell.

use std::fs;
use std::path::Path;

use api::EventType::{Added, Deleted, Modified};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_client::{Client, GetOptions};
use tempfile::TempDir;

use crate::support::*;

const WORD: &str = "swordfish-in-the-clear";
const IDENTITY: &str = "{identity: {}}";

on_both_backends!(stored_bytes_hold_no_plaintext, a_key_is_rotated_by_writing_again);

/// The secret follows from the name.
fn secret(name: &str) -> String {
    STANDARD.encode(format!("{name:.<32}"))
}

fn provider(algorithm: &str, name: &str) -> String {
    format!("{{{algorithm}: {{keys: [{{name: {name}, secret: {}}}]}}}}", secret(name))
}

fn encrypting_widgets(providers: &[&str]) -> String {
    format!(
        "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
         resources: [{{resources: [widgets.example.com], providers: [{}]}}]",
        providers.join(", ")
    )
}

async fn direct(etcd: &Etcd) -> Client {
    Client::connect(etcd.urls(), None).await.unwrap()
}

/// Data that outlives a server and its configuration.
struct Site<'b> {
    backend: &'b Backend,
    directory: TempDir,
}

impl<'b> Site<'b> {
    fn new(backend: &'b Backend) -> Self {
        Self { backend, directory: TempDir::new().unwrap() }
    }

    fn serve(&self, providers: &[&str]) -> Server {
        let cluster = match self.backend {
            Backend::Embedded => format!("{{name: main, embedded: {{path: {:?}}}}}", self.directory.path().join("db")),
            Backend::Etcd(etcd) => etcd_cluster("main", etcd),
        };
        let pair = "cohabitation: [[widgets.example.com, widgets.legacy.example.com]]";
        let setup = Setup::default().config(&storage_configuration(&[cluster], pair)).test_kinds();
        if providers.is_empty() { setup } else { setup.config(&encrypting_widgets(providers)) }.start()
    }

    async fn holds(&self, text: &str) -> bool {
        let bytes = match self.backend {
            Backend::Embedded => fs::read(self.directory.path().join("db")).unwrap(),
            Backend::Etcd(etcd) => {
                let all = direct(etcd).await.get("/", Some(GetOptions::new().with_prefix())).await.unwrap();
                all.kvs().iter().flat_map(|pair| pair.value().to_vec()).collect()
            }
        };
        String::from_utf8_lossy(&bytes).contains(text)
    }
}

async fn stored_bytes_hold_no_plaintext(backend: &Backend) {
    let site = Site::new(backend);
    for algorithm in ["aescbc", "aesgcm", "secretbox"] {
        let server = site.serve(&[&provider(algorithm, "k1")]);
        let widgets = server.objects(WIDGETS).namespace(algorithm);
        let mut watcher = widgets.watch("").await.unwrap();
        widgets.add("w", json!({"word": WORD})).await;
        let legacy = server.objects(LEGACY_WIDGETS).namespace(algorithm);
        legacy.patch("w", json!({"spec": {"size": 2}})).await.unwrap();
        let read = widgets.get("w").await.unwrap();
        assert_eq!(read["spec"], json!({"word": WORD, "size": 2}));
        assert_eq!(widgets.list().await.unwrap().items, std::slice::from_ref(&read));
        assert_eq!(widgets.replace(&read).await.unwrap(), read, "a new nonce is no reason to write");
        server.objects(GADGETS).namespace(algorithm).add("g", json!({"word": "left-plain"})).await;

        assert!(site.holds(&format!("k8s:enc:{algorithm}:v1:k1:")).await && site.holds("left-plain").await);
        assert!(!site.holds(WORD).await, "{algorithm}");

        widgets.delete("w").await.unwrap();
        for change in [Added, Modified, Deleted] {
            assert_eq!(watcher.expect(change, "w").await["spec"]["word"], WORD);
        }
    }
}

async fn a_key_is_rotated_by_writing_again(backend: &Backend) {
    let site = Site::new(backend);
    let (old, new) = (provider("aescbc", "old"), provider("aesgcm", "new"));
    let mut object = site.serve(&[]).objects(WIDGETS).add("w", json!({"word": WORD})).await;
    for (from, to, complaint) in [
        (IDENTITY, &*old, "do not include identity"),
        (&old, &new, r#"aescbc key "old""#),
        (&new, IDENTITY, r#"aesgcm key "new""#),
    ] {
        let too_early = site.serve(&[to]);
        let refusal = too_early.objects(WIDGETS).get("w").await.refused("StorageReadError").mentions(complaint);
        let said = format!("{refusal:?} {:?}", too_early.stop("TERM"));
        assert!([WORD, &secret("old"), &secret("new")].iter().all(|hidden| !said.contains(hidden)), "{said}");

        let server = site.serve(&[to, from]);
        let rewritten = server.objects(WIDGETS).replace(&object).await.unwrap();
        assert_ne!(version_of(&rewritten), version_of(&object), "an unchanged object is written with the new key");
        drop(server);

        object = site.serve(&[to]).objects(WIDGETS).get("w").await.unwrap();
        assert_eq!(object, rewritten);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn kube_apiservers_values_are_read_unless_changed_or_moved() {
    let etcd = Etcd::start();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance/stored");
    let setup = Setup::default().config(&storage_configuration(&[etcd_cluster("main", &etcd)], "")).test_kinds();
    let server = setup.arg("-c").arg(stored.join("encryption.yaml")).start();
    let (widgets, mut direct) = (server.objects(WIDGETS).namespace("demo"), direct(&etcd).await);
    let records = fs::read_to_string(stored.join("encrypted.jsonl")).unwrap();
    let records: Vec<Value> = records.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for name in ["aescbc", "aesgcm", "secretbox"] {
        let key = format!("/registry/example.com/widgets/demo/{name}");
        let record = records.iter().find(|record| record["key"] == key).unwrap();
        let mut value = STANDARD.decode(record["value"].as_str().unwrap()).unwrap();
        direct.put(&*key, &*value, None).await.unwrap();
        let mut read = widgets.get(name).await.unwrap();
        read["metadata"]["resourceVersion"] = version_of(&record["json"]).into();
        assert_eq!(read, record["json"]);

        if name == "aesgcm" {
            direct.put(format!("{key}-copy"), &*value, None).await.unwrap();
            widgets.get("aesgcm-copy").await.refused("StorageReadError").mentions("moved from another key");
        }
        value[100] ^= 1;
        direct.put(&*key, value, None).await.unwrap();
        widgets.get(name).await.refused("StorageReadError").mentions(&key);
    }
}

#[test]
fn explain_names_the_key_and_not_its_secret() {
    let setup = Setup::default().test_kinds().config(&encrypting_widgets(&[&provider("aesgcm", "k1"), IDENTITY]));
    for (resource, value, source) in [
        ("widgets.example.com", "aesgcm:k1", "encryption of widgets.example.com ("),
        ("gadgets.example.com", "identity", "built-in default"),
    ] {
        let text = setup.run(&["explain", resource, "-o", "json"]).success();
        let setting = &serde_json::from_str::<Value>(&text).unwrap()["encryption"];
        assert!(setting["value"] == value && setting["source"].as_str().unwrap().starts_with(source), "{text}");
        assert!(!text.contains(&secret("k1")), "{text}");
    }
}
