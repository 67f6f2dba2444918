//! The services of `stowage.v1`: protobuf types to domain types and back.

mod admin;
mod catalog;
mod clusters;
mod delete_options;
mod discovery;
mod discovery_documents;
mod documents;
mod encoded;
mod inline;
mod lists;
pub mod mappings;
mod methods;
mod moves;
mod options;
mod past;
mod placements;
pub mod proto;
mod registrations;
mod services;
mod storage;
mod streamed;
mod updates;
mod watches;
pub mod wire;

pub use catalog::explain;
pub use discovery_documents::version;
pub use methods::API;
pub use services::services;
