//! The one thread that writes. What queues up during one commit shares the next, and no one is answered before it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::file::DataFile;
use super::format::{Span, now};
use super::group_commit::GroupCommit;
use super::shrink::Shrinker;
use super::timeline::{IN_MEMORY, RunId};
use super::write::{Batch, size};
use crate::backend::tail::Tail;
use crate::backend::{BatchWrite, Error, Revision, Swap, Write};

const BATCH_BYTES: usize = 4 << 20;
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// Deadlines are by the wall clock, which can jump while the thread sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
/// A failed commit means a reopening, during which reads wait. On a full disk, writes rest so many times as long.
const REST_RATIO: u32 = 10;
const SHRINK_POLL: Duration = Duration::from_millis(20);
/// After a crash redb drops a last commit that is damaged, as if it were torn, and refuses a file with other damage.
/// So a file that has had no write for this long is left as a clean exit would leave it.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(1);

pub enum Command {
    Swap(Write, Reply<Swap>),
    BatchWrite(BatchWrite, Reply<Revision>),
    Compact(Revision, Reply<()>),
    /// A read has met an I/O error, after so many reopenings. The sender is dropped when it may try again.
    Reopen(u64, oneshot::Sender<()>),
    Close,
}

pub struct Reply<T> {
    sender: oneshot::Sender<Result<T, Error>>,
    _queue_room: OwnedSemaphorePermit,
}

impl<T> Reply<T> {
    pub fn new(sender: oneshot::Sender<Result<T, Error>>, queue_room: OwnedSemaphorePermit) -> Self {
        Self { sender, _queue_room: queue_room }
    }

    fn send(self, answer: Result<T, Error>) {
        let _ = self.sender.send(answer);
    }
}

/// The commands of one transaction.
#[derive(Default)]
struct Work {
    swaps: Vec<(Write, Reply<Swap>)>,
    loads: Vec<(BatchWrite, Reply<Revision>)>,
    compactions: Vec<(Revision, Reply<()>)>,
    periodic_compaction: Option<Revision>,
    checkpoint: bool,
    failed_reads: Vec<(u64, oneshot::Sender<()>)>,
    close: bool,
}

impl Work {
    fn gather(commands: impl Iterator<Item = Command>, max_bytes: usize) -> Self {
        let (mut work, mut bytes) = (Self::default(), 0);
        for command in commands {
            match command {
                Command::Swap(write, reply) => {
                    bytes += size(&write);
                    work.swaps.push((write, reply));
                }
                Command::BatchWrite(load, reply) => {
                    bytes += load.changes.iter().flat_map(|(_, value)| value).map(|it| it.value.len()).sum::<usize>();
                    work.loads.push((load, reply));
                }
                Command::Compact(revision, reply) => work.compactions.push((revision, reply)),
                Command::Reopen(reopenings, waiter) => work.failed_reads.push((reopenings, waiter)),
                Command::Close => work.close = true,
            }
            if bytes >= max_bytes {
                break;
            }
        }
        work
    }

    fn answer(self, answers: Answers) {
        self.swaps.into_iter().zip(answers.swaps).for_each(|((_, reply), answer)| reply.send(answer));
        self.loads.into_iter().zip(answers.loads).for_each(|((_, reply), answer)| reply.send(answer));
        self.compactions.into_iter().zip(answers.compactions).for_each(|((_, reply), answer)| reply.send(answer));
    }

    fn fail(self, error: &Error) {
        self.swaps.into_iter().for_each(|(_, reply)| reply.send(Err(error.clone())));
        self.loads.into_iter().for_each(|(_, reply)| reply.send(Err(error.clone())));
        self.compactions.into_iter().for_each(|(_, reply)| reply.send(Err(error.clone())));
    }
}

struct Answers {
    swaps: Vec<Result<Swap, Error>>,
    loads: Vec<Result<Revision, Error>>,
    compactions: Vec<Result<(), Error>>,
}

/// As kube-apiserver does with etcd: once in each interval, compact to the revision of one interval ago.
struct Schedule {
    interval: Duration,
    last: Instant,
    seen: Revision,
}

