//! What kube-apiserver's own code does for a built-in kind: defaults, what a write sets or keeps, and validation.

mod defaults;
mod events;
mod pods;
mod prepare;
mod secrets;
mod services;
mod tree;
mod validation;

pub(super) use defaults::apply as apply_defaults;
pub(super) use prepare::prepare;
pub(super) use validation::{name_rule, validate};
