//! One resource, served wherever its keyspace is.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use parking_lot::Mutex;

use super::bookmarks::BookmarkGroup;
use super::bound_store::BoundStore;
use super::encryption_guard;
use super::field_use::{CodecChange, FieldUse};
use super::place::{Place, codec_of};
use super::stats::Stats;
use super::{
    ClusterQuota, Decider, History, KeyScope, KeyUse, ListStart, Listing, ObjectName, Outcome, Purge, Query, Rewrite,
    RewrittenPage, Watch, WatchExtras, WatchStart, WriteGate,
};
use crate::budget::Pool;
use crate::catalog::MediaType;
use crate::codec::{Codec, Decoded, Form};
use crate::keyspace::{Binding, Keyspace};
use crate::object::{Freshness, Object, ResourceVersion, Status};
use crate::routing::{Route, Rules};

/// Gives the route to where the objects are, which need not be the configured one, and the quota of that cluster.
pub type Bound = Box<dyn Fn(&Binding) -> Result<(Arc<Route>, Arc<ClusterQuota>), Status> + Send + Sync>;

/// Serves each call where the objects are, and again in their next place if they have just left.
pub struct Store {
    keyspace: Arc<Keyspace>,
    route_of: Bound,
    bound: ArcSwapOption<BoundStore>,
    opening: Mutex<()>,
    configured_route: Arc<Route>,
    /// Of the configured route. It translates as that of any place does, but may not be what stores.
    codec: Arc<Codec>,
    write_gate: WriteGate,
    budget: Option<Arc<Pool>>,
    configured_quota: Arc<ClusterQuota>,
}

/// A macro, since a closure could not lend its arguments to a future that is `Send`.
macro_rules! at_binding {
    ($store:ident, |$bound:ident| $call:expr) => {
        loop {
            let $bound = $store.bound().await?;
            match $call.await {
                Err(error) if $bound.was_left(&error) => {}
                outcome => break outcome,
            }
        }
    };
}

impl Store {
    /// Does no I/O. Without a budget there is no cache.
    pub fn open(
        configured_route: Arc<Route>,
        keyspace: Arc<Keyspace>,
        route_of: Bound,
        write_gate: WriteGate,
        budget: Option<Arc<Pool>>,
        configured_quota: Arc<ClusterQuota>,
    ) -> Result<Self, Status> {
        let (bound, opening) = Default::default();
        let codec = codec_of(&configured_route)?.into();
        Ok(Self { keyspace, route_of, bound, opening, configured_route, codec, write_gate, budget, configured_quota })
    }

    pub fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    pub fn write_gate(&self) -> &WriteGate {
        &self.write_gate
    }

    pub fn codec(&self) -> &Codec {
        &self.codec
    }

    /// Whether an object may be stored in fewer bytes than its JSON has.
    pub fn is_binary(&self) -> bool {
        matches!(self.configured_route.media_type.value, MediaType::Cbor | MediaType::Protobuf)
    }

    /// That of the cluster where the objects are, once that is known.
    pub fn quota(&self) -> Arc<ClusterQuota> {
        self.bound.load().as_ref().map_or(&self.configured_quota, |bound| &bound.quota).clone()
    }

    /// The route to where the objects were last seen.
    pub fn actual_route(&self) -> Option<Arc<Route>> {
        self.bound.load().as_ref().map(|bound| bound.place.route.clone())
    }

    async fn bound(&self) -> Result<Arc<BoundStore>, Status> {
        match self.bound.load_full().filter(|bound| bound.place.binding.is_in_place()) {
            Some(bound) => Ok(bound),
            None => Box::pin(self.bind()).await,
        }
    }

    async fn bind(&self) -> Result<Arc<BoundStore>, Status> {
        let binding = Binding::of(&self.keyspace).await?;
        let _opening = self.opening.lock();
        if let Some(bound) = self.bound.load_full().filter(|bound| bound.place.binding.is_in_place()) {
            return Ok(bound);
        }
        let (route, quota) = (self.route_of)(&binding)?;
        // A codec has its own connections to webhooks.
        let codec =
            if Arc::ptr_eq(&route, &self.configured_route) { self.codec.clone() } else { codec_of(&route)?.into() };
        let place = Place::new(binding, route, codec, quota.clone());
        let (write_gate, budget) = (self.write_gate.clone(), self.budget.clone());
        let bound = Arc::new(BoundStore::open(place.into(), quota, write_gate, budget, self.bound.load().as_deref()));
        self.bound.store(Some(bound.clone()));
        Ok(bound)
    }

