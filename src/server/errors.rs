//! A `Status` to a gRPC error with its details, and tonic's own errors to the same table.

use std::collections::HashSet;

use prost::Message;
use prost_types::Any;
use tonic::Code;
use tonic_types::{StatusExt, pb};

use crate::budget::Full;
use crate::object::status::excerpt;
use crate::object::{Cause, Reason, Status, json};

/// Some clients refuse more than 8 KiB of trailers in all. This leaves room for names and for HPACK's overhead.
const MAX_TRAILER_BYTES: usize = 7 << 10;
const MAX_CAUSES: usize = 64;
/// For the message, and for each cause's, until the error fits.
const QUOTAS: [(usize, usize); 9] =
    [(4096, 6144), (1024, 6144), (400, 6144), (400, 2048), (400, 1024), (400, 512), (400, 256), (200, 120), (100, 60)];
const API_STATUS: &str = "stowage.v1.ApiStatus";

fn code(reason: Reason) -> Code {
    match reason {
        Reason::NotFound => Code::NotFound,
        Reason::AlreadyExists => Code::AlreadyExists,
        Reason::Conflict => Code::Aborted,
        Reason::Invalid | Reason::BadRequest | Reason::NotAcceptable | Reason::UnsupportedMediaType => {
            Code::InvalidArgument
        }
        Reason::Unauthorized => Code::Unauthenticated,
        Reason::Forbidden => Code::PermissionDenied,
        Reason::MethodNotAllowed => Code::FailedPrecondition,
        Reason::Expired => Code::OutOfRange,
        Reason::RequestEntityTooLarge | Reason::TooManyRequests => Code::ResourceExhausted,
        Reason::ServiceUnavailable => Code::Unavailable,
        Reason::Timeout => Code::DeadlineExceeded,
        Reason::StorageReadError => Code::DataLoss,
        Reason::InternalError => Code::Internal,
    }
}

impl From<Status> for tonic::Status {
    /// Shortens the message first, then the causes' texts, and only then leaves causes out.
    fn from(mut status: Status) -> Self {
        let all_causes = status.causes.len();
        let mut firsts = firsts(&status.causes);
        while firsts.len() > MAX_CAUSES {
            let least = firsts.iter().rposition(|is_first| !is_first).unwrap_or(firsts.len() - 1);
            _ = (firsts.remove(least), status.causes.remove(least));
        }
        if let Some(subject) = &mut status.subject {
            subject.name = excerpt(&subject.name, 256);
        }
        let mut quotas = QUOTAS.into_iter();
        loop {
            if let Some((of_message, of_cause)) = quotas.next() {
                status.message = excerpt(&status.message, of_message);
                for cause in &mut status.causes {
                    (cause.message, cause.field) = (excerpt(&cause.message, of_cause), excerpt(&cause.field, 512));
                }
            } else if let Some(repeat) = firsts.iter().rposition(|is_first| !is_first) {
                _ = (firsts.remove(repeat), status.causes.remove(repeat));
            } else if status.causes.pop().is_none() {
                (status.subject, status.continue_token) = (None, None);
            }
            let details = details(&status, all_causes - status.causes.len());
            let escaped: usize =
                status.message.bytes().map(|byte| if byte.is_ascii_alphanumeric() { 1 } else { 3 }).sum();
            if details.len() * 4 / 3 + escaped <= MAX_TRAILER_BYTES {
                return Self::with_details(code(status.reason), &status.message, details.into());
            }
        }
    }
}

impl From<Full> for tonic::Status {
    fn from(full: Full) -> Self {
        Status::from(full).into()
    }
}

/// Whether each is the first with its reason and its field, in whichever item of a list. The others are the least missed.
fn firsts(causes: &[Cause]) -> Vec<bool> {
    let mut seen = HashSet::new();
    let without_indexes = |field: &str| field.replace(|it: char| it.is_ascii_digit(), "");
    causes.iter().map(|cause| seen.insert((without_indexes(&cause.field), cause.reason as u8))).collect()
}

