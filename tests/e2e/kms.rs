//! The KMS v2 provider, with a plugin of the test's own. See docs/how-to/rotate-keys.md.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::future::ready;
use std::sync::Arc;

use api::EventType::Modified;
use parking_lot::Mutex;
use prost::Message;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::operations::{await_line, with_admin};
use crate::support::kube::Kube;
use crate::support::*;

const SECRETS: Kind = Kind { plural: "secrets", group: "", kind: "Secret", versions: &["v1"], namespaced: true };
const ANNOTATION: &str = "mask.example.com";

on_every_backend!(an_outage_is_unavailable_and_loses_nothing, a_new_key_id_makes_every_value_stale);

/// Any request of the plugin's API.
#[derive(Message)]
struct Question {
    #[prost(bytes, tag = 1)]
    text: Vec<u8>,
    #[prost(string, tag = 3)]
    key_id: String,
    #[prost(btree_map = "string, bytes", tag = 4)]
    annotations: BTreeMap<String, Vec<u8>>,
}

/// Any answer. Its third field is a key ID or a map's entry, which are alike on the wire.
#[derive(Message)]
struct Answer {
    #[prost(bytes, tag = 1)]
    first: Vec<u8>,
    #[prost(string, tag = 2)]
    second: String,
    #[prost(bytes, tag = 3)]
    third: Vec<u8>,
}

#[derive(Default)]
struct State {
    /// It encrypts by adding this to each byte.
    key: u8,
    retired: Vec<u8>,
    decryptions: usize,
}

impl State {
    fn answer(&mut self, method: &str, question: Question) -> Result<Answer, Status> {
        let (key, key_id) = (self.key, format!("key-{}", self.key));
        Ok(match method {
            "Status" => Answer { first: "v2".into(), second: "ok".into(), third: key_id.into() },
            "Encrypt" => Answer {
                first: question.text.iter().map(|byte| byte.wrapping_add(key)).collect(),
                second: key_id,
                third: Answer { first: ANNOTATION.into(), second: char::from(key).into(), third: vec![] }
                    .encode_to_vec(),
            },
            _ => {
                let key = question.annotations[ANNOTATION][0];
                assert_eq!((method, question.key_id), ("Decrypt", format!("key-{key}")));
                if self.retired.contains(&key) {
                    return Err(Status::not_found("that key is destroyed"));
                }
                self.decryptions += 1;
                Answer { first: question.text.iter().map(|byte| byte.wrapping_sub(key)).collect(), ..Answer::default() }
            }
        })
    }
}

struct Plugin {
    state: Arc<Mutex<State>>,
    directory: TempDir,
    serving: Option<JoinHandle<()>>,
    /// Tests block their own thread while they run a command.
    runtime: Option<tokio::runtime::Runtime>,
}

impl Plugin {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().ok();
        let state = Arc::new(Mutex::new(State { key: 1, ..State::default() }));
        let mut plugin = Self { state, directory: TempDir::new().unwrap(), serving: None, runtime };
        plugin.resume();
        plugin
    }

    fn socket(&self) -> String {
        self.directory.path().join("kms.sock").display().to_string()
    }

    fn resume(&mut self) {
        let (_entered, state) = (self.runtime.as_ref().unwrap().enter(), self.state.clone());
        let calls = service_fn(move |call: http::Request<Body>| {
            let (state, method) = (state.clone(), call.uri().path().replace("/v2.KeyManagementService/", ""));
            let answer =
                move |it: Request<Question>| ready(state.lock().answer(&method, it.into_inner()).map(Response::new));
            async move {
                Ok::<_, Infallible>(
                    tonic::server::Grpc::new(ProstCodec::default()).unary(service_fn(answer), call).await,
                )
            }
        });
        let connections = UnixListenerStream::new(UnixListener::bind(self.socket()).unwrap());
        let serve =
            async { tonic::transport::Server::builder().serve_with_incoming(calls, connections).await.unwrap() };
        self.serving = Some(tokio::spawn(serve));
    }

    fn stop(&mut self) {
        self.serving.take().unwrap().abort();
        fs::remove_file(self.socket()).unwrap();
    }

    fn configuration(&self) -> String {
        format!(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n\
             - resources: [secrets]\n  providers: [{{kms: {{apiVersion: v2, name: vault, endpoint: 'unix://{}'}}}}]",
            self.socket()
        )
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"word": "c2VzYW1l"}})
}

fn client(server: &Server, words: &[&str]) -> Finished {
    Setup::default().arg("--server").arg(server.address()).run(words)
}

