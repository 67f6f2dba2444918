//! An object that is ready to be stored.

use std::borrow::Cow;

use crate::object::json::scan;
use crate::object::{Object, ResourceVersion};

/// An object in its storage version, about to be written.
pub struct Draft {
    pub(super) content: String,
    /// `None` where the content is stored as JSON.
    pub(super) serialized: Option<Vec<u8>>,
    /// What a read makes of it, where defaults add something.
    pub(super) defaulted: Option<String>,
    pub(super) is_terminating: bool,
    /// The first that `serialized` has kept, and `content` lacks.
    pub(super) unknown_field: Option<String>,
}

impl Draft {
    pub(super) fn content(&self) -> &str {
        &self.content
    }

    pub(super) fn content_as_read(&self) -> &str {
        self.defaulted.as_ref().unwrap_or(&self.content)
    }

    /// As it will be stored.
    pub fn size(&self) -> usize {
        self.serialized.as_ref().map_or(self.content.len(), Vec::len)
    }

    /// Whether it is stored as the very JSON that a read gives.
    pub fn reads_as_written(&self) -> bool {
        self.serialized.is_none() && self.defaulted.is_none()
    }

    pub fn api_version(&self) -> Option<Cow<'_, str>> {
        scan::string(&self.content[scan::member(&self.content, 0, "apiVersion")?.value])
    }

    pub fn is_terminating(&self) -> bool {
        self.is_terminating
    }

    /// What a read will give once it is written.
    pub fn as_read(&self, version: Option<ResourceVersion>) -> Object {
        Object::new(self.content_as_read(), version).without(self.unknown_field.as_deref())
    }
}
