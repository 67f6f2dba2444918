//! The storage half of a Kubernetes API server, as a gRPC service.
//!
//! The library offers two things: [`Server`], to run one in process, and [`api`], to call one.

// A fuzz build exports nothing but its targets, so that the server is not compiled into them.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[cfg(fuzzing)]
mod api;
#[cfg(not(fuzzing))]
pub mod api;
mod backend;
mod budget;
mod catalog;
mod cli;
mod codec;
mod config;
mod control;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod keyspace;
mod log_queue;
mod net;
mod object;
mod offload;
mod registry;
mod routing;
mod schema;
mod server;
mod store;
mod text;

#[doc(hidden)]
#[cfg(not(fuzzing))]
pub use cli::main;
#[cfg(not(fuzzing))]
pub use cli::{Error, Server};
