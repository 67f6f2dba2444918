//! Gives space back: a thread copies what is in use to a new file, which then takes the old one's place.
//!
//! redb's own compaction would stop every call for as long as it takes. Here writes wait only while the last few
//! changes are copied. The copy catches up from the log, so nothing may be pruned while it is made.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use redb::{Database, Key, ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition, Value};

use super::atomic_file::AtomicFile;
use super::damage;
use super::file::DataFile;
use super::format::{self, DEADLINES, Fault, KEYS, LOG, META, STATE, Span, VALUES};
use crate::backend::Error;

const LEAST_GAIN: u64 = 4 << 20;
/// Steady writes keep between one and two intervals of history, which must not count as waste.
const LEAST_RATIO: u64 = 3;
const TRANSACTION_BYTES: usize = 4 << 20;
/// The copy has caught up when a round finds less than this, or than one batch of the writer's.
const CAUGHT_UP_BYTES: usize = 4 << 20;
const MAX_ROUNDS: usize = 32;
/// Roughly what the rows of one change cost, beside its key and value.
pub const CHANGE_BYTES: usize = 256;

pub struct Shrinker {
    file: Arc<DataFile>,
    /// What has been pruned since the file was last measured, which reads all of it.
    freed: u64,
    is_due: bool,
    running: Option<Running>,
}

struct Running {
    thread: JoinHandle<Result<Option<Copy>, Fault>>,
    stop: Arc<AtomicBool>,
}

impl Shrinker {
    pub fn new(file: Arc<DataFile>) -> Self {
        // An earlier process may have stopped half way.
        Self { file, freed: u64::MAX, is_due: true, running: None }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn note_freed(&mut self, bytes: u64) {
        self.freed = self.freed.saturating_add(bytes);
        self.is_due |= bytes > 0;
    }

    /// To be called when nothing is left to prune.
    pub fn consider(&mut self) {
        if self.is_running() || !std::mem::take(&mut self.is_due) || !self.file.is_on_disk() {
            return;
        }
        let size = self.file.size();
        if size < LEAST_GAIN || self.freed < size / 16 {
            return;
        }
        let (file, stop) = (self.file.clone(), Arc::new(AtomicBool::new(false)));
        let (thread, stopped) = (std::thread::Builder::new().name("embedded-shrink".to_owned()), stop.clone());
        self.running = thread.spawn(move || Copy::make(&file, &stopped)).ok().map(|thread| Running { thread, stop });
    }

    /// Puts the copy in place if it is ready. True if the work has ended, for better or worse. Only for the writer.
    pub fn finish(&mut self) -> bool {
        let Some(running) = self.running.take_if(|running| running.thread.is_finished()) else { return false };
        let Ok(copy) = running.thread.join() else { return true };
        match copy.and_then(|copy| copy.map_or(Ok(()), |copy| copy.install(&self.file))) {
            Ok(()) => self.freed = 0,
            Err(fault) => {
                tracing::warn!(
                    "{}",
                    self.file.describe(format_args!("cannot shrink it until the next compaction: {fault}"))
                )
            }
        }
        true
    }

    pub fn abandon(&mut self) {
        if let Some(running) = self.running.take() {
            running.stop.store(true, Relaxed);
            let _ = running.thread.join();
        }
    }
}

struct Copy {
    database: Database,
    atomic_file: AtomicFile,
    /// The latest revision that it holds.
    through: i64,
}

impl Copy {
    /// `None` if there is too little to gain.
    fn make(file: &DataFile, stop: &AtomicBool) -> Result<Option<Self>, Fault> {
        let snapshot = file.snapshot()?;
        let view = &snapshot.view;
        let used = used(view, KEYS)? + used(view, LOG)? + used(view, VALUES)? + used(view, DEADLINES)?;
        if file.size() < (used * LEAST_RATIO).max(used + LEAST_GAIN) {
            return Ok(None);
        }
        // A damaged key would be sorted into another place, and its own would show no trace of it.
        damage::check_rows(view, |_, _| go_on(stop))?;
        let (atomic_file, database) = file.stage()?;
        let mut copy = Self { database, atomic_file, through: Span::read(view)?.latest };
        copy.table(view, META, stop)?;
        copy.table(view, STATE, stop)?;
        copy.table(view, KEYS, stop)?;
        copy.table(view, LOG, stop)?;
        copy.table(view, VALUES, stop)?;
        copy.table(view, DEADLINES, stop)?;
        drop(snapshot);
        for _ in 0..MAX_ROUNDS {
            go_on(stop)?;
            if copy.catch_up(&file.snapshot()?.view)? <= CAUGHT_UP_BYTES {
                return Ok(Some(copy));
            }
        }
        Err(Fault::Refused(Error::Unavailable("writes come faster than they can be copied".to_owned())))
    }

