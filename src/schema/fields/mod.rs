//! Objects as sets of fields: what a manager can own, what a change touches, and how an applied object merges.

mod check;
mod compare;
mod merge;
mod path;
mod set;
mod shape;
#[cfg(test)]
mod tests;
mod walk;

pub use check::Duplicates;
pub use compare::{Difference, same_members};
pub use set::FieldSet;
pub use shape::Shape;
