//! Tells whether a kube-apiserver is alive, by one set of leases. A dead one's lease stays, so only renewals count.
//!
//! The leases are read when somebody asks and the last look is old, and in the background while there are any.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::backend::{Error, Revision};

/// kube-apiserver renews every 10 seconds. After so long without a renewal it is dead.
pub const SILENCE: Duration = Duration::from_secs(30);
/// After so long, the other kube-apiservers would delete its lease.
const LEASE_DURATION: Duration = Duration::from_secs(3600);
/// How far its clock may be behind ours. Beyond that it is noticed only at its next renewal.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
/// An older look is repeated in the background, so that a steady writer waits for none.
const REFRESH: Duration = Duration::from_millis(500);
/// An older look is not believed.
const MAX_AGE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(2);
const BRIEF: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Whole,
    /// If the cluster does not answer soon, its last answer counts. For calls that do not otherwise need it.
    Brief,
    /// The same, also if there has been no answer yet.
    Optional,
}

/// What changes when a lease is renewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// By its holder's clock. A rewrite of the lease leaves this as it is.
    At(Timestamp),
    /// Of a lease that has no time, or that we cannot decrypt.
    Write(Revision),
}

/// By the key of the lease. `None` if it was last written by a kube-apiserver that this detector is not for.
pub type Sightings = BTreeMap<Bytes, Option<Renewal>>;
pub type Reader = Box<dyn Fn() -> BoxFuture<'static, Result<Sightings, Error>> + Send + Sync>;
type Look = Shared<BoxFuture<'static, Result<(), Error>>>;

pub struct Detector {
    read: Reader,
    renewals: Mutex<Renewals>,
    /// The look that is under way, and when it began.
    look: Mutex<Option<(Instant, Look)>>,
}

impl Detector {
    pub fn new(read: Reader) -> Arc<Self> {
        let detector = Arc::new(Self { read, renewals: Mutex::default(), look: Mutex::default() });
        tokio::spawn(poll(Arc::downgrade(&detector)));
        detector
    }

    /// The key of a lease that is being renewed.
    pub async fn live_lease(self: &Arc<Self>, patience: Patience) -> Result<Option<String>, Error> {
        let age = self.renewals.lock().looked.map(|looked| looked.elapsed());
        match age {
            Some(age) if age < REFRESH => {}
            Some(age) if age < MAX_AGE => drop(self.look()),
            Some(_) if patience == Patience::Brief => {
                let (began, look) = self.look();
                let _ = timeout_at(began + BRIEF, look).await;
            }
            _ if patience == Patience::Optional => {
                let (began, look) = self.look();
                let _ = timeout_at(began + if age.is_some() { BRIEF } else { MAX_AGE }, look).await;
            }
            _ => self.look().1.await?,
        }
        Ok(self.renewals.lock().live_lease().map(|key| String::from_utf8_lossy(key).into_owned()))
    }

    /// Whether one has been alive within the hour, as of the last look. It may only be restarting.
    pub fn may_return(&self) -> bool {
        let is_recent = |(renewal, until): &(Renewal, Instant)| match renewal {
            Renewal::At(time) => {
                Timestamp::now().duration_since(*time).as_secs() < LEASE_DURATION.as_secs() as i64
                    || Instant::now() < *until
            }
            Renewal::Write(_) => until.elapsed() < LEASE_DURATION,
        };
        self.renewals.lock().leases.values().any(is_recent)
    }

    fn look(self: &Arc<Self>) -> (Instant, Look) {
        let start = || {
            let this = self.clone();
            let task = tokio::spawn(async move {
                let leases = (this.read)().await;
                let outcome =
                    leases.map(|leases| this.renewals.lock().observe(leases, Instant::now(), Timestamp::now()));
                *this.look.lock() = None;
                outcome
            });
            let stopped = |_| Err(Error::Unavailable("the server is stopping".to_owned()));
            (Instant::now(), task.map(move |ended| ended.unwrap_or_else(stopped)).boxed().shared())
        };
        self.look.lock().get_or_insert_with(start).clone()
    }
}

