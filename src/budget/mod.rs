//! The memory budget, and the pools from which callers take their shares of it. Nobody waits for room in a pool.

mod machine;
mod memory;
mod pool;

pub use machine::{available, default_budget};
pub use memory::{Memory, Sizes, WATCH_BYTES};
pub use pool::{Full, Pool, Share};
