//! The vocabulary that every other module shares. No I/O.

pub mod cbor;
pub mod json;
mod limits;
pub mod meta;
pub mod name;
pub mod patch;
pub mod quantity;
pub mod selector;
mod shared;
pub mod status;
mod version;
pub mod yaml;

pub use limits::Limits;
pub use name::{CRDS, GroupResource};
pub use selector::Selector;
pub use shared::{Object, content_of};
pub use status::{Cause, CauseReason, Reason, Status};
pub use version::{Freshness, ResourceVersion};
