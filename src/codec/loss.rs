//! What a stored object would lose if it were written again, or read under another configuration.

use std::fmt;

use super::serializer::tree_of;
use super::{Codec, Decoded, Form};
use crate::catalog::compare_versions;
use crate::object::status::excerpt;
use crate::object::{Object, Status};
use crate::schema::first_loss;

/// Stored fields that a write would prune.
pub struct Loss {
    fields: Vec<String>,
    stored_as: String,
    cause: Cause,
}

#[derive(PartialEq, Eq)]
enum Cause {
    NotInOwnVersion,
    UnknownVersion,
    /// Nothing links its version to this one, which may keep the fields elsewhere.
    Unlinked(String),
}

impl Loss {
    /// The part of it that is new.
    pub fn beyond(mut self, earlier: Option<Self>) -> Option<Self> {
        if let Some(earlier) = earlier.filter(|it| it.cause == self.cause) {
            self.fields.retain(|field| !earlier.fields.contains(field));
        }
        Some(self).filter(|it| !it.fields.is_empty())
    }
}

/// Ends with how the fields can be kept.
impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (fields, version) = (excerpt(&self.fields.join(", "), 400), excerpt(&self.stored_as, 100));
        write!(f, "it would lose {fields}, since ")?;
        match &self.cause {
            Cause::NotInOwnVersion => write!(f, "the CRD's schema of {version} lacks that. Put it back in the CRD"),
            Cause::UnknownVersion => {
                write!(f, "it is stored as {version:?}, which the CRD does not have. Put that version back in the CRD")
            }
            Cause::Unlinked(storage) => write!(
                f,
                "no Conversion or webhook leads from {version} to {storage}. Link the two versions (a Conversion drops \
                 what it does not move)"
            ),
        }
    }
}

impl Codec {
    /// `None` too if the configuration says beyond doubt that the fields end with their version.
    pub async fn loss_in_rewriting(&self, stored: &Decoded) -> Result<Option<Loss>, Status> {
        let (object, storage) = (&stored.object, &self.storage);
        let loss = |fields: Vec<String>, cause| {
            (!fields.is_empty()).then(|| Loss { fields, stored_as: object.api_version().to_owned(), cause })
        };
        if !stored.pruned().is_empty() {
            return Ok(loss(stored.pruned().to_vec(), Cause::NotInOwnVersion));
        }
        let prunes = stored.staleness().version && !storage.resource().is_built_in();
        let Some(schema) = storage.schema().filter(|_| prunes) else { return Ok(None) };
        let cause = match self.form_of(object.api_version()) {
            None => Cause::UnknownVersion,
            Some(own) if self.plans.is_declared(&own, storage) || only_retires_fields(&own, storage) => {
                return Ok(None);
            }
            Some(_) => Cause::Unlinked(storage.api_version().to_owned()),
        };
        let pruned = schema.prune(&mut self.translate(tree_of(object.json()), storage).await?);
        Ok(loss([pruned.unknown, pruned.malformed].concat(), cause))
    }

    /// A version that `next` serves or stores, and in which it would put a field of this object elsewhere.
    pub async fn version_converted_otherwise(&self, next: &Self, object: &Object) -> Result<Option<String>, Status> {
        let forms = Vec::from_iter(next.resources().flat_map(Form::all_of));
        for theirs in forms.iter().filter(|it| !self.is_verbatim() && (it.version().served || it.is(&next.storage))) {
            let Some(ours) = self.form_of(theirs.api_version()) else { continue };
            let tree = tree_of(object.json());
            if self.translate(tree.clone(), &ours).await? != next.translate(tree, theirs).await? {
                return Ok(Some(theirs.api_version().to_owned()));
            }
        }
        Ok(None)
    }
}

/// Whether `to` is the later version, and has no place that a Conversion could move a field of `from` to.
fn only_retires_fields(from: &Form, to: &Form) -> bool {
    compare_versions(&to.version().name, &from.version().name).is_le()
        && from.schema().is_some_and(|schema| schema.names_every_field())
        && first_loss(from.schema(), to.schema()).is_none()
}
