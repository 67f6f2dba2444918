//! A backup of a whole installation: what each keyspace served at one instant, laid out as if one cluster had it all.
//! See docs/internals/placement.md.

mod instant;
mod layout;
mod restore;
mod save;
mod saved;

pub use restore::{Restored, Restoring};
pub use save::InstallationBackup;
pub use saved::{Saved, check_prefix};
