//! What any gRPC API needs: listeners, TLS, and the layers that every call passes.

pub mod access;
mod authority;
mod body_timeout;
mod call;
mod connections;
pub mod deadline;
pub mod errors;
pub mod frames;
mod gzip;
pub mod limits;
mod listen;
mod methods;
mod observe;
mod paced;
mod pages;
mod preface;
mod public;
mod public_calls;
mod requests;
mod responses;
mod stack;
mod stalls;
pub mod target;
mod tls;

pub use crate::config::server::ListenAddress;
pub use call::Call;
pub use listen::{Layered, Listener, Stack};
pub use methods::{Api, Method};
pub use observe::{Requests, Telemetry, probes};
pub use stack::{Services, layered, layers, routed};
pub use stalls::is_in_call;
