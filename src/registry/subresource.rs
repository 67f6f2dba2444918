//! The ways into an object: whole, or through a subresource. Each is a small strategy for the one update loop.

use std::borrow::Cow;

use super::change::Expected;
use super::{Endpoint, scale};
use crate::catalog::ScalePaths;
use crate::object::json::{self, Map};
use crate::object::{Status, meta};

#[derive(Clone, Copy)]
pub(super) enum Facet<'a> {
    Main,
    Status,
    Scale(&'a ScalePaths),
}

impl Endpoint {
    pub(super) fn facet(&self, subresource: &str, name: &str) -> Result<Facet<'_>, Status> {
        let version = self.form.version();
        match (subresource, &version.scale) {
            ("", _) => Ok(Facet::Main),
            ("status", _) if version.has_status => Ok(Facet::Status),
            ("scale", Some(paths)) => Ok(Facet::Scale(paths)),
            _ => Err(self.not_found(name).with(|it| {
                it.message = format!("{} has no subresource {subresource:?} in {}", self.resource().name, version.name);
            })),
        }
    }

    pub(super) fn expected(&self, facet: Facet<'_>) -> Expected<'_> {
        match facet {
            Facet::Main | Facet::Status => {
                Expected { api_version: self.form.api_version(), kind: &self.resource().kind }
            }
            Facet::Scale(_) => scale::TYPE,
        }
    }
}

impl Facet<'_> {
    /// The document that a change is made to.
    pub fn project<'o>(self, object: &'o Map) -> Result<Cow<'o, Map>, Status> {
        match self {
            Self::Main | Self::Status => Ok(Cow::Borrowed(object)),
            Self::Scale(paths) => scale::to_change(object, paths).map(Cow::Owned),
        }
    }

    /// The object that a changed document stands for: `old`, with what this facet may change.
    pub fn merge(self, old: &Map, mut changed: Map, has_status: bool) -> Result<Map, Status> {
        match self {
            Self::Main => {
                if has_status {
                    json::copy_member(&mut changed, old, "status");
                }
                json::copy_member(meta::of_mut(&mut changed), meta::of(old), "generation");
                Ok(changed)
            }
            Self::Status => {
                let mut new = old.clone();
                // The kind too, so that validation refuses an object of another.
                for name in ["status", "kind"] {
                    json::copy_member(&mut new, &changed, name);
                }
                Ok(new)
            }
            Self::Scale(paths) => scale::merge(old, &changed, paths),
        }
    }

    /// Whether a replacement has to say which version it replaces.
    pub fn needs_version(self) -> bool {
        !matches!(self, Self::Scale(_))
    }
}
