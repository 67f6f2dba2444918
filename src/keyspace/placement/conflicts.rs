//! What blocks a keyspace although its record and its fence agree.

use std::collections::HashSet;

use super::resolver::Resolver;
use super::search::Found;
use super::trace::{Origin, too_many_retries, trace};
use crate::backend::{Read, Revision};
use crate::keyspace::error::{Cause, Error};
use crate::keyspace::location::{ActiveLocation, OpenLocation};
use crate::keyspace::records::Assignment;
use crate::keyspace::table::KeyspaceSpec;

const SCOPE_SAMPLE: usize = 16;
/// A restored source with more than this is never compared with its target, but left to the operator.
const MAX_COMPARED_KEYS: usize = 1000;
const MAX_COMPARED_BYTES: usize = 8 << 20;

/// The keys of a namespaced resource have one part more, so those of the other scope could not be reached.
pub async fn check_scope(spec: &KeyspaceSpec, found: &Found) -> Result<(), Error> {
    let (Some(is_namespaced), at) = (spec.is_namespaced, found.at()) else { return Ok(()) };
    let sample =
        at.cluster.read(Read { limit: Some(SCOPE_SAMPLE), keys_only: true, ..Read::of(at.range()) }).await?.entries;
    let start = at.location.directory.path().len();
    if !sample.is_empty() && sample.iter().all(|entry| entry.key[start..].contains(&b'/') != is_namespaced) {
        return Err(Cause::Scope(!is_namespaced).blocks(spec.name(), found.assignment()));
    }
    Ok(())
}

/// A source that is restored with the placement table has forgotten its move, and only the target's fence still knows.
/// Gives that target if the configuration agrees with it, and it has all that the source has.
pub async fn check_rivals(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    active: &ActiveLocation,
    known_ids: Vec<&String>,
    is_restored: bool,
) -> Result<Option<ActiveLocation>, Error> {
    let ours = &active.assignment;
    for (cluster, inventory) in resolver.inventories().await {
        let inventory = match inventory {
            Ok(inventory) => inventory,
            Err(why) if is_restored && cluster != active.at.cluster.settings => {
                return Err(Error::Unavailable(format!(
                    "cluster {} was restored, and {} may since have moved to cluster {}: {why}. Bring that cluster back, \
                     or remove it from `clusters`",
                    ours.location.cluster,
                    spec.name(),
                    cluster.name
                )));
            }
            Err(_) => continue,
        };
        let is_later = |it: &Assignment| it.is_at_least(ours) && it.epoch > ours.epoch;
        let is_unknown = |it: &Assignment| {
            it.keyspace_id != ours.keyspace_id
                && it.stored_as() == ours.stored_as()
                && !known_ids.contains(&&it.keyspace_id)
        };
        let seen = Vec::from_iter(spec.names.iter().flat_map(|name| inventory.serving(name)).map(|it| it.assignment()));
        for seen in seen.into_iter().filter(|it| is_later(it) || is_unknown(it)) {
            let at = resolver.open(&cluster, &seen.location.directory)?;
            let Some(fence) = at.fence().await?.content.filter(|it| it.is_serving()) else { continue };
            let rival = Assignment { location: at.location.clone(), ..fence.assignment().clone() };
            if is_later(&rival)
                && at.location.is(&resolver.table.configured(spec))
                && is_contained(&active.at, &at).await?
            {
                // After an ordinary move that has just ended, this swap is lost.
                if resolver.is_writable() && active.leave(&rival, None, false).await? {
                    tracing::warn!(
                        "{} seems restored from before {} moved to {}, so it is an old copy again",
                        ours.location,
                        spec.name(),
                        at.location
                    );
                }
                return trace(resolver, spec, rival, Some(true), Origin::Fence)
                    .await?
                    .ok_or_else(|| too_many_retries(spec))
                    .map(Some);
            }
            if is_later(&rival) || (is_unknown(&rival) && at.has_keys().await?) {
                return Err(Cause::SecondStore(at.location, Some(rival.epoch)).blocks(spec.name(), ours));
            }
        }
    }
    Ok(None)
}

async fn is_contained(source: &OpenLocation, target: &OpenLocation) -> Result<bool, Error> {
    let whole = async |at: &OpenLocation| {
        let read = Read { limit: Some(MAX_COMPARED_KEYS), max_bytes: Some(MAX_COMPARED_BYTES), ..Read::of(at.range()) };
        let (page, start) = (at.cluster.read(read).await?, at.marker().len());
        let is_whole = page.count == page.entries.len() as u64;
        Ok::<_, Error>((
            is_whole,
            HashSet::<_>::from_iter(page.entries.into_iter().map(|it| (it.key.slice(start..), it.value))),
        ))
    };
    let ((is_whole, ours), (_, theirs)) = (whole(source).await?, whole(target).await?);
    Ok(is_whole && ours.is_subset(&theirs))
}

/// Where the configuration may be that of a kube-apiserver, keys in the configured place are not in a move's way: they
/// are the resource, which was split off behind our back.
pub async fn check_configured_place(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    active: &ActiveLocation,
) -> Result<(), Error> {
    let (pool, configured) = (&resolver.shared.pool, resolver.table.configured(spec));
    if let Some(theirs) =
        resolver.kube_apiservers_place(spec).await.unwrap_or(None).filter(|it| !it.is(&active.at.location))
    {
        let (at, written) = (
            resolver.open(&resolver.table.default, &theirs.directory)?,
            Revision(resolver.record(spec.name()).await?.guard.expect.modified()),
        );
        // Older keys are what kube-apiserver left behind when it was given the same override.
        let newer = Read {
            keys_only: true,
            limit: Some(1),
            modified_after: Some(written).filter(|it| it.0 > 0),
            ..Read::of(at.range())
        };
        if written.0 > 0 && at.fence().await?.content.is_none() && !at.cluster.read(newer).await?.entries.is_empty() {
            return Err(Cause::SecondStore(theirs, None).blocks(spec.name(), &active.assignment));
        }
    }
    if active.at.location.is(&configured) {
        return Ok(());
    }
    let is_watching = !resolver.is_writable()
        || pool.kube_apiservers.direct_sign(&active.at.cluster.settings, &active.at.range().start).await?.is_some();
    if is_watching || (spec.is_from_flag && active.at.has_keys().await?) {
        let at = resolver.configured(spec)?;
        if at.fence().await?.content.is_none() && at.has_keys().await? {
            return Err(Cause::SecondStore(configured, None).blocks(spec.name(), &active.assignment));
        }
    }
    Ok(())
}