pub struct Writer {
    file: Arc<DataFile>,
    tail: watch::Sender<Tail>,
    schedule: Option<Schedule>,
    /// Since 1970.
    next_chore: Option<Duration>,
    shrinker: Shrinker,
    /// Until when writes are refused untried, because the disk was full.
    rest: Option<(Instant, Error)>,
    reopening_took: Duration,
    /// `None` once the file's timeline has it.
    new_run: Option<RunId>,
    next_checkpoint: Option<Instant>,
}

impl Writer {
    pub fn start(
        file: Arc<DataFile>,
        inbox: Receiver<Command>,
        compaction_interval: Option<Duration>,
    ) -> Result<watch::Receiver<Tail>, String> {
        let seen = latest(&file).map_err(|error| error.to_string())?;
        let schedule = compaction_interval.filter(|interval| !interval.is_zero());
        let schedule = schedule.map(|interval| Schedule { interval, last: Instant::now(), seen });
        let (tail, receiver) = watch::channel(Tail::at(seen));
        let (shrinker, next_chore) = (Shrinker::new(file.clone()), Some(Duration::ZERO));
        let new_run = Some(if file.is_on_disk() { rand::random() } else { IN_MEMORY });
        let (rest, reopening_took, next_checkpoint) = (None, Duration::ZERO, None);
        let mut writer =
            Self { file, tail, schedule, next_chore, shrinker, rest, reopening_took, new_run, next_checkpoint };
        // No one may see a key that expired while the file was closed.
        let opened = now();
        while writer.next_chore.is_some_and(|due| due <= opened) {
            match writer.commit(&Work::default()) {
                Ok(_) => {}
                Err(full @ Error::Full(_)) => {
                    tracing::error!("{full}; only reads are served until there is room");
                    writer.reopen();
                    break;
                }
                Err(error) => return Err(error.to_string()),
            }
        }
        let thread = std::thread::Builder::new().name("embedded-writer".to_owned());
        thread.spawn(move || writer.run(inbox)).map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(receiver)
    }

    fn run(mut self, inbox: Receiver<Command>) {
        if self.file.takes_changes() {
            self.shrinker.consider();
            self.plan_checkpoint();
        }
        let mut group = GroupCommit::default();
        loop {
            let idle_since = Instant::now();
            let first = match self.time_to_next_chore() {
                Some(wait) => inbox.recv_timeout(wait),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                break;
            }
            if matches!(first, Ok(Command::Swap(..))) {
                std::thread::sleep(group.delay(idle_since.elapsed()));
            }
            let mut work = Work::gather(first.into_iter().chain(inbox.try_iter()), BATCH_BYTES);
            work.periodic_compaction = self.compaction_due();
            work.checkpoint = self.checkpoint_due();
            let (close, writes, start) = (work.close, work.swaps.len(), Instant::now());
            self.perform(work);
            group.note(writes, start.elapsed());
            if close {
                break;
            }
        }
        self.file.release();
        self.shrinker.abandon();
        Work::gather(inbox.try_iter(), usize::MAX).fail(&self.file.closed());
        // Before the tail, whose end lets `close` return: a later write must be refused, not left in doubt.
        drop(inbox);
    }

    fn perform(&mut self, mut work: Work) {
        // First, since a reopening would let go of the only copy, and a shrinking would replace another's file.
        if let Err(adrift) = self.file.check_in_place() {
            self.shrinker.abandon();
            self.next_chore = Some(now() + RECOVERY_INTERVAL);
            return work.fail(&adrift);
        }
        let is_poisoned = work.failed_reads.iter().any(|(reopenings, _)| *reopenings == self.file.reopenings());
        let is_resting = self.rest.as_ref().is_some_and(|(until, _)| Instant::now() < *until);
        if is_poisoned || (!is_resting && !self.file.takes_changes()) {
            self.reopen();
        }
        work.failed_reads.clear();
        if let Some((_, full)) = self.rest.as_ref().filter(|_| is_resting) {
            self.next_chore = Some(now() + RECOVERY_INTERVAL);
            return work.fail(full);
        }
        let was_open = self.file.takes_changes();
        match self.commit(&work) {
            Ok(answers) => work.answer(answers),
            Err(error) => {
                if was_open {
                    tracing::error!("{error}");
                    self.reopen();
                }
                let until = Instant::now() + self.reopening_took * REST_RATIO;
                self.rest = matches!(error, Error::Full(_)).then(|| (until, error.clone()));
                self.next_chore = Some(now() + RECOVERY_INTERVAL);
                return work.fail(&error);
            }
        }
        if self.shrinker.finish() {
            self.plan_checkpoint();
            // Pruning has waited.
            self.next_chore = Some(Duration::ZERO);
        } else if self.next_chore != Some(Duration::ZERO) {
            self.shrinker.consider();
        }
    }

