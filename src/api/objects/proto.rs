//! The code that is generated from `proto/stowage/v1`, and the few messages that are written by hand.

pub use super::wire::{Document, Text};
pub use crate::server::errors::ApiStatus;

pub mod document {
    pub use crate::api::objects::wire::Body;
}

include!(concat!(env!("OUT_DIR"), "/stowage.v1.rs"));