    fn table<K: Key + 'static, V: Value + 'static>(
        &self,
        view: &ReadTransaction,
        table: TableDefinition<K, V>,
        stop: &AtomicBool,
    ) -> Result<(), Fault> {
        let source = view.open_table(table)?;
        let mut rows = source.iter()?.peekable();
        loop {
            go_on(stop)?;
            let transaction = self.database.begin_write()?;
            let (mut target, mut bytes) = (transaction.open_table(table)?, 0);
            while bytes < TRANSACTION_BYTES
                && let Some(row) = rows.next()
            {
                let (key, value) = row?;
                bytes += K::as_bytes(&key.value()).as_ref().len() + V::as_bytes(&value.value()).as_ref().len();
                target.insert(key.value(), value.value())?;
            }
            drop(target);
            transaction.commit()?;
            if rows.peek().is_none() {
                return Ok(());
            }
        }
    }

    /// Returns how much there was to copy.
    fn catch_up(&mut self, view: &ReadTransaction) -> Result<usize, Fault> {
        let (span, mut bytes) = (Span::read(view)?, 0);
        let (new_log, new_values) = (view.open_table(LOG)?, view.open_table(VALUES)?);
        let transaction = self.database.begin_write()?;
        {
            let mut state = transaction.open_table(STATE)?;
            format::set_compacted(&mut state, span.compacted)?;
            format::set_timeline(&mut state, &format::timeline(&view.open_table(STATE)?)?)?;
            let (mut log, mut keys) = (transaction.open_table(LOG)?, transaction.open_table(KEYS)?);
            let (mut values, mut deadlines) = (transaction.open_table(VALUES)?, transaction.open_table(DEADLINES)?);
            format::walk_log(&new_log, self.through, |row| {
                log.insert(row.revision, &row.encode()[..])?;
                bytes += row.key.len() + CHANGE_BYTES;
                if let Some(before) = row.before {
                    keys.remove(row.key)?;
                    deadlines.remove((before.deadline, before.modified))?;
                }
                if let Some(after) = row.after {
                    let value = format::value(&new_values, after)?;
                    values.insert(row.revision, &value[..])?;
                    bytes += value.len();
                    keys.insert(row.key, &after.encode(row.key)[..])?;
                    if after.deadline != 0 {
                        deadlines.insert((after.deadline, row.revision), row.key)?;
                    }
                }
                Ok(Continue(()))
            })?;
        }
        transaction.commit()?;
        self.through = span.latest;
        Ok(bytes)
    }

    fn install(mut self, file: &DataFile) -> Result<(), Fault> {
        let (start, before) = (Instant::now(), file.size());
        file.view(|view| self.catch_up(view))?;
        file.replace(self.atomic_file, self.database)?;
        let (after, pause) = (file.size(), start.elapsed());
        tracing::info!(
            "{}",
            file.describe(format_args!("shrunk from {before} to {after} bytes; writes waited {pause:.1?}"))
        );
        Ok(())
    }
}

fn go_on(stop: &AtomicBool) -> Result<(), Fault> {
    if stop.load(Relaxed) { Err(Fault::Refused(Error::Unavailable("it was abandoned".to_owned()))) } else { Ok(()) }
}

/// The size of a table's pages.
fn used<K: Key + 'static, V: Value + 'static>(
    view: &ReadTransaction,
    table: TableDefinition<K, V>,
) -> Result<u64, Fault> {
    let stats = view.open_table(table)?.stats()?;
    Ok(stats.stored_bytes() + stats.metadata_bytes() + stats.fragmented_bytes())
}
