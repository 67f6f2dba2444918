//! The storage half of a Kubernetes API server, as a gRPC service.

mod backend;
mod catalog;
mod config;
mod object;
mod routing;
