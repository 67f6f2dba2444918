//! Why a keyspace cannot be used or moved. Each API translates these.

use std::fmt;

use super::records::{Assignment, Location};
use crate::backend;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cluster {cluster}: {error}")]
    Backend { cluster: String, error: backend::Error },
    /// Nothing was written. Bind the keyspace again; its earlier revisions are over.
    #[error("too old resource version: the resource has been moved; list again")]
    Moved,
    /// Nothing was written, and the same call may succeed later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Blocked(Box<Blocked>),
    /// Something stands in the way of a command.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0}")]
    NoRoom(String),
    #[error("{0}")]
    TooLarge(String),
    /// An attempt at a move has done no harm, and is worth repeating.
    #[error("{0}")]
    Retry(String),
    /// The keyspace's owner has been deleted.
    #[error("{0}")]
    Undefined(String),
    /// A move would lose a value.
    #[error("{0}")]
    Unreadable(String),
}

impl Error {
    pub fn of_backend(&self) -> Option<&backend::Error> {
        if let Self::Backend { error, .. } = self { Some(error) } else { None }
    }

    /// Whether the cluster is full or not ours to write to, so that a reader has to do without the write.
    pub(super) fn is_refused_write(&self) -> bool {
        use backend::Error::{Full, ReadOnly, Refused};
        matches!(self.of_backend(), Some(Full(_) | ReadOnly | Refused(_)))
    }

    pub(super) fn is_worth_retry(&self) -> bool {
        use backend::Error::{Compacted, FutureRevision, Restored};
        matches!(self, Self::Retry(_)) || matches!(self.of_backend(), Some(Compacted | FutureRevision | Restored(_)))
    }

    pub(super) fn silent(cluster: &str) -> Self {
        Self::Unavailable(format!("cluster {cluster} does not answer"))
    }

    pub(super) fn not_in_file(name: &str, holder: &str) -> Self {
        Self::Unavailable(format!(
            "this file is of one of several clusters, and {name} is not in it: open a snapshot of {holder}"
        ))
    }

    pub(super) fn fence_changed() -> Self {
        Self::Conflict("somebody else has changed a fence, such as another move; run this again".to_owned())
    }
}

/// The records disagree, and only an operator can say which of them is right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub name: String,
    /// Where the records lead.
    pub assignment: Assignment,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Restored,
    /// By the resource of this name.
    Taken(String),
    NoCluster,
    /// With the epoch of its fence, if it has one.
    SecondStore(Location, Option<u64>),
    /// There is no record, and the configured place is empty.
    Ambiguous(Location),
    /// Whether the stored keys have a namespace.
    Scope(bool),
    TableLost,
}

impl Cause {
    pub(super) fn blocks(self, name: &str, assignment: &Assignment) -> Error {
        Error::Blocked(Box::new(Blocked { name: name.to_owned(), assignment: assignment.clone(), cause: self }))
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, at) = (&self.name, &self.assignment.location);
        let (accept, adopt) =
            (format!("`stowage placement accept {name}`"), format!("`stowage placement adopt {name}`"));
        match &self.cause {
            Cause::Restored => write!(
                f,
                "{name} is stored at {at}, but that cluster is blank or was restored from before its objects had all \
                 arrived. Restore a later snapshot, or run {accept} to serve what is there{}",
                if self.assignment.epoch > 1 {
                    format!(", or `stowage placement revert {name}` to serve the old copy")
                } else {
                    String::new()
                }
            ),
            Cause::Taken(other) => write!(
                f,
                "{name} belongs at {at}, which has the keys of {other}. `stowage move {other} --cleanup` deletes an old \
                 copy; otherwise route {name} elsewhere, and run {adopt}"
            ),
            Cause::NoCluster => write!(
                f,
                "{name} is stored at {at}, and the configuration lacks that cluster: declare it under `clusters` until \
                 the resource has been moved, and at that address if it was restored. Only if it is lost for good, \
                 give the objects up with `serve --abandon {}`",
                at.cluster
            ),
            Cause::SecondStore(other, Some(_)) => write!(
                f,
                "{name} has two stores, as after a restore from before a move: the records lead to {at}, and it has also \
                 been served from {other}. Run {adopt} to serve the second, or {accept} to keep the first"
            ),
            Cause::SecondStore(other, None) => write!(
                f,
                "{name} is recorded at {at}, but somebody else, such as a kube-apiserver, keeps it at {other}. Run {adopt} \
                 to serve that, or remove the outdated records with `stowage placement forget {}`",
                at.cluster
            ),
            Cause::Ambiguous(other) => write!(
                f,
                "{name} has no placement, and has objects both at {at} and at {other}. Route it to the right one, and check \
                 with `stowage placement`"
            ),
            Cause::Scope(is_namespaced) => write!(
                f,
                "{name} has changed its scope, which would hide the objects at {at}. Start with a CRD file that has `scope: {}`, and \
                 change it only after `stowage delete {name} --all`",
                if *is_namespaced { "Namespaced" } else { "Cluster" }
            ),
            Cause::TableLost => write!(
                f,
                "{name} seems empty, but the default cluster is blank or is not the one that has this installation's \
                 latest records. Restore or declare that cluster, or run `stowage placement accept --all` to go on without it"
            ),
        }
    }
}
