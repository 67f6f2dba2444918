//! The rules of `x-kubernetes-validations`. A rule that cannot be enforced is refused at load. See docs/reference/cel.md.

mod bind;
mod budget;
mod compile;
mod eval;
mod field_path;
mod lexer;
mod library;
mod parser;
mod program;
mod rule;
mod shape;
#[cfg(test)]
mod tests;
mod types;
mod value;
mod walk;

pub use rule::Rules;
pub use walk::validate;
