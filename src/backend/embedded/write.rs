//! What swaps, expiry and compaction do to the tables, within one transaction.

use std::time::Duration;

use bytes::Bytes;
use redb::{ReadableTable, Table, WriteTransaction};

use super::format::{self, ByKeyMut, DEADLINES, Fault, KEYS, LOG, STATE, Span, VALUES, milliseconds};
use super::rows::{KeyRow, LogRow};
use super::shrink::CHANGE_BYTES;
use super::timeline::RunId;
use crate::backend::{BatchWrite, Change, Error, Mutation, Revision, Swap, Write};

/// Bounds on the housekeeping in one transaction, so that writes do not wait long behind it.
const EXPIRE_KEYS: usize = 256;
const PRUNE_REVISIONS: usize = 1000;
const PRUNE_BYTES: usize = 4 << 20;

pub struct Batch<'t> {
    state: ByKeyMut<'t>,
    keys: ByKeyMut<'t>,
    log: Table<'t, i64, &'static [u8]>,
    values: Table<'t, i64, &'static [u8]>,
    deadlines: Table<'t, (u64, i64), &'static [u8]>,
    /// Since 1970.
    now: Duration,
    span: Span,
    /// The run that the first change must add to the timeline.
    new_run: Option<RunId>,
    changes: Vec<Change>,
    dirty: bool,
    freed: usize,
}

pub struct Summary {
    pub changes: Vec<Change>,
    /// Whether there is anything to commit.
    pub dirty: bool,
    /// When there is next something to expire or prune, since 1970.
    pub next_chore: Option<Duration>,
    /// Roughly how many bytes were pruned.
    pub freed: usize,
}

impl<'t> Batch<'t> {
    pub fn begin(transaction: &'t WriteTransaction, now: Duration, new_run: Option<RunId>) -> Result<Self, Fault> {
        let (state, log) = (transaction.open_table(STATE)?, transaction.open_table(LOG)?);
        Ok(Self {
            span: Span::of(&state, &log)?,
            new_run,
            state,
            log,
            keys: transaction.open_table(KEYS)?,
            values: transaction.open_table(VALUES)?,
            deadlines: transaction.open_table(DEADLINES)?,
            now,
            changes: Vec::new(),
            dirty: false,
            freed: 0,
        })
    }

    pub fn swap(&mut self, write: &Write) -> Result<Result<Swap, Error>, Fault> {
        if !format::holds(&self.keys, write.guard.as_ref())? {
            return Ok(Err(Error::Fenced));
        }
        let before = format::key(&self.keys, &write.key)?;
        let (modified, deadline) = before.map_or((0, 0), |row| (row.modified, row.deadline));
        if modified != write.expect.modified() {
            let current = format::entry(&self.values, &write.key, before)?;
            return Ok(Ok(Swap::Lost { current, latest: Revision(self.span.latest) }));
        }
        match &write.mutation {
            Mutation::Put { value, ttl } => self.change(&write.key, before, Some(value), self.deadline(*ttl))?,
            Mutation::Replace(value) => self.change(&write.key, before, Some(value), deadline)?,
            Mutation::Delete if modified == 0 => {}
            Mutation::Delete => self.change(&write.key, before, None, 0)?,
        }
        Ok(Ok(Swap::Committed(Revision(self.span.latest))))
    }

    pub fn load(&mut self, load: &BatchWrite) -> Result<Result<Revision, Error>, Fault> {
        if !format::holds(&self.keys, Some(&load.guard))? {
            return Ok(Err(Error::Fenced));
        }
        for (key, value) in &load.changes {
            let before = format::key(&self.keys, key)?;
            match value {
                Some(value) => self.change(key, before, Some(&value.value), self.deadline(value.ttl))?,
                None if before.is_none() => {}
                None => self.change(key, before, None, 0)?,
            }
        }
        Ok(Ok(Revision(self.span.latest)))
    }

