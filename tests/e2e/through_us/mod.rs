//! A kube-apiserver that comes through etcd's API: what it needs, how its resources are routed, and its way in and out.

mod consent;
mod leaving;
mod slips;
mod unlisted;

use etcd_client::{Client, GetOptions, KeyValue};

use crate::kube_apiserver::{LEASE, lease};
use crate::placement::scene::*;
use crate::support::*;

const LISTEN: &str = "--etcd-listen=127.0.0.1:0";

/// Makes a kube-apiserver's calls.
struct Caller(Client);

impl Caller {
    async fn of(server: &Server) -> Self {
        Self(Client::connect([server.etcd_url()], None).await.unwrap())
    }

    /// Gives the key's new version.
    async fn put(&self, key: &str, value: impl ToString) -> i64 {
        let answer = self.0.clone().put(key, value.to_string(), None).await;
        answer.unwrap_or_else(|error| panic!("{key}: {error}")).header().unwrap().revision()
    }

    async fn get(&self, key: &str) -> Option<KeyValue> {
        self.0.clone().get(key, None).await.unwrap().take_kvs().pop()
    }

    async fn count(&self, directory: &str) -> i64 {
        self.0.clone().get(directory, Some(GetOptions::new().with_prefix())).await.unwrap().count()
    }

    async fn renew(&self) {
        self.put(LEASE, lease("apiserver-abc_1", 0)).await;
    }
}

/// The cluster and the state that `stowage placement` shows.
fn placement(replica: &Replica, resource: &str) -> (String, String) {
    let all: Value = serde_json::from_str(&replica.run("placement -o json").success()).unwrap();
    let row = all.as_array().unwrap().iter().find(|it| it["resource"] == resource);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    row.map(|it| (text(&it["place"]["cluster"]), text(&it["state"]))).unwrap_or_default()
}

fn serving(cluster: &str) -> (String, String) {
    (cluster.to_owned(), "Serving".to_owned())
}

fn pending(cluster: &str) -> (String, String) {
    (cluster.to_owned(), "MovePending".to_owned())
}

/// Rules that send each of these to cluster `b`.
fn in_b(resources: &[&str]) -> String {
    let overrides = Vec::from_iter(resources.iter().map(|it| format!("{{resource: '{it}', cluster: b}}")));
    format!("overrides: [{}]", overrides.join(", "))
}
