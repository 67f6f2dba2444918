//! The background task. It holds the placement table against the fences and the configuration: it adopts keys that have
//! no record, lets empty keyspaces follow, and says which moves are pending and which keyspaces are blocked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::error::Error;
use super::moves::follow;
use super::placement::{Found, Inventory, Placements, Resolver, Unplaced, find, import, mark_clusters, place};
use super::records::{Location, Placement};
use super::table::{KeyspaceSpec, PrefixTable};
use crate::backend::Cluster;

const CONCURRENT_LOOKS: usize = 16;
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);

pub type Inventories = Vec<(Arc<Cluster>, Result<Arc<Inventory>, Error>)>;

/// Whether the record is of an open fence that nothing else in any cluster contradicts.
pub fn is_plain(resolver: &Resolver, inventories: &Inventories, record: &Placement) -> bool {
    let (ours, holder) = (&record.assignment, resolver.table.cluster_of(&record.assignment.location));
    let serving = inventories.iter().flat_map(|(cluster, it)| {
        it.iter().flat_map(move |it| it.serving(ours.stored_as()).map(move |it| (cluster, it)))
    });
    matches!(Vec::from_iter(serving)[..], [(cluster, fence)] if Some(cluster) == holder && fence.assignment().is_at_least(ours) && fence.assignment().epoch == ours.epoch)
}

/// The keyspaces that may be elsewhere than their records and the configuration say. An error if there may be more.
pub async fn doubtful(resolver: &Resolver, placements: &Placements) -> (Vec<Arc<KeyspaceSpec>>, Result<(), Error>) {
    let (all, inventories) = (known_specs(&resolver.table, placements, None), resolver.inventories().await);
    doubtful_among(resolver, placements, &inventories, all, true).await
}

/// `is_all` adds the keyspaces that only their keys tell of.
async fn doubtful_among(
    resolver: &Resolver,
    placements: &Placements,
    inventories: &Inventories,
    mut specs: BTreeMap<String, Arc<KeyspaceSpec>>,
    is_all: bool,
) -> (Vec<Arc<KeyspaceSpec>>, Result<(), Error>) {
    let (table, mut unfenced, mut outcome) = (&resolver.table, Vec::new(), Ok(()));
    for (cluster, inventory) in inventories {
        let scan = async { inventory.as_ref().map_err(Error::clone)?.unfenced(table).await };
        match timeout(LOOK_TIMEOUT, scan).await.unwrap_or_else(|_| Err(Error::silent(&cluster.name))) {
            Ok(paths) => unfenced.extend(paths),
            Err(error) => outcome = Err(error),
        }
    }
    let is_doubtful = |spec: &KeyspaceSpec| {
        let (records, configured) =
            (Vec::from_iter(spec.names.iter().filter_map(|name| placements.get(name))), table.configured(spec));
        let has_fence = || {
            inventories
                .iter()
                .flat_map(|(_, it)| it)
                .any(|it| spec.names.iter().any(|name| it.serving(name).next().is_some()))
        };
        let has_unfenced_keys = || unfenced.iter().any(|path| spec.directories().any(|it| it.overlaps(path)));
        let is_overridden = spec
            .kube_apiserver
            .as_ref()
            .is_some_and(|it| !table.location(&table.default, &it.directory).is(&configured));
        match records[..] {
            _ if resolver.shared.blocked.lock().contains_key(spec.name()) => true,
            [] => has_fence() || has_unfenced_keys(),
            _ => {
                is_overridden
                    || records.iter().any(|it| {
                        it.opened != Some(true)
                            || !it.assignment.location.is(&configured)
                            || !is_plain(resolver, inventories, it)
                    })
            }
        }
    };
    if is_all && resolver.shared.pool.kube_apiservers.is_admitting() {
        // Whatever has keys below the prefix is then kube-apiserver's, even if it no longer asks for them.
        for path in &unfenced {
            consume_budget().await;
            specs.extend(table.spec_of_key(path.as_bytes()).map(|spec| (spec.name().to_owned(), spec)));
        }
    }
    let mut doubtful = Vec::new();
    for spec in specs.into_values() {
        consume_budget().await;
        doubtful.extend(is_doubtful(&spec).then_some(spec));
    }
    (doubtful, outcome)
}

/// By name: those of the catalog, and those that have been placed without it.
fn known_specs(
    table: &PrefixTable,
    placements: &Placements,
    only: Option<&BTreeSet<String>>,
) -> BTreeMap<String, Arc<KeyspaceSpec>> {
    let listed = match only {
        Some(names) => Vec::from_iter(names.iter().filter_map(|name| table.specs.get(name))),
        None => table.all_specs().collect(),
    };
    let unlisted =
        placements.iter().filter_map(|(name, it)| table.unlisted_spec(name, &it.assignment.location.directory));
    listed.into_iter().cloned().chain(unlisted).map(|spec| (spec.name().to_owned(), spec)).collect()
}

#[derive(Default)]
pub struct Reconciler {
    /// An empty keyspace follows once for each configuration, or two replicas would pull it back and forth.
    followed: HashMap<String, Location>,
    /// Where each doubtful keyspace was last found, and the records that it had then.
    found: HashMap<String, (Vec<Option<Placement>>, Location)>,
    pending: PendingMoves,
    /// What the last pass went by, if nothing failed in it.
    last: Option<(Arc<PrefixTable>, Inventories)>,
}

/// By the name of the keyspace: where it is, and where it should be.
pub type PendingMoves = BTreeMap<String, (Location, Location)>;

impl Reconciler {
    /// Has the next pass look at everything again.
    pub fn forget(&mut self) {
        self.found.clear();
        self.last = None;
    }

