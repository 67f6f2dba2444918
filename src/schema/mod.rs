//! What a schema does to an object: pruning, defaulting, validation, and the ownership of fields. No I/O.

pub mod cel;
pub mod formats;
pub mod jsonpath;
mod model;
pub mod pattern;

pub use model::{Additional, ListType, Schema, Type};
