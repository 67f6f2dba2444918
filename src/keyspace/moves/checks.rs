//! What stands in the way of a move, or of a clean-up.

use futures::FutureExt;

use crate::backend::{self, Expect, KeyRange, Read, Revision};
use crate::keyspace::cluster::Observed;
use crate::keyspace::error::{Cause, Error};
use crate::keyspace::location::OpenLocation;
use crate::keyspace::placement::Resolver;
use crate::keyspace::pool::Access;
use crate::keyspace::records::{Assignment, Fence, Location};
use crate::keyspace::table::KeyspaceSpec;

const PAGE: usize = 5000;

/// The risks that the operator has taken on, for one command.
#[derive(Clone, Copy, Default)]
pub struct Consent {
    pub despite_kube_apiserver: bool,
    /// An old copy may be replaced or deleted although somebody has changed it.
    pub discard_changes: bool,
}

#[derive(Clone, Copy)]
pub enum Work {
    Move,
    Cleanup,
}

pub fn objects(count: u64) -> String {
    format!("{count} stored object{}", if count == 1 { "" } else { "s" })
}

pub fn refusal(spec: &KeyspaceSpec, why: impl std::fmt::Display) -> Error {
    Error::Conflict(format!("{} cannot be moved: {why}", spec.name()))
}

/// Whether only the cluster changes, so that the keys can keep their bytes and their versions.
pub fn keeps_versions(spec: &KeyspaceSpec, source: &Assignment, target: &Location) -> bool {
    let is_converted = source.stored_as() != target.directory.stored_as && spec.owns(source.stored_as());
    source.location.directory.path() == target.directory.path() && !is_converted
}

pub fn check_source(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    source: &Assignment,
    target: &Location,
) -> Result<(), Error> {
    let (from, to, name, other) =
        (&source.location.directory, target.directory.path(), spec.name(), source.stored_as());
    if resolver.table.is_anothers(spec, other) {
        let why = format!(
            "its objects are those of {other} too. Make the two cohabitants again, or start with --abandon {name} to \
             leave the objects to {other}"
        );
        return Err(refusal(spec, why));
    }
    if source.location.shares_cluster_with(target) && from.overlaps(&to) {
        return Err(refusal(spec, format_args!("{} and {to} overlap; move it elsewhere first", from.path())));
    }
    Ok(())
}

/// Gives the target's fence. `source` is `None` for a keyspace that has no record.
pub async fn check_target(
    spec: &KeyspaceSpec,
    source: Option<&Assignment>,
    target: &OpenLocation,
    consent: Consent,
) -> Result<Observed<Fence>, Error> {
    let (seen, keys, location) = (target.fence().await?, target.count().await?.count, &target.location);
    let why = match (&seen.content, source) {
        (Some(fence), Some(source)) if fence.is_serving() && fence.assignment().is_at_least(source) => format!(
            "{location} serves it already, so that is the same cluster under another address, or one that was restored"
        ),
        (Some(fence), Some(source)) if fence.keyspace_id() == source.keyspace_id => {
            return check_untouched(spec, source, target, &seen, consent).await.map(|()| seen);
        }
        (Some(Fence::MovedTo { .. }) | None, _) if keys == 0 => return Ok(seen),
        (Some(fence), _) => {
            let taken = Cause::Taken(fence.assignment().stored_as().to_owned());
            taken.blocks(spec.name(), &Assignment::first(location.clone(), 0, 0)).to_string()
        }
        (None, _) => format!("{location} holds other data, {}", objects(keys)),
    };
    Err(refusal(spec, why))
}