    /// The names that may fare otherwise than in the last pass. `None` is all.
    fn scope(
        &mut self,
        resolver: &Resolver,
        inventories: &Inventories,
        recorded: BTreeSet<String>,
    ) -> Option<BTreeSet<String>> {
        let ((table, earlier), specs) = (self.last.take()?, &resolver.table.specs);
        let addresses = |all: &Inventories| Vec::from_iter(all.iter().map(|(_, it)| it.as_ref().ok().map(Arc::as_ptr)));
        let mut names = specs.set_since(&table.specs).filter(|_| addresses(inventories) == addresses(&earlier))?;
        names.extend(recorded.into_iter().chain(resolver.shared.blocked.lock().keys().cloned()));
        let cohabitants =
            Vec::from_iter(names.iter().filter_map(|name| specs.get(name)).flat_map(|it| it.names.clone()));
        names.extend(cohabitants);
        Some(names)
    }

    /// `recorded` are the names whose records have changed since the last pass. False if a cluster did not answer.
    pub async fn pass(&mut self, resolver: &Resolver, recorded: BTreeSet<String>) -> (PendingMoves, bool) {
        let has_table = import(resolver).await.is_ok();
        let (table, inventories) = (&resolver.table, resolver.inventories().await);
        let only = self.scope(resolver, &inventories, recorded);
        let is_left_alone = |name: &String| only.as_ref().is_some_and(|names| !names.contains(name));
        let placements = &match (&only, &*resolver.shared.placements.borrow()) {
            (Some(names), Some(all)) => {
                names.iter().filter_map(|it| Some((it.clone(), all.get(it)?.clone()))).collect()
            }
            (_, all) => all.clone().unwrap_or_default(),
        };
        let mut known = known_specs(table, placements, only.as_ref());
        let (specs, scanned) = doubtful_among(resolver, placements, &inventories, known.clone(), only.is_none()).await;
        let records = |spec: &KeyspaceSpec| Vec::from_iter(spec.names.iter().map(|name| placements.get(name).cloned()));
        let has_followed =
            |spec: &KeyspaceSpec| self.followed.get(spec.name()).is_some_and(|it| it.is(&table.configured(spec)));
        let is_due = |spec: &&Arc<KeyspaceSpec>| {
            !has_followed(spec) || self.found.get(spec.name()).is_none_or(|(then, _)| *then != records(spec))
        };
        let due = Vec::from_iter(specs.iter().filter(is_due));
        let looks =
            Vec::from_iter(due.iter().map(|spec| timeout(LOOK_TIMEOUT, look(resolver, spec, !has_followed(spec)))));
        let outcomes: Vec<_> = stream::iter(looks).buffered(CONCURRENT_LOOKS).collect().await;

        let (mut is_whole, mut failed) = (has_table && scanned.is_ok(), Vec::new());
        for (spec, outcome) in due.into_iter().zip(outcomes) {
            self.found.remove(spec.name());
            match outcome {
                Ok(Ok(location)) => drop(self.found.insert(spec.name().to_owned(), (records(spec), location))),
                _ => failed.push(spec.name()),
            }
        }
        is_whole &= failed.is_empty();
        known.extend(specs.iter().map(|spec| (spec.name().to_owned(), spec.clone())));
        match &only {
            Some(names) => names.iter().for_each(|name| drop(self.followed.remove(name))),
            None => self.followed.clear(),
        }
        for spec in known.values().filter(|spec| !failed.contains(&spec.name())) {
            consume_budget().await;
            self.followed.insert(spec.name().to_owned(), table.configured(spec));
        }
        let is_known = |name: &String| table.specs.contains_key(name) || known.contains_key(name);
        resolver.shared.blocked.lock().retain(|name, _| is_left_alone(name) || is_known(name));
        if resolver.is_writable() && !placements.is_empty() {
            is_whole &= mark_clusters(resolver).await.is_ok();
        }
        let pending = specs.iter().filter_map(|spec| {
            let recorded = || Some(records(spec).into_iter().flatten().next()?.assignment.location);
            let (at, configured) =
                (self.found.get(spec.name()).map(|(_, at)| at.clone()).or_else(recorded)?, table.configured(spec));
            (!at.is(&configured)).then(|| (spec.name().to_owned(), (at, configured)))
        });
        self.pending.retain(|name, _| is_left_alone(name));
        self.pending.extend(pending);
        self.last = is_whole.then(|| (table.clone(), inventories));
        (self.pending.clone(), is_whole)
    }
}

/// Where the keyspace is, once it has been adopted or has followed.
async fn look(resolver: &Resolver, spec: &Arc<KeyspaceSpec>, may_follow: bool) -> Result<Location, Error> {
    let found = match find(resolver, spec).await? {
        Found::Unplaced(Unplaced { has_keys: true, at, .. }) if resolver.is_writable() => {
            match place(resolver, spec).await {
                Err(error) if error.is_refused_write() => return Ok(at.location),
                placed => Found::Placed(placed?),
            }
        }
        found => found,
    };
    if let Found::Placed(active) = &found
        && may_follow
        && resolver.is_writable()
        && !active.at.location.is(&resolver.table.configured(spec))
    {
        // A task of its own, since a timeout could leave the fence frozen.
        match tokio::spawn(follow(resolver.clone(), spec.clone(), active.clone())).await {
            Ok(Ok(true)) => return Ok(resolver.table.configured(spec)),
            Ok(Err(error)) => tracing::warn!("{} cannot follow the configuration: {error}", spec.name()),
            Ok(Ok(false)) | Err(_) => {}
        }
    }
    Ok(found.at().location.clone())
}
