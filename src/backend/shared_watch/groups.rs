//! All the groups of one backend, under one lock and within one limit of memory.

use std::collections::HashMap;
use std::task::Waker;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::DropGuard;

use super::group::{Group, Id};
use crate::backend::Revision;

const RANGE_BYTES: usize = 16 << 20;
const TOTAL_BYTES: usize = 64 << 20;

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
    next_id: Id,
}

impl Groups {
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
            table.bytes -= group.bytes();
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
        self.bytes = self.bytes - before + group.bytes();
        Some((outcome, std::mem::take(&mut group.woken)))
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
        while self.bytes > TOTAL_BYTES {
            let (before, largest) = (self.bytes, self.all.iter().max_by_key(|(_, (_, group, _))| group.bytes()));
            let Some((&largest, _)) = largest else { return };
            self.with(largest, shrink(largest));
            if self.bytes == before {
                return;
            }
        }
    }
}
