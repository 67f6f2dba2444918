//! `--standalone`: the clean-up that kube-controller-manager would do.
//!
//! Every replica does all of it. Each step is decided on a consistent read, bound to what it went by, and safe to
//! repeat. What is left to do stands in the objects themselves, so a replica may die at any point.

mod admission;
mod collector;
mod contents;
mod feeds;
mod graph;
mod node;
mod objects;
mod owners;
mod queue;

pub use admission::Admission;
pub use collector::Collector;
