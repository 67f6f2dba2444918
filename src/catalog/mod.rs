//! Which resources exist.

pub mod crd;
pub mod fields;
mod index;
mod media_type;
mod priority;
mod resource;

pub use index::Catalog;
pub use media_type::MediaType;
pub use resource::{Resource, ScalePaths, Scope, Version};
