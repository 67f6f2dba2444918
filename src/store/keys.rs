//! Builds storage keys. Every directory ends in `/`, so namespace `a` never matches `ab`.

use bytes::Bytes;

use crate::backend::KeyRange;
use crate::object::Status;
use crate::object::name::check_path_segment;
use crate::object::status::excerpt;

/// Far above any name that Kubernetes allows; it keeps a key from eating the room of its value.
const MAX_SEGMENT_BYTES: usize = 1024;

/// A name or a namespace that cannot lead out of its directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment(String);

impl Segment {
    /// `role` is what the text is to the caller, for the error.
    pub fn new(role: &str, text: &str) -> Result<Self, Status> {
        let verdict = if text.len() > MAX_SEGMENT_BYTES {
            Err("must be no more than 1024 bytes")
        } else {
            check_path_segment(text)
        };
        match verdict {
            Ok(()) => Ok(Self(text.to_owned())),
            Err(fault) => Err(Status::bad_request(format_args!("the {role} {:?} {fault}", excerpt(text, 100)))),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Names one object of a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectName {
    /// `None` in a cluster-scoped resource.
    pub namespace: Option<Segment>,
    pub name: Segment,
}

/// The objects that a list or a watch looks at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyScope {
    All,
    Namespace(Segment),
    One(ObjectName),
}

/// The keys of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Keys {
    directory: String,
}

impl Keys {
    pub fn new(directory: String) -> Self {
        Self { directory }
    }

    pub fn key(&self, object: &ObjectName) -> Bytes {
        match &object.namespace {
            Some(namespace) => [&self.directory, namespace.as_str(), "/", object.name.as_str()].concat().into(),
            None => [&self.directory, object.name.as_str()].concat().into(),
        }
    }

    pub fn name_of(&self, key: &[u8]) -> Result<ObjectName, Status> {
        let rest = String::from_utf8_lossy(key.get(self.directory.len()..).unwrap_or_default());
        let (namespace, name) =
            rest.split_once('/').map_or((None, &*rest), |(namespace, name)| (Some(namespace), name));
        let namespace = namespace.map(|namespace| Segment::new("namespace", namespace)).transpose()?;
        Ok(ObjectName { namespace, name: Segment::new("name", name)? })
    }

    /// What continue tokens are relative to.
    pub fn directory(&self, key_scope: &KeyScope) -> String {
        match key_scope {
            KeyScope::Namespace(namespace) | KeyScope::One(ObjectName { namespace: Some(namespace), .. }) => {
                format!("{}{}/", self.directory, namespace.as_str())
            }
            KeyScope::All | KeyScope::One(_) => self.directory.clone(),
        }
    }

    pub fn range(&self, key_scope: &KeyScope) -> KeyRange {
        match key_scope {
            KeyScope::One(object) => KeyRange::single(&self.key(object)),
            KeyScope::All | KeyScope::Namespace(_) => KeyRange::under(self.directory(key_scope).as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_key() {
        for text in ["", ".", "..", "a/b", "../a", "a%2fb", &"x".repeat(2000)] {
            assert!(Segment::new("name", text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_namespace_holds_no_key_of_its_neighbours() {
        let keys = Keys::new("/r/w/".into());
        let range = keys.range(&KeyScope::Namespace(Segment::new("namespace", "a").unwrap()));
        for (key, inside) in [("/r/w/a/x", true), ("/r/w/ab/x", false), ("/r/w/a-b/x", false), ("/r/w/a0/x", false)] {
            assert_eq!(range.contains(key.as_bytes()), inside, "{key}");
        }
    }
}
