//! Loads the configuration again, and publishes it whole or not at all. Only a sound policy does not wait for the rest.

use std::sync::Arc;

use super::active_config::ActiveConfig;
use super::encryption::{self, HeldWriter};
use super::files::FileFingerprints;
use super::records::Home;
use super::reload_checks::EmptyGuard;
use super::stored::{self, Stored};
use super::stored_crds::Progress;
use super::{Control, unserved};
use crate::config::server::Policy;
use crate::config::{self, FromCluster, Inputs, Snapshot};
use crate::object::GroupResource;

/// What the published snapshot is made of. Whoever holds it may publish.
pub struct Sources {
    /// The last good configuration, without the stored CRDs and the registrations.
    pub configured: Snapshot,
    pub stored: Stored,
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
}

impl Control {
    pub fn config_state(&self) -> ConfigState {
        let active = self.active.load();
        ConfigState {
            unusable_crds: active.unusable.clone(),
            unusable_registrations: active.unusable_registrations.len(),
            pending_moves: self.placements.pending_moves(),
            ..self.reloads.lock().clone()
        }
    }

    /// A bad configuration is logged, and the last good one stays.
    pub async fn reload(&self, cause: &str) {
        let _turn = self.turn.lock().await;
        let mut sources = self.sources.lock().await;
        let result = self.load_again(&mut sources, Check::Data).await;
        let mut state = self.reloads.lock();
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

    pub(super) async fn load_again(&self, sources: &mut Sources, check: Check) -> Result<(), String> {
        let (inputs, before) = (self.inputs.clone(), sources.fingerprints.clone());
        let config_maps = sources.config_maps.clone();
        let read = tokio::task::spawn_blocking(move || load(&inputs, config_maps, before));
        let (fingerprints, configured) = read.await.map_err(|error| error.to_string())?;
        sources.fingerprints = fingerprints;
        let policy = match &configured {
            Ok(configured) => configured.policy.clone(),
            Err(_) => self.policy_despite_config_maps(sources).await,
        };
        let result = async { self.adopt(sources, configured?, check).await }.await;
        if result.is_err() && policy.is_some() && policy != sources.configured.policy {
            sources.configured.policy = policy;
            self.publish(sources.stored.added_to(&sources.configured, &self.snapshot()));
            tracing::info!("the changed AuthorizationPolicy is in force, though the rest of the reload is not");
        }
        result
    }

    /// What is in a cluster must not hold back a revocation. A local error does: it may hide a part of the policy.
    async fn policy_despite_config_maps(&self, sources: &Sources) -> Option<Arc<Policy>> {
        if sources.config_maps.as_ref() == Ok(&sources.accepted_config_maps) {
            return None;
        }
        let (inputs, accepted) = (self.inputs.clone(), sources.accepted_config_maps.clone());
        let read = tokio::task::spawn_blocking(move || config::load_with(&inputs, &accepted).ok()?.snapshot.policy);
        read.await.ok()?
    }

    async fn adopt(&self, sources: &mut Sources, configured: Snapshot, check: Check) -> Result<(), String> {
        if sources.configured.policy.is_some() && configured.policy.is_none() {
            return Err("it has no AuthorizationPolicy left, which would allow everything; that takes a restart".into());
        }
        if configured.server != sources.configured.server {
            tracing::warn!("a change to the ServerConfiguration, other than to `audit`, needs a restart");
        }
        let (rules, next_rules) = (&sources.configured.rules, &configured.rules);
        encryption::check_goes_on(rules, next_rules)?;
        let has_new_keys = rules.encryption != next_rules.encryption;
        sources.is_deferred = matches!(check, Check::Data)
            && !self.has_all_definitions()
            && (unserved::may_displace_unknown(&sources.configured, &configured)
                || encryption::drops_provider(rules, next_rules));
        if sources.is_deferred {
            return Err("it may reroute custom resources or drop their keys, so it is tried again when the stored CRDs have loaded".into());
        }
        let result = self.replace(&configured, &sources.stored, check).await;
        self.clusters.retain(&self.known_clusters()).await;
        result?;
        if has_new_keys && let Err(why) = encryption::reconcile_records(self).await {
            tracing::warn!("some resources cannot be written: {why}");
        }
        sources.configured = configured;
        sources.accepted_config_maps = sources.config_maps.clone().unwrap_or_default();
        Ok(())
    }

    async fn replace(&self, configured: &Snapshot, stored: &Stored, check: Check) -> Result<(), String> {
        for cluster in configured.rules.clusters_in_use() {
            self.clusters.backend(&cluster)?;
            if self.clusters.is_open_otherwise(&cluster) {
                tracing::warn!("cluster {}: its new compactionInterval needs a restart", cluster.name);
            }
        }
        let (now, next) = (self.active.load_full(), stored.added_to(configured, &self.snapshot()));
        let (empty_guards, writers) = match check {
            Check::Nothing => Default::default(),
            Check::Data => {
                stored::check_local_crds(&now, &next)?;
                self.check_unusable(&now, &next.snapshot, &stored.crds).await?;
                let empty_guards = self.clear_the_way(&now, &next.snapshot).await?;
                self.check_folder_stays(&self.registrations, &configured.rules).await?;
                let writers = encryption::check_keys_stay(self, &now, &configured.rules, &empty_guards).await?;
                self.placements.let_linger(self.check_clusters_stay(&next.snapshot).await?);
                (empty_guards, writers)
            }
        };
        self.publish(next);
        empty_guards.into_iter().for_each(EmptyGuard::vacate);
        writers.into_iter().for_each(HeldWriter::retire);
        Ok(())
    }

    /// Only for the holder of the sources.
    pub(super) fn publish(&self, next: ActiveConfig) {
        let now = self.active.load_full();
        for (name, why) in next.unusable.iter().filter(|fault| !now.unusable.contains(fault)) {
            tracing::warn!("the stored CRD {name} cannot be used: {why}");
        }
        for (name, why) in next.unusable_registrations.iter().filter(|it| !now.unusable_registrations.contains(it)) {
            tracing::warn!("the registration of {:?} cannot be used: {why}", name.to_string());
        }
        self.clusters.kube_apiservers.configure(next.snapshot.clone());
        let home = Home::of(&next.snapshot.rules);
        self.home.send_if_modified(|known| std::mem::replace(known, home) != *known);
        now.hand_over(next, self, |next| self.active.store(Arc::new(next)));
        self.changes.send_replace(());
    }
}

pub async fn retry_deferred(control: Arc<Control>) {
    let _ = control.crds.subscribe().wait_for(|progress| matches!(progress, Progress::Through(_))).await;
    control.registrations.until_loaded().await;
    let is_deferred = control.sources.lock().await.is_deferred;
    if is_deferred {
        control.reload("the stored CRDs have loaded").await;
    }
}

#[derive(Clone, Copy)]
pub enum Check {
    /// Nothing has been served yet.
    Nothing,
    Data,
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
            loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            (fingerprints.referring_to(loaded.watched), Ok(loaded.snapshot))
        }
    }
}
