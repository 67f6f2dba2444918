//! How much a caller may ask of the server, and how a refusal is worded.

use std::fmt::Display;
use std::time::Duration;

use super::{Reason, Status, json};
use crate::budget::{Full, Memory, Sizes, WATCH_BYTES};

const MIB: usize = 1 << 20;

/// The `limits` of the ServerConfiguration. They hold from start to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub memory_budget: usize,
    pub watch_cache_bytes: usize,
    pub object_bytes: usize,
    pub request_bytes: usize,
    pub nesting_depth: usize,
    pub patch_operations: usize,
    pub selector_bytes: usize,
    pub unpaged_list_bytes: usize,
    pub requests_per_cluster: usize,
    pub write_bytes_per_cluster: usize,
    pub watchers_per_cluster: usize,
    pub list_streams_per_cluster: usize,
    pub updates_per_object: usize,
    pub idle_update_streams: usize,
    pub catalog_watchers: usize,
    pub public_calls: usize,
    pub streams_per_connection: usize,
    pub list_buffer_bytes: usize,
    pub request_buffer_bytes: usize,
    pub update_buffer_bytes: usize,
    pub watch_buffer_bytes: usize,
    pub update_stream_idle_timeout: Duration,
    pub request_body_timeout: Duration,
    pub stalled_reader_timeout: Duration,
}

impl Limits {
    /// The most that `object_bytes` can be, and that etcd advises for a request.
    pub const LARGEST_OBJECT: usize = 10 << 20;
    /// Under a smaller one, an object of the default size has no room.
    pub const SMALLEST_BUDGET: usize = 96 * MIB;

    /// The defaults under a budget. The watch caches get their usual part of it unless `cache` says otherwise.
    pub fn within(memory_budget: usize, cache: Option<usize>) -> Self {
        // What one large write needs does not fall with the budget, so under a small one the caches give way.
        let usual_cache = in_mebibytes(memory_budget.saturating_sub(128 * MIB) / 10 * 3).max(8 * MIB);
        let watch_cache_bytes = cache.unwrap_or(usual_cache);
        let calls = bytes_for_calls(memory_budget, watch_cache_bytes);
        let (quarter, lists) = (in_mebibytes(calls / 4), in_mebibytes(calls / 3));
        Self {
            memory_budget,
            watch_cache_bytes,
            // etcd takes 1.5 MiB. The rest is room for the key and for the marks of deletion.
            object_bytes: (1536 - 8) << 10,
            request_bytes: 4 << 20,
            nesting_depth: json::MAX_DEPTH,
            patch_operations: 10_000,
            selector_bytes: 256 << 10,
            unpaged_list_bytes: lists.min(256 * MIB),
            requests_per_cluster: 4096,
            write_bytes_per_cluster: 128 * MIB,
            watchers_per_cluster: (calls / 2 / WATCH_BYTES).min(100_000),
            list_streams_per_cluster: 1024,
            updates_per_object: 1024,
            idle_update_streams: 4096,
            catalog_watchers: 1024,
            public_calls: 512,
            // A client queues silently behind this one, so the others must come first.
            streams_per_connection: 250_000,
            list_buffer_bytes: lists,
            request_buffer_bytes: quarter,
            update_buffer_bytes: quarter,
            watch_buffer_bytes: quarter,
            update_stream_idle_timeout: Duration::from_secs(120),
            request_body_timeout: Duration::from_secs(60),
            stalled_reader_timeout: Duration::from_secs(60),
        }
    }

    /// Whether the watch caches may take so much that the budget cannot be kept.
    pub fn is_overcommitted(&self) -> bool {
        let Self { memory_budget, watch_cache_bytes, .. } = *self;
        (own_bytes(memory_budget) + bytes_for_calls(memory_budget, watch_cache_bytes)).saturating_add(watch_cache_bytes)
            > memory_budget
    }

    pub fn memory(&self) -> Memory {
        Memory::new(Sizes {
            budget: self.memory_budget,
            calls: bytes_for_calls(self.memory_budget, self.watch_cache_bytes),
            requests: self.request_buffer_bytes,
            lists: self.list_buffer_bytes,
            updates: self.update_buffer_bytes,
            watches: self.watch_buffer_bytes,
        })
    }
}

/// For what is not counted: the program, the catalog, reads on their way in, and what the allocator keeps.
fn own_bytes(budget: usize) -> usize {
    32 * MIB + budget / 8
}

fn bytes_for_calls(budget: usize, cache: usize) -> usize {
    budget.saturating_sub(own_bytes(budget)).saturating_sub(cache).max(budget / 4)
}

fn in_mebibytes(bytes: usize) -> usize {
    bytes / MIB * MIB
}

impl From<Full> for Status {
    fn from(full: Full) -> Self {
        Self::busy(full.complaint, full.setting, full.limit)
    }
}

impl Status {
    /// The same request would be refused again, so `advice` says what to do instead.
    pub fn past_limit(what: impl Display, setting: &str, limit: usize, advice: &str) -> Self {
        Self::too_large(format_args!("{what}; the limit is {limit} (limits.{setting}): {advice}"))
    }

    /// Nothing was written, and the same request may pass later.
    pub fn busy(what: impl Display, setting: &str, limit: usize) -> Self {
        let message = format!("{what}; the limit is {limit} (limits.{setting}): try again shortly");
        Self::new(Reason::TooManyRequests, message).with(|it| it.retry_after_seconds = Some(1))
    }

    /// The caller kept the server waiting. Nothing was written.
    pub fn tardy(what: &str, setting: &str, limit: Duration) -> Self {
        let message = format!("{what} within {limit:?} (limits.{setting}); nothing was written, so try again");
        Self::new(Reason::Timeout, message).with(|it| it.retry_after_seconds = Some(1))
    }
}
