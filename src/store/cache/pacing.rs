//! When the changes that a cache has taken in are released to its watchers.
//!
//! To wake a watcher and write to its socket costs far more than another event in the same message. So while changes come
//! faster than many watchers can be woken, they are gathered. A change that comes alone goes out at once.

use std::time::Duration;

use tokio::time::Instant;

/// Less than waking a watcher takes, so a writer that waits for all to have its last change is never held up.
const PAUSE_AFTER_ONE: Duration = Duration::from_micros(3);
const PAUSE_AFTER_SEVERAL: Duration = Duration::from_micros(50);
/// The resolution of the timers.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// More would not fit one message.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Pacing {
    not_before: Option<Instant>,
    changes: usize,
    bytes: usize,
}

impl Pacing {
    pub fn gather(&mut self, changes: usize, bytes: usize) {
        (self.changes, self.bytes) = (self.changes + changes, self.bytes + bytes);
    }

    /// Until when what has been gathered is held back, if it is.
    pub fn holds_until(&self) -> Option<Instant> {
        self.not_before.filter(|time| self.changes > 0 && self.bytes < BATCH_BYTES && *time > Instant::now())
    }

    pub fn note_release(&mut self, woken: usize) {
        if woken > 0 {
            let each = if self.changes > 1 { PAUSE_AFTER_SEVERAL } else { PAUSE_AFTER_ONE };
            let pause = each.saturating_mul(woken.try_into().unwrap_or(u32::MAX)).min(LONGEST_PAUSE);
            self.not_before = (pause >= SHORTEST_PAUSE).then(|| Instant::now() + pause);
        }
        (self.changes, self.bytes) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_frequent_changes_for_many_watchers_are_gathered() {
        for (watchers, interval_ms, expected) in [(1000, 1, 5..=7), (1000, 10, 200..=200), (10, 1, 200..=200)] {
            let (mut pacing, mut releases) = (Pacing::default(), 0);
            for _ in 0..200 {
                pacing.gather(1, 2000);
                if pacing.holds_until().is_none() {
                    pacing.note_release(watchers);
                    releases += 1;
                }
                tokio::time::advance(Duration::from_millis(interval_ms)).await;
            }
            assert!(expected.contains(&releases), "{watchers} watchers, each {interval_ms} ms: {releases}");
        }
    }
}
