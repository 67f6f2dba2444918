//! Which resources exist: the configuration, with the CRDs and the registrations that are stored in the cluster.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::active_config::ActiveConfig;
use super::backoff::Backoff;
use super::stored::{CrdChanges, Stored};
use super::stored_crds::{Compiled, CrdProgress};
use super::stores::{Stores, registrations_folder};
use super::{local_crds, registered};
use crate::backend::{KeyRange, Revision, Update};
use crate::config::Snapshot;
use crate::object::{GroupResource, ResourceVersion, Status};
use crate::registry::Registry;
use crate::routing::Route;

/// How long a request waits for the stored definitions to load, or for its own CRD to take effect.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
const REGISTRATIONS: &str = "the registered resources";

pub struct Definitions {
    pub stores: Arc<Stores>,
    sources: Arc<Mutex<Sources>>,
    /// Held from the check of a CRD or a reload until it has taken effect. Taken before `sources`.
    pub turn: Arc<Mutex<()>>,
    pub crds: watch::Sender<CrdProgress>,
    pub crds_unfollowed: CancellationToken,
    /// `None` during the first try. An error only if they have never loaded.
    pub registrations: watch::Sender<Option<Result<(), String>>>,
    /// Held from a read of the registrations until it is adopted, so that an older state never replaces a newer one.
    reading: Mutex<()>,
}

/// What the snapshot in service is made of. Whoever holds it may publish.
pub struct Sources {
    /// The last good configuration, without the stored CRDs and the registrations.
    pub configured: Snapshot,
    pub stored: Stored,
}

impl Sources {
    pub fn publish(&self, stores: &Stores) {
        stores.publish(self.stored.added_to(&self.configured, &stores.snapshot()));
    }
}

impl Definitions {
    pub fn new(stores: Arc<Stores>) -> Arc<Self> {
        let sources = Sources { configured: Snapshot::clone(&stores.snapshot()), stored: Stored::default() };
        let (turn, crds_unfollowed, registrations, reading) = Default::default();
        Arc::new(Self {
            stores,
            sources: Arc::new(sources.into()),
            turn,
            crds: watch::Sender::new(CrdProgress::Loading),
            crds_unfollowed,
            registrations,
            reading,
        })
    }

    pub async fn sources(&self) -> OwnedMutexGuard<Sources> {
        self.sources.clone().lock_owned().await
    }

