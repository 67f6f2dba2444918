//! Which resources exist.

pub mod builtin;
pub mod config_reader;
pub mod conversions;
pub mod crd;
mod digest;
mod index;
mod kept_fields;
pub mod key_prefix;
mod lifecycle;
pub mod mappings;
mod media_type;
pub mod openapi;
mod own_subresources;
mod priority;
mod providers;
mod reading;
mod registration;
mod resource;
mod schemas;
#[cfg(test)]
mod tests;
pub mod unknown_fields;
pub mod verbs;
mod webhook;

pub use index::Catalog;
pub use kept_fields::KeptFields;
pub use media_type::MediaType;
pub use priority::compare as compare_versions;
pub use providers::{Algorithm, Key, KmsSettings, Provider, Providers};
pub use resource::{
    BuiltIn, Column, Lifecycle, OwnSubresource, Registration, Resource, ScalePaths, Scope, SelectorForm, Version,
};
pub use webhook::Webhook;
