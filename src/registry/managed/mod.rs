//! Who owns which field: `metadata.managedFields`, and server-side apply.

mod apply;
mod cap;
mod entries;
mod last_applied;
mod scale;
mod update;
mod version;
mod writer;

pub(super) use scale::{lend_to_scale, take_from_scale};
pub(super) use update::keep_times;
pub(super) use writer::Writer;
