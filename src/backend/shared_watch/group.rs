//! The watches of one range: what each waits for, and which catch-ups they need. It decides, and does no I/O.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::log::Log;
use crate::backend::{Change, Error, Revision, Update};

/// How far a catch-up reads ahead of its foremost reader.
const READ_AHEAD_BYTES: usize = 2 << 20;
/// Readers that are further apart than this are about to need a catch-up each, so the hindmost gets a moment.
const SPREAD_BYTES: usize = 8 << 20;
const WAIT_FOR_HINDMOST: Duration = Duration::from_millis(250);
/// Each makes etcd load up to 1,000 revisions at once.
const MAX_CATCH_UPS: usize = 3;
/// How long a catch-up that does not move keeps others from starting.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long one is kept open for readers who do not read.
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// How long what has been caught up with is kept for those who have yet to reconnect.
const RETENTION: Duration = Duration::from_secs(30);

pub type Id = u64;

/// Between a group and its task.
#[derive(Default)]
pub struct Signals {
    /// The live watch has been established, or has failed.
    pub opened: CancellationToken,
    pub progress_wanted: Notify,
    /// A catch-up may have to start.
    pub replan: Notify,
    /// A catch-up that has paused may have to go on.
    pub read_on: Notify,
}

struct Reader {
    /// It has had every change up to here.
    position: Revision,
    waker: Option<Waker>,
    is_owed_progress: bool,
    failure: Option<Error>,
}

struct CatchUp {
    position: Revision,
    /// The revision that it was started for. It may have begun earlier.
    wanted: Revision,
    /// What it has read before `wanted`.
    surplus_bytes: usize,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Reading,
    Paused,
}

/// What a catch-up does next.
pub enum Step {
    Read,
    Pause(Duration),
    Stop,
}

pub struct Group {
    pub signals: Arc<Signals>,
    reports_progress: bool,
    /// How often a watch of the backend has lost its connection and resumed.
    pub resumptions: u64,
    /// To be woken once the lock is released.
    pub woken: Vec<Waker>,
    log: Log,
    /// The position of the live watch. A gap before it needs a catch-up.
    head: Revision,
    end: Option<Error>,
    readers: HashMap<Id, Reader>,
    at_head: HashSet<Id>,
    in_gap: BTreeSet<(Revision, Id)>,
    /// Those whose request has yet to be passed on, and those who wait for the answer.
    want_progress: HashSet<Id>,
    await_progress: HashSet<Id>,
    catch_ups: HashMap<Id, CatchUp>,
    retained_until: Option<Instant>,
    /// A catch-up starts no earlier than it must from here down: the history is compacted, or too large.
    floor: Revision,
    next_id: Id,
}

