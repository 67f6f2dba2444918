//! The messages and clients of `proto/stowage/v1`.
//!
//! Later releases add fields, so build a message with `..Default::default()`.

pub use super::wire::{Document, Text};

pub mod document {
    pub use crate::grpc::wire::Body;
}

include!(concat!(env!("OUT_DIR"), "/stowage.v1.rs"));
