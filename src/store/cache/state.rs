//! A filled cache: the objects, the latest changes to them, and who is watching. Only its reflector changes the objects.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::inbox::{End, Inbox};
use super::objects::{self, Objects};
use super::watchers::{Watcher, Watchers};
use crate::backend::{Change, Entry, KeyRange, Revision};
use crate::budget::Pool;
use crate::store::filter_hint::FilterHint;
use crate::store::place::{Place, before_decoding};
use crate::store::reader::{Held, Transition};

const HISTORY_BYTES: usize = 4 << 20;
/// A change that replaced nothing costs only its record.
const RECORD_BYTES: usize = 400;
const MAX_ANNOUNCED: usize = 256;
const MAX_ANNOUNCED_BYTES: usize = 64 << 10;

pub struct CacheState {
    state: Mutex<State>,
    /// Every change up to here has been applied, and is in the inboxes.
    through: AtomicI64,
    /// The watchers may take the changes up to here. All take the same batches, and so can send the same bytes.
    released: AtomicI64,
    advanced: Notify,
    pub progress_wanted: Notify,
    pub has_progress: AtomicBool,
    /// The backend has been found behind the cache, as after a restore.
    pub refuted: Notify,
}

struct State {
    objects: Objects,
    /// Every change later than `history_after`.
    history: VecDeque<Record>,
    history_after: Revision,
    history_bytes: usize,
    /// `None` once the cache has ended.
    watchers: Option<Watchers>,
    /// Those that have changes which are yet to be released.
    due: Vec<Arc<Inbox>>,
    /// Values that this process is writing, and that read back as they are.
    announced: HashMap<Bytes, Bytes>,
    /// What this process has committed and the watch has yet to bring. No value is a deletion.
    ahead: HashMap<Bytes, (Revision, Option<Bytes>)>,
}

struct Record {
    key: Bytes,
    before: Option<Held>,
    transition: Arc<Transition>,
}

impl Record {
    fn weight(&self) -> usize {
        RECORD_BYTES + self.before.as_ref().map_or(0, objects::weight)
    }
}

/// The watch has skipped something, as old releases of etcd can.
pub struct Gap;

impl CacheState {
    pub fn new(objects: Objects, at: Revision) -> Self {
        let state = State {
            objects,
            history: VecDeque::new(),
            history_after: at,
            history_bytes: 0,
            watchers: Some(Watchers::default()),
            due: Vec::new(),
            announced: HashMap::new(),
            ahead: HashMap::new(),
        };
        Self {
            state: state.into(),
            through: at.0.into(),
            released: at.0.into(),
            advanced: Notify::new(),
            progress_wanted: Notify::new(),
            has_progress: false.into(),
            refuted: Notify::new(),
        }
    }

    pub fn through(&self) -> Revision {
        Revision(self.through.load(SeqCst))
    }

    pub fn released(&self) -> Revision {
        Revision(self.released.load(SeqCst))
    }

    /// Lets the watchers have all that has been applied, and gives how many that concerns.
    pub fn release(&self) -> usize {
        let due = std::mem::take(&mut self.state.lock().due);
        self.released.store(self.through().0, SeqCst);
        due.iter().for_each(|inbox| inbox.wake());
        due.len()
    }

