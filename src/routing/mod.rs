//! A pure function from a group-resource to its route, with the source of each setting. No I/O.

mod cluster;
mod encryption;
mod route;
mod rules;
#[cfg(test)]
mod tests;

pub use cluster::{Cluster, ClusterKind, Login, Tls};
pub use encryption::Encryption;
pub use route::{Route, Setting, UnknownResource};
pub use rules::{Defaults, DisabledStorage, Override, Rules, Target};
