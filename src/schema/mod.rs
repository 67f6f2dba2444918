//! What a schema does to an object: pruning, defaulting, validation, and the ownership of fields. No I/O.

pub mod cel;
mod compile;
mod constraints;
mod defaults;
pub mod fields;
pub mod formats;
pub mod jsonpath;
mod loss;
mod model;
mod path;
pub mod pattern;
mod prune;
#[cfg(test)]
mod tests;
mod validate;

pub use compile::{KEYWORDS, UNSUPPORTED_KEYWORDS};
pub use loss::first_loss;
pub use model::{Additional, ListType, Properties, Schema, Type};
pub use validate::Part;
