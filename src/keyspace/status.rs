//! What an operator is told of a keyspace.

use std::time::Duration;

use tokio::time::timeout;

use super::error::Error;
use super::placement::{Found, Resolver, find};
use super::records::Location;
use super::table::KeyspaceSpec;

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

pub struct PlacementStatus {
    pub name: String,
    /// Where its records lead, if they can be read.
    pub location: Option<Location>,
    pub configured: Location,
    pub state: PlacementState,
    pub old_copies: Vec<Location>,
}

pub enum PlacementState {
    Serving,
    MovePending,
    Frozen,
    Blocked(String),
    Unavailable(String),
}

pub struct OldCopy {
    pub location: Location,
    /// `None` if its cluster is not declared.
    pub keys: Option<Result<u64, Error>>,
}

async fn soon<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(STATUS_TIMEOUT, work)
        .await
        .unwrap_or_else(|_| Err(Error::Unavailable("a cluster does not answer".to_owned())))
}

pub async fn of(resolver: &Resolver, spec: &KeyspaceSpec) -> PlacementStatus {
    let (found, configured) = (soon(find(resolver, spec)).await, resolver.table.configured(spec));
    let record = soon(resolver.record(spec.name())).await.ok().and_then(|it| it.content);
    let location = match &found {
        Ok(found) => Some(found.at().location.clone()),
        Err(Error::Blocked(blocked)) => Some(blocked.assignment.location.clone()),
        Err(_) => record.as_ref().map(|it| it.assignment.location.clone()),
    };
    let state = match found {
        Ok(Found::Placed(active)) if active.is_frozen() => PlacementState::Frozen,
        Ok(found) if found.at().location.is(&configured) => PlacementState::Serving,
        Ok(_) => PlacementState::MovePending,
        Err(Error::Blocked(why)) => PlacementState::Blocked(why.to_string()),
        Err(error) => PlacementState::Unavailable(error.to_string()),
    };
    let old_copies = record.map(|it| it.old_copies).unwrap_or_default();
    PlacementStatus { name: spec.name().to_owned(), location, configured, state, old_copies }
}

pub async fn old_copies(resolver: &Resolver, spec: &KeyspaceSpec) -> Result<Vec<OldCopy>, Error> {
    let mut copies: Vec<OldCopy> = Vec::new();
    for record in soon(resolver.records(spec)).await?.into_iter().filter_map(|it| it.content) {
        for location in record.old_copies {
            if copies.iter().any(|known| known.location.is(&location)) {
                continue;
            }
            let mut keys = None;
            if let Some(at) = resolver.open_old_copy(&location)? {
                let count = async {
                    let is_ours =
                        at.fence().await?.content.is_some_and(|it| it.keyspace_id() == record.assignment.keyspace_id);
                    Ok(if is_ours { at.count().await?.count } else { 0 })
                };
                keys = Some(soon(count).await);
            }
            copies.push(OldCopy { location, keys });
        }
    }
    Ok(copies)
}
