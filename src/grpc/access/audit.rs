//! The audit log. A line has names and an outcome, and neither an object nor an error's message, which may quote one.

use std::sync::Arc;

use http::HeaderMap;

use super::{Peer, Visit};
use crate::config::server::{Identity, Verb};
use crate::grpc::api::ApiStatus;
use crate::grpc::call::Place;
use crate::grpc::target::Target;

const MAX_FIELD_BYTES: usize = 512;

/// What a DeleteCollection has done so far, which counts also if it fails.
#[derive(Clone, Copy, Default)]
pub struct Deletions {
    pub deleted: u64,
    pub terminating: u64,
}

/// A line is written when this is dropped, so that a call that is cancelled has one too.
pub struct Entry {
    visit: Arc<Visit>,
    /// Otherwise only a denial is logged.
    is_audited: bool,
    outcome: Option<String>,
    /// Whether a write may have been applied, though the call did not succeed.
    pub is_uncertain: bool,
    pub place: Option<Place>,
}

impl Entry {
    pub fn new(visit: Arc<Visit>, is_audited: bool) -> Self {
        Self { visit, is_audited, outcome: None, is_uncertain: false, place: None }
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
                    self.place = self.visit.call.place_in_object().cloned();
                }
                detail.reason
            }
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Visit { call, identity, peer, denial, .. } = &*self.visit;
        let (outcome, is_uncertain) = match (denial.get(), self.outcome.take()) {
            (Some(denial), _) => (format!("{:?}", denial.reason), self.is_uncertain),
            (None, _) if !self.is_audited => return,
            (None, Some(outcome)) => (outcome, self.is_uncertain),
            (None, None) => {
                self.place = call.place_in_object().cloned();
                ("Cancelled".to_owned(), true)
            }
        };
        let unread = Target::default();
        let target = call.target().unwrap_or(&unread);
        let (namespace, name) = self
            .place
            .as_ref()
            .or(call.known_place())
            .map_or((&target.namespace, &target.name), |it| (&it.namespace, &it.name));
        let deletions =
            (call.verb() == Verb::DeleteCollection && denial.get().is_none()).then(|| *self.visit.deletions.lock());
        tracing::info!(
            target: "audit",
            identity = field(identity.name()).as_deref(),
            peer = peer.address.as_str(),
            method = call.method().name,
            verb = call.verb().as_str(),
            cluster = cluster(&self.visit).as_deref(),
            resource = field(&target.resource).as_deref(),
            subresource = field(&target.subresource).as_deref(),
            namespace = field(namespace).as_deref(),
            name = field(name).as_deref(),
            ttl = self.visit.lifetime().map(|it| format!("{}s", it.as_secs_f64())).as_deref(),
            dry_run = target.dry_run.then_some(true),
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
fn cluster(visit: &Visit) -> Option<String> {
    let target = visit.call.target().filter(|_| visit.call.verb() == Verb::Backup)?;
    field(&target.cluster).or_else(|| field(&visit.control.snapshot().rules.default.cluster.value.name))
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
