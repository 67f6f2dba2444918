//! Finds where a keyspace is, and never guesses: a cluster that is needed and silent makes a call unavailable, and
//! records that disagree block the keyspace.
//!
//! The fences are the truth, and the placement table in the default cluster says where to start.

mod conflicts;
mod decide;
mod import;
mod inventory;
mod overlap;
mod resolve;
mod resolver;
mod search;
mod settle;
mod trace;

pub use import::{accept_table, import};
pub use inventory::Inventory;
pub use overlap::{obstacle, overlap};
pub use resolve::{find, place};
pub use resolver::{Placements, Resolver, Shared};
pub use search::{Found, Unplaced, mark_clusters};
pub use settle::{Settlement, abandon, settle, start_afresh};
pub use trace::open_next;
