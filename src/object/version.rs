//! Resource versions, and how fresh a read must be.

use std::fmt;

use super::Status;
use super::status::excerpt;

/// Orders the changes of one resource. Only the store knows how it relates to a backend's revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceVersion(pub u64);

impl ResourceVersion {
    /// `None` for the empty text and for zero, which name no version.
    pub fn parse(text: &str) -> Result<Option<Self>, Status> {
        match text.parse() {
            _ if text.is_empty() => Ok(None),
            Ok(number) if !text.starts_with('+') => Ok((number != 0).then_some(Self(number))),
            _ => Err(Status::bad_request(format_args!(
                "invalid resource version {:?}: pass on one that a read or a write returned",
                excerpt(text, 40)
            ))),
        }
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Latest,
    Any,
    NotOlderThan(ResourceVersion),
    Exactly(ResourceVersion),
}

impl Freshness {
    /// What a `resource_version` means where nothing asks for an exact match.
    pub fn at_least(text: &str) -> Result<Self, Status> {
        Ok(match ResourceVersion::parse(text)? {
            Some(version) => Self::NotOlderThan(version),
            None if text.is_empty() => Self::Latest,
            None => Self::Any,
        })
    }
}
