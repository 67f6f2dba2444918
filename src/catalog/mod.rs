//! Which resources exist.

pub mod crd;
pub mod fields;
mod index;
mod media_type;
mod priority;
mod resource;
#[cfg(test)]
mod tests;

pub use index::Catalog;
pub use media_type::MediaType;
pub use resource::{Resource, ScalePaths, Scope, Version};