    pub async fn get(&self, name: &ObjectName, freshness: Freshness, form: &Form) -> Result<Option<Object>, Status> {
        at_binding!(self, |bound| bound.get(name, freshness, form))
    }

    pub async fn list(&self, query: Query, start: ListStart, expected: Option<usize>) -> Result<Listing, Status> {
        at_binding!(self, |bound| bound.list(query.clone(), start.clone(), expected))
    }

    pub async fn watch(&self, query: Query, start: WatchStart, extras: WatchExtras) -> Result<Watch, Status> {
        at_binding!(self, |bound| bound.watch(query.clone(), start, extras.clone()))
    }

    pub async fn request_bookmark(&self, group: &BookmarkGroup) -> Result<usize, Status> {
        at_binding!(self, |bound| bound.request_bookmark(group))
    }

    pub async fn update(
        &self,
        name: &ObjectName,
        form: &Form,
        dry_run: bool,
        decider: &mut impl Decider,
    ) -> Result<Outcome, Status> {
        at_binding!(self, |bound| bound.update(name, form, dry_run, decider))
    }

    pub async fn purge(&self, name: &ObjectName, at: Option<ResourceVersion>, dry_run: bool) -> Result<Purge, Status> {
        at_binding!(self, |bound| bound.purge(name, at, dry_run))
    }

    pub async fn rewrite_page(&self, start: &[u8], how: &Rewrite<'_>) -> Result<RewrittenPage, Status> {
        at_binding!(self, |bound| bound.rewrite_page(start, how))
    }

    pub async fn first_unreadable_under(&self, rules: &Rules, patience: Duration) -> Result<Option<KeyUse>, Status> {
        at_binding!(self, |bound| bound.first_unreadable_under(rules, patience))
    }

    pub async fn first_harmed_by(
        &self,
        change: &CodecChange<'_>,
        patience: Duration,
    ) -> Result<Option<FieldUse>, Status> {
        at_binding!(self, |bound| bound.first_harmed_by(change, patience))
    }

    /// The operator gives up the secret that a key of this name has had, and with it the values under it.
    pub async fn forget_key(&self, name: &str) -> Result<(), Status> {
        at_binding!(self, |bound| encryption_guard::forget_key(&bound.place, name))
    }

    /// The operator vouches that every kube-apiserver can read what this store writes.
    pub async fn consent_to_key(&self) -> Result<(), Status> {
        self.bound().await.map(|bound| bound.shared_key.consent())
    }

    pub async fn history(&self, name: &ObjectName) -> Result<History, Status> {
        at_binding!(self, |bound| bound.history(name))
    }

    pub async fn deleted(&self, scope: &KeyScope) -> Result<Vec<(ObjectName, ResourceVersion)>, Status> {
        at_binding!(self, |bound| bound.deleted(scope))
    }

    pub async fn before_deletion(&self, name: &ObjectName, deletion: ResourceVersion) -> Result<Decoded, Status> {
        at_binding!(self, |bound| bound.before_deletion(name, deletion))
    }

    pub async fn latest(&self) -> Result<ResourceVersion, Status> {
        at_binding!(self, |bound| bound.latest())
    }

    pub async fn decode_saved(&self, key: &Bytes, value: &Bytes) -> Result<Decoded, Status> {
        at_binding!(self, |bound| bound.decode_saved(key, value))
    }

    pub async fn count(&self) -> Result<u64, Status> {
        at_binding!(self, |bound| bound.count())
    }

    /// Of all objects, as of now. No value is read, and a key that is no name is left out.
    pub async fn names(&self) -> Result<Vec<ObjectName>, Status> {
        at_binding!(self, |bound| bound.names())
    }

    pub async fn stats(&self) -> Result<Stats, Status> {
        at_binding!(self, |bound| bound.stats())
    }

    /// Compacts the whole cluster, not only this resource.
    pub async fn compact(&self, version: ResourceVersion) -> Result<(), Status> {
        at_binding!(self, |bound| bound.compact(version))
    }
}
