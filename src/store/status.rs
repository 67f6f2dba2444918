//! The errors of the layers below, as a caller gets them.

use crate::backend::Error;
use crate::keyspace::Error as KeyspaceError;
use crate::object::{Reason, Status};

impl From<KeyspaceError> for Status {
    fn from(error: KeyspaceError) -> Self {
        use KeyspaceError::*;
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

pub fn backend_status(cluster: &str, error: Error) -> Status {
    let message = format!("cluster {cluster}: {error}");
    match error {
        Error::Unavailable(_) => Status::unavailable(message),
        Error::Fenced => KeyspaceError::Moved.into(),
        Error::OutcomeUnknown(_) => Status::new(Reason::Timeout, message).with(|it| it.outcome_unknown = true),
        Error::Full(_) => Status::new(Reason::TooManyRequests, message).with(|it| it.outcome_unknown = true),
        Error::Damaged(_) => Status::new(Reason::StorageReadError, message),
        Error::ReadOnly | Error::Refused(_) => Status::new(Reason::MethodNotAllowed, message),
        Error::TooLarge => {
            Status::too_large(format_args!("{message}; etcd's --max-request-bytes must be above limits.objectBytes"))
        }
        Error::Compacted => {
            Status::new(Reason::Expired, "too old resource version: its history has been compacted; list again")
        }
        Error::Restored(_) => Status::new(Reason::Expired, format_args!("{message}; list again")),
        Error::FutureRevision => {
            Status::new(Reason::Expired, format_args!("{message}, as after a restore; list again"))
        }
    }
}
