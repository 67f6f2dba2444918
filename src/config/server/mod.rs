//! The handler of `server.stowage.dev`: how the server runs, and who may do what. Only local files can say either.

mod configuration;
mod documents;
mod identities;
mod limits;
mod listeners;
mod operations;
mod policies;
mod policy;
mod policy_lint;
mod verbs;

pub use configuration::ServerConfiguration;
pub(super) use documents::{DeclaredServer, HANDLER, read};
pub use identities::Identity;
pub(super) use limits::FOLLOWING_THE_BUDGET;
pub use listeners::{DEFAULT_ADDRESS, Exposure, ListenAddress, ListenerApi, ListenerSettings, ProxyKind, TlsFiles};
pub use operations::{LogFormat, Shutdown, Tracing};
pub use policy::{Permission, Policy};
pub use verbs::{Reach, Verb};
