//! An object to stored bytes and back. The bytes are kube-apiserver's, and hold no resource version.

mod convert;
pub mod encryption;
mod form;
pub mod protobuf;
mod webhook;

use std::sync::Arc;

use bytes::Bytes;
use ring::digest::{SHA256, digest};

pub use form::Form;

use crate::catalog::moves::Conversion;
use crate::catalog::{Lifecycle, Resource};
use crate::object::json::{self, Map, Value, splice};
use crate::object::{Object, ResourceVersion, Status, content_of, meta};

/// How one resource is stored.
#[derive(Debug)]
pub struct Codec {
    storage: Form,
    /// Every resource whose objects may be found here, the stored one included.
    cohabitants: Vec<Arc<Resource>>,
    plans: convert::Plans,
}

/// An object to be written.
pub enum Content {
    Tree(Map),
    /// JSON text without a resource version, to be stored as it is.
    Verbatim(String),
}

/// A stored value, pruned and defaulted in the version that it was stored in.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub object: Object,
    fidelity: Fidelity,
}

/// How the stored value compares with the object that was made of it.
#[derive(Clone, Debug)]
enum Fidelity {
    AsServed,
    /// Pruning or defaults changed it. This is the digest of what is stored.
    Differs(Box<[u8]>),
}

impl Decoded {
    /// Whether writing `draft` would change nothing.
    pub fn holds(&self, draft: &Draft) -> bool {
        match &self.fidelity {
            Fidelity::AsServed => self.object.has_content(&draft.content),
            Fidelity::Differs(stored) => **stored == *digest(&SHA256, draft.content.as_bytes()).as_ref(),
        }
    }
}

/// An object in its storage version, about to be written.
pub struct Draft {
    content: String,
    /// What a read makes of it, where defaults add something.
    defaulted: Option<String>,
    is_terminating: bool,
}

impl Draft {
    pub fn size(&self) -> usize {
        self.content.len()
    }

    pub fn is_terminating(&self) -> bool {
        self.is_terminating
    }

    pub fn shed_managers(&mut self) {
        for text in [Some(&mut self.content), self.defaulted.as_mut()].into_iter().flatten() {
            *text = splice::without(text, &["metadata"], "managedFields").into_owned();
        }
    }

    /// What a read will give once it is written.
    pub fn as_read(&self, version: Option<ResourceVersion>) -> Object {
        Object::new(self.defaulted.as_ref().unwrap_or(&self.content), version)
    }
}

impl Codec {
    pub fn new(storage: Form, cohabitants: Vec<Arc<Resource>>, conversions: &[Arc<Conversion>]) -> Self {
        Self { plans: convert::Plans::new(&storage, &cohabitants, conversions), storage, cohabitants }
    }

    fn is_verbatim(&self) -> bool {
        self.storage.resource().lifecycle == Lifecycle::Passthrough
    }

    /// Any version of any cohabitant, served or not.
    pub fn form_of(&self, api_version: &str) -> Option<Form> {
        Form::among([self.storage.resource()].into_iter().chain(&self.cohabitants), api_version)
    }

    /// The error says what is wrong, and never quotes the value.
    pub fn decode(&self, value: &[u8], version: ResourceVersion) -> Result<Decoded, String> {
        let value = value.trim_ascii();
        let Value::Object(mut tree) = json::parse(value).map_err(|error| format!("it is not JSON: {error}"))? else {
            return Err("it is not a JSON object".into());
        };
        if self.is_verbatim() {
            if tree.get("metadata").is_some_and(|metadata| !metadata.is_object()) {
                return Err("its metadata is not an object".into());
            }
            let text = String::from_utf8_lossy(value);
            let object = Object::new(&splice::without(&text, &["metadata"], "resourceVersion"), Some(version));
            return Ok(Decoded { object, fidelity: Fidelity::AsServed });
        }
        if ["apiVersion", "kind"].iter().any(|name| json::text(&tree, name).is_empty()) {
            return Err("it has no apiVersion or no kind".into());
        }
        meta::coerce(&mut tree);
        // Objects from before generations existed have none, and kube-apiserver reads that as the first.
        meta::of_mut(&mut tree).entry("generation").or_insert(1.into());
        if let Some(schema) = self.form_of(json::text(&tree, "apiVersion")).as_ref().and_then(Form::schema) {
            schema.prune(&mut tree);
            // A default that came later must not make an object unreadable.
            let _ = schema.apply_defaults(&mut tree);
        }
        let content = content_of(&mut tree);
        let fidelity = match content.as_bytes() == value {
            true => Fidelity::AsServed,
            false => Fidelity::Differs(digest(&SHA256, value).as_ref().into()),
        };
        Ok(Decoded { object: Object::new(&content, Some(version)), fidelity })
    }

    pub async fn draft(&self, content: Content) -> Result<Draft, Status> {
        let mut tree = match content {
            Content::Verbatim(content) => return Ok(Draft { content, defaulted: None, is_terminating: false }),
            Content::Tree(tree) => self.convert(tree, &self.storage).await?,
        };
        // What is written must be readable again.
        if tree.values().any(|member| json::depth(member) >= json::MAX_DEPTH) {
            return Err(Status::bad_request(format_args!(
                "the object is nested more than {} levels deep",
                json::MAX_DEPTH
            )));
        }
        let content = content_of(&mut tree);
        let has_more = self
            .storage
            .schema()
            .map_or(Ok(false), |schema| schema.apply_defaults(&mut tree))
            .map_err(Status::too_large)?;
        let defaulted = has_more.then(|| content_of(&mut tree));
        Ok(Draft { content, defaulted, is_terminating: meta::is_terminating(&tree) })
    }

    pub fn encode(&self, draft: &Draft) -> Bytes {
        [draft.content.as_bytes(), b"\n"].concat().into()
    }

    /// Whether a draft is in this form already.
    pub fn stores_as(&self, form: &Form) -> bool {
        self.is_verbatim() || self.storage.api_version() == form.api_version()
    }

    pub async fn present_one(&self, mut object: Object, form: &Form) -> Result<Object, Status> {
        self.present(&mut [&mut object], form).await?;
        Ok(object)
    }
}
