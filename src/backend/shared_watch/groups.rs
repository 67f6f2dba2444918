//! All the groups of one backend, under one lock and within one limit of memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::DropGuard;

use super::group::{Group, Id};
use crate::backend::Revision;
use crate::budget::{Pool, Share};

const RANGE_BYTES: usize = 16 << 20;
const TOTAL_BYTES: usize = 64 << 20;
/// With less, a catch-up would drop what it has read ahead.
const LEAST_TOTAL_BYTES: usize = 6 << 20;

/// The ends of a range, and [`super::Start::history`].
pub type Key = (Bytes, Bytes, u64);

#[derive(Default)]
pub struct Groups(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// The guard stops the group's task.
    all: HashMap<Id, (Key, Group, DropGuard)>,
    /// The group that a new watch joins.
    newest: HashMap<Key, Id>,
    bytes: usize,
    /// The pool that `bytes` count toward, and their share of it.
    counted: Option<(Arc<Pool>, Share)>,
    next_id: Id,
}

impl Groups {
    pub fn count_in(&self, pool: &Arc<Pool>) {
        self.0.lock().counted = Some((pool.clone(), pool.empty_share()));
    }

    /// Gives the group and the reader. `found` is given the ID of a group that has to be made.
    pub fn join(&self, key: Key, after: Revision, found: impl FnOnce(Id) -> (Group, DropGuard)) -> (Id, Id) {
        let table = &mut *self.0.lock();
        let open = table.newest.get(&key).filter(|id| table.all.get(id).is_some_and(|it| it.1.end().is_none()));
        let id = open.copied().unwrap_or_else(|| {
            table.next_id += 1;
            table.newest.insert(key.clone(), table.next_id);
            table.next_id
        });
        let (_, group, _) = table.all.entry(id).or_insert_with(|| {
            let (group, stop) = found(id);
            (key, group, stop)
        });
        (id, group.join(after))
    }

    pub fn leave(&self, id: Id, reader: Id) {
        self.with(id, |group| group.leave(reader));
        let mut table = self.0.lock();
        if table.all.get(&id).is_some_and(|(_, group, _)| group.is_deserted())
            && let Some((key, group, _stop)) = table.all.remove(&id)
        {
            table.recount(group.bytes(), 0);
            if table.newest.get(&key) == Some(&id) {
                table.newest.remove(&key);
            }
        }
    }

    /// `None` once its last reader has left.
    pub fn with<T>(&self, id: Id, work: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let mut table = self.0.lock();
        let (outcome, woken) = table.with(id, work)?;
        wake(table, woken);
        Some(outcome)
    }

    /// `work` adds changes to the group, and gives the position of the first reader whom they are for.
    pub fn fill(&self, id: Id, work: impl FnOnce(&mut Group) -> Revision) {
        let mut table = self.0.lock();
        let Some((spared, woken)) = table.with(id, work) else { return };
        table.make_room(id, spared);
        wake(table, woken);
    }
}

fn wake(table: MutexGuard<'_, Table>, woken: Vec<Waker>) {
    drop(table);
    woken.into_iter().for_each(Waker::wake);
}

impl Table {
    fn with<T>(&mut self, id: Id, work: impl FnOnce(&mut Group) -> T) -> Option<(T, Vec<Waker>)> {
        let (_, group, _) = self.all.get_mut(&id)?;
        let before = group.bytes();
        let outcome = work(group);
        let (after, woken) = (group.bytes(), std::mem::take(&mut group.woken));
        self.recount(before, after);
        Some((outcome, woken))
    }

    fn recount(&mut self, before: usize, after: usize) {
        self.bytes = self.bytes - before + after;
        if let Some((_, share)) = &mut self.counted {
            share.force_to(self.bytes);
        }
    }

    /// At most half of the pool, and less while others have most of it.
    fn limit(&self) -> usize {
        let Some((pool, _)) = &self.counted else { return TOTAL_BYTES };
        let room = pool.size().saturating_sub(pool.used().saturating_sub(self.bytes));
        room.min(pool.size() / 2).clamp(LEAST_TOTAL_BYTES, TOTAL_BYTES)
    }

    /// A log loses a quarter at once, since it has to be walked for that.
    fn make_room(&mut self, filled: Id, spared: Revision) {
        let shrink =
            |id: Id| move |group: &mut Group| group.shrink_to(group.bytes() / 4 * 3, (id == filled).then_some(spared));
        self.with(filled, |group| {
            if group.bytes() > RANGE_BYTES {
                group.shrink_to(RANGE_BYTES / 4 * 3, Some(spared));
            }
        });
        while self.bytes > self.limit() {
            let (before, largest) = (self.bytes, self.all.iter().max_by_key(|(_, (_, group, _))| group.bytes()));
            let Some((&largest, _)) = largest else { return };
            self.with(largest, shrink(largest));
            if self.bytes == before {
                return;
            }
        }
    }
}
