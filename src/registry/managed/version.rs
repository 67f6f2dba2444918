//! The versions that entries speak. An entry's paths are those of the version in which it was written.

use std::borrow::Cow;

use super::{Writer, scale};
use crate::codec::Form;
use crate::object::json::Map;
use crate::object::{Status, meta};
use crate::registry::subresource::Subresource;
use crate::schema::fields::{Duplicates, Shape, same_members};

pub enum ManagedVersion {
    Scale,
    Resource(Form),
}

pub enum Fault {
    /// An object does not fit the schema of a version, so its fields cannot be named.
    Misshapen(String),
    Failed(Status),
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl ManagedVersion {
    pub fn api_version(&self) -> &str {
        match self {
            Self::Scale => scale::API_VERSION,
            Self::Resource(form) => form.api_version(),
        }
    }

    pub fn kind(&self) -> &str {
        match self {
            Self::Scale => "Scale",
            Self::Resource(form) => &form.resource().kind,
        }
    }

    pub fn shape(&self) -> Shape<'_> {
        match self {
            Self::Scale => Shape::of_scale(),
            Self::Resource(form) => Shape::of_resource(form.version().schema()),
        }
    }

    pub fn check(&self, object: &Map, duplicates: Duplicates) -> Result<(), Fault> {
        let misshapen = |why| Fault::Misshapen(format!("as a {} of {}: {why}", self.kind(), self.api_version()));
        self.shape().check(object, duplicates).map_err(misshapen)
    }
}

impl Writer<'_> {
    pub(super) fn own_version(&self) -> ManagedVersion {
        match self.subresource {
            Subresource::Scale(_) => ManagedVersion::Scale,
            _ => ManagedVersion::Resource(self.endpoint.form().clone()),
        }
    }

    /// `None` if there is no such version any more.
    pub(super) fn other_version(&self, api_version: &str) -> Option<ManagedVersion> {
        match self.subresource {
            Subresource::Scale(_) => None,
            _ => self.endpoint.form_of(api_version).map(ManagedVersion::Resource),
        }
    }

    /// The form to convert to, if its fields have other paths. Otherwise the tree serves as it is: nobody owns
    /// `apiVersion` or `kind`.
    pub(super) fn conversion<'d>(&self, version: &'d ManagedVersion) -> Option<&'d Form> {
        let ManagedVersion::Resource(form) = version else { return None };
        self.endpoint.store.codec().reshapes(self.endpoint.form(), form).then_some(form)
    }

    /// Whether two objects differ only in metadata that no webhook may change, so that none has to be asked.
    pub(super) fn looks_alike_in_all_versions(&self, one: &Map, other: &Map) -> bool {
        self.endpoint.store.codec().has_webhook()
            && same_members(one, other, &["metadata"])
            && ["labels", "annotations"].iter().all(|name| meta::of(one).get(*name) == meta::of(other).get(*name))
    }

    /// From the request's version.
    pub(super) async fn translate<'o>(&self, object: &'o Map, version: &ManagedVersion) -> Result<Cow<'o, Map>, Fault> {
        let object = match self.conversion(version) {
            // What is empty stands for an object that does not exist yet.
            Some(form) if !object.is_empty() => Cow::Owned(self.endpoint.translate(object.clone(), form).await?),
            _ => Cow::Borrowed(object),
        };
        if matches!(version, ManagedVersion::Resource(form) if form.api_version() != self.endpoint.form().api_version())
        {
            version.check(&object, Duplicates::Refused)?;
        }
        Ok(object)
    }

    /// To the request's version.
    pub(super) async fn translate_back(&self, object: Map, version: &ManagedVersion) -> Result<Map, Status> {
        match self.conversion(version) {
            Some(_) => self.endpoint.translate(object, self.endpoint.form()).await,
            None => Ok(object),
        }
    }
}
