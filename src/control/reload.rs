//! Loads the configuration again, and publishes it whole or not at all. Only a sound policy does not wait for the rest.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::definitions::{Definitions, Sources};
use super::encryption::{self, HeldWriter};
use super::field_checks::{self, CheckedStore};
use super::files::{FileFingerprints, INTERVAL, REST_PER_LOOK};
use super::stored::{self, Stored};
use super::stored_crds::CrdProgress;
use super::stores::EmptyGuard;
use super::{reload_checks, unserved};
use crate::config::server::Policy;
use crate::config::{self, FromCluster, Inputs, Snapshot};
use crate::object::GroupResource;
use crate::routing::Target;

pub struct Reloader {
    pub definitions: Arc<Definitions>,
    pub inputs: Arc<Inputs>,
    /// Taken before the definitions' own locks.
    pub read: tokio::sync::Mutex<LastRead>,
    state: Mutex<ConfigState>,
}

pub struct LastRead {
    /// Or why the cluster's part of the configuration cannot be used.
    pub config_maps: Result<Vec<FromCluster>, String>,
    /// Those that `configured` was made with.
    pub accepted_config_maps: Vec<FromCluster>,
    /// The files, as they were when they were last read.
    pub fingerprints: FileFingerprints,
    /// Whether the last reload waits for the stored CRDs to load.
    pub is_deferred: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ConfigState {
    /// Those that succeeded.
    pub reloads: u64,
    pub failed_reloads: u64,
    /// Why the configuration in use is not the latest.
    pub last_error: Option<String>,
    pub unusable_crds: Vec<(GroupResource, String)>,
    pub unusable_registrations: usize,
    pub pending_moves: usize,
    pub blocked_resources: usize,
}

impl Reloader {
    pub fn new(definitions: Arc<Definitions>, inputs: Inputs, fingerprints: FileFingerprints) -> Arc<Self> {
        let read = LastRead {
            config_maps: Ok(Vec::new()),
            accepted_config_maps: Vec::new(),
            fingerprints,
            is_deferred: false,
        };
        Arc::new(Self { definitions, inputs: inputs.into(), read: read.into(), state: Mutex::default() })
    }

    pub fn state(&self) -> ConfigState {
        let stores = &self.definitions.stores;
        let active = stores.active.load();
        ConfigState {
            unusable_crds: active.unusable.clone(),
            unusable_registrations: active.unusable_registrations.len(),
            pending_moves: stores.keyspaces.pending_moves().borrow().len(),
            blocked_resources: stores.keyspaces.blocked(),
            ..self.state.lock().clone()
        }
    }

    /// A bad configuration is logged, and the last good one stays.
    pub async fn reload(&self, cause: &str) {
        let mut last = self.read.lock().await;
        let result = self.load_again(&mut last, Check::Data).await;
        let mut state = self.state.lock();
        match &result {
            Ok(()) => {
                state.reloads += 1;
                tracing::info!("reloaded the configuration, because {cause}");
            }
            Err(why) => {
                state.failed_reloads += 1;
                tracing::error!("the reload is refused, and the last good configuration stays: {why}");
            }
        }
        state.last_error = result.err();
    }

    pub async fn load_again(&self, last: &mut LastRead, check: Check) -> Result<(), String> {
        let _turn = self.definitions.turn.lock().await;
        let sources = &mut *self.definitions.sources().await;
        let (inputs, before) = (self.inputs.clone(), last.fingerprints.clone());
        let config_maps = last.config_maps.clone();
        let read = tokio::task::spawn_blocking(move || load(&inputs, config_maps, before));
        let (fingerprints, configured) = read.await.map_err(|error| error.to_string())?;
        last.fingerprints = fingerprints;
        let policy = match &configured {
            Ok(configured) => configured.policy.clone(),
            Err(_) => self.policy_despite_config_maps(last).await,
        };
        let result = async { self.adopt(last, sources, configured?, check).await }.await;
        if result.is_err() && policy.is_some() && policy != sources.configured.policy {
            sources.configured.policy = policy;
            sources.publish(&self.definitions.stores);
            tracing::info!("the changed AuthorizationPolicy is in force, though the rest of the reload is not");
        }
        result
    }

