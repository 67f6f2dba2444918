//! Keeps a start or a reload from ending encryption unasked, and a reload from dropping a key that is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::active_config::ActiveConfig;
use super::rerouting::{CHECK_TIMEOUT, silent};
use super::stores::{EmptyGuard, Stores};
use super::unserved::{self, ANY_GROUP, ANY_PLURAL, Outlines};
use crate::backend::{Expect, Guard};
use crate::catalog::{Provider, Scope};
use crate::object::GroupResource;
use crate::routing::{Cluster, Route, Rules, Target};
use crate::store::{EncryptionRecord, KeyUse, Store, WriteGate, WritePause};

const CONCURRENT_CHECKS: usize = 16;
/// A cluster that is slower holds up no start. Each store reads its own record before it writes.
const RECORDS_TIMEOUT: Duration = Duration::from_secs(1);

/// A name for each set of resources that the rules tell apart, with how the configuration spells that set.
fn distinguished(both: [&Rules; 2]) -> BTreeMap<GroupResource, String> {
    let targets = both.iter().flat_map(|rules| rules.encryption.targets.keys()).map(|target| match target {
        Target::Group(group) => (GroupResource::new(group, ANY_PLURAL), target.to_string()),
        Target::Resource(name) => (name.clone(), name.to_string()),
    });
    let cohabitants = both.iter().flat_map(|rules| &rules.cohabitation).flat_map(|list| &list.value);
    let others = (GroupResource::new(ANY_GROUP, ANY_PLURAL), "*.*".to_owned());
    targets.chain(cohabitants.map(|name| (name.clone(), name.to_string()))).chain([others]).collect()
}

/// Fails if `next` would write in plain text what `now` encrypts, without `identity` having been put first.
/// `active` is `now` with the slips that the stored definitions have revealed.
pub fn check_goes_on(now: &Rules, next: &Rules, active: &Rules) -> Result<(), String> {
    let stops = |name: &GroupResource| {
        now.encryption.of(name).value.first != Provider::Identity && next.encryption_of(name).value.is_fallback
    };
    let stopped = Vec::from_iter(
        distinguished([now, next])
            .into_iter()
            .filter(|it| stops(&it.0) && !is_corrected(&it.1, active, next))
            .map(|it| it.1),
    );
    if stopped.is_empty() {
        return Ok(());
    }
    Err(format!(
        "it has no encryption keys left for {}, which would be written in plain text: put them back, or list `identity` \
         first, before the keys, to stop encrypting",
        stopped.join(", ")
    ))
}

/// Whether an entry is a slip, and `next` has a rule for each resource that it was meant for.
fn is_corrected(entry: &str, active: &Rules, next: &Rules) -> bool {
    let meant = active.encryption.targets.iter().filter(|(_, it)| it.value.misspelt_entry.as_deref() == Some(entry));
    let has_rule =
        |target: &Target| matches!(target, Target::Resource(name) if !next.encryption_of(name).value.is_fallback);
    meant.map(|(target, _)| has_rule(target)).reduce(|all, one| all && one).unwrap_or(false)
}

fn loses_provider(name: &GroupResource, [now, next]: [&Rules; 2]) -> bool {
    let kept = next.encryption_of(name).value;
    now.encryption_of(name).value.iter().any(|provider| !kept.contains(provider))
}

/// Whether `next` drops a provider of any resource, known or not.
pub fn drops_provider(now: &Rules, next: &Rules) -> bool {
    distinguished([now, next]).keys().any(|name| loses_provider(name, [now, next]))
}

/// A store whose writes the next configuration could not read. They wait while this lives.
pub struct HeldWriter {
    pub write_gate: WriteGate,
    _hold: WritePause,
}

impl HeldWriter {
    /// For when the next configuration has been published.
    pub fn retire(self) {
        self.write_gate.end_writes();
    }
}

/// Fails if `next` could not decrypt a value that can be decrypted now. `vacancies` are known to be empty.
pub async fn check_keys_stay(
    stores: &Stores,
    now: &ActiveConfig,
    next: &Rules,
    empty_guards: &[EmptyGuard],
) -> Result<Vec<HeldWriter>, String> {
    let rules = [&now.snapshot.rules, next];
    if !drops_provider(rules[0], next) {
        return Ok(Vec::new());
    }
    let mut outlines = Outlines::of(&now.snapshot);
    let unusable = now.unusable.iter().chain(&now.unusable_registrations);
    let unusable = unusable.filter_map(|(name, _)| outlines.route(name, Scope::Namespaced));
    let served = now.snapshot.catalog.iter().filter_map(|resource| now.snapshot.route(&resource.name).ok());
    let routes = Vec::from_iter(served.chain(unusable.filter(|outline| !unserved::is_taken(&now.snapshot, outline))));

    let (mut seen, mut checks) = (BTreeSet::new(), Vec::new());
    for route in routes.iter().filter(|route| names_of(route).any(|name| loses_provider(name, rules))) {
        let opened =
            timeout(CHECK_TIMEOUT, stores.open(now, route)).await.map_err(|_| unchecked(route, silent(route)))?;
        let opened = opened.map_err(|error| unchecked(route, error))?;
        let store = opened.ok_or("the configuration has just changed")?.store;
        if seen.insert(Arc::as_ptr(&store).addr())
            && !empty_guards.iter().any(|empty_guard| empty_guard.write_gate.is(store.write_gate()))
        {
            checks.push(async move { check_store(&store, route, rules).await });
        }
    }
    let held: Vec<_> = stream::iter(checks).buffer_unordered(CONCURRENT_CHECKS).try_collect().await?;
    Ok(held.into_iter().flatten().collect())
}

