//! Where a resource is, as far as this process knows. That may be out of date, so every call carries a guard.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{ClusterQuota, KubeApiserver};
use crate::backend::{self, Backend, Guard, KeyRange, Page, Read, Revision};
use crate::object::Status;
use crate::routing::Route;

/// Each needs more than the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    Read,
    /// Needs no record, so that it works on a cluster that is full.
    Delete,
    Write,
}

#[async_trait]
pub trait Locator: Send + Sync {
    /// Never waits for a frozen fence. An error must not have `outcome_unknown`.
    async fn locate(&self, intent: Intent) -> Result<Berth, Status>;

    /// Whether the last berth has been given up without a word in its own cluster, so that its guard may still hold.
    fn is_superseded(&self) -> bool {
        false
    }
}

/// A place, and the proof that it is still the right one.
pub struct Berth {
    /// To where the objects are, which need not be where the configuration wants them.
    pub route: Arc<Route>,
    pub backend: Arc<dyn Backend>,
    pub quota: Arc<ClusterQuota>,
    pub offset: i64,
    pub since: Revision,
    pub guard: Guard,
    /// For a resource that has no place yet: a guard in another cluster, which fails once it has one.
    pub unclaimed: Option<(Arc<dyn Backend>, Guard)>,
    pub admits: Intent,
    pub kube_apiserver: Option<Arc<dyn KubeApiserver>>,
}

impl Berth {
    pub(super) async fn read(&self, read: Read) -> Result<Page, backend::Error> {
        let page = self.backend.read(Read { guard: Some(self.guard.clone()), ..read }).await;
        if let Some((backend, guard)) = &self.unclaimed {
            backend.read(Read { guard: Some(guard.clone()), ..nothing(guard) }).await?;
        }
        page
    }

    fn is_at(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.route.cluster.value.kind.clone(), it.route.directory(), it.offset, it.since);
        place(self) == place(other)
    }
}

/// The cheapest read that a user of the guard may make.
fn nothing(guard: &Guard) -> Read {
    Read { limit: Some(0), ..Read::of(KeyRange::single(&guard.key)) }
}

/// The time for which a resource is in one place.
#[derive(Default)]
pub struct Stay(pub CancellationToken);

impl Stay {
    pub fn is_over(&self) -> bool {
        self.0.is_cancelled()
    }
}

pub struct Known {
    pub berth: Berth,
    pub stay: Arc<Stay>,
}

pub struct Seat {
    locator: Box<dyn Locator>,
    known: ArcSwapOption<Known>,
    /// Held during a look. It has the last failure, so that those who waited for that look need not repeat it.
    looking: tokio::sync::Mutex<Option<(Instant, Intent, Status)>>,
}

impl Seat {
    pub fn new(locator: impl Locator + 'static) -> Arc<Self> {
        Arc::new(Self { locator: Box::new(locator), known: ArcSwapOption::empty(), looking: Default::default() })
    }

    pub(super) fn current(&self) -> Option<Arc<Known>> {
        self.known.load_full()
    }

    /// Gives something newer than `seen`. Callers who have seen the same share one look.
    pub(super) async fn look_again(&self, seen: Option<&Arc<Known>>, intent: Intent) -> Result<Arc<Known>, Status> {
        let newer = || self.current().filter(|known| seen.is_none_or(|seen| !Arc::ptr_eq(seen, known)));
        if let Some(known) = newer() {
            return Ok(known);
        }
        let came = Instant::now();
        let mut failure = self.looking.lock().await;
        if let Some(known) = newer() {
            return Ok(known);
        }
        if let Some((_, _, error)) = failure.as_ref().filter(|(when, of, _)| *when > came && *of == intent) {
            return Err(error.clone());
        }
        let berth = self.locator.locate(intent).await;
        let berth = berth.inspect_err(|error| *failure = Some((Instant::now(), intent, error.clone())))?;
        let before = self.current();
        let same = before.as_ref().filter(|before| before.berth.is_at(&berth)).map(|before| before.stay.clone());
        let known = Arc::new(Known { stay: same.unwrap_or_default(), berth });
        self.known.store(Some(known.clone()));
        if let Some(before) = before.filter(|before| !Arc::ptr_eq(&before.stay, &known.stay)) {
            before.stay.0.cancel();
        }
        Ok(known)
    }

    async fn forget(&self, known: &Arc<Known>) {
        let _looking = self.looking.lock().await;
        if self.current().is_some_and(|current| Arc::ptr_eq(&current, known)) {
            self.known.store(None);
            known.stay.0.cancel();
        }
    }

    /// Notices a move without waiting for a call, so that watches end. A failure is left for the next call to report.
    pub async fn check(&self) {
        let Some(known) = self.current() else { return };
        if self.locator.is_superseded() {
            if self.look_again(Some(&known), Intent::Read).await.is_err() {
                self.forget(&known).await;
            }
        } else if known.berth.read(nothing(&known.berth.guard)).await == Err(backend::Error::Fenced) {
            let _ = self.look_again(Some(&known), Intent::Read).await;
        }
    }
}
