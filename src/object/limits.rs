//! How much a caller may ask of the server, and how a refusal is worded.

use std::fmt::Display;
use std::time::Duration;

use super::{Reason, Status, json};

/// The `limits` of the ServerConfiguration. They hold from start to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub object_bytes: usize,
    pub request_bytes: usize,
    pub nesting_depth: usize,
    pub patch_operations: usize,
    pub selector_bytes: usize,
    pub unpaged_list_bytes: usize,
    pub requests_per_cluster: usize,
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
    pub update_stream_idle_timeout: Duration,
    pub request_body_timeout: Duration,
}

impl Limits {
    /// The most that `object_bytes` can be, and that etcd advises for a request.
    pub const LARGEST_OBJECT: usize = 10 << 20;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // etcd takes 1.5 MiB. The rest is room for the key and for the marks of deletion.
            object_bytes: (1536 - 8) << 10,
            request_bytes: 4 << 20,
            nesting_depth: json::MAX_DEPTH,
            patch_operations: 10_000,
            selector_bytes: 256 << 10,
            unpaged_list_bytes: 256 << 20,
            requests_per_cluster: 4096,
            watchers_per_cluster: 100_000,
            list_streams_per_cluster: 1024,
            updates_per_object: 1024,
            idle_update_streams: 4096,
            catalog_watchers: 1024,
            public_calls: 512,
            // A client queues silently behind this one, so the others must come first.
            streams_per_connection: 250_000,
            list_buffer_bytes: 1 << 30,
            request_buffer_bytes: 256 << 20,
            update_buffer_bytes: 256 << 20,
            update_stream_idle_timeout: Duration::from_secs(120),
            request_body_timeout: Duration::from_secs(60),
        }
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
