//! The pools of bytes that all listeners share. Each has a limit of its own, and all draw on one whole.

use std::sync::Arc;

use super::pool::{Full, Part, Pool};

/// What an open watch takes beside its selectors: its stream, its task and its place among the watchers.
pub const WATCH_BYTES: usize = 12 << 10;
/// Of each request and each waiting update stream, so that large ones cannot crowd out the usual ones.
const FREE_BYTES: usize = 64 << 10;
const OWN_CONNECTION_BYTES: usize = 2 << 20;
const BUDGET: &str = "memoryBudget";

/// In bytes.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub budget: usize,
    /// What is left of the budget beside the watch caches and the process itself.
    pub calls: usize,
    pub requests: usize,
    pub lists: usize,
    pub updates: usize,
    pub watches: usize,
}

pub struct Memory {
    pub budget: usize,
    whole: Arc<Pool>,
    /// Requests until they are answered, with the trees of writes.
    pub requests: Arc<Pool>,
    pub lists: Arc<Pool>,
    /// Update streams that wait for their callers.
    pub updates: Arc<Pool>,
    /// Changes that watches have yet to send.
    pub watches: Arc<Pool>,
    /// Connections and open watches, which last as long as their callers like.
    pub standing: Arc<Pool>,
    /// Messages that their callers have yet to read.
    pub responses: Arc<Pool>,
    /// What the backends keep for as long as the server runs.
    pub backends: Arc<Pool>,
    /// What only the whole limits.
    pub other: Arc<Pool>,
    /// Held by the one write that may go past `requests`.
    pub overdraft: Arc<Pool>,
}

impl Memory {
    pub fn new(sizes: Sizes) -> Self {
        let Sizes { budget, calls, .. } = sizes;
        let full = |complaint: &str, setting, limit| Full { complaint: complaint.into(), setting, limit };
        let short = full("the server's memory is taken by other calls", BUDGET, budget);
        let whole = Pool::with(short.clone(), calls, None);
        let part = |full, size, free, copies| Pool::with(full, size, Some(Part { whole: whole.clone(), free, copies }));
        let buffer = |complaint, setting, size, free, copies| part(full(complaint, setting, size), size, free, copies);
        let requests = "the requests that have yet to be answered hold too many bytes";
        let lists = "the lists that are being built or sent hold too many bytes, which pages or StreamList would not";
        let updates = "the update streams that are waiting for their callers hold too many bytes";
        let watches = "the changes that watches have yet to send hold too many bytes";
        Self {
            budget,
            // A message is copied as it is decoded, a write has its tree twice, and a list is encoded.
            requests: buffer(requests, "requestBufferBytes", sizes.requests, FREE_BYTES, 2),
            lists: buffer(lists, "listBufferBytes", sizes.lists, 0, 2),
            updates: buffer(updates, "updateBufferBytes", sizes.updates, FREE_BYTES, 1),
            watches: buffer(watches, "watchBufferBytes", sizes.watches, 0, 1),
            standing: part(full("too many connections and watches are open", BUDGET, budget), calls / 2, 0, 1),
            responses: part(full("too many responses have yet to be read", BUDGET, budget), calls / 4, 0, 1),
            backends: part(short.clone(), usize::MAX, 0, 1),
            other: part(short, usize::MAX, 0, 1),
            overdraft: Pool::new("", BUDGET, 1),
            whole,
        }
    }

    /// What all calls may hold together.
    pub fn for_calls(&self) -> usize {
        self.whole.size()
    }

    /// The most that one call is sure to get once the others have gone.
    pub fn for_one_call(&self) -> usize {
        let room = self.whole.size_for_large().saturating_sub(self.backends.used() + OWN_CONNECTION_BYTES);
        room.min(self.whole.size() / 4 * 3)
    }

    /// Whether callers are being refused, or soon will be.
    pub fn is_short(&self) -> bool {
        let is_past = |pool: &Pool, quarters| pool.used() > pool.size() / 4 * quarters;
        self.has_many_responses() || [&self.whole, &self.lists, &self.watches].iter().any(|pool| is_past(pool, 3))
    }

    /// Whether streams that can wait should.
    pub fn has_many_responses(&self) -> bool {
        self.responses.used() > self.responses.size() / 2
    }

    /// By the names that the metrics give them.
    pub fn pools(&self) -> [(&'static str, &Pool); 7] {
        [
            ("calls", &self.whole),
            ("requests", &self.requests),
            ("lists", &self.lists),
            ("updates", &self.updates),
            ("watches", &self.watches),
            ("connections", &self.standing),
            ("responses", &self.responses),
        ]
    }
}

/// Without a limit, for what serves no callers.
impl Default for Memory {
    fn default() -> Self {
        let all = usize::MAX;
        Self::new(Sizes { budget: all, calls: all, requests: all, lists: all, updates: all, watches: all })
    }
}
