//! Every error that a caller can see, as a Kubernetes `Status`.

use std::fmt::{self, Display};
use std::ops::{Deref, DerefMut};

use serde_json::json;

use super::GroupResource;
use super::json::{self, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NotFound,
    AlreadyExists,
    Conflict,
    Invalid,
    BadRequest,
    Unauthorized,
    Forbidden,
    MethodNotAllowed,
    NotAcceptable,
    UnsupportedMediaType,
    Expired,
    RequestEntityTooLarge,
    ServiceUnavailable,
    Timeout,
    StorageReadError,
    InternalError,
    /// The database is full. Kubernetes has no reason of its own for that.
    TooManyRequests,
}

impl Reason {
    pub fn http_code(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::NotAcceptable => 406,
            Self::AlreadyExists | Self::Conflict => 409,
            Self::Expired => 410,
            Self::RequestEntityTooLarge => 413,
            Self::UnsupportedMediaType => 415,
            Self::Invalid => 422,
            Self::TooManyRequests => 429,
            Self::StorageReadError | Self::InternalError => 500,
            Self::ServiceUnavailable => 503,
            Self::Timeout => 504,
        }
    }
}

/// The variants are spelled as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CauseReason {
    FieldValueInvalid,
    FieldValueRequired,
    FieldValueForbidden,
    FieldValueTooLong,
    FieldValueTooMany,
    FieldValueTypeInvalid,
    FieldValueNotSupported,
    FieldValueDuplicate,
    FieldManagerConflict,
    NamespaceTerminating,
    ResourceVersionTooLarge,
    UnexpectedServerResponse,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: CauseReason,
    /// Empty for the whole object.
    pub field: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: CauseReason, field: impl Display, message: impl Into<String>) -> Self {
        Self { reason, field: field.to_string(), message: message.into() }
    }

    pub fn invalid(field: impl Display, value: impl Into<Value>, why: impl Display) -> Self {
        let shown = json::to_string(&value.into());
        Self::new(CauseReason::FieldValueInvalid, field, format!("Invalid value: {}: {why}", excerpt(&shown, 100)))
    }

    pub fn required(field: impl Display, why: impl Display) -> Self {
        Self::new(CauseReason::FieldValueRequired, field, format!("Required value: {why}"))
    }

    pub fn forbidden(field: impl Display, why: impl Display) -> Self {
        Self::new(CauseReason::FieldValueForbidden, field, format!("Forbidden: {why}"))
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.field.is_empty() { f.write_str(&self.message) } else { write!(f, "{}: {}", self.field, self.message) }
    }
}

/// The start of a text that may be of any length.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text.to_owned()
    } else {
        format!("{}...", &text[..text.floor_char_boundary(max_bytes)])
    }
}

/// Boxed, so that a `Result` stays small.
#[derive(Clone, Debug, PartialEq)]
pub struct Status(Box<Failure>);

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    pub subject: Option<Subject>,
    pub causes: Vec<Cause>,
    pub retry_after_seconds: Option<u32>,
    /// With `Expired`: goes on with the list, at the latest version.
    pub continue_token: Option<String>,
    pub outcome_unknown: bool,
    pub unknown_resource: bool,
}

/// The object that an error is about. As in Kubernetes, `kind` is a plural except in `Invalid`.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Status {
    pub fn new(reason: Reason, message: impl Display) -> Self {
        Self(Box::new(Failure {
            reason,
            message: message.to_string(),
            subject: None,
            causes: Vec::new(),
            retry_after_seconds: None,
            continue_token: None,
            outcome_unknown: false,
            unknown_resource: false,
        }))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Failure)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn about(self, group: &str, kind: &str, name: &str) -> Self {
        self.with(|it| it.subject = Some(Subject { group: group.into(), kind: kind.into(), name: name.into() }))
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(Reason::BadRequest, message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(Reason::RequestEntityTooLarge, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(Reason::InternalError, format_args!("Internal error occurred: {message}"))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(Reason::ServiceUnavailable, message).with(|it| it.retry_after_seconds = Some(1))
    }

    pub fn unknown_resource(message: impl Display) -> Self {
        Self::new(Reason::NotFound, message).with(|it| it.unknown_resource = true)
    }

    pub fn not_found(resource: &GroupResource, name: &str) -> Self {
        Self::new(Reason::NotFound, format_args!("{resource} {name:?} not found")).about(
            &resource.group,
            &resource.plural,
            name,
        )
    }

    pub fn already_exists(resource: &GroupResource, name: &str) -> Self {
        Self::new(Reason::AlreadyExists, format_args!("{resource} {name:?} already exists")).about(
            &resource.group,
            &resource.plural,
            name,
        )
    }

    pub fn conflict(resource: &GroupResource, name: &str, why: impl Display) -> Self {
        Self::new(Reason::Conflict, format_args!("Operation cannot be fulfilled on {resource} {name:?}: {why}")).about(
            &resource.group,
            &resource.plural,
            name,
        )
    }

    pub fn invalid(group: &str, kind: &str, name: &str, causes: Vec<Cause>) -> Self {
        let mut reasons: Vec<String> = causes.iter().take(20).map(Cause::to_string).collect();
        reasons.dedup();
        let reasons = if let [only] = &reasons[..] { only.clone() } else { format!("[{}]", reasons.join(", ")) };
        let what = GroupResource::new(group, kind);
        Self::new(Reason::Invalid, format_args!("{what} {:?} is invalid: {reasons}", excerpt(name, 253)))
            .about(group, kind, name)
            .with(|it| it.causes = causes)
    }

    /// client-go looks for this cause, and for this wording, to know that it must list again.
    pub fn version_too_large(asked: impl Display, current: impl Display) -> Self {
        let message = format!("Timeout: Too large resource version: {asked}, current: {current}");
        Self::new(Reason::Timeout, message).with(|it| {
            it.causes = vec![Cause::new(CauseReason::ResourceVersionTooLarge, "", "Too large resource version")];
            it.retry_after_seconds = Some(1);
        })
    }

    /// The `v1` Status object.
    pub fn to_json(&self) -> Value {
        let causes = self.causes.iter().map(|cause| {
            without_empties(
                json!({"reason": format!("{:?}", cause.reason), "field": cause.field, "message": cause.message}),
            )
        });
        let subject = self.subject.as_ref();
        let details = without_empties(json!({
            "group": subject.map(|subject| &subject.group),
            "kind": subject.map(|subject| &subject.kind),
            "name": subject.map(|subject| &subject.name),
            "causes": causes.collect::<Vec<_>>(),
            "retryAfterSeconds": self.retry_after_seconds,
        }));
        without_empties(json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": without_empties(json!({"continue": self.continue_token})),
            "status": "Failure",
            "reason": format!("{:?}", self.reason),
            "code": self.reason.http_code(),
            "message": self.message,
            "details": (details != json!({})).then_some(details),
        }))
    }
}

fn without_empties(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && value != "" && value.as_array().is_none_or(|a| !a.is_empty()));
    }
    object
}

impl Deref for Status {
    type Target = Failure;

    fn deref(&self) -> &Failure {
        &self.0
    }
}

impl DerefMut for Status {
    fn deref_mut(&mut self) -> &mut Failure {
        &mut self.0
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Status {}
