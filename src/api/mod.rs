//! The messages and clients of `proto/stowage/v1`.
//!
//! Later releases add fields, so build a message with `..Default::default()`.

pub(crate) mod etcd;
pub(crate) mod objects;
pub(crate) mod rest;

pub use objects::proto::*;
