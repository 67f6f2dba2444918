//! Documents and flags to a validated snapshot. Loading goes on after an error, so that all are reported at once.

mod claims;
mod config_maps;
mod conversions;
mod crds;
mod diagnostic;
mod document;
mod encryption;
mod encryption_names;
pub mod files;
mod flags;
mod from_cluster;
mod handler;
mod handlers;
mod inputs;
mod kubeadm;
mod load;
mod mappings;
pub mod server;
mod skipped;
mod snapshot;
mod split;
mod storage;
mod stored;
#[cfg(test)]
mod tests;
mod view;

pub use claims::Claims;
pub use config_maps::{CONFIG_MAPS, FromCluster};
pub use crds::read_crds_again;
pub use diagnostic::{Diagnostic, Diagnostics};
pub use flags::{Flag, Flags};
pub use inputs::{DEFAULT_DATA_DIR, Inputs, MemoryFlags, files_of};
pub use load::{load, load_with};
pub use snapshot::Snapshot;
pub use storage::values::{Endpoint, Scheme};
pub use view::{ViewOptions, defaults, view};
