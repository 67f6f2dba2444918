//! etcd's API, called as kube-apiserver calls it, and by a real one.

mod keys;
mod kube_apiserver;
mod operations;
mod routes;
mod watches;

use etcd_client::{Client, Compare, CompareOp, GetOptions, GetResponse, KeyValue, Txn, TxnOp, TxnOpResponse};
use etcd_client::{PutOptions, TxnResponse, WatchOptions, WatchResponse, WatchStream};

use crate::support::*;

const PODS: &str = "/registry/pods/";
const COMPACTED: &str = "etcdserver: mvcc: required revision has been compacted";

fn pod(name: &str) -> String {
    format!("{PODS}default/{name}")
}

/// A client of whatever serves etcd's API.
#[derive(Clone)]
pub struct Kv(pub Client);

impl Kv {
    pub async fn at(url: &str) -> Self {
        Self(Client::connect([url], None).await.unwrap())
    }

    pub async fn of(server: &Server) -> Self {
        Self::at(&server.etcd_url()).await
    }

    async fn serving(backend: &Backend) -> (Server, Self) {
        let server = backend.setup("").etcd_api().start();
        let kv = Self::of(&server).await;
        (server, kv)
    }

    /// kube-apiserver's transaction. No value deletes.
    pub async fn swap(&self, key: &str, revision: i64, value: Option<&str>) -> Result<TxnResponse, etcd_client::Error> {
        let change = value.map_or_else(|| TxnOp::delete(key, None), |value| TxnOp::put(key, value, None));
        let unchanged = Compare::mod_revision(key, CompareOp::Equal, revision);
        self.0.kv_client().txn(Txn::new().when([unchanged]).and_then([change]).or_else([TxnOp::get(key, None)])).await
    }

    /// The revision of a swap that must win.
    pub async fn write(&self, key: &str, revision: i64, value: Option<&str>) -> i64 {
        let answer = self.swap(key, revision, value).await.unwrap();
        assert!(answer.succeeded(), "{key} is not at revision {revision}");
        answer.header().unwrap().revision()
    }

    pub async fn create(&self, key: &str, value: &str) -> i64 {
        self.write(key, 0, Some(value)).await
    }

    pub async fn get_with(&self, key: &str, options: GetOptions) -> Result<GetResponse, etcd_client::Error> {
        self.0.kv_client().max_decoding_message_size(usize::MAX).get(key, Some(options)).await
    }

    pub async fn get(&self, key: &str) -> Option<KeyValue> {
        self.get_with(key, GetOptions::new()).await.unwrap().take_kvs().pop()
    }

    async fn latest(&self, key: &str) -> i64 {
        self.get_with(key, GetOptions::new()).await.unwrap().header().unwrap().revision()
    }

    /// A stream whose first watch has been answered.
    async fn watch(&self, key: &str, options: WatchOptions) -> (Watches, WatchResponse) {
        let mut watches = Watches(self.0.watch_client().watch(key, Some(options)).await.unwrap());
        let created = watches.next().await;
        assert!(created.created());
        (watches, created)
    }
}

struct Watches(WatchStream);

impl Watches {
    async fn try_next(&mut self) -> Result<WatchResponse, etcd_client::Error> {
        let message = tokio::time::timeout(PATIENCE, self.0.message()).await.expect("a response");
        message.map(|it| it.expect("an open stream"))
    }

    async fn next(&mut self) -> WatchResponse {
        self.try_next().await.unwrap()
    }

    async fn events(&mut self, count: usize) -> Vec<etcd_client::Event> {
        let mut events = Vec::new();
        while events.len() < count {
            let response = self.next().await;
            assert!(!response.canceled(), "{response:?}");
            events.extend_from_slice(response.events());
        }
        events
    }
}

fn under() -> GetOptions {
    GetOptions::new().with_prefix()
}

fn from(revision: i64) -> WatchOptions {
    WatchOptions::new().with_prefix().with_start_revision(revision)
}

fn keys_of(page: &GetResponse) -> Vec<&str> {
    page.kvs().iter().map(|kv| kv.key_str().unwrap()).collect()
}

/// What the get of a failed transaction found.
fn found_by(answer: &TxnResponse) -> Option<KeyValue> {
    assert!(!answer.succeeded());
    let [TxnOpResponse::Get(get)] = &answer.op_responses()[..] else { panic!("{answer:?}") };
    get.kvs().first().cloned()
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, etcd_client::Error>, code: Code, words: &str) {
    let Err(etcd_client::Error::GRpcStatus(status)) = outcome else { panic!("not refused with {words:?}") };
    // The client knows etcd's errors by their whole text.
    let says =
        if words.starts_with("etcdserver: ") { status.message() == words } else { status.message().contains(words) };
    assert!(status.code() == code && says, "{status:?} is not {code:?} with {words:?}");
}
