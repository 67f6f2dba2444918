//! Decides how long a write waits for others to share its commit.
//!
//! A commit takes much the same CPU time for one write as for eight. So while a few writers overlap, the first waits as
//! long as a commit takes, which costs no throughput. A lone writer never waits, and nor do many, who queue up anyway.

use std::time::Duration;

const MAX_DELAY: Duration = Duration::from_millis(2);
/// A commit of so many writes gains little from more.
const MANY: usize = 16;
/// Writers count as overlapping for so many commits after one that they shared.
const MEMORY: u32 = 4;
/// They no longer do after so long without a write.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct GroupCommit {
    commits_left: u32,
    last_took: Duration,
}

impl GroupCommit {
    /// `idle` is how long the writer has waited for this write.
    pub fn delay(&mut self, idle: Duration) -> Duration {
        if idle > PAUSE {
            self.commits_left = 0;
        }
        if self.commits_left > 0 { self.last_took.min(MAX_DELAY) } else { Duration::ZERO }
    }

    pub fn note(&mut self, writes: usize, took: Duration) {
        self.commits_left = match writes {
            0 => return,
            1 => self.commits_left.saturating_sub(1),
            2..MANY => MEMORY,
            MANY.. => 0,
        };
        self.last_took = took;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_writers_that_overlap_wait_and_never_long() {
        let (brief, long) = (Duration::from_micros(300), Duration::from_secs(1));
        for (commits, took, expected) in [
            (&[1, 1, 1][..], brief, Duration::ZERO),
            (&[2, 1, 0, 1], brief, brief),
            (&[2], long, MAX_DELAY),
            (&[8, 1, 1, 1, 1], brief, Duration::ZERO),
            (&[2, 64], brief, Duration::ZERO),
        ] {
            let mut group = GroupCommit::default();
            commits.iter().for_each(|&writes| group.note(writes, took));
            assert_eq!(group.delay(brief), expected, "after commits of {commits:?}");
            assert_eq!([long, brief].map(|idle| group.delay(idle)), [Duration::ZERO; 2], "after a pause");
        }
    }
}
