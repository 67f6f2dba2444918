//! Errors in etcd's own codes and words, since its client knows them by their text.

use std::fmt::Display;

use tonic::Status;

use crate::backend::{self, DAMAGED_VALUE, Entry};
use crate::keyspace;
use crate::object;
use crate::object::status::excerpt;

const MAX_SHOWN_BYTES: usize = 256;

pub fn of_keyspace(error: keyspace::Error) -> Status {
    use backend::Error::{Compacted, Full, FutureRevision, TooLarge};
    match (error.of_backend(), &error) {
        (Some(Compacted), _) => Status::out_of_range("etcdserver: mvcc: required revision has been compacted"),
        (Some(FutureRevision), _) => Status::out_of_range("etcdserver: mvcc: required revision is a future revision"),
        (Some(TooLarge), _) => too_large(),
        (Some(Full(_)), _) | (_, keyspace::Error::NoRoom(_)) => {
            // The words leave no room for the cluster's name.
            tracing::warn!("a call through etcd's API has failed: {error}");
            Status::resource_exhausted("etcdserver: mvcc: database space exceeded")
        }
        _ => object::Status::from(error).into(),
    }
}

pub fn too_large() -> Status {
    Status::invalid_argument("etcdserver: request is too large")
}

pub fn no_key() -> Status {
    Status::invalid_argument("etcdserver: key is not provided")
}

pub fn unserved(what: impl Display, why: impl Display) -> Status {
    Status::unimplemented(format!("stowage does not serve {what}: {why}"))
}

pub fn check_undamaged(entry: &Entry) -> Result<(), Status> {
    if entry.value != DAMAGED_VALUE {
        return Ok(());
    }
    let key = shown(&entry.key);
    Err(Status::data_loss(format!("the value of {key} was damaged on the disk; restore a backup, or delete the key")))
}

/// A key as a message can quote it.
pub fn shown(key: &[u8]) -> String {
    let start = &key[..key.len().min(2 * MAX_SHOWN_BYTES)];
    format!("{:?}", excerpt(&String::from_utf8_lossy(start), MAX_SHOWN_BYTES))
}