    /// What is in a cluster must not hold back a revocation. A local error does: it may hide a part of the policy.
    async fn policy_despite_config_maps(&self, last: &LastRead) -> Option<Arc<Policy>> {
        if last.config_maps.as_ref() == Ok(&last.accepted_config_maps) {
            return None;
        }
        let (inputs, accepted) = (self.inputs.clone(), last.accepted_config_maps.clone());
        let read = tokio::task::spawn_blocking(move || config::load_with(&inputs, &accepted).ok()?.snapshot.policy);
        read.await.ok()?
    }

    async fn adopt(
        &self,
        last: &mut LastRead,
        sources: &mut Sources,
        configured: Snapshot,
        check: Check,
    ) -> Result<(), String> {
        if sources.configured.policy.is_some() && configured.policy.is_none() {
            return Err("it has no AuthorizationPolicy left, which would allow everything; that takes a restart".into());
        }
        if configured.server != sources.configured.server {
            tracing::warn!("a change to the ServerConfiguration, other than to `audit`, needs a restart");
        }
        let (rules, next_rules) = (&sources.configured.rules, &configured.rules);
        encryption::check_goes_on(rules, next_rules, &self.definitions.stores.snapshot().rules)?;
        let has_new_keys = rules.encryption != next_rules.encryption;
        last.is_deferred = matches!(check, Check::Data)
            && !self.definitions.has_all()
            && (unserved::may_displace_unknown(&sources.configured, &configured)
                || encryption::drops_provider(rules, next_rules)
                || field_checks::drops_conversion(rules, next_rules));
        if last.is_deferred {
            return Err("it may reroute custom resources or drop their keys or Conversions, so it is tried again when the stored CRDs have loaded".into());
        }
        let result = self.replace(&configured, &sources.stored, check).await;
        let stores = &self.definitions.stores;
        stores.keyspaces.pool().retain(&stores.snapshot().rules.clusters).await;
        result?;
        if has_new_keys && let Err(why) = encryption::reconcile_records(stores).await {
            tracing::warn!("some resources cannot be written: {why}");
        }
        sources.configured = configured;
        last.accepted_config_maps = last.config_maps.clone().unwrap_or_default();
        Ok(())
    }

    async fn replace(&self, configured: &Snapshot, stored: &Stored, check: Check) -> Result<(), String> {
        let (stores, pool) = (&*self.definitions.stores, self.definitions.stores.keyspaces.pool());
        for cluster in configured.rules.clusters_in_use() {
            pool.open(&cluster).map_err(|error| error.to_string())?;
            if pool.opened(&cluster).is_some_and(|it| it.settings.kind != cluster.kind) {
                tracing::warn!("cluster {}: its new compactionInterval needs a restart", cluster.name);
            }
        }
        let (now, next) = (stores.active.load_full(), stored.added_to(configured, &stores.snapshot()));
        let (empty_guards, writers, checked) = match check {
            Check::Nothing => Default::default(),
            Check::Data => {
                stored::check_local_crds(&now, &next)?;
                reload_checks::check_logins(stores, &now.snapshot.rules, &configured.rules).await?;
                reload_checks::check_unusable(stores, &now, &next.snapshot, &stored.crds).await?;
                let empty_guards = reload_checks::clear_the_way(stores, &now, &next.snapshot).await?;
                reload_checks::check_registrations_stay(stores, &now.snapshot.rules, &configured.rules).await?;
                let writers = encryption::check_keys_stay(stores, &now, &configured.rules, &empty_guards).await?;
                let held = empty_guards
                    .iter()
                    .map(|it| it.write_gate.clone())
                    .chain(writers.iter().map(|it| it.write_gate.clone()));
                let held = Vec::from_iter(held);
                let checked = field_checks::check_fields_stay(stores, &now, &next.snapshot, held).await?;
                reload_checks::vacate_clusters(stores, &now.snapshot.rules, &next).await?;
                (empty_guards, writers, checked)
            }
        };
        stores.publish(next);
        empty_guards.into_iter().for_each(EmptyGuard::vacate);
        writers.into_iter().for_each(HeldWriter::retire);
        checked.into_iter().for_each(CheckedStore::release);
        Ok(())
    }

