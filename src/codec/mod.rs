//! An object to stored bytes and back. The bytes are kube-apiserver's, and hold no resource version.

mod compression;
mod convert;
mod decode;
mod draft;
mod encode;
pub mod encryption;
mod form;
mod loss;
pub mod protobuf;
mod serializer;
mod undecodable;
mod webhook;

pub use convert::AUTOSCALER_STATUS_ANNOTATIONS;
pub use decode::{Decoded, Staleness};
pub use draft::Draft;
pub use encode::Content;
pub use form::Form;
pub use loss::Loss;
pub use undecodable::Undecodable;

use std::sync::Arc;

use crate::catalog::conversions::Conversion;
use crate::catalog::{Lifecycle, MediaType, Resource, compare_versions};
use crate::object::{Object, Status};
use encryption::Cipher;

/// How one resource is stored.
pub struct Codec {
    storage: Form,
    /// Whether an override names the storage version, so that no object stays in another.
    is_version_chosen: bool,
    /// Every resource whose objects may be found here, the stored one included.
    cohabitants: Vec<Arc<Resource>>,
    plans: convert::Plans,
    media_type: MediaType,
    cipher: Cipher,
}

impl Codec {
    pub fn new(
        storage: Form,
        is_version_chosen: bool,
        cohabitants: Vec<Arc<Resource>>,
        conversions: &[Arc<Conversion>],
        media_type: MediaType,
        cipher: Cipher,
    ) -> Self {
        Self {
            plans: convert::Plans::new(&storage, &cohabitants, conversions),
            storage,
            is_version_chosen,
            cohabitants,
            media_type,
            cipher,
        }
    }

    pub fn is_verbatim(&self) -> bool {
        self.storage.resource().lifecycle == Lifecycle::Passthrough
    }

    fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        [self.storage.resource()].into_iter().chain(&self.cohabitants)
    }

    /// Whether this is a version of any cohabitant, if only one that kube-apiserver can convert and we cannot.
    pub fn has_version(&self, api_version: &str) -> bool {
        self.form_of(api_version).is_some() || self.resources().any(|it| it.is_unconvertible(api_version))
    }

    /// Any version of any cohabitant, served or not.
    pub fn form_of(&self, api_version: &str) -> Option<Form> {
        Form::among(self.resources(), api_version)
    }

    fn own_version(&self, api_version: &str) -> Option<Form> {
        Form::among([self.storage.resource()], api_version)
            .filter(|it| it.resource().has_protobuf() && !self.is_version_chosen)
    }

    /// The version, if the releases of Kubernetes that have it may lack the storage version.
    fn stored_apart(&self, api_version: &str) -> Option<Form> {
        let apart = self.storage.resource().built_in?.stored_apart;
        self.own_version(api_version).filter(|it| apart.contains(&it.version().name.as_str()))
    }

    /// The version of a stored object, if it is not to be brought to the storage version. A later release may drop the earlier one.
    fn stays_in(&self, api_version: &str) -> Option<Form> {
        let is_later = |it: &Form| compare_versions(&it.version().name, &self.storage.version().name).is_lt();
        self.own_version(api_version).filter(is_later).or_else(|| self.stored_apart(api_version))
    }

    /// Whether there is no version for a new object that every release of Kubernetes can read, and none has been chosen.
    pub fn version_depends_on_release(&self) -> bool {
        !self.is_version_chosen && self.storage.resource().built_in.is_some_and(|it| !it.stored_apart.is_empty())
    }

    pub fn cipher(&self) -> &Cipher {
        &self.cipher
    }

    pub fn has_webhook(&self) -> bool {
        self.resources().any(|resource| resource.webhook.is_some())
    }

    /// Whether this is the storage version.
    pub fn stores_as(&self, form: &Form) -> bool {
        self.is_verbatim() || self.storage.api_version() == form.api_version()
    }

    pub async fn present_one(&self, mut object: Object, form: &Form) -> Result<Object, Status> {
        self.present(&mut [&mut object], form).await?;
        Ok(object)
    }
}
