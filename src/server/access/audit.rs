//! The audit log. A line has names and an outcome, and neither an object nor an error's message, which may quote one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;

use super::{CallContext, Peer};
use crate::config::server::{Identity, Verb};
use crate::server::errors::ApiStatus;
use crate::server::target::{ObjectName, Target};

const MAX_FIELD_BYTES: usize = 512;

/// In the extensions of an answer that is no error, though nothing was written because a comparison failed.
#[derive(Clone, Copy)]
pub struct LostSwap;

/// A line is written when this is dropped, so that a call that is cancelled has one too.
pub struct Entry {
    context: Arc<CallContext>,
    /// Otherwise only a denial is logged.
    is_audited: bool,
    outcome: Option<String>,
    /// Whether a write may have been applied, though the call did not succeed.
    pub is_uncertain: bool,
    pub object_name: Option<ObjectName>,
}

impl Entry {
    pub fn new(context: Arc<CallContext>, is_audited: bool) -> Self {
        Self { context, is_audited, outcome: None, is_uncertain: false, object_name: None }
    }

    pub fn end_as_conflict(&mut self) {
        self.outcome = Some("Conflict".to_owned());
    }

    /// `headers` have no status if a call with one answer has succeeded.
    pub fn end_with(&mut self, headers: &HeaderMap) {
        if !self.is_audited {
            return;
        }
        let error = tonic::Status::from_header_map(headers).filter(|status| status.code() != tonic::Code::Ok);
        self.outcome = Some(match error.map(|error| ApiStatus::of(&error).ok_or(error.code())) {
            None => "OK".to_owned(),
            Some(Err(code)) => format!("{code:?}"),
            Some(Ok(detail)) => {
                self.is_uncertain = detail.outcome_unknown;
                // A refusal for load has to stay cheap.
                if !matches!(detail.http_code, 413 | 429) {
                    self.object_name = self.context.call.name_in_object().cloned();
                }
                detail.reason
            }
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let CallContext { call, identity, peer, denial, .. } = &*self.context;
        let (outcome, is_uncertain) = match (denial.get(), self.outcome.take()) {
            (Some(denial), _) => (format!("{:?}", denial.reason), self.is_uncertain),
            (None, _) if !self.is_audited => return,
            (None, Some(outcome)) => (outcome, self.is_uncertain),
            (None, None) => {
                self.object_name = call.name_in_object().cloned();
                ("Cancelled".to_owned(), true)
            }
        };
        let unread = Target::default();
        let target = call.target().unwrap_or(&unread);
        let (namespace, name) = self
            .object_name
            .as_ref()
            .or(call.known_name())
            .map_or((&target.namespace, &target.name), |it| (&it.namespace, &it.name));
        let deletions =
            (call.verb() == Verb::DeleteCollection && denial.get().is_none()).then(|| *self.context.deletions.lock());
        tracing::info!(
            target: "audit",
            identity = field(identity.name()).as_deref(),
            peer = peer.address.as_str(),
            method = call.method().name,
            verb = call.verb().as_str(),
            cluster = cluster(&self.context).as_deref(),
            resource = field(&target.resource).as_deref(),
            subresource = field(&target.subresource).as_deref(),
            namespace = field(namespace).as_deref(),
            name = field(name).as_deref(),
            key = field(&target.key).as_deref(),
            operation = field(target.operation).as_deref(),
            ttl = self.context.lifetime().map(|it| format!("{}s", it.as_secs_f64())).as_deref(),
            dry_run = (target.dry_run || self.context.is_dry_run.load(Relaxed)).then_some(true),
            remove_unreadable = target.remove_unreadable.then_some(true),
            deleted = deletions.map(|it| it.deleted),
            terminating = deletions.map(|it| it.terminating),
            outcome = outcome.as_str(),
            outcome_unknown = is_uncertain.then_some(true),
            "audit"
        );
    }
}

/// That of a Backup, which may leave it to the default.
fn cluster(context: &CallContext) -> Option<String> {
    let target = context.call.target().filter(|_| context.call.verb() == Verb::Backup)?;
    field(&target.cluster).or_else(|| field(&context.control.snapshot().rules.default.cluster.value.name))
}

pub fn unknown_method(path: &str, identity: &Identity, peer: &Peer) {
    tracing::info!(
        target: "audit",
        identity = field(identity.name()).as_deref(),
        peer = peer.address.as_str(),
        method = field(path).as_deref(),
        outcome = if identity.is_anonymous() { "Unauthorized" } else { "Forbidden" },
        "audit"
    );
}

/// Escaped here, because JSON lets some control characters through.
fn field(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_FIELD_BYTES)].escape_debug().to_string())
}
