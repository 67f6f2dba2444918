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

on_every_backend!(
    stored_bytes_hold_no_plaintext,
    a_key_is_rotated_by_writing_again,
    a_reload_stops_encrypting_only_for_identity,
    a_start_stops_encrypting_only_for_identity,
    a_reload_keeps_every_provider_that_an_object_needs,
    no_write_that_races_with_a_reload_becomes_unreadable,
    a_value_whose_key_is_missing_is_not_removed_as_damaged,
    a_wrong_secret_writes_nothing_and_removes_nothing,
    a_name_is_free_again_after_a_rotation,
    a_rewrite_is_not_clean_while_an_old_copy_holds_objects,
);

/// The secret follows from the name.
fn secret(name: &str) -> String {
    STANDARD.encode(format!("{name:.<32}"))
}

fn provider(algorithm: &str, name: &str) -> String {
    format!("{{{algorithm}: {{keys: [{{name: {name}, secret: {}}}]}}}}", secret(name))
}

fn encrypting_widgets(providers: &[&str]) -> String {
    encrypting("widgets.example.com", providers)
}

fn encrypting(resources: &str, providers: &[&str]) -> String {
    format!(
        "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
         resources: [{{resources: [{resources}], providers: [{}]}}]",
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

    fn setup(&self, rules: &str) -> Setup {
        let cluster = match self.backend {
            Backend::Embedded => format!("{{name: main, embedded: {{path: {:?}}}}}", self.directory.path().join("db")),
            backend => backend.cluster("main"),
        };
        let rules = format!("cohabitation: [[widgets.example.com, widgets.legacy.example.com]]\n{rules}");
        Setup::default().config(&storage_configuration(&[cluster], &rules)).test_kinds()
    }

    fn serve(&self, providers: &[&str]) -> Server {
        let setup = self.setup("");
        if providers.is_empty() { setup } else { setup.config(&encrypting_widgets(providers)) }.start()
    }

    /// With a key file that [`Self::reload`] changes.
    fn serve_reloading(&self, keys: &str) -> Server {
        let folder = self.directory.path().join("keys");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("keys.yaml"), keys).unwrap();
        fs::write(folder.join("other.yaml"), "# nothing").unwrap();
        self.setup("").arg("-c").arg(folder).start()
    }

    /// `None` removes the key file. The error is why the reload was refused.
    async fn reload(&self, server: &Server, keys: Option<&str>) -> Result<(), String> {
        let (file, next) = (self.directory.path().join("keys/keys.yaml"), self.directory.path().join("next"));
        let before = server.log().len();
        match keys {
            Some(text) => fs::write(&next, text).and_then(|()| fs::rename(next, file)).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
        let outcome = async || {
            let log = server.log();
            let refusal = log[before..].lines().find(|line| line.contains("the reload is refused"));
            refusal.map(|line| Err(line.to_owned())).or(log[before..].contains("reloaded the").then_some(Ok(())))
        };
        eventually("the reload", outcome).await
    }

    async fn holds(&self, text: &str) -> bool {
        let bytes = match self.backend {
            Backend::Embedded => fs::read(self.directory.path().join("db")).unwrap(),
            Backend::Postgres(postgres) => postgres.sql("SELECT encode(value, 'escape') FROM stowage.log").into(),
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

fn rewrite(server: &Server) -> Finished {
    Setup::default().run(&["rewrite", &WIDGETS.resource(), "--server", server.address()])
}

async fn a_reload_stops_encrypting_only_for_identity(backend: &Backend) {
    let (site, key) = (Site::new(backend), provider("aesgcm", "k1"));
    let server = site.serve_reloading(&encrypting_widgets(&[&key]));
    let (widgets, others) = (server.objects(WIDGETS), encrypting("secrets", &[&key]));
    let exempting = encrypting("'*.*'", &[IDENTITY]);
    for (index, keys) in [Some(""), Some("# soon"), Some(&*others), Some(&*exempting), None].into_iter().enumerate() {
        let refusal = site.reload(&server, keys).await.unwrap_err();
        assert!(refusal.contains("widgets.example.com") && refusal.contains("`identity` first"), "{refusal}");
        widgets.add(&format!("w{index}"), json!({"word": WORD})).await;
        assert!(!site.holds(WORD).await, "{keys:?}");
        widgets.delete(&format!("w{index}")).await.unwrap();
    }
    site.reload(&server, Some(&encrypting_widgets(&[IDENTITY, &key]))).await.unwrap();
    site.reload(&server, None).await.unwrap();
    widgets.add("plain", json!({"word": WORD})).await;
    assert!(site.holds(WORD).await);
}

async fn a_start_stops_encrypting_only_for_identity(backend: &Backend) {
    let (site, key) = (Site::new(backend), provider("secretbox", "k1"));
    let server = site.serve(&[&key]);
    server.objects(WIDGETS).add("gone", json!({})).await;
    server.objects(WIDGETS).delete("gone").await.unwrap();
    drop(server);
    for keys in ["# soon".to_owned(), encrypting("secrets", &[&key]), encrypting("'*.*'", &[IDENTITY])] {
        let said = site.setup("").config(&keys).fail_to_start().stderr;
        assert!(said.contains("no encryption keys for widgets.example.com"), "{keys}: {said}");
    }
    site.setup("").arg("--read-only").start().objects(WIDGETS).list().await.unwrap();

    drop(site.serve(&[IDENTITY, &key]));
    site.serve(&[]).objects(WIDGETS).add("plain", json!({})).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn nothing_is_written_plain_among_values_that_another_server_encrypted() {
    const KEY: &str = "/registry/example.com/widgets/zz/theirs";
    const VALUE: &str = "k8s:enc:kms:v2:vault:0123456789";
    let backend = Backend::Etcd(Etcd::start());
    let Backend::Etcd(etcd) = &backend else { unreachable!() };
    let (site, mut direct) = (Site::new(&backend), direct(etcd).await);
    let server = site.serve(&[]);
    for index in 0..40 {
        server.objects(WIDGETS).add(&format!("w{index}"), json!({})).await;
    }
    direct.put(KEY, VALUE, None).await.unwrap();
    server.objects(WIDGETS).namespace("zz").get("theirs").await.refused("StorageReadError");
    let object = WIDGETS.object("new", json!({"word": WORD}));
    for (server, spare) in [(server, "w1"), (site.setup("").arg("--watch-cache=false").start(), "w2")] {
        let widgets = server.objects(WIDGETS);
        widgets.create(&object).await.refused("ServiceUnavailable").mentions(KEY).mentions("`identity` first");
        let legacy = server.objects(LEGACY_WIDGETS);
        legacy.patch("w0", json!({"spec": {"word": WORD}})).await.refused("ServiceUnavailable");
        widgets.delete(spare).await.unwrap();
        server.objects(GADGETS).add(spare, json!({})).await;
    }
    assert!(!site.holds(WORD).await);

    let server = site.serve(&[]);
    server.objects(WIDGETS).create(&object).await.refused("ServiceUnavailable");
    site.serve(&[IDENTITY]).objects(WIDGETS).add("asked-for", json!({})).await;
    direct.delete(KEY, None).await.unwrap();
    server.objects(WIDGETS).create(&object).await.unwrap();
}

#[tokio::test]
async fn an_emptied_resource_of_a_stored_crd_is_remembered_as_encrypted() {
    const NOTES: Kind = Kind { plural: "memos", kind: "Memo", ..WIDGETS };
    let site = Site::new(&Backend::Embedded);
    let server = site.setup("").config(&encrypting(&NOTES.resource(), &[&provider("aesgcm", "k1")])).start();
    server.objects(crate::stored_crds::CRDS).create(&NOTES.crd()).await.unwrap();
    server.objects(NOTES).add("gone", json!({})).await;
    server.objects(NOTES).delete("gone").await.unwrap();
    drop(server);
    let server = site.serve(&[]);
    let created = server.objects(NOTES).create(&NOTES.object("new", json!({}))).await;
    created.refused("ServiceUnavailable").mentions("has been stored encrypted");
}

async fn a_reload_keeps_every_provider_that_an_object_needs(backend: &Backend) {
    let (site, old, new) = (Site::new(backend), provider("aescbc", "old"), provider("aesgcm", "new"));
    let server = site.serve_reloading("# none yet");
    let widgets = server.objects(WIDGETS);
    widgets.add("w", json!({})).await;
    let other_secret = old.replace(&secret("old"), &secret("other"));
    for (from, too_early, to, named) in [
        (IDENTITY, &*old, &*old, "`identity`"),
        (&old, &other_secret, &new, r#"aescbc key "old""#),
        (&new, IDENTITY, IDENTITY, r#"aesgcm key "new""#),
    ] {
        for (step, providers) in [&[too_early][..], &[to, from], &[to]].into_iter().enumerate() {
            let outcome = site.reload(&server, Some(&encrypting_widgets(providers))).await;
            assert_eq!(outcome.is_ok(), step == 1, "{providers:?} {outcome:?}");
            for part in [named, "/widgets/default/w", "stowage rewrite widgets.example.com"] {
                assert!(outcome.as_ref().err().is_none_or(|why| why.contains(part)), "{outcome:?}");
            }
            widgets.get("w").await.unwrap();
        }
        rewrite(&server).success();
        site.reload(&server, Some(&encrypting_widgets(&[to]))).await.unwrap();
        widgets.get("w").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_key_stays_while_its_cluster_cannot_say_whether_it_is_needed() {
    let etcd = Etcd::start();
    let clusters = ["{name: main, embedded: {}}".to_owned(), etcd_cluster("far", &etcd)];
    let rules = "default: {cluster: main}\noverrides: [{resource: widgets.example.com, cluster: far}]";
    let (old, new, file) =
        (provider("aesgcm", "old"), provider("aesgcm", "new"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, encrypting_widgets(&[&new, &old])).unwrap();
    let setup = Setup::default().config(&storage_configuration(&clusters, rules)).test_kinds();
    let server = setup.arg("-c").arg(file.path()).start();
    server.objects(WIDGETS).add("w", json!({})).await;
    drop(etcd);
    fs::write(&file, encrypting_widgets(&[&new])).unwrap();
    eventually("the refusal", async || server.log().contains("objects of widgets.example.com may need").then_some(()))
        .await;
}

async fn no_write_that_races_with_a_reload_becomes_unreadable(backend: &Backend) {
    let (site, keys) = (Site::new(backend), |round| encrypting_widgets(&[&provider("aesgcm", &format!("k{round}"))]));
    let server = site.serve_reloading(&keys(0));
    let widgets = server.objects(WIDGETS);
    let churn = async {
        loop {
            match widgets.create(&WIDGETS.object("w", json!({}))).await {
                Ok(_) => drop(widgets.delete("w").await.unwrap()),
                refusal => drop(refusal.refused("ServiceUnavailable").mentions("nothing was written")),
            }
        }
    };
    let reloads = async {
        for round in 1..=8 {
            let _ = site.reload(&server, Some(&keys(round))).await;
        }
    };
    tokio::select! {
        () = churn => {}
        () = reloads => {}
    }
    widgets.list().await.unwrap();
}

async fn a_value_whose_key_is_missing_is_not_removed_as_damaged(backend: &Backend) {
    let (site, old, new) = (Site::new(backend), provider("aesgcm", "old"), provider("aesgcm", "new"));
    site.serve(&[]).objects(WIDGETS).add("plain", json!({})).await;
    site.serve(&[&old]).objects(WIDGETS).add("locked", json!({})).await;
    let remove = |server: &Server, name| {
        Setup::default().run(&["delete", &WIDGETS.resource(), name, "--unreadable", "--server", server.address()])
    };
    let server = site.serve(&[&new]);
    for name in ["plain", "locked"] {
        let finished = remove(&server, name);
        assert!(finished.code == Some(1) && finished.stderr.contains("not damaged"), "{finished:?}");
    }
    drop(server);
    assert_eq!(site.serve(&[&old, IDENTITY]).objects(WIDGETS).list().await.unwrap().items.len(), 2);
    let server = site.serve(&[&new, &old.replace(&secret("old"), &secret("given up"))]);
    assert!(remove(&server, "locked").stderr.contains("--forget-key"));
    run(&server, "rewrite widgets.example.com --forget-key aesgcm:old");
    remove(&server, "locked").success();
}

fn run(server: &Server, words: &str) -> Finished {
    Setup::default().run(&Vec::from_iter(words.split(' ').chain(["--server", server.address()])))
}

async fn assert_wrong_secret(server: &Server) {
    let created = server.objects(WIDGETS).create(&WIDGETS.object("new", json!({}))).await;
    created.refused("ServiceUnavailable").mentions("another secret").mentions("--forget-key");
    let finished = run(server, "delete widgets.example.com w --unreadable");
    assert!(finished.code == Some(1) && finished.stderr.contains("not damaged"), "{finished:?}");
}

async fn a_wrong_secret_writes_nothing_and_removes_nothing(backend: &Backend) {
    let site = Site::new(backend);
    for algorithm in ["aescbc", "aesgcm"] {
        let right = provider(algorithm, "k1");
        let wrong = right.replace(&secret("k1"), &secret("wrong"));
        let object = site.serve(&[&right]).objects(WIDGETS).add("w", json!({})).await;
        let server = site.serve(&[&wrong]);
        assert!(server.log().contains("another secret"), "{}", server.log());
        assert_wrong_secret(&server).await;
        drop(server);
        // This removes the record, so that only the values tell, as where another program has written them.
        drop(site.serve(&[IDENTITY, &right]));
        assert_wrong_secret(&site.serve(&[&wrong])).await;
        let server = site.serve(&[&right]);
        server.objects(WIDGETS).patch(name_of(&object), json!({"spec": {"size": 2}})).await.unwrap();
        drop(server);

        let server = site.serve(&[&wrong]);
        assert!(run(&server, "rewrite widgets.example.com --forget-key k1").stderr.contains("has no key"));
        let forget = format!("rewrite widgets.example.com --forget-key {algorithm}:k1");
        run(&server, &format!("{forget} --dry-run"));
        assert_wrong_secret(&server).await;
        run(&server, &forget);
        run(&server, "delete widgets.example.com w --unreadable").success();
        server.objects(WIDGETS).add("new", json!({})).await;
        server.objects(WIDGETS).delete("new").await.unwrap();
        drop(server);
        let server = site.serve(&[&right]);
        let created = server.objects(WIDGETS).create(&WIDGETS.object("late", json!({}))).await;
        created.refused("ServiceUnavailable").mentions("another secret");
    }
}

async fn a_name_is_free_again_after_a_rotation(backend: &Backend) {
    let (site, one, two) = (Site::new(backend), provider("aesgcm", "k1"), provider("aesgcm", "k2"));
    let [again, namesake] = ["again", "namesake"].map(|word| one.replace(&secret("k1"), &secret(word)));
    site.serve(&[&one]).objects(WIDGETS).add("w", json!({})).await;
    for (new, old) in [(&two, &one), (&again, &two), (&namesake, &again)] {
        rewrite(&site.serve(&[new, old])).success();
    }
    site.serve(&[&namesake]).objects(WIDGETS).patch("w", json!({"spec": {"size": 2}})).await.unwrap();
}

#[tokio::test]
async fn a_slip_for_a_stored_crd_leaves_nothing_plain() {
    const MEMOS: Kind = Kind { plural: "memos", kind: "Memo", group: "notes.example.org", ..WIDGETS };
    let (site, key) = (Site::new(&Backend::Embedded), provider("aesgcm", "k1"));
    let server = site.serve_reloading(&encrypting("memo.notes.example.org", &[&key]));
    server.objects(crate::stored_crds::CRDS).create(&MEMOS.crd()).await.unwrap();
    drop(server);
    let memo = MEMOS.object("m", json!({"word": WORD}));
    for slip in ["memo.notes.example.org", "memos.notes.exmaple.org", "'*.note.example.org'"] {
        let server = site.serve_reloading(&encrypting(slip, &[&key]));
        server.objects(MEMOS).create(&memo).await.refused("ServiceUnavailable").mentions(slip.trim_matches('\''));
        server.objects(MEMOS).list().await.unwrap();
    }
    let server = site.serve_reloading(&encrypting("memo.notes.example.org", &[&key]));
    server.objects(MEMOS).create(&memo).await.refused("ServiceUnavailable");
    site.reload(&server, Some("")).await.unwrap_err();
    site.reload(&server, Some(&encrypting(&MEMOS.resource(), &[&key]))).await.unwrap();
    server.objects(MEMOS).create(&memo).await.unwrap();
    assert!(!site.holds(WORD).await);
}

async fn a_rewrite_is_not_clean_while_an_old_copy_holds_objects(backend: &Backend) {
    let site = Site::new(backend);
    site.serve(&[]).objects(WIDGETS).add("w", json!({"word": WORD})).await;
    let setup = site.setup("overrides: [{resource: widgets.example.com, prefix: /elsewhere}]");
    let server = setup.config(&encrypting_widgets(&[&provider("aesgcm", "k1"), IDENTITY])).start();
    let run =
        |words: &[&str]| Setup::default().run(&[words, &[&WIDGETS.resource(), "--server", server.address()]].concat());
    run(&["move"]).success();
    for words in [&["rewrite"][..], &["rewrite", "--dry-run"]] {
        let finished = run(words);
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert!(finished.stderr.contains("holds 1 stored object; `stowage move widgets.example.com --cleanup`"));
    }
    run(&["move", "--cleanup"]).success();
    rewrite(&server).success();
}

#[test]
fn the_flag_does_not_replace_keys_that_its_file_lacks() {
    let (key, file) = (provider("aesgcm", "k1"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, encrypting("secrets", &[&key])).unwrap();
    let setup = Setup::default().test_kinds().config(&encrypting_widgets(&[&key]));
    let said = setup.arg("--encryption-provider-config").arg(file.path()).fail_to_start().stderr;
    assert!(said.contains("widgets.example.com would be written in plain text"), "{said}");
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
