//! Whether this process would have seen every commit up to a crash, and so can tell that from a restored snapshot.

use std::time::{Duration, SystemTime};

/// Tries are further apart if this process has been paused, or if the database may have gone on behind a silent network.
const LONGEST_GAP: Duration = Duration::from_millis(2500);
/// Connections can also be refused while others are served.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

/// By the wall clock, which goes on while a machine is suspended.
#[derive(Clone, Copy, Default)]
pub struct Contact {
    /// When the database last answered, and when it was last tried. `None` after a gap.
    unbroken: Option<(SystemTime, SystemTime)>,
}

impl Contact {
    /// It counts from the question, since the answer may have lain in the socket throughout a pause.
    pub fn answered(&mut self, asked: SystemTime) {
        self.unbroken = Some((asked, asked));
    }

    pub fn tried(&mut self, now: SystemTime) {
        self.unbroken = self.unbroken.filter(|_| self.is_unbroken(now)).map(|(answered, _)| (answered, now));
    }

    pub fn is_unbroken(&self, now: SystemTime) -> bool {
        let is_within = |then, most| now.duration_since(then).is_ok_and(|since| since <= most);
        self.unbroken
            .is_some_and(|(answered, tried)| is_within(answered, LONGEST_OUTAGE) && is_within(tried, LONGEST_GAP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_or_a_long_outage_breaks_it_until_the_next_answer() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut contact = Contact::default();
        contact.answered(at(0));
        for second in 1..40 {
            contact.tried(at(second));
            assert_eq!(contact.is_unbroken(at(second)), second <= 30);
        }
        contact.answered(at(40));
        assert!(contact.is_unbroken(at(42)) && !contact.is_unbroken(at(43)));
        contact.tried(at(43));
        assert!(!contact.is_unbroken(at(43)));
    }
}
