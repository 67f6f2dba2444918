//! Another writer gets in between a verb's read and its write, at a moment that the test chooses.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::backend::{self, Backend, Expect, Gate, KeyRange, Mutation, Read, Write};
use crate::control::Layout;
use crate::keyspace::{Access, Keyspaces};
use crate::object::json::Value;
use crate::object::{GroupResource, Reason};
use crate::store::{ClusterQuota, Store};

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
    inner: Arc<dyn Backend>,
    rival: Mutex<Option<Value>>,
}

#[async_trait]
impl Gate for Raced {
    async fn check_write(&self, key: &[u8]) -> Result<(), backend::Error> {
        let Some(rival) = self.rival.lock().take() else { return Ok(()) };
        let current = self.inner.read(Read::of(KeyRange::single(key))).await?.entries.remove(0);
        let mutation = Mutation::Put { value: rival.to_string().into(), ttl: None };
        self.inner
            .swap(Write { key: current.key, expect: Expect::Modified(current.modified), mutation, guard: None })
            .await
            .map(drop)
    }

    async fn check_periodic_compaction(&self) -> Result<(), backend::Error> {
        Ok(())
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
        let inputs = crate::config::Inputs {
            paths: vec![dir.path().join("crd.yaml")],
            data_dir: dir.path().into(),
            ..Default::default()
        };
        let layout =
            Layout { snapshot: crate::config::load(&inputs).unwrap().snapshot.into(), also_stored: Arc::default() };
        let route = layout.snapshot.route(&GroupResource::parse("zones.a.io")).unwrap();
        let keyspaces = Keyspaces::new(Access::ReadWrite, layout.table(&[]), Arc::default(), Box::new(|_| ()));
        let backend = keyspaces
            .pool()
            .intercept(&route.cluster.value, |inner| Arc::new(Raced { inner, rival: Mutex::default() }));
        let (shared, quota) = (
            Arc::new(route.clone()),
            ClusterQuota::new("main", crate::object::Limits::within(1 << 30, None), Arc::default(), 0),
        );
        let (keyspace, bound) = (
            keyspaces.open(layout.spec(&route, false), crate::keyspace::Caller::OwnApi(None)),
            (shared.clone(), quota.clone()),
        );
        let store =
            Store::open(shared, keyspace, Box::new(move |_| Ok(bound.clone())), Default::default(), None, quota);
        let store = Arc::new(store.unwrap());
        let zones =
            Registry { resource: route.requested, write_hook: None, standalone: None, configs: route.configs, store }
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
