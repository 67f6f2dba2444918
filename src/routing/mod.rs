//! A pure function from a group-resource to its route, with the source of each setting. No I/O.

mod encryption;
mod route;
mod rules;
mod target;
#[cfg(test)]
mod tests;

pub use crate::backend::{Cluster, ClusterKind, Login, PostgresSettings, PostgresUrl, Tls};
pub use encryption::Encryption;
pub use route::{Route, Setting, UnknownResource};
pub use rules::{Defaults, DisabledStorage, Override, Rules};
pub use target::Target;