async fn an_outage_is_unavailable_and_loses_nothing(backend: &Backend) {
    let mut plugin = Plugin::start();
    let server = with_admin(backend.setup("").config(&plugin.configuration())).start();
    let created = server.objects(SECRETS).create(&secret("a")).await.unwrap();
    await_line(&server, "/readyz?verbose", "[+]kms-provider/vault ok").await;

    plugin.stop();
    assert_eq!(server.objects(SECRETS).get("a").await.unwrap(), created);
    server.objects(SECRETS).create(&secret("b")).await.unwrap();
    let backends = client(&server, &["backends"]);
    assert!(backends.code == Some(1) && backends.stdout.contains(&plugin.socket()), "{backends:?}");

    let server = server.crash_and_restart();
    let secrets = server.objects(SECRETS);
    let (resource, namespace, name) = ("secrets".into(), "default".into(), "a".into());
    let forced = api::DeleteRequest { resource, namespace, name, remove_unreadable: true, ..Default::default() };
    for result in [
        secrets.get("a").await.map(drop),
        secrets.list().await.map(drop),
        secrets.list_with(|it| it.skip_unreadable = true).await.map(drop),
        secrets.create(&secret("c")).await.map(drop),
        secrets.patch("a", json!({"data": null})).await.map(drop),
        secrets.raw().delete(forced).await.map(drop),
    ] {
        result.refused("ServiceUnavailable").mentions("the KMS plugin \"vault\"");
    }
    await_line(&server, "/metrics", "stowage_kms_provider_up{provider=\"vault\"} 0").await;

    plugin.resume();
    assert_eq!(secrets.get("a").await.unwrap(), created);
    eventually("a write", async || secrets.create(&secret("c")).await.ok()).await;
    assert_eq!(names(&secrets.list().await.unwrap().items), ["a", "b", "c"]);
    assert_eq!(plugin.state.lock().decryptions, 1);
}

async fn a_new_key_id_makes_every_value_stale(backend: &Backend) {
    let plugin = Plugin::start();
    let server = backend.setup("").config(&plugin.configuration()).start();
    let secrets = server.objects(SECRETS);
    let (first, second) = (secrets.create(&secret("a")).await.unwrap(), secrets.create(&secret("b")).await.unwrap());
    client(&server, &["rewrite", "secrets"]).success();
    assert_eq!(secrets.replace(&second).await.unwrap(), second);

    plugin.state.lock().key = 2;
    client(&server, &["rewrite", "secrets"]).success();
    assert_ne!(version_of(&secrets.get("a").await.unwrap()), version_of(&first));
    plugin.state.lock().retired.push(1);
    let server = server.crash_and_restart();
    let items = server.objects(SECRETS).list().await.unwrap().items;
    assert!(items.len() == 2 && items.iter().all(|it| it["data"] == first["data"]), "{items:?}");

    plugin.state.lock().retired.push(2);
    let server = server.crash_and_restart();
    server.objects(SECRETS).get("a").await.refused("ServiceUnavailable").mentions("that key is destroyed");

    let forget = |key: &str| client(&server, &["rewrite", "secrets", "--forget-key", key]);
    forget("kms:vault:key-2").fails("that it writes with");
    plugin.state.lock().key = 3;
    forget("kms:vault").fails("kms:<name>:<key ID>");
    forget("kms:vault:key-1").fails("--forget-key kms:vault:key-2");
    client(&server, &["delete", "secrets", "a", "--unreadable"]).fails("that key is destroyed");
    forget("kms:vault:key-2").fails("2 of 2 objects are left");
    client(&server, &["delete", "secrets", "a", "b", "--unreadable"]).success();
    assert!(server.objects(SECRETS).list().await.unwrap().items.is_empty());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn kube_apiserver_and_stowage_read_each_others_secrets() {
    let (plugin, etcd, path) = (Plugin::start(), Etcd::start(), "/api/v1/namespaces/default/secrets");
    let file = plugin.directory.path().join("keys.yaml");
    fs::write(&file, plugin.configuration()).unwrap();
    let flag = format!("--encryption-provider-config={}", file.display());
    let Some(kube) = Kube::stock(&etcd.urls(), std::slice::from_ref(&flag)).await else { return };
    let setup = Setup::default().arg("--etcd-servers").arg(etcd.urls().join(",")).arg(flag);
    let server = setup.arg("--share-with-kube-apiserver").start();
    let secrets = server.objects(SECRETS);

    let theirs = kube.send("POST", path, &secret("theirs"));
    assert_eq!(secrets.get("theirs").await.unwrap(), theirs);
    let ours = secrets.create(&secret("ours")).await.unwrap();
    assert_eq!(kube.get(&format!("{path}/ours")), ours);
    // Neither takes the other's value for stale.
    assert_eq!(kube.send("PUT", &format!("{path}/ours"), &ours), ours);
    assert_eq!(secrets.replace(&theirs).await.unwrap(), theirs);

    let mut watcher = secrets.watch(version_of(&ours)).await.unwrap();
    kube.send("PATCH", &format!("{path}/ours"), &json!({"data": {"word": "YQ=="}}));
    assert_eq!(watcher.expect(Modified, "ours").await["data"]["word"], "YQ==");
    secrets.patch("theirs", json!({"data": {"word": "Yg=="}})).await.unwrap();
    assert_eq!(kube.get(&format!("{path}/theirs"))["data"]["word"], "Yg==");
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let stored = direct.get("/registry/secrets/default/theirs", None).await.unwrap();
    let stored = stored.kvs()[0].value().escape_ascii().to_string();
    assert!(stored.starts_with("k8s:enc:kms:v2:vault:") && !stored.contains("word"), "{stored}");
}
