//! The vocabulary that every other module shares. No I/O.

pub mod json;
pub mod name;
pub mod yaml;

pub use name::GroupResource;
