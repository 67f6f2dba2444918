//! The pools of health and reflection calls.

use std::sync::Arc;

use crate::budget::Pool;

/// Not counted with the others, so that no caller can shut out a probe.
const CALLS_OF_A_CONNECTION: usize = 4;

pub(super) fn pool(size: usize) -> Arc<Pool> {
    Pool::new("too many health and reflection calls are open", "publicCalls", size)
}

/// The calls that one connection may always have open.
pub struct OwnCalls(pub(super) Arc<Pool>);

impl Default for OwnCalls {
    fn default() -> Self {
        Self(pool(CALLS_OF_A_CONNECTION))
    }
}
