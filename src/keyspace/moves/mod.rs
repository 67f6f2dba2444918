//! Closes the gap between where a keyspace is and where the configuration wants it, while it is in use.

mod checks;
mod cleanup;
mod copy;
mod dirty_keys;
mod empty;
mod lease;
mod mover;
mod progress;
mod room;
mod run;
mod switch;
mod transcoder;

pub use checks::Consent;
pub use empty::{follow, vacate};
pub use lease::MoverLease;
pub use mover::{MoveRequest, MoveStep, Report, Reports, Transcoders};
pub use run::start;
pub use transcoder::{Carried, Transcoder};