    pub async fn reaches(&self, wanted: Revision, deadline: Instant) -> bool {
        loop {
            let advanced = self.advanced.notified();
            if self.through() >= wanted {
                return true;
            }
            if timeout_at(deadline, advanced).await.is_err() {
                return false;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        let state = self.state.lock();
        state.objects.bytes() + state.history_bytes
    }

    pub fn get(&self, key: &[u8]) -> Option<Held> {
        self.state.lock().objects.get(key).cloned()
    }

    /// The latest state of a key that this process knows of.
    pub async fn guess(&self, key: &Bytes, place: &Place) -> Option<Held> {
        let (modified, value) = {
            let state = self.state.lock();
            let Some(ahead) = state.ahead.get(key) else { return state.objects.get(key).cloned() };
            ahead.clone()
        };
        let entry = Entry { key: key.clone(), value: value?, modified };
        before_decoding(&place.codec, std::slice::from_ref(&entry)).await.ok()?;
        Some(place.decode(entry))
    }

    pub fn snapshot(&self) -> (Objects, Revision) {
        let state = self.state.lock();
        (state.objects.clone(), self.through())
    }

    /// The objects as they were, with the later changes undone. `None` outside the history.
    pub fn snapshot_at(&self, at: Revision) -> Option<Objects> {
        let state = self.state.lock();
        if at < state.history_after || at > self.through() {
            return None;
        }
        let later = state.history.iter().rev().take_while(|record| record.transition.revision > at);
        let undo: Vec<_> = later.map(|record| (record.key.clone(), record.before.clone())).collect();
        let mut objects = state.objects.clone();
        drop(state);
        undo.into_iter().for_each(|(key, before)| drop(objects.set(&key, before)));
        Some(objects)
    }

    pub fn announce(&self, key: &Bytes, value: &Bytes) {
        if value.len() <= MAX_ANNOUNCED_BYTES {
            let announced = &mut self.state.lock().announced;
            // Those of writes that failed are never claimed.
            if announced.len() >= MAX_ANNOUNCED {
                announced.clear();
            }
            announced.insert(key.clone(), value.clone());
        }
    }

    pub fn note_commit(&self, key: &Bytes, value: Option<Bytes>, revision: Revision) {
        let mut state = self.state.lock();
        let ahead_bytes = || state.ahead.values().flat_map(|(_, value)| value).map(Bytes::len).sum::<usize>();
        let is_small = value.as_ref().is_none_or(|value| value.len() <= MAX_ANNOUNCED_BYTES);
        if revision > self.through() && state.ahead.len() < MAX_ANNOUNCED && (is_small || ahead_bytes() < HISTORY_BYTES)
        {
            state.ahead.insert(key.clone(), (revision, value));
        }
    }

    /// `None` if the history does not go back that far.
    pub fn subscribe(&self, range: &KeyRange, hint: &FilterHint, after: Revision) -> Option<Arc<Watcher>> {
        let state = &mut *self.state.lock();
        let watchers = state.watchers.as_mut().filter(|_| after >= state.history_after)?;
        let seen = state.history.partition_point(|record| record.transition.revision <= after);
        let missed = state.history.range(seen..).filter(|record| range.contains(&record.key));
        let inbox = Inbox::new(after, self.through(), missed.map(|record| record.transition.clone()).collect());
        Some(watchers.add(inbox, range.start.clone(), hint.required.clone()))
    }

    pub fn unsubscribe(&self, watcher: &Arc<Watcher>) {
        if let Some(watchers) = &mut self.state.lock().watchers {
            watchers.remove(watcher);
        }
    }

    pub fn end(&self, end: &End) {
        self.release();
        let mut state = self.state.lock();
        let freed = (std::mem::take(&mut state.history), state.watchers.take());
        state.history_after = Revision(i64::MAX);
        drop(state);
        freed.1.unwrap_or_default().end(end);
    }

    /// Takes in whole revisions, or none and only the progress. The watchers get them at the next release.
    pub fn apply(&self, changes: Vec<Change>, through: Revision, place: &Place) -> Result<(), Gap> {
        let changes: Vec<_> = changes.into_iter().map(|change| self.decode(change, place)).collect();
        {
            let state = &mut *self.state.lock();
            // A gap must leave the objects as they were at `through`, for those who still read them.
            if has_gap(&state.objects, &changes, place) {
                return Err(Gap);
            }
            let pool = &place.quota.memory.watches;
            for Decoded { key, revision, after, .. } in changes {
                let object = |held: &Option<Held>| held.clone().map(|held| held.map(|stored| stored.decoded.object));
                let after_object = object(&after);
                let before = state.objects.set(&key, after);
                let transition = Arc::new(Transition::new(revision, object(&before), after_object));
                if let Some(watchers) = &state.watchers {
                    let is_short = pool.used() > pool.size();
                    let deliver = |inbox: &Arc<Inbox>| {
                        state.due.extend(inbox.push(&transition, through, is_short).then(|| inbox.clone()))
                    };
                    watchers.interested(&key, &transition, deliver);
                }
                state.remember(Record { key, before, transition }, pool);
            }
            state.ahead.retain(|_, (revision, _)| *revision > through);
            self.through.fetch_max(through.0, SeqCst);
        }
        self.advanced.notify_waiters();
        Ok(())
    }

    fn decode(&self, Change { key, revision, value, previous }: Change, place: &Place) -> Decoded {
        let after = value.map(|value| {
            let announced = self.state.lock().announced.remove(&key);
            let is_own = announced.as_ref() == Some(&value);
            let entry = Entry { key: key.clone(), value, modified: revision };
            if is_own { place.decode_own(entry) } else { place.decode(entry) }
        });
        Decoded { key, revision, replaces: previous.map(|entry| entry.modified), after }
    }
}

struct Decoded {
    key: Bytes,
    revision: Revision,
    replaces: Option<Revision>,
    after: Option<Held>,
}

fn has_gap(objects: &Objects, changes: &[Decoded], place: &Place) -> bool {
    let mut within = HashMap::new();
    changes.iter().any(|change| {
        let earlier = within.insert(&change.key, change.after.is_some().then_some(change.revision));
        change.replaces != earlier.unwrap_or_else(|| objects.get(&change.key).map(|held| place.revision_of(held)))
    })
}

impl State {
    fn remember(&mut self, record: Record, pool: &Arc<Pool>) {
        self.history_bytes += record.weight();
        self.history.push_back(record);
        while self.history_bytes > HISTORY_BYTES
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_bytes -= oldest.weight();
            self.history_after = oldest.transition.revision;
            if Arc::strong_count(&oldest.transition) > 1 {
                oldest.transition.count_in(pool);
            }
        }
    }
}
