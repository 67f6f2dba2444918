//! One resource, wherever it is: its keys, the update loop, pages and watches. Cohabiting resources share a store.

mod bookmarks;
mod bound_store;
mod bounds;
mod cache;
mod direct;
mod encryption_guard;
mod fenced_watch;
mod filter_hint;
mod key_use;
mod keys;
mod list;
mod place;
mod queue;
mod quota;
mod reader;
mod rewrite;
mod scan;
mod seat;
mod shared_key;
mod token;
mod transfer;
mod unreadable;
mod update;
mod watch;
mod write_gate;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

pub use crate::codec::Content;
pub use bookmarks::BookmarkPlan;
pub use cache::Budget;
pub use encryption_guard::EncryptionRecord;
pub use fenced_watch::QUARANTINE;
pub use key_use::KeyUse;
pub use keys::{KeyScope, Keys, ObjectName, Segment};
pub use list::{ListStart, Listing, Page, PageLimit, Skipped};
pub use place::backend_status;
pub use quota::{ClusterQuota, Pool, Share};
pub use rewrite::{Fate, Rewrite, RewrittenPage, Visit};
pub use seat::{Berth, Intent, Locator, Seat};
pub use shared_key::KubeApiserver;
pub use token::Token;
pub use transfer::Transfer;
pub use unreadable::{Purge, Unreadable};
pub use update::{Action, Current, Decider, Outcome, Start, Ttl};
pub use watch::{Batch, Event, Watch, WatchExtras, WatchStart};
pub use write_gate::{WriteGate, WritePause};

use crate::codec::encryption::Cipher;
use crate::codec::{Codec, Form};
use crate::object::{Freshness, Object, ResourceVersion, Selector, Status};
use crate::routing::{Route, Rules};
use bookmarks::BookmarkGroup;
use bound_store::BoundStore;
use place::Place;

/// Serves each call at the site where the objects are, and again at the next if they have just left.
pub struct Store {
    seat: Arc<Seat>,
    bound: ArcSwapOption<BoundStore>,
    opening: Mutex<()>,
    configured_route: Arc<Route>,
    /// Of the configured route. It translates as any site's does, but may not be what stores.
    codec: Arc<Codec>,
    write_gate: WriteGate,
    budget: Option<Arc<Budget>>,
    configured_quota: Arc<ClusterQuota>,
}

/// What a list or a watch is after.
#[derive(Clone)]
pub struct Query {
    pub key_scope: KeyScope,
    /// Applies to objects in `form`.
    pub selector: Selector,
    pub form: Form,
}

pub struct Stats {
    pub count: u64,
    pub average_bytes: usize,
    pub version: ResourceVersion,
    pub compacted: Option<ResourceVersion>,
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
        seat: Arc<Seat>,
        write_gate: WriteGate,
        budget: Option<Arc<Budget>>,
        configured_quota: Arc<ClusterQuota>,
    ) -> Result<Self, Status> {
        let (bound, opening) = Default::default();
        let codec = codec_of(&configured_route)?.into();
        Ok(Self { seat, bound, opening, configured_route, codec, write_gate, budget, configured_quota })
    }

    pub fn write_gate(&self) -> &WriteGate {
        &self.write_gate
    }

    pub fn codec(&self) -> &Codec {
        &self.codec
    }

    /// That of the cluster where the objects are, once that is known.
    pub fn quota(&self) -> Arc<ClusterQuota> {
        self.bound.load().as_ref().map_or(&self.configured_quota, |bound| &bound.quota).clone()
    }

    /// The route to where the objects were last seen.
    pub fn actual_route(&self) -> Option<Arc<Route>> {
        self.seat.current().map(|known| known.berth.route.clone())
    }

    async fn bound(&self) -> Result<Arc<BoundStore>, Status> {
        match self.bound.load_full().filter(|bound| !bound.place.stay.is_over()) {
            Some(bound) => Ok(bound),
            None => Box::pin(self.bind()).await,
        }
    }

    async fn bind(&self) -> Result<Arc<BoundStore>, Status> {
        let known = self.seat.look_again(None, Intent::Read).await?;
        let _opening = self.opening.lock();
        if let Some(bound) = self.bound.load_full().filter(|bound| !bound.place.stay.is_over()) {
            return Ok(bound);
        }
        let route = &known.berth.route;
        // A codec has its own connections to webhooks.
        let codec =
            if Arc::ptr_eq(route, &self.configured_route) { self.codec.clone() } else { codec_of(route)?.into() };
        let place = Place::new(self.seat.clone(), &known, codec);
        let bound =
            Arc::new(BoundStore::open(place.into(), &known.berth, self.write_gate.clone(), self.budget.clone()));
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

    /// The operator vouches that every kube-apiserver can read what this store writes.
    pub async fn consent_to_key(&self) -> Result<(), Status> {
        self.bound().await.map(|bound| bound.place.shared_key.consent())
    }

    pub async fn count(&self) -> Result<u64, Status> {
        at_binding!(self, |bound| bound.count())
    }

    pub async fn stats(&self) -> Result<Stats, Status> {
        at_binding!(self, |bound| bound.stats())
    }

    /// Compacts the whole cluster, not only this resource.
    pub async fn compact(&self, version: ResourceVersion) -> Result<(), Status> {
        at_binding!(self, |bound| bound.compact(version))
    }
}

pub fn codec_of(route: &Route) -> Result<Codec, Status> {
    let version = &route.storage_version.value;
    let storage = Form::new(&route.stored_as.value, version)
        .ok_or_else(|| Status::internal(format_args!("the storage version {version} does not exist")))?;
    let cipher = Cipher::new(&route.encryption.value);
    Ok(Codec::new(storage, route.cohabitants.clone(), &route.conversions, route.media_type.value, cipher))
}
