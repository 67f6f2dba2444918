//! Holds an error to the table in docs/reference/api.md.

use std::fmt::Debug;

use serde_json::Value;
use stowage::api::ApiStatus;
use tonic::{Code, Status};

#[derive(Debug)]
pub struct Refusal {
    pub detail: ApiStatus,
    /// The Kubernetes `Status` object.
    pub status: Value,
    pub message: String,
}

impl Refusal {
    #[track_caller]
    pub fn mentions(self, text: &str) -> Self {
        assert!(self.message.contains(text), "{:?} does not mention {text:?}", self.message);
        self
    }
}

pub trait Refused {
    /// Asserts that the call failed for this Kubernetes reason, with the gRPC code and details that go with it.
    #[track_caller]
    fn refused(self, reason: &str) -> Refusal;
}

impl<T: Debug> Refused for Result<T, Status> {
    fn refused(self, reason: &str) -> Refusal {
        let error = match self {
            Ok(answer) => panic!("expected {reason}, got {:.500}", format!("{answer:?}")),
            Err(error) => error,
        };
        let (code, message) = (error.code(), error.message().to_owned());
        let Some(detail) = ApiStatus::of(&error) else {
            panic!("expected {reason}, got {code:?} with no ApiStatus: {message}");
        };
        assert_eq!((detail.reason.as_str(), code), (reason, code_of(reason)), "{message}");
        let status: Value = serde_json::from_str(&detail.json).unwrap();
        assert!(status["reason"] == reason && status["code"] == detail.http_code, "{detail:?} disagrees with itself");
        Refusal { detail, status, message }
    }
}

fn code_of(reason: &str) -> Code {
    match reason {
        "NotFound" => Code::NotFound,
        "AlreadyExists" => Code::AlreadyExists,
        "Conflict" => Code::Aborted,
        "Invalid" | "BadRequest" => Code::InvalidArgument,
        "Expired" => Code::OutOfRange,
        "Unauthorized" => Code::Unauthenticated,
        "Forbidden" => Code::PermissionDenied,
        "MethodNotAllowed" => Code::FailedPrecondition,
        "RequestEntityTooLarge" | "TooManyRequests" => Code::ResourceExhausted,
        "ServiceUnavailable" => Code::Unavailable,
        "Timeout" => Code::DeadlineExceeded,
        "StorageReadError" => Code::DataLoss,
        "InternalError" => Code::Internal,
        _ => panic!("{reason} is not in the table"),
    }
}
