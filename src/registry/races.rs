//! Another writer gets in between a verb's read and its write, at a moment that the test chooses.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::backend::{self, Backend, Embedded, EmbeddedOptions, Expect, KeyRange, Mutation, Read, Revision, Write};
use crate::object::json::Value;
use crate::object::{GroupResource, Reason};
use crate::routing::Route;
use crate::store::{Berth, ClusterQuota, Intent, Locator, Seat};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: zones.a.io, annotations: {stowage.dev/lifecycle: LIFECYCLE}}
spec:
  group: a.io
  scope: Cluster
  names: {plural: zones, kind: Zone}
  versions:
    - {name: v1, served: true, storage: true, subresources: {status: {}},
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

/// Stores the rival's object under the key of the next write, just before that write.
struct Raced {
    inner: Embedded,
    rival: Mutex<Option<Value>>,
}

#[async_trait]
impl Backend for Raced {
    async fn swap(&self, write: Write) -> Result<backend::Swap, backend::Error> {
        let rival = self.rival.lock().take();
        if let Some(rival) = rival {
            assert_ne!(write.expect, Expect::Absent);
            let mutation = Mutation::Put { value: rival.to_string().into(), ttl: None };
            self.inner.swap(Write { mutation, ..write.clone() }).await?;
        }
        self.inner.swap(write).await
    }

    async fn read(&self, read: Read) -> Result<backend::Page, backend::Error> {
        self.inner.read(read).await
    }

    async fn load(&self, load: backend::BatchWrite) -> Result<(), backend::Error> {
        self.inner.load(load).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn backend::Watch>, backend::Error> {
        self.inner.watch(range, after).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), backend::Error> {
        self.inner.compact(revision).await
    }

    async fn compacted(&self) -> Result<Option<Revision>, backend::Error> {
        self.inner.compacted().await
    }

    async fn health(&self) -> Vec<backend::EndpointHealth> {
        self.inner.health().await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

struct Unmoved(Arc<Route>, Arc<dyn Backend>, Arc<ClusterQuota>);

#[async_trait]
impl Locator for Unmoved {
    async fn locate(&self, _: Intent) -> Result<Berth, Status> {
        Ok(Berth {
            route: self.0.clone(),
            backend: self.1.clone(),
            quota: self.2.clone(),
            offset: 0,
            since: Revision(0),
            guard: backend::Guard { key: "fence".into(), expect: Expect::Absent },
            unclaimed: None,
            admits: Intent::Write,
            kube_apiserver: None,
        })
    }
}

struct Race {
    zones: ResourceHandler,
    backend: Arc<Raced>,
    _dir: tempfile::TempDir,
}

impl Race {
    /// With the zone `a` in it.
    async fn of(lifecycle: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("crd.yaml"), CRD.replace("LIFECYCLE", lifecycle)).unwrap();
        let inputs = crate::config::Inputs { paths: vec![dir.path().into()], ..Default::default() };
        let route = crate::config::load(&inputs).unwrap().snapshot.route(&GroupResource::parse("zones.a.io")).unwrap();
        let inner = Embedded::open(EmbeddedOptions { path: dir.path().join("db"), compaction_interval: None }).unwrap();
        let backend = Arc::new(Raced { inner, rival: Mutex::default() });
        let quota = ClusterQuota::new("main", Default::default());
        let seat = Seat::new(Unmoved(route.clone().into(), backend.clone(), quota.clone()));
        let store = Arc::new(Store::open(route.clone().into(), seat, Default::default(), None, quota).unwrap());
        let zones = Registry { resource: route.requested, write_hook: None, configs: route.configs, store }
            .endpoint("v1", None)
            .unwrap();
        let zone = json!({"apiVersion": "a.io/v1", "kind": "Zone", "metadata": {"name": "a", "uid": "first"}});
        zones.create("", "", zone.into(), &WriteOptions::default()).await.unwrap();
        Self { zones, backend, _dir: dir }
    }

    async fn stored(&self) -> Value {
        let name = self.zones.object_name("", "a").unwrap();
        let object = self.zones.store.get(&name, crate::object::Freshness::Latest, &self.zones.form).await.unwrap();
        object.unwrap().tree().unwrap().into()
    }

    async fn let_rival_set(&self, member: &str, value: Value) {
        let mut rival = self.stored().await;
        rival["metadata"][member] = value;
        *self.backend.rival.lock() = Some(rival);
    }

    async fn delete(&self, uid: &str) -> Result<bool, Reason> {
        let preconditions = Preconditions { uid: uid.into(), ..Default::default() };
        let deleted = self.zones.delete("", "a", &DeleteOptions { preconditions, ..Default::default() }).await;
        deleted.map(|deleted| deleted.is_gone).map_err(|error| error.reason)
    }
}

#[tokio::test]
async fn a_delete_spares_an_object_that_was_created_again_under_its_name() {
    for (lifecycle, names_uid) in [("Terminating", false), ("Standard", true), ("Passthrough", true)] {
        let race = Race::of(lifecycle).await;
        let uid = race.stored().await["metadata"]["uid"].as_str().unwrap().to_owned();
        race.let_rival_set("uid", "second".into()).await;
        assert_eq!(race.delete(if names_uid { &uid } else { "" }).await, Err(Reason::Conflict), "{lifecycle}");
        assert_eq!(race.stored().await["metadata"].get("deletionTimestamp"), None, "{lifecycle}");
    }
}

#[tokio::test]
async fn a_finalizer_added_during_the_removing_delete_holds_the_object() {
    let race = Race::of("Terminating").await;
    assert_eq!(race.delete("").await, Ok(false));
    race.let_rival_set("finalizers", json!(["a.io/late"])).await;
    assert_eq!(race.delete("").await, Err(Reason::Conflict));
    assert_eq!(race.stored().await["metadata"]["finalizers"], json!(["a.io/late"]));

    let race = Race::of("Standard").await;
    race.let_rival_set("finalizers", json!(["a.io/late"])).await;
    assert_eq!(race.delete("").await, Ok(false));
    assert!(race.stored().await["metadata"]["deletionTimestamp"].is_string());
}
