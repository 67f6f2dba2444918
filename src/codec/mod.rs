//! An object to stored bytes and back. The bytes are kube-apiserver's, and hold no resource version.

mod convert;
mod form;

use bytes::Bytes;

pub use form::Form;

use crate::object::json::{self, Map, Value};
use crate::object::{Object, ResourceVersion, Status, content_of, meta};

/// How one resource is stored.
#[derive(Debug)]
pub struct Codec {
    storage: Form,
}

/// A stored value, in the version that it was stored in.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub object: Object,
}

impl Decoded {
    /// Whether writing `draft` would change nothing.
    pub fn holds(&self, draft: &Draft) -> bool {
        self.object.has_content(&draft.content)
    }
}

/// An object in its storage version, about to be written.
pub struct Draft {
    content: String,
}

impl Draft {
    pub fn size(&self) -> usize {
        self.content.len()
    }

    /// What a read will give once it is written.
    pub fn as_read(&self, version: Option<ResourceVersion>) -> Decoded {
        Decoded { object: Object::new(&self.content, version) }
    }
}

impl Codec {
    pub fn new(storage: Form) -> Self {
        Self { storage }
    }

    /// The error says what is wrong, and never quotes the value.
    pub fn decode(&self, value: &[u8], version: ResourceVersion) -> Result<Decoded, String> {
        let Value::Object(mut tree) = json::parse(value).map_err(|error| format!("it is not JSON: {error}"))? else {
            return Err("it is not a JSON object".into());
        };
        if ["apiVersion", "kind"].iter().any(|name| json::text(&tree, name).is_empty()) {
            return Err("it has no apiVersion or no kind".into());
        }
        meta::coerce(&mut tree);
        Ok(Decoded { object: Object::from_tree(tree, Some(version)) })
    }

    pub async fn draft(&self, tree: Map) -> Result<Draft, Status> {
        let mut tree = convert::convert(tree, &self.storage).await?;
        // What is written must be readable again.
        if tree.values().any(|member| json::depth(member) >= json::MAX_DEPTH) {
            return Err(Status::bad_request(format_args!(
                "the object is nested more than {} levels deep",
                json::MAX_DEPTH
            )));
        }
        Ok(Draft { content: content_of(&mut tree) })
    }

    pub fn encode(&self, draft: &Draft) -> Bytes {
        [draft.content.as_bytes(), b"\n"].concat().into()
    }

    /// Whether a draft is in this form already.
    pub fn stores_as(&self, form: &Form) -> bool {
        self.storage.api_version() == form.api_version()
    }

    /// Brings stored objects to the form that a caller asked for.
    pub async fn present(&self, objects: &mut [&mut Object], form: &Form) -> Result<(), Status> {
        convert::present(objects, form).await
    }

    pub async fn present_one(&self, mut object: Object, form: &Form) -> Result<Object, Status> {
        self.present(&mut [&mut object], form).await?;
        Ok(object)
    }
}
