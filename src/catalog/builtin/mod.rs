//! The kinds that kube-apiserver has built in.

pub mod messages;
mod resources;

pub use resources::{cohabitation, is_own_group, may_be_own_group, resources, serve_only};
