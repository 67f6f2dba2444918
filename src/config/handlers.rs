//! The list of API groups, and which documents are read, skipped or refused. A typo must never be skipped.

use super::diagnostic::Report;
use super::document::Document;
use super::handler::Handler;
use super::{conversions, crds, encryption, kubeadm, mappings, server, storage};
use crate::catalog::config_reader::{Findings, near_miss, suggest};
use crate::object::json::Value;
use crate::object::name::split_api_version;

type Read = fn(&Document, &mut Draft) -> Findings;

/// Each handler, and how it reads a document into its own part of the draft.
const HANDLERS: &[(Handler, Read)] = &[
    (storage::HANDLER, |document, draft| storage::read_document(document, &mut draft.storage)),
    (crds::HANDLER, |document, draft| crds::read(document, &mut draft.crds)),
    (conversions::HANDLER, |document, draft| conversions::read(document, &mut draft.conversions)),
    (encryption::HANDLER, |document, draft| encryption::read_document(document, &mut draft.encryption)),
    (mappings::HANDLER, |document, draft| mappings::read(document, &mut draft.mappings)),
    (kubeadm::HANDLER, |document, draft| kubeadm::read_document(document, &mut draft.kubeadm)),
    (server::HANDLER, |document, draft| server::read(document, &mut draft.server)),
];

const OUR_DOMAIN: &str = "stowage.dev";
/// They have an AuthorizationPolicy of their own, which is no slip for ours.
const MESH_GROUPS: [&str; 2] = ["security.istio.io", "policy.linkerd.io"];

/// What the handlers have taken from the documents so far.
#[derive(Default)]
pub(super) struct Draft {
    /// The documents themselves, only for a view.
    pub(super) kept: Option<Kept>,
    pub(super) conversions: conversions::DeclaredConversions,
    pub(super) crds: crds::DeclaredCrds,
    pub(super) kubeadm: kubeadm::KubeadmConfiguration,
    pub(super) mappings: mappings::DeclaredMappings,
    pub(super) server: server::DeclaredServer,
    pub(super) storage: Option<storage::DeclaredStorage>,
    pub(super) encryption: Option<encryption::DeclaredEncryption>,
}

/// Each with the group of its handler.
pub(super) type Kept = Vec<(&'static str, Value)>;

/// Another project's format may have kinds and fields that we do not know; ours may not.
fn is_ours(group: &str) -> bool {
    group.strip_suffix(OUR_DOMAIN).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

impl Handler {
    fn api_versions(&self) -> String {
        self.versions.iter().map(|version| format!("{}/{version}", self.group)).collect::<Vec<_>>().join(" or ")
    }

    fn handle(&self, read: Read, document: &Document, version: &str, draft: &mut Draft, report: &mut Report) {
        let Document { api_version, kind, .. } = *document;
        if !self.kinds.contains(&kind) {
            if !is_ours(self.group) && near_miss(kind, self.kinds.iter().copied()).is_none() {
                return skip(document, report);
            }
            let message = format!("{} has no kind {kind:?}", self.group);
            return report.error(document.place("kind").says(message).suggesting(suggest(kind, self.kinds)));
        }
        if !self.versions.contains(&version) {
            let message = format!("{api_version:?} is not supported");
            let advice = format!("the file has to be converted to {}", self.api_versions());
            return report.error(document.place("apiVersion").says(message).suggesting(advice));
        }
        if let Some(kept) = &mut draft.kept {
            // The item of a list may leave these to the list.
            let mut value = document.value.clone();
            (value["apiVersion"], value["kind"]) = (api_version.into(), kind.into());
            kept.push((self.group, value));
        }
        let findings = read(document, draft);
        findings.faults.into_iter().for_each(|fault| report.error(document.diagnose(fault)));
        findings.warnings.into_iter().for_each(|fault| report.warn(document.diagnose(fault)));
        let note = if is_ours(self.group) { Report::error } else { Report::warn };
        findings.unknown_fields.into_iter().for_each(|fault| note(report, document.diagnose(fault)));
    }
}

pub fn all() -> impl Iterator<Item = &'static Handler> {
    HANDLERS.iter().map(|(handler, _)| handler)
}

pub fn of_kind(kind: &str) -> Option<&'static Handler> {
    all().find(|handler| handler.kinds.contains(&kind))
}

pub fn dispatch(document: &Document, draft: &mut Draft, report: &mut Report) {
    let Document { api_version, kind, .. } = *document;
    let (group, version) = match (api_version, kind) {
        ("v1", encryption::OLD_KIND) => (encryption::HANDLER.group, api_version),
        _ => split_api_version(api_version),
    };
    draft.kubeadm.glance_at(document);
    if let Some((handler, read)) = HANDLERS.iter().find(|(handler, _)| handler.group == group) {
        return handler.handle(*read, document, version, draft, report);
    }
    if MESH_GROUPS.contains(&group) {
        return skip(document, report);
    }
    // An apiVersion without a slash may be a group whose version was left out.
    let written_group = if group.is_empty() { version } else { group };
    let meant = all().find(|handler| {
        near_miss(written_group, [handler.group]).is_some()
            || handler.kinds.iter().any(|known| known.eq_ignore_ascii_case(kind))
    });
    let refusal = document.place("apiVersion").says(format!("{kind:?} of {api_version:?} is not supported"));
    match meant {
        Some(handler) => report.error(refusal.suggesting(format!("did you mean {}?", handler.api_versions()))),
        None if is_ours(written_group) => {
            let known: Vec<String> = all().map(Handler::api_versions).collect();
            report.error(refusal.suggesting(format!("this release reads {}", known.join(", "))));
        }
        None => skip(document, report),
    }
}

fn skip(document: &Document, report: &mut Report) {
    let Document { api_version, kind, .. } = document;
    report.warn(document.place("").says(format!("skipped {kind:?} of {api_version:?}, which stowage does not read")));
}
