//! The errors of the layers below, as a caller gets them.

use crate::object::{Reason, Status};
use crate::{backend, keyspace};

impl From<keyspace::Error> for Status {
    fn from(error: keyspace::Error) -> Self {
        use keyspace::Error::*;
        match error {
            Backend { cluster, error } => backend_status(&cluster, error),
            Moved | Retry(_) => Self::new(Reason::Expired, error),
            Unavailable(_) | Blocked(_) => Self::unavailable(error),
            Conflict(_) => Self::new(Reason::Conflict, error),
            NotAllowed(_) => Self::new(Reason::MethodNotAllowed, error),
            NoRoom(_) => Self::new(Reason::TooManyRequests, error),
            TooLarge(_) => Self::too_large(error),
            Undefined(_) => Self::unknown_resource(error),
            Unreadable(_) => Self::new(Reason::StorageReadError, error),
        }
    }
}

pub fn backend_status(cluster: &str, error: backend::Error) -> Status {
    let message = format!("cluster {cluster}: {error}");
    match error {
        backend::Error::Unavailable(_) => Status::unavailable(message),
        backend::Error::Fenced => keyspace::Error::Moved.into(),
        backend::Error::OutcomeUnknown(_) => Status::new(Reason::Timeout, message).with(|it| it.outcome_unknown = true),
        backend::Error::Full(_) => Status::new(Reason::TooManyRequests, message).with(|it| it.outcome_unknown = true),
        backend::Error::Damaged(_) => Status::new(Reason::StorageReadError, message),
        backend::Error::ReadOnly | backend::Error::Refused(_) => Status::new(Reason::MethodNotAllowed, message),
        backend::Error::TooLarge => {
            Status::too_large(format_args!("{message}; etcd's --max-request-bytes must be above limits.objectBytes"))
        }
        backend::Error::Compacted => {
            Status::new(Reason::Expired, "too old resource version: its history has been compacted; list again")
        }
        backend::Error::Restored(_) => Status::new(Reason::Expired, format_args!("{message}; list again")),
        backend::Error::FutureRevision => {
            Status::new(Reason::Expired, format_args!("{message}, as after a restore; list again"))
        }
    }
}