/// Until a move, the objects may be stored as any of these.
fn names_of(route: &Route) -> impl Iterator<Item = &GroupResource> {
    [&route.stored_as.value].into_iter().chain(&route.cohabitants).map(|resource| &resource.name)
}

async fn check_store(store: &Store, route: &Route, [now, next]: [&Rules; 2]) -> Result<Option<HeldWriter>, String> {
    let write_gate = store.write_gate().clone();
    // Counting first finds a silent cluster before any write is held.
    let hold = timeout(CHECK_TIMEOUT, async {
        store.count().await.map_err(|error| unchecked(route, error))?;
        Ok::<_, String>(write_gate.hold_writes().await)
    });
    let hold = hold.await.map_err(|_| unchecked(route, silent(route)))??;
    // A call that began two reloads ago would write with the key of its day.
    write_gate.end_earlier_writes();
    let stays = |name| next.encryption_of(name).value.contains(&now.encryption_of(name).value.first);
    let held = (!names_of(route).all(stays)).then_some(HeldWriter { write_gate, _hold: hold });

    let found = store.first_unreadable_under(next, CHECK_TIMEOUT).await.map_err(|error| unchecked(route, error))?;
    let Some(KeyUse { key, provider }) = found else { return Ok(held) };
    let name = &route.stored_as.value.name;
    let loss = match provider {
        Some(provider) => format!("it drops or changes {provider}, which encrypts stored objects of {name}"),
        None => format!("it does not list `identity` for {name}, which has objects in plain text"),
    };
    Err(format!("{loss}, such as {key}: keep that after the new first provider until `stowage rewrite {name}` is done"))
}

fn unchecked(route: &Route, why: impl std::fmt::Display) -> String {
    format!("it drops an encryption provider that objects of {} may need: {why}", route.stored_as.value.name)
}

/// Deletes the records of the resources that now have `identity` first. Fails if a resource with a record has no keys.
pub async fn reconcile_records(stores: &Stores) -> Result<(), String> {
    if stores.check_writable().is_err() {
        return Ok(());
    }
    let clusters = stores.clusters_in_use();
    let looks = Vec::from_iter(clusters.iter().map(|cluster| timeout(RECORDS_TIMEOUT, reconcile(stores, cluster))));
    let keyless = BTreeSet::from_iter(join_all(looks).await.into_iter().flatten().flatten().flatten());
    if keyless.is_empty() {
        return Ok(());
    }
    Err(format!(
        "the configuration has no encryption keys for {}, which this installation has stored encrypted: give its \
         EncryptionConfiguration, or list `identity` first for them to stop encrypting",
        Vec::from_iter(keyless).join(", ")
    ))
}

/// Gives the resources that have a record in this cluster and no keys.
async fn reconcile(stores: &Stores, cluster: &Arc<Cluster>) -> Option<Vec<String>> {
    let (snapshot, open) = (stores.snapshot(), stores.keyspaces.pool().open(cluster).ok()?);
    let folder = snapshot.rules.reserved_directory() + EncryptionRecord::FOLDER;
    let (_, records) = open.list(&folder).await.ok()?;
    let mut keyless = Vec::new();
    for (name, record) in records.into_iter().filter(|(_, record)| EncryptionRecord::says_encrypted(&record.value)) {
        let resource = GroupResource::parse(&name);
        let providers = snapshot.rules.encryption_of(&resource).value;
        for key in EncryptionRecord::contradicted(&record.value, &providers) {
            tracing::error!("{name} has been stored with another secret for the key {key} than this server has");
        }
        if providers.is_fallback {
            // A resource that is no longer defined needs no keys.
            keyless.extend(snapshot.catalog.get(&resource).map(|_| name));
        } else if providers.first == Provider::Identity {
            let (key, expect) = (format!("{folder}{name}").into(), Expect::Modified(record.revision));
            // If this fails, the resource's next write does it.
            let _ = open.swap(&Guard { key, expect }, None).await;
        }
    }
    Some(keyless)
}