    fn deadline(&self, ttl: Option<Duration>) -> u64 {
        ttl.map_or(0, |ttl| milliseconds(self.now.saturating_add(ttl)).saturating_add(1))
    }

    /// Takes effect at once. [`Self::finish`] frees the space, a part in each transaction.
    pub fn compact(&mut self, revision: Revision) -> Result<Result<(), Error>, Fault> {
        if revision.0 > self.span.latest {
            return Ok(Err(Error::FutureRevision));
        }
        if revision.0 > self.span.compacted {
            format::set_compacted(&mut self.state, revision.0)?;
            self.span.compacted = revision.0;
            self.dirty = true;
        }
        Ok(Ok(()))
    }

    pub fn expire(&mut self) -> Result<(), Fault> {
        for _ in 0..EXPIRE_KEYS {
            let key = match self.deadlines.first()? {
                Some((when, key)) if when.value().0 <= milliseconds(self.now) => {
                    format::check_deadline(&self.keys, when.value(), key.value())?;
                    Bytes::copy_from_slice(key.value())
                }
                _ => break,
            };
            self.change(&key, format::key(&self.keys, &key)?, None, 0)?;
        }
        Ok(())
    }

    pub fn finish(mut self, may_prune: bool) -> Result<Summary, Fault> {
        let next_chore = if !may_prune || self.prune()? {
            self.deadlines.first()?.map(|(when, _)| Duration::from_millis(when.value().0))
        } else {
            Some(Duration::ZERO)
        };
        Ok(Summary { changes: self.changes, dirty: self.dirty, next_chore, freed: self.freed })
    }

    /// Drops compacted changes and the values that they replaced. True if none is left.
    fn prune(&mut self) -> Result<bool, Fault> {
        for _ in 0..PRUNE_REVISIONS {
            let (revision, replaced) = match self.log.first()? {
                Some((revision, row)) if revision.value() <= self.span.compacted => {
                    let row = format::log_row(revision.value(), row.value())?;
                    (row.revision, row.before.map_or(0, |before| before.modified))
                }
                _ => return Ok(true),
            };
            self.log.remove(revision)?;
            self.freed += CHANGE_BYTES + self.values.remove(replaced)?.map_or(0, |value| value.value().len());
            self.dirty = true;
            if self.freed >= PRUNE_BYTES {
                break;
            }
        }
        Ok(false)
    }

    /// `before` is the key's row now.
    fn change(
        &mut self,
        key: &Bytes,
        before: Option<KeyRow>,
        value: Option<&Bytes>,
        deadline: u64,
    ) -> Result<(), Fault> {
        if let Some(run) = self.new_run.take() {
            let mut timeline = format::timeline(&self.state)?;
            timeline.begin(run, self.span.latest);
            format::set_timeline(&mut self.state, &timeline)?;
        }
        let revision = self.span.latest + 1;
        let after = value.map(|value| KeyRow::new(before, revision, value, deadline));
        match value.zip(after) {
            Some((value, after)) => {
                self.values.insert(revision, &value[..])?;
                self.keys.insert(&key[..], &after.encode(key)[..])?
            }
            None => self.keys.remove(&key[..])?,
        };
        if let Some(before) = before.filter(|before| before.deadline != 0) {
            self.deadlines.remove((before.deadline, before.modified))?;
        }
        if deadline != 0 {
            self.deadlines.insert((deadline, revision), &key[..])?;
        }
        self.log
            .insert(revision, &LogRow { revision, time: milliseconds(self.now), before, after, key }.encode()[..])?;
        let previous = format::entry(&self.values, key, before)?;
        self.changes.push(Change { key: key.clone(), revision: Revision(revision), value: value.cloned(), previous });
        self.span.latest = revision;
        self.dirty = true;
        Ok(())
    }
}

pub fn size(write: &Write) -> usize {
    match &write.mutation {
        Mutation::Put { value, .. } | Mutation::Replace(value) => write.key.len() + value.len(),
        Mutation::Delete => write.key.len(),
    }
}
