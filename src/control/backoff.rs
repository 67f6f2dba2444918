//! The pauses between a follower's tries.

use std::time::Duration;

use crate::object::{Reason, Status};

/// A failure is logged when it is new.
pub struct Backoff {
    what: String,
    last: Option<String>,
}

impl Backoff {
    const PAUSE: Duration = Duration::from_millis(500);

    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), last: None }
    }

    pub fn reset(&mut self) {
        self.last = None;
    }

    pub async fn after(&mut self, error: &Status) {
        let earlier = self.last.replace(error.to_string());
        if earlier != self.last && error.reason != Reason::Expired && !error.unknown_resource {
            tracing::warn!("cannot follow {}: {error}", self.what);
        }
        tokio::time::sleep(if earlier.is_some() { Self::PAUSE } else { Self::PAUSE / 10 }).await;
    }
}
