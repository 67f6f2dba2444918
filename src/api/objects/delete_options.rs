//! The options of a delete, from the request's fields and from Kubernetes' own document.

use serde::Deserialize;

use super::wire::Body;
use super::{documents, options, proto};
use crate::catalog::builtin::messages::message_named;
use crate::codec::protobuf;
use crate::object::status::excerpt;
use crate::object::{Cause, CauseReason, Status};
use crate::registry::{DeleteOptions, Propagation};

/// The options are a few words, so more is something else.
const MAX_DOCUMENT_BYTES: usize = 16 << 10;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    kind: Option<String>,
    preconditions: Option<WrittenPreconditions>,
    orphan_dependents: Option<bool>,
    propagation_policy: Option<String>,
    dry_run: Option<Vec<String>>,
    ignore_store_read_error_with_cluster_breaking_potential: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenPreconditions {
    uid: Option<String>,
    resource_version: Option<String>,
}

pub fn read(given: Option<proto::DeleteOptions>) -> Result<DeleteOptions, Status> {
    let given = given.unwrap_or_default();
    let propagation = match options::known(given.propagation, "propagation")? {
        proto::Propagation::Unspecified => None,
        proto::Propagation::Background => Some(Propagation::Background),
        proto::Propagation::Foreground => Some(Propagation::Foreground),
        proto::Propagation::Orphan => Some(Propagation::Orphan),
    };
    let preconditions = options::preconditions(given.preconditions);
    let options = DeleteOptions { preconditions, propagation, dry_run: given.dry_run };
    match given.document {
        Some(document) => parse(document)?.over(options),
        None => Ok(options),
    }
}

fn parse(document: proto::Document) -> Result<Written, Status> {
    let malformed = |why: &dyn std::fmt::Display| {
        Status::bad_request(format_args!("the delete options cannot be read: {}", excerpt(&why.to_string(), 300)))
    };
    if prost::Message::encoded_len(&document).max(documents::weigh(Some(&document)).text) > MAX_DOCUMENT_BYTES {
        return Err(malformed(&format_args!("they have more than {MAX_DOCUMENT_BYTES} bytes")));
    }
    let value = match (&document.body, message_named("meta.v1.DeleteOptions")) {
        (Some(Body::Protobuf(bytes)), Some(id)) => {
            protobuf::decode_as(bytes, |_, _| Ok(id.message())).map_err(|why| malformed(&why))?.tree.into()
        }
        _ => documents::read(Some(document), "options.document")?.value,
    };
    if !value.is_object() && !value.is_null() {
        return Err(malformed(&"they must be an object"));
    }
    let written = Option::<Written>::deserialize(value).map_err(|why| malformed(&why))?.unwrap_or_default();
    match written.kind.as_deref() {
        None | Some("" | "DeleteOptions") => Ok(written),
        Some(other) => Err(malformed(&format_args!("their kind is {other}, and not DeleteOptions"))),
    }
}

impl Written {
    fn over(self, mut options: DeleteOptions) -> Result<DeleteOptions, Status> {
        let invalid = |cause| Err(Status::invalid("meta.k8s.io", "DeleteOptions", "", vec![cause]));
        let unsupported = |field, choices| {
            invalid(Cause::new(
                CauseReason::FieldValueNotSupported,
                field,
                format!("Unsupported value: give {choices}"),
            ))
        };
        options.propagation = match (self.propagation_policy.as_deref(), self.orphan_dependents) {
            (None, None) => options.propagation,
            (Some("Orphan"), None) | (None, Some(true)) => Some(Propagation::Orphan),
            (Some("Background"), None) | (None, Some(false)) => Some(Propagation::Background),
            (Some("Foreground"), None) => Some(Propagation::Foreground),
            (Some(_), None) => return unsupported("propagationPolicy", "Foreground, Background or Orphan"),
            (Some(policy), Some(_)) => {
                return invalid(Cause::invalid("propagationPolicy", policy, "cannot go with orphanDependents"));
            }
        };
        for word in self.dry_run.iter().flatten() {
            if word != "All" {
                return unsupported("dryRun", "All");
            }
            options.dry_run = true;
        }
        if self.ignore_store_read_error_with_cluster_breaking_potential == Some(true) {
            let field = "ignoreStoreReadErrorWithClusterBreakingPotential";
            return invalid(Cause::forbidden(
                field,
                "use `stowage delete --unreadable`, or Delete's remove_unreadable",
            ));
        }
        if let Some(WrittenPreconditions { uid, resource_version }) = self.preconditions {
            options.preconditions.uid = uid.unwrap_or(options.preconditions.uid);
            options.preconditions.version = resource_version.unwrap_or(options.preconditions.version);
        }
        Ok(options)
    }
}
