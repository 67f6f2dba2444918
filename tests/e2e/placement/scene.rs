//! Two clusters, `a` and `b`, that outlive servers and their configurations. `a` is the default unless the rules say so.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use api::admin_client::AdminClient;
use etcd_client::{Client, GetOptions, KeyValue};
use tempfile::{NamedTempFile, TempDir};
use tonic::{Status, Streaming};

use crate::support::*;

pub const IN_B: &str = "overrides: [{resource: widgets.example.com, cluster: b}]";
pub const ELSEWHERE: &str = "overrides: [{resource: widgets.example.com, prefix: /elsewhere}]";
pub const KEYS: &str = "/registry/example.com/widgets/";
pub const RECORD: &str = "/registry/_stowage/placements/widgets.example.com";
pub const FENCE: &str = "/registry/_stowage/fences/registry/example.com/widgets";

#[derive(Clone)]
pub struct Scene {
    directory: Arc<TempDir>,
    clusters: BTreeMap<&'static str, String>,
}

impl Scene {
    pub fn embedded() -> Self {
        let directory = Arc::new(TempDir::new().unwrap());
        let [a, b] = ["a", "b"].map(|name| directory.path().join(name));
        Self { directory, clusters: BTreeMap::new() }.in_file("a", &a).in_file("b", &b)
    }

    pub fn file_of(&self, cluster: &str) -> PathBuf {
        self.directory.path().join(cluster)
    }

    pub fn in_file(self, name: &'static str, path: &Path) -> Self {
        self.declaring(name, &format!("embedded: {{path: {path:?}}}"))
    }

    pub fn on(a: &Direct, b: &Direct) -> Self {
        Self::embedded().with("a", &a.url()).with("b", &b.url())
    }

    /// Makes that cluster an etcd.
    pub fn with(self, name: &'static str, url: &str) -> Self {
        self.declaring(name, &format!("etcd: {{servers: [{url:?}]}}"))
    }

    pub fn in_postgres(mut self, name: &'static str, postgres: &Postgres) -> Self {
        self.clusters.insert(name, postgres_cluster(name, postgres));
        self
    }

    pub fn declaring(mut self, name: &'static str, backend: &str) -> Self {
        self.clusters.insert(name, format!("{{name: {name}, {backend}}}"));
        self
    }

    pub fn without(&self, name: &str) -> Self {
        let mut scene = self.clone();
        scene.clusters.remove(name);
        scene
    }

    /// `rules` may go on with further documents.
    fn text(&self, rules: &str) -> String {
        let default = if rules.starts_with("default:") { "" } else { "default: {cluster: a}\n" };
        storage_configuration(&Vec::from_iter(self.clusters.values().cloned()), &format!("{default}{rules}"))
    }

    pub fn setup(&self, rules: &str) -> Setup {
        Setup::default().config(&self.text(rules)).test_kinds()
    }

    pub fn serve(&self, rules: &str) -> Replica {
        self.serve_with(rules, &[])
    }

    pub fn serve_with(&self, rules: &str, flags: &[&str]) -> Replica {
        let file = NamedTempFile::new_in(self.directory.path()).unwrap().keep().unwrap().1;
        fs::write(&file, self.text(rules)).unwrap();
        let setup = Setup::default().test_kinds().arg("-c").arg(&file).arg("--admin-listen=unix:admin.sock");
        Replica { server: flags.iter().fold(setup, |setup, flag| setup.arg(flag)).start(), scene: self.clone(), file }
    }

    /// Leaves widgets of these names where the rules put them, and no server.
    pub async fn seed(&self, rules: &str, names: &[&str]) -> Vec<Value> {
        self.serve(rules).add(names).await
    }
}

pub struct Replica {
    pub server: Server,
    scene: Scene,
    file: PathBuf,
}

impl Deref for Replica {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Replica {
    pub fn widgets(&self) -> Objects {
        self.objects(WIDGETS)
    }

    pub async fn add(&self, names: &[&str]) -> Vec<Value> {
        let (widgets, mut added) = (self.widgets(), Vec::new());
        for name in names {
            added.push(widgets.add(name, json!({"size": 1})).await);
        }
        added
    }

    pub async fn items(&self) -> Vec<Value> {
        self.widgets().list().await.unwrap().items
    }

    pub async fn reload(&self, rules: &str) {
        self.reload_as(&self.scene, rules, "reloaded the configuration").await;
    }

    /// Waits until the log has `outcome` once more.
    pub async fn reload_as(&self, scene: &Scene, rules: &str, outcome: &str) {
        let before = self.log().matches(outcome).count();
        fs::write(self.file.with_extension("next"), scene.text(rules)).unwrap();
        fs::rename(self.file.with_extension("next"), &self.file).unwrap();
        eventually(outcome, async || (self.log().matches(outcome).count() > before).then_some(())).await;
    }

    pub async fn logged(&self, text: &str) {
        eventually(text, async || self.log().contains(text).then_some(())).await;
    }

