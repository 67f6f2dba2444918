//! The storage half of a Kubernetes API server, as a gRPC service.
//!
//! The library offers two things: [`Server`], to run one in process, and [`api`], to call one.

mod backend;
mod catalog;
mod cli;
mod codec;
mod config;
mod control;
mod grpc;
mod object;
mod registry;
mod routing;
mod schema;
mod store;

#[doc(hidden)]
pub use cli::main;
pub use cli::{Error, Server};
pub use grpc::api;