/// What was written to an old copy after it was left exists nowhere else, and what was deleted there lives on with us.
pub async fn check_untouched(
    spec: &KeyspaceSpec,
    active: &Assignment,
    at: &OpenLocation,
    seen: &Observed<Fence>,
    consent: Consent,
) -> Result<(), Error> {
    // Release 0.1.0 went on serving a target that had been restored, and gave it no first revision.
    let was_chosen = active.settled || (active.epoch > 1 && active.first_revision == 0);
    let is_in_doubt = match &seen.content {
        Some(Fence::Open { .. } | Fence::Frozen { .. }) => true,
        Some(Fence::MovedTo { .. }) => was_chosen,
        Some(Fence::Copying { .. }) | None => false,
    };
    if is_in_doubt && !consent.discard_changes && at.has_keys().await? {
        return Err(Error::Conflict(format!(
            "since a restore or a settlement, the old copy at {} may have objects of {} that {} lacks. To serve that copy \
             after a settlement, run `stowage placement revert {1}`; to give it up, run this again with --discard-changes",
            at.location,
            spec.name(),
            active.location
        )));
    }
    let (Some(Fence::MovedTo { keys, .. }), Expect::Modified(left), false) =
        (&seen.content, seen.guard.expect, consent.discard_changes)
    else {
        return Ok(());
    };
    let read = Read { keys_only: true, limit: Some(1), modified_after: Some(left), ..Read::of(at.range()) };
    let change = match at.cluster.read(read).await?.entries.pop() {
        Some(entry) => format!("{} was written", String::from_utf8_lossy(&entry.key)),
        None => match deleted(spec, at, left, *keys).await? {
            0 => return Ok(()),
            count => format!("{} had been deleted", objects(count)),
        },
    };
    let message = format!(
        "the old copy at {} has changed since {} left it, perhaps through a kube-apiserver: {change} there. Repeat such \
         changes through stowage if they are to last, and then run this again with --discard-changes",
        at.location,
        spec.name()
    );
    Err(Error::Conflict(message))
}

/// No key has been written since `left`, so the counts tell. Keys with a TTL go by themselves, and do not count.
async fn deleted(spec: &KeyspaceSpec, at: &OpenLocation, left: Revision, keys: Option<u64>) -> Result<u64, Error> {
    let Some(mut missing) = keys else {
        // A fence that lacks the count leaves only the history, for as long as that is kept.
        return match at.count_at(left).await {
            Ok(then) if !spec.has_ttl => Ok(then.saturating_sub(at.count().await?.count)),
            Err(error) if error.of_backend() != Some(&backend::Error::Compacted) => Err(error),
            _ => Ok(0),
        };
    };
    let mut rest = at.range();
    while missing > 0 {
        let read = Read { keys_only: true, with_ttls: true, limit: Some(PAGE), ..Read::of(rest.clone()) };
        let page = at.cluster.read(read).await?;
        let Some(last) = page.entries.last() else { break };
        rest.start = KeyRange::single(&last.key).end;
        missing = missing.saturating_sub(page.ttls.iter().filter(|ttl| ttl.is_none()).count() as u64);
    }
    Ok(missing)
}

/// `places` are those that the work changes. Its records are in the default cluster.
pub async fn check_kube_apiserver(
    resolver: &Resolver,
    places: &[&OpenLocation],
    work: Work,
    consent: Consent,
) -> Result<(), Error> {
    let (what, harm) = match work {
        Work::Move => ("a move", "it would go on serving the old copy, and the two would diverge"),
        Work::Cleanup => ("a clean-up", "if it still serves the old copy, it would see every object deleted"),
    };
    let pool = &resolver.shared.pool;
    if consent.despite_kube_apiserver && pool.access == Access::SharedWithKubeApiserver {
        return Ok(());
    }
    for at in places {
        pool.kube_apiservers.check_absent(&at.cluster.settings, &at.range().start, what, harm).await?;
    }
    pool.kube_apiservers.check_absent(&resolver.table.default, b"", what, harm).await
}

/// A kube-apiserver that comes through us follows a move to another cluster, but never to other keys.
pub async fn check_keys_stay_in_reach(
    resolver: &Resolver,
    spec: &KeyspaceSpec,
    source: &OpenLocation,
    target: &OpenLocation,
    consent: Consent,
) -> Result<(), Error> {
    let is_theirs =
        |at: &OpenLocation| spec.kube_apiserver.as_ref().is_some_and(|it| at.marker() == it.directory.path());
    if consent.despite_kube_apiserver || !is_theirs(source) || is_theirs(target) {
        return Ok(());
    }
    let Some(sign) = kube_apiserver_sign(resolver, source).await? else { return Ok(()) };
    Err(Error::NotAllowed(format!(
        "{} cannot be moved to the keys under {}, since a kube-apiserver uses it ({sign}), and would not find it there. \
         Change only its cluster, or consent with --despite-kube-apiserver",
        spec.name(),
        target.location.directory.path()
    )))
}

/// Why a kube-apiserver of either kind is taken to use these keys, if one is.
pub async fn kube_apiserver_sign(resolver: &Resolver, at: &OpenLocation) -> Result<Option<String>, Error> {
    resolver.shared.pool.kube_apiservers.sign(&at.cluster.settings, &at.marker()).boxed().await
}