    fn reopen(&mut self) {
        let start = Instant::now();
        self.file.reopen();
        self.reopening_took = start.elapsed();
        self.shrinker.abandon();
        // A commit that failed may have been applied all the same. Watches then find it in the log.
        if let Ok(latest) = latest(&self.file) {
            self.tail.send_modify(|tail| tail.restart(latest));
        }
    }

    fn commit(&mut self, work: &Work) -> Result<Answers, Error> {
        let mut class: fn(String) -> Error = Error::Unavailable;
        let outcome = self.file.change(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_quick_repair(work.checkpoint);
            let mut batch = Batch::begin(&transaction, now(), self.new_run)?;
            batch.expire()?;
            let swaps = work.swaps.iter().map(|(write, _)| batch.swap(write)).collect::<Result<_, _>>()?;
            let loads = work.loads.iter().map(|(load, _)| batch.load(load)).collect::<Result<_, _>>()?;
            let revisions = work.compactions.iter().map(|(revision, _)| *revision).chain(work.periodic_compaction);
            let compactions = revisions.map(|revision| batch.compact(revision)).collect::<Result<_, _>>()?;
            let summary = batch.finish(!self.shrinker.is_running())?;
            if summary.dirty || work.checkpoint {
                class = Error::OutcomeUnknown;
                transaction.commit()?;
            } else {
                transaction.abort()?;
            }
            Ok((Answers { swaps, loads, compactions }, summary))
        });
        let (answers, summary) = outcome.map_err(|fault| self.file.classify(fault, class))?;
        self.next_chore = summary.next_chore;
        self.shrinker.note_freed(summary.freed as u64);
        if summary.dirty {
            self.plan_checkpoint();
        }
        if !summary.changes.is_empty() {
            self.new_run = None;
            // The tail wakes those whom it concerns, and the channel would wake all.
            self.tail.send_if_modified(|tail| {
                tail.extend(summary.changes);
                false
            });
        }
        Ok(answers)
    }

    fn compaction_due(&mut self) -> Option<Revision> {
        let schedule = self.schedule.as_mut().filter(|schedule| schedule.last.elapsed() >= schedule.interval)?;
        schedule.last = Instant::now();
        Some(std::mem::replace(&mut schedule.seen, self.tail.borrow().latest()))
    }

    fn plan_checkpoint(&mut self) {
        self.next_checkpoint = self.file.is_on_disk().then(|| Instant::now() + CHECKPOINT_DELAY);
    }

    fn checkpoint_due(&mut self) -> bool {
        let is_due = self.next_checkpoint.take_if(|due| *due <= Instant::now()).is_some();
        // On a full disk it would fail, and so end a backup.
        if is_due && self.file.has_snapshots() {
            self.plan_checkpoint();
            return false;
        }
        is_due
    }

    fn time_to_next_chore(&self) -> Option<Duration> {
        let chore = self.next_chore.map(|due| due.saturating_sub(now()).min(LONGEST_SLEEP));
        let compaction =
            self.schedule.as_ref().map(|schedule| schedule.interval.saturating_sub(schedule.last.elapsed()));
        let checkpoint = self.next_checkpoint.map(|due| due.saturating_duration_since(Instant::now()));
        [chore, compaction, checkpoint, self.shrinker.is_running().then_some(SHRINK_POLL)].into_iter().flatten().min()
    }
}

fn latest(file: &DataFile) -> Result<Revision, Error> {
    let span = file.view(Span::read).map_err(|fault| file.classify(fault, Error::Unavailable))?;
    Ok(Revision(span.latest))
}