    pub async fn retry_deferred(self: Arc<Self>) {
        let _ =
            self.definitions.crds.subscribe().wait_for(|progress| matches!(progress, CrdProgress::Through(_))).await;
        let _ = self.definitions.registrations.subscribe().wait_for(|it| matches!(it, Some(Ok(())))).await;
        let is_deferred = self.read.lock().await.is_deferred;
        if is_deferred {
            self.reload("the stored CRDs have loaded").await;
        }
    }

    /// A change counts once it has stood for one interval, so that a file is not read while it is being written.
    pub async fn follow_files(self: Arc<Self>) {
        let (mut last_seen, mut rest) = (FileFingerprints::default(), INTERVAL);
        loop {
            sleep(rest).await;
            let (loaded, inputs) = (self.read.lock().await.fingerprints.clone(), self.inputs.clone());
            if loaded == FileFingerprints::default() && inputs.paths.is_empty() {
                continue;
            }
            let look = move || {
                let started = Instant::now();
                let seen = loaded.again(&inputs);
                (seen != loaded, seen, started.elapsed())
            };
            let Ok((has_changed, seen, took)) = tokio::task::spawn_blocking(look).await else { return };
            if has_changed && seen == last_seen {
                self.reload("a file has changed").await;
            }
            (last_seen, rest) = (seen, (took * REST_PER_LOOK).clamp(INTERVAL, 10 * INTERVAL));
        }
    }
}

#[derive(Clone, Copy)]
pub enum Check {
    /// Nothing has been served yet.
    Nothing,
    Data,
}

/// For each configuration, once the stored definitions are there.
pub async fn give_deferred_warnings(definitions: Arc<Definitions>) {
    let _ = definitions.crds.subscribe().wait_for(|progress| matches!(progress, CrdProgress::Through(_))).await;
    let _ = definitions.registrations.subscribe().wait_for(Option::is_some).await;
    let (mut changes, mut given) = (definitions.stores.changes.subscribe(), None);
    loop {
        let snapshot = definitions.stores.snapshot();
        if given
            .replace(snapshot.deferred_warnings.clone())
            .is_none_or(|it| !Arc::ptr_eq(&it, &snapshot.deferred_warnings))
        {
            let is_there = |target: &Target| snapshot.catalog.iter().any(|resource| target.covers(&resource.name));
            let holding =
                snapshot.deferred_warnings.iter().filter(|it| !it.unless_stored.as_ref().is_some_and(is_there));
            holding.for_each(|warning| tracing::warn!("{warning}"));
        }
        drop(snapshot);
        let _ = changes.changed().await;
    }
}

/// The stamp is taken first, so that a change during the reading is seen afterwards. Blocks.
pub fn load(
    inputs: &Inputs,
    config_maps: Result<Vec<FromCluster>, String>,
    before: FileFingerprints,
) -> (FileFingerprints, Result<Snapshot, String>) {
    let fingerprints = before.again(inputs);
    match config_maps.and_then(|texts| config::load_with(inputs, &texts).map_err(|errors| errors.to_string())) {
        Err(why) => (fingerprints, Err(why)),
        Ok(loaded) => {
            loaded
                .warnings
                .iter()
                .filter(|it| it.unless_stored.is_none())
                .for_each(|warning| tracing::warn!("{warning}"));
            (fingerprints.referring_to(loaded.watched), Ok(loaded.snapshot))
        }
    }
}