    pub async fn explain(&self, kind: Kind) -> api::ExplainResponse {
        let request = api::ExplainRequest { resource: kind.resource(), ..Default::default() };
        self.catalog().explain(request).await.unwrap().into_inner()
    }

    /// The widgets' cluster and key prefix, and whether their move is pending.
    pub async fn place(&self) -> (String, bool) {
        let route = self.explain(WIDGETS).await;
        let place = route.placement.unwrap_or_else(|| panic!("{}", route.placement_error));
        (format!("{}:{}", place.cluster, place.key_prefix), route.move_pending)
    }

    pub async fn await_pending_moves(&self, count: usize) {
        let line = format!("\nstowage_pending_moves {count}\n");
        let has_line = async || {
            let socket = self.setup().data_dir().with_file_name("admin.sock");
            let (mut stream, mut response) = (UnixStream::connect(socket).ok()?, String::new());
            write!(stream, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_string(&mut response).unwrap();
            response.contains(&line).then_some(())
        };
        eventually(&line, has_line).await;
    }

    /// Runs a command against it. `words` are split at spaces.
    pub fn run(&self, words: &str) -> Finished {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
        Finished::run(command.args(words.split(' ')).args(["--server", self.address()]))
    }

    pub async fn start_move(&self, request: api::MoveRequest) -> Result<Streaming<api::MoveResponse>, Status> {
        Ok(AdminClient::new(self.channel()).r#move(request).await?.into_inner())
    }

    pub async fn try_move(&self, request: api::MoveRequest) -> Result<Vec<api::MoveResponse>, Status> {
        let (mut stream, mut responses) = (self.start_move(request).await?, Vec::new());
        while let Some(response) = tokio::time::timeout(PATIENCE, stream.message()).await.expect("a report")? {
            responses.push(response);
        }
        Ok(responses)
    }

    /// Gives the last report of a move that must succeed.
    pub async fn move_widgets(&self) -> api::MoveResponse {
        let last = self.try_move(moving()).await.unwrap().pop().unwrap();
        assert_eq!(last.step(), api::MoveStep::Moved);
        last
    }
}

pub fn moving() -> api::MoveRequest {
    api::MoveRequest { resource: WIDGETS.resource(), ..Default::default() }
}

pub fn cleaning() -> api::MoveRequest {
    api::MoveRequest { cleanup: true, ..moving() }
}

pub fn settled_in(cluster: &str) -> (String, bool) {
    (format!("{cluster}:{KEYS}"), false)
}

pub fn pending_in(cluster: &str) -> (String, bool) {
    (format!("{cluster}:{KEYS}"), true)
}

/// An etcd, read and written behind stowage's back.
pub struct Direct {
    pub etcd: Etcd,
    client: Client,
}

impl Direct {
    pub async fn start() -> Self {
        // A lone member elects itself sooner.
        let etcd = Etcd::builder().flag("--heartbeat-interval=20").flag("--election-timeout=100").start();
        Self { client: Client::connect(etcd.urls(), None).await.unwrap(), etcd }
    }

    pub async fn pair() -> (Self, Self) {
        (Self::start().await, Self::start().await)
    }

    pub fn url(&self) -> String {
        self.etcd.urls().remove(0)
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn put(&self, key: &str, value: impl ToString) {
        self.client().put(key, value.to_string(), None).await.unwrap();
    }

    pub async fn delete(&self, key: &str) {
        self.client().delete(key, None).await.unwrap();
    }

    pub async fn get(&self, key: &str) -> Option<KeyValue> {
        self.client().get(key, None).await.unwrap().take_kvs().pop()
    }

    /// Null if there is none.
    pub async fn json(&self, key: &str) -> Value {
        self.get(key).await.map_or(Value::Null, |pair| serde_json::from_slice(pair.value()).unwrap())
    }

    /// The last part of each key.
    pub async fn names(&self, prefix: &str) -> Vec<String> {
        let all = self.client().get(prefix, Some(GetOptions::new().with_prefix().with_keys_only())).await.unwrap();
        all.kvs().iter().map(|pair| pair.key_str().unwrap().rsplit('/').next().unwrap().to_owned()).collect()
    }

    pub async fn revision(&self) -> i64 {
        self.client().get("any", None).await.unwrap().header().unwrap().revision()
    }

    /// Stores a widget as a kube-apiserver would.
    pub async fn plant(&self, name: &str) {
        let mut widget = WIDGETS.object(name, json!({"size": 1}));
        widget["metadata"] = json!({"name": name, "namespace": "default", "uid": format!("uid-of-{name}")});
        self.put(&key(name), widget).await;
    }

    pub async fn await_fence(&self, state: &str) {
        eventually(state, async || (self.json(FENCE).await["state"] == state).then_some(())).await;
    }

    pub async fn set_fence(&self, state: &str) {
        let mut fence = self.json(FENCE).await;
        fence["state"] = state.into();
        self.put(FENCE, fence).await;
    }
}

pub fn key(name: &str) -> String {
    format!("{KEYS}default/{name}")
}
