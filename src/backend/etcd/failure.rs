//! Sorts etcd's errors. A gRPC code does not tell whether a write was applied, so the cause and the message do.

use std::error::Error as StdError;

use tonic::Code;

use crate::backend::Error;
use crate::net::tls;

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// Every member would answer the same.
    Final(Error),
    /// The write was not applied.
    LeaseNotFound(String),
    /// The request did not reach etcd's log.
    NotSent(String),
    /// The request may have been applied.
    Unknown(String),
}

impl Failure {
    pub fn classify(url: &str, error: &etcd_client::Error) -> Self {
        let text = format!("etcd at {url}: {}", cause(error));
        let etcd_client::Error::GRpcStatus(status) = error else { return Self::Unknown(text) };
        if wants_login(error) || sources(status).any(|source| source.is::<tonic::ConnectError>()) {
            return Self::NotSent(text);
        }
        match status.message().trim_start_matches("etcdserver: ") {
            "no leader" | "too many requests" => Self::NotSent(text),
            "permission denied" => Self::Final(Error::Unavailable(text)),
            "request is too large" => Self::Final(Error::TooLarge),
            "requested lease not found" => Self::LeaseNotFound(text),
            "mvcc: database space exceeded" => Self::Final(Error::Full(text)),
            "mvcc: required revision has been compacted" => Self::Final(Error::Compacted),
            "mvcc: required revision is a future revision" => Self::Final(Error::FutureRevision),
            message if status.code() == Code::ResourceExhausted && message.contains("received message larger") => {
                Self::Final(Error::TooLarge)
            }
            message if message.contains("decoded message length too large") => Self::Final(Error::TooLarge),
            _ => Self::Unknown(text),
        }
    }

    pub fn of_read(self) -> Error {
        match self {
            Self::Final(error) => error,
            Self::LeaseNotFound(text) | Self::NotSent(text) | Self::Unknown(text) => Error::Unavailable(text),
        }
    }

    pub fn of_write(self) -> Error {
        match self {
            Self::Final(error) => error,
            Self::LeaseNotFound(text) | Self::NotSent(text) => Error::Unavailable(text),
            Self::Unknown(text) => Error::OutcomeUnknown(text),
        }
    }
}

/// Whether etcd turned a request away for a token that is missing or dead.
pub fn wants_login(error: &etcd_client::Error) -> bool {
    let etcd_client::Error::GRpcStatus(status) = error else { return false };
    let message = status.message().trim_start_matches("etcdserver: ");
    matches!(message, "invalid auth token" | "user name is empty" | "revision of auth store is old")
}

pub fn is_denial(error: &etcd_client::Error) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.code() == Code::PermissionDenied)
}

/// The innermost cause: the outer ones say only "transport error".
pub fn cause(error: &etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            sources(status).last().map_or_else(|| status.message().to_owned(), tls::describe)
        }
        other => other.to_string(),
    }
}

fn sources(status: &tonic::Status) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_unavailable_only_if_etcd_cannot_have_applied_it() {
        type Expected = fn(String) -> Error;
        let cases: [(Code, &str, Expected); 9] = [
            (Code::Unavailable, "etcdserver: no leader", Error::Unavailable),
            (Code::ResourceExhausted, "etcdserver: too many requests", Error::Unavailable),
            (Code::NotFound, "etcdserver: requested lease not found", Error::Unavailable),
            (Code::Unavailable, "etcdserver: request timed out", Error::OutcomeUnknown),
            (Code::Unavailable, "etcdserver: leader changed", Error::OutcomeUnknown),
            (Code::Cancelled, "Timeout expired", Error::OutcomeUnknown),
            (Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded", Error::Full),
            (Code::InvalidArgument, "etcdserver: request is too large", |_| Error::TooLarge),
            (Code::ResourceExhausted, "grpc: received message larger than max (3 vs. 2)", |_| Error::TooLarge),
        ];
        for (code, message, expected) in cases {
            let failure = Failure::classify("http://a", &tonic::Status::new(code, message).into());
            assert_eq!(failure.of_write(), expected(format!("etcd at http://a: {message}")), "{message}");
        }
    }
}
