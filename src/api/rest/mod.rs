//! Kubernetes' HTTP API. Each request becomes one call of `stowage.v1`, which passes the layers like any other.
//!
//! ```text
//! calls ──▶ the layers ──▶ the services ──▶ answers ──▶ the layers ──▶ responses
//! ```
//!
//! So nothing here decides what a verb means or who may use it.

mod answers;
mod body;
mod browsers;
mod calls;
mod lists;
mod media;
mod messages;
mod query;
mod responses;
mod service;
mod url;

pub use service::stack;