    /// For work that may take a look at every resource. It runs off the async threads, and to its end.
    pub async fn work_on<T: Send + 'static>(
        &self,
        mut sources: OwnedMutexGuard<Sources>,
        work: impl FnOnce(&mut Sources, &Stores) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let stores = self.stores.clone();
        spawn_blocking(move || work(&mut sources, &stores)).await.map_err(Status::internal)
    }

    /// The snapshot once the stored CRDs and the registrations are in it, or without them if they do not load soon.
    pub async fn whole_snapshot(&self) -> Result<Arc<Snapshot>, (Arc<Snapshot>, Status)> {
        let (crds, registrations) = tokio::join!(self.await_crds(), self.await_registrations());
        crds.and(registrations).map(|()| self.stores.snapshot()).map_err(|error| (self.stores.snapshot(), error))
    }

    pub fn has_all(&self) -> bool {
        self.has_all_crds() && self.has_registrations()
    }

    /// All that a request needs, from one snapshot.
    pub async fn registry(&self, resource: &str) -> Result<Arc<Registry>, Status> {
        if let Some(registry) = self.stores.active.load().registries.read().get(resource) {
            return Ok(registry.clone());
        }
        loop {
            let (active, route) = Box::pin(self.route(resource)).await?;
            if let Some(registry) = Box::pin(self.stores.registry(&active, route)).await? {
                active.registries.write().insert(resource.to_owned(), registry.clone());
                return Ok(registry);
            }
        }
    }

    /// From a snapshot that has the last word on this resource.
    pub async fn route(&self, resource: &str) -> Result<(Arc<ActiveConfig>, Route), Status> {
        if resource.is_empty() {
            return Err(Status::bad_request("give a resource, as <plural>.<group>"));
        }
        let name = GroupResource::parse(resource);
        if !self.has_all() && may_depend_on_stored(&self.stores.snapshot(), &name) {
            let (crds, registrations) = tokio::join!(self.await_crds(), self.await_registrations());
            // The two may be in different clusters, and the one that has loaded may have settled the matter.
            if may_depend_on_stored(&self.stores.snapshot(), &name) {
                crds.and(registrations)?;
            }
        }
        if !self.has_all_crds() && local_crds::may_prune_stored_fields(&self.stores.snapshot(), &name) {
            self.await_crds().await?;
        }
        let active = self.stores.active.load_full();
        let route = active.snapshot.route(&name);
        let unusable = match &route {
            Ok(route) => local_crds::in_the_way(&active.unusable, route),
            Err(_) => active.unusable.iter().find(|(unusable, _)| *unusable == name),
        };
        match (route, unusable) {
            (Ok(route), None) => Ok((active, route)),
            // Not NotFound, or controllers would think that their objects are gone.
            (_, Some((name, why))) => {
                Err(Status::unavailable(format_args!("the stored CRD {name} cannot be used: {why}")))
            }
            (Err(unknown), None) => Err(match active.unusable_registrations.iter().find(|(it, _)| *it == name) {
                Some((_, why)) => registered::unusable(&name, why),
                None => Status::unknown_resource(unknown),
            }),
        }
    }

    pub fn has_all_crds(&self) -> bool {
        matches!(*self.crds.borrow(), CrdProgress::Through(_))
    }

    /// Waits a little, if this is their first try.
    pub async fn await_crds(&self) -> Result<(), Status> {
        self.await_progress(|it| !matches!(it, CrdProgress::Loading)).await;
        match &*self.crds.borrow() {
            CrdProgress::Through(_) => Ok(()),
            CrdProgress::Loading => Err(Status::unavailable("the stored CRDs have not loaded yet")),
            CrdProgress::Failing(why) => {
                Err(Status::unavailable(format_args!("the stored CRDs have not loaded: {why}")))
            }
        }
    }

    /// The write has been applied, so running out of time is no error.
    pub async fn await_crd_version(&self, version: ResourceVersion) {
        self.await_progress(|it| matches!(it, CrdProgress::Through(through) if *through >= version)).await;
    }

    /// Waits a little, and not at all once the follower has stopped, as it has during a drain.
    async fn await_progress(&self, is_reached: impl FnMut(&CrdProgress) -> bool) {
        let mut progress = self.crds.subscribe();
        let _ = timeout(LOAD_TIMEOUT, self.crds_unfollowed.run_until_cancelled(progress.wait_for(is_reached))).await;
    }

    pub async fn replace_crds(&self, all: BTreeMap<String, Compiled>) -> Result<(), Status> {
        let replace = |sources: &mut Sources, stores: &Stores| {
            if !(all.is_empty() && sources.stored.crds.0.is_empty()) {
                sources.stored.crds.0 = all;
                sources.publish(stores);
            }
        };
        self.work_on(self.sources().await, replace).await
    }

    pub async fn change_crds(&self, changes: CrdChanges) -> Result<(), Status> {
        if changes.is_empty() {
            return Ok(());
        }
        let change = |sources: &mut Sources, stores: &Stores| {
            let names = Vec::from_iter(changes.keys().map(|name| GroupResource::parse(name)));
            match sources.stored.change_crds(&stores.active.load_full(), changes) {
                Some(next) => stores.publish_changed(next, &names),
                None => sources.publish(stores),
            }
        };
        self.work_on(self.sources().await, change).await
    }

    pub fn note_crds_through(&self, through: ResourceVersion) {
        if !matches!(self.crds.send_replace(CrdProgress::Through(through)), CrdProgress::Through(_)) {
            self.stores.changes.send_replace(());
        }
    }

    pub fn has_registrations(&self) -> bool {
        matches!(*self.registrations.borrow(), Some(Ok(())))
    }

    /// Waits a little, if this is their first try.
    async fn await_registrations(&self) -> Result<(), Status> {
        let _ = timeout(LOAD_TIMEOUT, self.registrations.subscribe().wait_for(Option::is_some)).await;
        match &*self.registrations.borrow() {
            Some(Ok(())) => Ok(()),
            Some(Err(why)) => Err(Status::unavailable(format_args!("{REGISTRATIONS} have not loaded: {why}"))),
            None => Err(Status::unavailable(format_args!("{REGISTRATIONS} have not loaded yet"))),
        }
    }

    /// Once this returns, the snapshot has every registration that was written before it was called.
    pub async fn refresh_registrations(&self) -> Result<Revision, Status> {
        let _reading = self.reading.lock().await;
        loop {
            let snapshot = self.stores.snapshot();
            let (revision, records) = self.stores.read_registrations(&snapshot.rules).await?;
            let mut sources = self.sources().await;
            if !self.has_same_records(&snapshot) {
                continue;
            }
            if registered::adopt(&mut sources.stored.registrations, records) {
                self.work_on(sources, |sources, stores| sources.publish(stores)).await?;
            }
            self.registrations.send_replace(Some(Ok(())));
            return Ok(revision);
        }
    }

    fn has_same_records(&self, earlier: &Snapshot) -> bool {
        let now = self.stores.snapshot();
        now.rules.default.cluster.value == earlier.rules.default.cluster.value
            && now.rules.default.prefix.value == earlier.rules.default.prefix.value
    }

    /// They are few and small, so any change makes a replica read all of them again.
    pub async fn follow_registrations(self: Arc<Self>) {
        let (mut changes, mut backoff) = (self.stores.changes.subscribe(), Backoff::new(REGISTRATIONS));
        loop {
            let snapshot = self.stores.snapshot();
            let Err(error) = tokio::select! {
                biased;
                _ = async { changes.wait_for(|()| !self.has_same_records(&snapshot)).await.map(drop) } => continue,
                ended = self.watch_registrations(&snapshot, &mut backoff) => ended,
            };
            if !self.has_registrations() {
                self.registrations.send_replace(Some(Err(error.to_string())));
            }
            backoff.after(&error).await;
        }
    }

    async fn watch_registrations(&self, snapshot: &Snapshot, backoff: &mut Backoff) -> Result<Infallible, Status> {
        // They may have to be taken over from a former default cluster.
        self.stores.keyspaces.import().await?;
        let mut through = self.refresh_registrations().await?;
        let default = self.stores.keyspaces.pool().open(&snapshot.rules.default.cluster.value)?;
        let range = KeyRange::under(registrations_folder(&snapshot.rules).as_bytes());
        let mut watch = default.backend.watch(range, through).await.map_err(|error| default.error(error))?;
        loop {
            let update = watch.next().await.map_err(|error| default.error(error))?;
            backoff.reset();
            if matches!(update, Update::Changes(changes) if changes.iter().any(|change| change.revision > through)) {
                through = self.refresh_registrations().await?;
            }
        }
    }
}

/// A stored CRD or a registration may define the resource, or a cohabitant that decides where it is kept.
fn may_depend_on_stored(snapshot: &Snapshot, name: &GroupResource) -> bool {
    let is_unknown = |name: &GroupResource| snapshot.catalog.get(name).is_none();
    let mut lists = snapshot.rules.cohabitation.iter().filter(|list| list.value.contains(name));
    let is_only_mapped = |route: Route| {
        route.configs.is_some()
            && route.requested.registration.is_none()
            && route.requested.versions[0].schema().is_none()
    };
    is_unknown(name)
        || snapshot.route(name).is_ok_and(is_only_mapped)
        || lists.any(|list| list.value.iter().take_while(|other| *other != name).any(is_unknown))
}
