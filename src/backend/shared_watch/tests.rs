use std::sync::atomic::AtomicI64;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::*;
use crate::backend::Change;

const TICK: Duration = Duration::from_millis(10);

/// A backend in which each third revision is of another range, and each fifth changes two keys.
struct Model {
    latest: AtomicI64,
    compacted: AtomicI64,
    value: Bytes,
    opened: Mutex<Vec<Revision>>,
    shared: SharedWatches,
}

impl Model {
    fn at(latest: i64, value_bytes: usize) -> Arc<Self> {
        let (compacted, opened, shared) = Default::default();
        Arc::new(Self { latest: latest.into(), compacted, value: vec![0; value_bytes].into(), opened, shared })
    }

    fn latest(&self) -> Revision {
        Revision(self.latest.load(Relaxed))
    }

    fn changes(&self, after: Revision, through: Revision) -> Vec<Change> {
        let of = |revision: i64| {
            let keys = if revision % 3 == 0 { 0 } else { 1 + usize::from(revision % 5 == 0) };
            ["/a/x", "/a/y"].into_iter().take(keys).map(move |key| Change {
                key: key.into(),
                revision: Revision(revision),
                value: Some(self.value.clone()),
                previous: None,
            })
        };
        (after.0 + 1..=through.0).flat_map(of).collect()
    }

    async fn watch(self: &Arc<Self>, after: i64) -> Box<dyn Watch> {
        let model = self.clone();
        let open: Open = Box::new(move |position, _| {
            model.opened.lock().push(position);
            let watch = ModelWatch { model: model.clone(), position, progress_wanted: false.into() };
            async move { Ok(Box::new(watch) as Box<dyn Watch>) }.boxed()
        });
        let start = Start { after: Revision(after), latest: self.latest(), history: 0, reports_progress: true };
        self.shared.watch(KeyRange::under(b"/a/"), start, open).await.unwrap()
    }

    /// Fails unless the watch gives exactly the changes up to `through` first.
    async fn expect(&self, watch: &mut dyn Watch, after: i64, through: i64, pause: Duration) {
        let name = |change: &Change| (change.revision, change.key.clone());
        let expected = Vec::from_iter(self.changes(Revision(after), Revision(through)).iter().map(name));
        let mut seen = Vec::new();
        while seen.len() < expected.len() {
            match timeout(Duration::from_secs(600), watch.next()).await.expect("the watch is silent").unwrap() {
                Update::Changes(changes) => {
                    let (first, last) = (changes[0].revision, changes[changes.len() - 1].revision);
                    assert_eq!(changes.len(), self.changes(Revision(first.0 - 1), last).len(), "a part of a revision");
                    seen.extend(changes.iter().map(name));
                }
                Update::Progress(told) => assert!(told < expected[seen.len()].0, "progress ahead of a change"),
            }
            sleep(pause).await;
        }
        assert_eq!(seen[..expected.len()], expected, "after {after}");
    }
}

struct ModelWatch {
    model: Arc<Model>,
    position: Revision,
    progress_wanted: std::sync::atomic::AtomicBool,
}

#[async_trait]
impl Watch for ModelWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        loop {
            sleep(TICK).await;
            if self.position.0 < self.model.compacted.load(Relaxed) {
                return Err(Error::Compacted);
            }
            let through = self.model.latest().min(Revision(self.position.0 + 7));
            let changes = self.model.changes(std::mem::replace(&mut self.position, through), through);
            if !changes.is_empty() {
                return Ok(Update::Changes(changes));
            }
            if self.progress_wanted.swap(false, Relaxed) {
                return Ok(Update::Progress(through));
            }
        }
    }

    fn request_progress(&self) -> bool {
        self.progress_wanted.store(true, Relaxed);
        true
    }
}

#[tokio::test(start_paused = true)]
async fn those_who_resume_one_by_one_need_few_catch_ups_in_any_order() {
    let rising = Vec::from_iter(500..800);
    let falling = Vec::from_iter((500..800).rev());
    let scattered = Vec::from_iter((0..300).map(|index| 500 + (index * 77 + 290) % 300));
    for (order, compacted, most) in [(&rising, 0, 2), (&falling, 0, 10), (&scattered, 0, 6), (&falling, 500, 24)] {
        let (model, mut watches) = (Model::at(800, 10_000), Vec::new());
        model.compacted.store(compacted, Relaxed);
        for &after in order {
            let mut watch = model.watch(after).await;
            model.expect(&mut *watch, after, 800, Duration::ZERO).await;
            watches.push(watch);
        }
        assert!(model.opened.lock().len() <= most, "from {}: {:?}", order[0], model.opened.lock());
    }
}

#[tokio::test(start_paused = true)]
async fn readers_of_any_speed_get_every_change_once_and_in_order_whatever_is_dropped() {
    for (seed, value_bytes) in [(1, 100), (2, 30_000), (3, 400_000), (4, 400_000), (5, 3 << 20), (6, 20 << 20)] {
        let (model, mut random) = (Model::at(200, value_bytes), StdRng::seed_from_u64(seed));
        let write = async {
            while model.latest.fetch_add(1, Relaxed) < 300 {
                sleep(3 * TICK).await;
            }
        };
        let plans =
            (0..12).map(|_| [random.random_range(1..200), random.random_range(0..3000), random.random_range(0..4)]);
        let read = plans.collect::<Vec<_>>().into_iter().map(async |[after, delay, speed]| {
            sleep(Duration::from_millis(delay as u64)).await;
            let mut watch = model.watch(after).await;
            watch.request_progress();
            model.expect(&mut *watch, after, 300, [0, 1, 20, 150][speed as usize] * TICK).await;
        });
        tokio::join!(write, join_all(read));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_holds_a_bounded_part_and_misses_nothing() {
    let model = Model::at(1, 1 << 20);
    let (mut stalled, mut lively) = (model.watch(1).await, model.watch(1).await);
    for latest in 2..150 {
        model.latest.store(latest, Relaxed);
        model.expect(&mut *lively, latest - 1, latest, Duration::ZERO).await;
        assert!(model.shared.0.with(1, |group| group.bytes()).unwrap() <= 16 << 20);
    }
    assert_eq!(model.opened.lock().len(), 1);
    model.expect(&mut *stalled, 1, 149, TICK).await;
    assert_eq!(model.opened.lock().len(), 2);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(model.shared.0.with(1, |group| group.bytes()), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_compaction_ends_only_those_who_need_what_it_took() {
    // The first is the live watch's own start in one case, and a catch-up's in the other.
    for early in [90, 10] {
        let model = Model::at(100, 10);
        let (mut ended, mut spared) = (model.watch(early).await, model.watch(95).await);
        model.compacted.store(95, Relaxed);
        let (outcome, ()) = tokio::join!(ended.next(), model.expect(&mut *spared, 95, 100, Duration::ZERO));
        assert_eq!(outcome, Err(Error::Compacted));
    }
}

#[tokio::test(start_paused = true)]
async fn progress_that_one_asks_for_wakes_no_other() {
    let model = Model::at(2, 10);
    let (mut asking, mut other) = (model.watch(2).await, model.watch(2).await);
    model.latest.store(3, Relaxed);
    asking.request_progress();
    assert_eq!(asking.next().await, Ok(Update::Progress(Revision(3))));
    assert!(other.next().now_or_never().is_none());
}