impl Group {
    pub fn new(head: Revision, reports_progress: bool) -> Self {
        Self {
            signals: Arc::default(),
            reports_progress,
            resumptions: 0,
            woken: Vec::new(),
            log: Log::default(),
            head,
            end: None,
            readers: HashMap::new(),
            at_head: HashSet::new(),
            in_gap: BTreeSet::new(),
            want_progress: HashSet::new(),
            await_progress: HashSet::new(),
            catch_ups: HashMap::new(),
            retained_until: None,
            floor: Revision(0),
            next_id: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.log.bytes()
    }

    pub fn end(&self) -> Option<&Error> {
        self.end.as_ref()
    }

    pub fn is_deserted(&self) -> bool {
        self.readers.is_empty()
    }

    pub fn join(&mut self, position: Revision) -> Id {
        self.next_id += 1;
        self.readers.insert(self.next_id, Reader { position, waker: None, is_owed_progress: false, failure: None });
        self.log.add_reader(position);
        if position < self.head && self.retained_until.is_some() {
            self.retained_until = Some(Instant::now() + RETENTION);
        }
        self.next_id
    }

    pub fn leave(&mut self, id: Id) {
        let Some(Reader { position, .. }) = self.readers.remove(&id) else { return };
        self.at_head.remove(&id);
        self.in_gap.remove(&(position, id));
        self.want_progress.remove(&id);
        self.await_progress.remove(&id);
        self.log.remove_reader(position);
        self.note_move();
    }

    pub fn request_progress(&mut self, id: Id) -> bool {
        if self.reports_progress {
            self.want_progress.insert(id);
            self.signals.progress_wanted.notify_one();
        }
        self.reports_progress
    }

    pub fn note_progress_request(&mut self, is_trusted: bool) {
        self.reports_progress = is_trusted;
        self.await_progress.extend(self.want_progress.drain());
    }

    pub fn poll(&mut self, id: Id, waker: &Waker) -> Poll<Result<Update, Error>> {
        let reader = self.readers.get_mut(&id).expect("a reader is there until it leaves");
        if let Some(failure) = &reader.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        self.in_gap.remove(&(reader.position, id));
        let (changes, through) = self.log.read(reader.position);
        let from = std::mem::replace(&mut reader.position, through);
        let outcome = if !changes.is_empty() {
            Poll::Ready(Ok(Update::Changes(changes)))
        } else if let Some(end) = &self.end {
            Poll::Ready(Err(end.clone()))
        } else if through >= self.head && std::mem::take(&mut reader.is_owed_progress) {
            Poll::Ready(Ok(Update::Progress(through)))
        } else {
            reader.waker = Some(waker.clone());
            if through >= self.head {
                self.at_head.insert(id);
            } else {
                self.in_gap.insert((through, id));
                self.signals.replan.notify_one();
                self.signals.read_on.notify_waiters();
            }
            Poll::Pending
        };
        if through > from {
            self.log.remove_reader(from);
            self.log.add_reader(through);
            self.note_move();
        }
        outcome
    }

    /// Takes in an update of the live watch, and gives the position that it follows.
    pub fn advance_head(&mut self, update: Update) -> Revision {
        let (after, (through, changes)) = (self.head, parts(update));
        let woken = if !changes.is_empty() {
            Vec::from_iter(self.at_head.drain())
        } else {
            // An answer is for those who asked. To wake all for each would cost the square of their number.
            let asked = std::mem::take(&mut self.await_progress);
            let owed = if asked.is_empty() { self.readers.keys().copied().collect() } else { Vec::from_iter(asked) };
            for id in &owed {
                self.readers.entry(*id).and_modify(|reader| reader.is_owed_progress = true);
            }
            owed
        };
        self.log.fill(after, through, changes);
        self.head = after.max(through);
        woken.into_iter().for_each(|id| self.wake(id));
        self.note_move();
        after
    }

    /// Gives where the live watch starts again, if a reader is past what it has failed on. Otherwise the group ends.
    pub fn fail_head(&mut self, error: Error) -> Option<Revision> {
        let is_of_history = matches!(error, Error::Compacted | Error::Damaged(_));
        let restart = self.log.foremost_reader().filter(|foremost| is_of_history && *foremost > self.head);
        match restart {
            Some(foremost) => self.head = foremost,
            None => self.end = Some(error),
        }
        self.woken.extend(self.readers.values_mut().filter_map(|reader| reader.waker.take()));
        restart
    }

    /// A catch-up to start, with the revision that it starts after. They start one at a time, so that all who have come
    /// meanwhile share the next.
    pub fn plan(&mut self) -> Option<(Id, Revision)> {
        let is_starting = self.catch_ups.values().any(|it| it.phase == Phase::Starting);
        if is_starting || self.catch_ups.len() >= MAX_CATCH_UPS {
            return None;
        }
        let wanted = self.unserved()?;
        let mut position = wanted;
        // To double the distance keeps the catch-ups few, also if each reader resumes from further back than the last.
        if self.retained_until.is_some() && self.log.starts_after(wanted) && wanted > self.floor {
            let doubled = wanted.0 - (self.head.0 - wanted.0);
            let halfway = wanted.0 - (wanted.0 - self.floor.0) / 2;
            position = Revision(doubled.max(if self.floor.0 > 0 { halfway } else { 1 }));
        }
        self.next_id += 1;
        self.catch_ups.insert(self.next_id, CatchUp { position, wanted, surplus_bytes: 0, phase: Phase::Starting });
        self.retained_until = Some(Instant::now() + RETENTION);
        Some((self.next_id, position))
    }

    /// The first position in a gap that no catch-up is on its way to.
    fn unserved(&self) -> Option<Revision> {
        let (first, _) = *self.in_gap.first()?;
        self.catch_ups.values().all(|it| it.position > first).then_some(first)
    }

    /// `idle` is the time since the catch-up was opened or has last moved.
    pub fn next_step(&mut self, id: Id, idle: Duration) -> Step {
        let Some(mut own) = self.catch_ups.remove(&id) else { return Step::Stop };
        let (reach, backlog) = (self.log.reach(own.position), self.log.backlog(own.position));
        let is_awaited = self.in_gap.last().is_some_and(|(last, _)| *last >= own.position);
        let is_joined = self.catch_ups.values().any(|other| (own.position..=reach).contains(&other.position));
        let step = match backlog {
            _ if reach >= self.head || is_joined => Step::Stop,
            _ if own.surplus_bytes > SPREAD_BYTES => {
                self.floor = self.floor.max(own.wanted);
                Step::Stop
            }
            None if !is_awaited => Step::Stop,
            Some(backlog) if backlog.least > READ_AHEAD_BYTES && !is_awaited => {
                if idle < MAX_PAUSE {
                    Step::Pause(PATIENCE)
                } else {
                    Step::Stop
                }
            }
            Some(backlog) if backlog.most > SPREAD_BYTES && idle < WAIT_FOR_HINDMOST => {
                Step::Pause(WAIT_FOR_HINDMOST - idle)
            }
            Some(_) | None => Step::Read,
        };
        let before = own.phase;
        own.phase = match step {
            Step::Pause(_) => Phase::Paused,
            Step::Read if before == Phase::Starting && idle < PATIENCE => Phase::Starting,
            Step::Read | Step::Stop => Phase::Reading,
        };
        if before == Phase::Starting && own.phase != before {
            self.signals.replan.notify_one();
        }
        self.catch_ups.insert(id, own);
        let is_in_the_way = idle >= PATIENCE && self.catch_ups.len() >= MAX_CATCH_UPS && self.unserved().is_some();
        if is_in_the_way || matches!(step, Step::Stop) {
            self.catch_ups.remove(&id);
            return Step::Stop;
        }
        step
    }

    /// Takes in an update of a catch-up, and gives the position that it follows.
    pub fn advance_catch_up(&mut self, id: Id, update: Update) -> Revision {
        let Some(own) = self.catch_ups.get_mut(&id) else { return self.head };
        let (after, (through, changes)) = (own.position, parts(update));
        let surplus = changes.iter().take_while(|change| change.revision <= own.wanted);
        own.surplus_bytes += surplus.map(Change::weight).sum::<usize>();
        (own.position, own.phase) = (after.max(through), Phase::Reading);
        self.log.fill(after, through, changes);
        let served = Vec::from_iter(self.in_gap.range((after, 0)..(after.max(through), 0)).copied());
        for waiting in &served {
            self.in_gap.remove(waiting);
            self.wake(waiting.1);
        }
        self.signals.replan.notify_one();
        served.first().map_or(after, |(position, _)| *position)
    }

    /// Ends the readers that wait for what the catch-up could not give. Those further on get another.
    pub fn fail_catch_up(&mut self, id: Id, error: &Error) {
        let Some(CatchUp { position, wanted, .. }) = self.catch_ups.remove(&id) else { return };
        self.floor = self.floor.max(position);
        if position < wanted && *error != Error::Compacted {
            self.floor = self.floor.max(wanted);
        }
        while let Some(&(_, id)) = self.in_gap.first().filter(|(waiting, _)| *waiting <= position) {
            self.in_gap.pop_first();
            self.readers.entry(id).and_modify(|reader| reader.failure = Some(error.clone()));
            self.wake(id);
        }
    }

    pub fn shrink_to(&mut self, bytes: usize, spared: Option<Revision>) {
        self.retained_until = None;
        self.log.shrink_to(bytes, spared);
    }

    /// Drops what has been kept long enough, and gives when to look again.
    pub fn expire(&mut self) -> Option<Instant> {
        if self.retained_until.take_if(|until| *until <= Instant::now()).is_some() {
            self.log.trim();
        }
        self.retained_until
    }

    fn note_move(&mut self) {
        if self.retained_until.is_none() {
            self.log.trim();
        }
        if self.catch_ups.values().any(|it| it.phase == Phase::Paused) {
            self.signals.read_on.notify_waiters();
        }
    }

    fn wake(&mut self, id: Id) {
        self.woken.extend(self.readers.get_mut(&id).and_then(|reader| reader.waker.take()));
    }
}

fn parts(update: Update) -> (Revision, Vec<Change>) {
    match update {
        Update::Progress(through) => (through, Vec::new()),
        Update::Changes(changes) => (changes.last().map_or(Revision(0), |last| last.revision), changes),
    }
}
