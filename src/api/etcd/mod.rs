//! The part of etcd's v3 API that kube-apiserver uses. It deals in keys and bytes, and never decodes a value.
//!
//! Each resource has revisions of its own, and a replica keeps nothing that another would need.

mod compaction;
mod errors;
mod grpc;
mod leases;
mod methods;
mod other_prefixes;
mod place;
mod ranges;
mod router;
mod service;
mod status;
mod watch_frames;
mod watch_stream;
mod watcher;
mod wire;
mod writes;

pub use methods::API;
pub use service::stack;
