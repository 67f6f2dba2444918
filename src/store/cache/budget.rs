//! The memory that all the caches of a process may hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// One cache's share. Dropping it gives it back.
pub(super) struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    /// The bytes in use, and the limit.
    pub fn usage(&self) -> (usize, usize) {
        (self.used.load(Relaxed), self.limit)
    }
}

impl Share {
    pub fn of(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    /// False if there is no room. To shrink always succeeds.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let Budget { limit, used } = &*self.budget;
        let total = |used: usize| Some((used - self.bytes).saturating_add(bytes)).filter(|total| total <= limit);
        let fits = used.fetch_update(Relaxed, Relaxed, total).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}