async fn poll(detector: Weak<Detector>) {
    loop {
        sleep(POLL).await;
        let Some(detector) = detector.upgrade() else { return };
        if !detector.renewals.lock().leases.is_empty() {
            drop(detector.look());
        }
    }
}

#[derive(Default)]
struct Renewals {
    looked: Option<Instant>,
    /// Each with its last renewal, and the time until which its holder counts as alive.
    leases: BTreeMap<Bytes, (Renewal, Instant)>,
}

impl Renewals {
    /// As of the last look: time in which we could not see a renewal proves nothing.
    fn live_lease(&self) -> Option<&Bytes> {
        self.leases.iter().find(|(_, (_, until))| Some(*until) > self.looked).map(|(key, _)| key)
    }

    fn observe(&mut self, leases: Sightings, now: Instant, clock: Timestamp) {
        // While etcd was down, a live kube-apiserver could not renew.
        let outage = self.looked.filter(|looked| now.duration_since(*looked) > 3 * POLL);
        let until = |key: &Bytes, renewal| match (self.leases.get(key), renewal) {
            (Some(&(known, until)), _) if known == renewal && outage.is_none_or(|since| until <= since) => until,
            (None, Renewal::At(time)) => {
                let age = Duration::try_from(clock.duration_since(time)).unwrap_or_default();
                now + SILENCE.saturating_sub(age.saturating_sub(CLOCK_SKEW))
            }
            _ => now + SILENCE,
        };
        let next = |(key, renewal): (Bytes, Option<Renewal>)| match renewal {
            Some(renewal) => Some((key.clone(), (renewal, until(&key, renewal)))),
            // Two servers with one host name share a lease, so the earlier holder may still be there.
            None => self.leases.get(&key).filter(|(_, until)| *until > now).map(|&known| (key, known)),
        };
        self.leases = leases.into_iter().filter_map(next).collect();
        self.looked = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: i64 = 1_800_000_000;

    fn renewed(seconds_ago: i64) -> Renewal {
        Renewal::At(Timestamp::from_second(CLOCK - seconds_ago).unwrap())
    }

    /// The last of these seconds at which a look found the holder alive.
    fn last_alive<R: Into<Option<Renewal>>>(
        seconds: impl Iterator<Item = u64>,
        lease: impl Fn(u64) -> R,
    ) -> Option<u64> {
        let (mut renewals, start) = (Renewals::default(), Instant::now());
        let is_alive = |&second: &u64| {
            let clock = Timestamp::from_second(CLOCK + second as i64).unwrap();
            renewals.observe([("key".into(), lease(second).into())].into(), start + Duration::from_secs(second), clock);
            renewals.live_lease().is_some()
        };
        Vec::from_iter(seconds.filter(is_alive)).pop()
    }

    #[test]
    fn a_lease_that_is_not_renewed_dies() {
        let written = Renewal::Write(Revision(5));
        for (lease, expected) in [
            (renewed(0), Some(29)),
            (renewed(-9999), Some(29)),
            (renewed(50), Some(9)),
            (renewed(60), None),
            (written, Some(29)),
        ] {
            assert_eq!(last_alive(0..100, |_| lease), expected);
        }
    }

    #[test]
    fn a_renewal_counts_whatever_the_clocks_say() {
        assert_eq!(last_alive(0..100, |second| renewed(9999 - second.min(40) as i64 / 10)), Some(69));
        assert_eq!(last_alive(0..100, |second| Renewal::Write(Revision(second.min(40) as i64 / 10))), Some(69));
    }

    #[test]
    fn a_holder_whose_lease_is_taken_over_dies_in_its_own_time() {
        assert_eq!(last_alive(0..100, |second| (second < 5).then(|| renewed(0))), Some(29));
        assert_eq!(last_alive(0..100, |_| None), None);
    }

    #[test]
    fn an_outage_neither_kills_nor_revives_a_holder() {
        assert_eq!(last_alive((0..10).chain(100..200), |_| renewed(0)), Some(129));
        assert_eq!(last_alive((0..50).chain(100..200), |_| renewed(0)), Some(29));
    }
}