fn details(status: &Status, omitted_causes: usize) -> Vec<u8> {
    let pack = |name: &str, value| Any { type_url: format!("type.googleapis.com/{name}"), value };
    let api_status = ApiStatus {
        reason: format!("{:?}", status.reason),
        http_code: status.reason.http_code().into(),
        json: json::to_string(&status.to_json()),
        outcome_unknown: status.outcome_unknown,
        unknown_resource: status.unknown_resource,
        omitted_causes: omitted_causes.try_into().unwrap_or(i32::MAX),
    };
    let mut details = vec![pack(API_STATUS, api_status.encode_to_vec())];
    if !status.causes.is_empty() {
        let violations = status.causes.iter().map(|cause| pb::bad_request::FieldViolation {
            field: cause.field.clone(),
            description: excerpt(&cause.message, 100),
            ..Default::default()
        });
        details.push(pack(
            "google.rpc.BadRequest",
            pb::BadRequest { field_violations: violations.collect() }.encode_to_vec(),
        ));
    }
    if let Some(seconds) = status.retry_after_seconds {
        let retry_delay = Some(prost_types::Duration { seconds: seconds.into(), nanos: 0 });
        details.push(pack("google.rpc.RetryInfo", pb::RetryInfo { retry_delay }.encode_to_vec()));
    }
    pb::Status { code: code(status.reason).into(), message: status.message.clone(), details }.encode_to_vec()
}

/// Attached to every error, as a `google.rpc.Status` detail, so that a frontend can answer its own client without
/// translating anything.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct ApiStatus {
    /// The Kubernetes reason: NotFound, Conflict, Invalid, Expired, ...
    #[prost(string, tag = "1")]
    pub reason: String,
    #[prost(int32, tag = "2")]
    pub http_code: i32,
    /// The whole v1 Status object, as JSON text.
    #[prost(string, tag = "3")]
    pub json: String,
    /// The write may have been applied. Read before trying it again.
    #[prost(bool, tag = "4")]
    pub outcome_unknown: bool,
    /// It is the resource that was not found, not an object of it.
    #[prost(bool, tag = "5")]
    pub unknown_resource: bool,
    /// How many causes were left out to keep the error small.
    #[prost(int32, tag = "6")]
    pub omitted_causes: i32,
}

impl ApiStatus {
    /// The detail of an error that came from stowage. `None` for one of the transport, whose outcome is unknown.
    pub fn of(error: &tonic::Status) -> Option<Self> {
        let details = pb::Status::decode(error.details()).ok()?.details;
        Self::decode(&details.iter().find(|detail| detail.type_url.ends_with(API_STATUS))?.value[..]).ok()
    }
}

/// What tonic said of a message that it could not take in, or the refusal with which a layer ended the request's body.
pub fn of_unread_message(error: &tonic::Status) -> Status {
    let of_layers = [Reason::TooManyRequests, Reason::Timeout, Reason::Forbidden, Reason::Unauthorized];
    let is_named = |reason: &Reason| ApiStatus::of(error).is_some_and(|ours| ours.reason == format!("{reason:?}"));
    if let Some(reason) = of_layers.into_iter().find(is_named) {
        let delay = error.get_details_retry_info().and_then(|info| info.retry_delay?.as_secs().try_into().ok());
        return Status::new(reason, error.message()).with(|it| it.retry_after_seconds = delay);
    }
    match error.code() {
        Code::OutOfRange | Code::ResourceExhausted => Status::too_large(format_args!(
            "the request is too large: {} (limits.requestBytes): send a smaller object, or a patch",
            error.message()
        )),
        _ if error.message().contains("recursion limit") => {
            Status::bad_request("an inline value is nested too deeply; send the document as JSON text or YAML")
        }
        _ => Status::bad_request(format_args!("the request cannot be read: {}", error.message())),
    }
}

/// Gives its `ApiStatus` to an error that tonic answered before any handler ran.
pub fn complete<B>(mut response: http::Response<B>) -> http::Response<B> {
    if let Some(error) = tonic::Status::from_header_map(response.headers())
        && matches!(error.code(), Code::OutOfRange | Code::Internal)
        && error.details().is_empty()
    {
        let _ = tonic::Status::from(of_unread_message(&error)).add_header(response.headers_mut());
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_are_cut_to_fit_and_say_by_how_much() {
        for text in ["x".repeat(5000), "é<".repeat(2000), "a".into()] {
            let causes =
                (0..1000).map(|index| Cause::invalid(format_args!("spec.{text}[{index}]"), text.as_str(), &text));
            let error = tonic::Status::from(Status::invalid("g", "K", &text, causes.collect()));
            let mut trailers = http::HeaderMap::new();
            error.add_header(&mut trailers).unwrap();
            assert!(trailers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum::<usize>() < 8192);
            let detail = ApiStatus::of(&error).unwrap();
            let kept = json::parse(detail.json.as_bytes()).unwrap()["details"]["causes"].as_array().unwrap().len();
            assert_eq!(kept + detail.omitted_causes as usize, 1000);
        }
    }
}
