//! Which resources exist.

mod resource;

pub use resource::{Resource, ScalePaths, Scope, Version};
