//! Who wants a change: watchers by their range of keys, and then by one value that their selector requires.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::Revision;
use crate::object::{Reason, Status};
use crate::store::filter_hint::Probe;
use crate::store::reader::{FeedBatch, Transition};

/// How far a watcher may fall behind. Watchers share what they wait for, so this is also what they can all hold back.
const INBOX_BYTES: usize = 16 << 20;

/// Why a cache has no more for a watcher.
#[derive(Clone)]
pub enum End {
    Failed(Status),
    /// The backend has the rest.
    Detached,
}

pub struct Inbox {
    pub scope: Bytes,
    pub required: Option<(Probe, String)>,
    after: Revision,
    queue: Mutex<Queue>,
    pub ready: Notify,
}

#[derive(Default)]
struct Queue {
    transitions: VecDeque<Arc<Transition>>,
    bytes: usize,
    /// The last revision of the latest batch that brought something.
    batch: Option<Revision>,
    end: Option<End>,
}

impl Inbox {
    pub fn new(scope: Bytes, required: Option<(Probe, String)>, after: Revision) -> Arc<Self> {
        Arc::new(Self { scope, required, after, queue: Mutex::default(), ready: Notify::new() })
    }

    /// Whether this is the first of its batch. One batch always fits, however large.
    pub fn push(&self, transition: &Arc<Transition>, batch: Revision) -> bool {
        let mut queue = self.queue.lock();
        if transition.revision <= self.after || queue.end.is_some() {
            return false;
        }
        let is_first = queue.batch.replace(batch) != Some(batch);
        if is_first && queue.bytes > INBOX_BYTES {
            let why = "the watcher has fallen too far behind; resume the watch from its last version";
            let refusal = Status::new(Reason::TooManyRequests, why).with(|it| it.retry_after_seconds = Some(1));
            *queue = Queue { end: Some(End::Failed(refusal)), ..Queue::default() };
        } else {
            queue.bytes += transition.weight();
            queue.transitions.push_back(transition.clone());
        }
        is_first
    }

    /// What is waiting of the batches that are whole at `through`. The end comes after the last of it.
    pub fn take(&self, through: Revision) -> Result<Option<FeedBatch>, End> {
        let mut queue = self.queue.lock();
        let whole = queue.transitions.partition_point(|transition| transition.revision <= through);
        if whole == 0 {
            return queue.end.clone().filter(|_| queue.transitions.is_empty()).map_or(Ok(None), Err);
        }
        let transitions: Vec<_> = queue.transitions.drain(..whole).collect();
        queue.bytes -= transitions.iter().map(|transition| transition.weight()).sum::<usize>();
        Ok(Some(FeedBatch { transitions, through }))
    }

    pub fn is_idle(&self) -> bool {
        let queue = self.queue.lock();
        queue.transitions.is_empty() && queue.end.is_none()
    }
}

/// By address, so that one can leave without a search.
type Set = HashMap<usize, Arc<Inbox>>;

#[derive(Default)]
struct Scope {
    plain: Set,
    by_value: HashMap<Probe, HashMap<String, Set>>,
}

/// By the start of the range, which is a directory or one key.
#[derive(Default)]
pub struct Watchers(HashMap<Bytes, Scope>);

fn address(inbox: &Arc<Inbox>) -> usize {
    Arc::as_ptr(inbox).addr()
}

impl Watchers {
    pub fn add(&mut self, inbox: &Arc<Inbox>) {
        let scope = self.0.entry(inbox.scope.clone()).or_default();
        let set = match inbox.required.clone() {
            None => &mut scope.plain,
            Some((probe, value)) => scope.by_value.entry(probe).or_default().entry(value).or_default(),
        };
        set.insert(address(inbox), inbox.clone());
    }

    pub fn remove(&mut self, inbox: &Arc<Inbox>) {
        let Some(scope) = self.0.get_mut(&inbox.scope) else { return };
        scope.plain.remove(&address(inbox));
        if let Some((probe, value)) = &inbox.required
            && let Some(values) = scope.by_value.get_mut(probe)
        {
            if values.get_mut(value).is_some_and(|set| set.remove(&address(inbox)).is_some() && set.is_empty()) {
                values.remove(value);
            }
            if values.is_empty() {
                scope.by_value.remove(probe);
            }
        }
        if scope.plain.is_empty() && scope.by_value.is_empty() {
            self.0.remove(&inbox.scope);
        }
    }

    /// Visits each watcher that may want this change, once.
    pub fn interested(&self, key: &[u8], transition: &Transition, mut visit: impl FnMut(&Arc<Inbox>)) {
        if self.0.is_empty() {
            return;
        }
        let ends = (1..=key.len()).filter(|&end| end == key.len() || key[end - 1] == b'/');
        for scope in ends.filter_map(|end| self.0.get(&key[..end])) {
            scope.plain.values().for_each(&mut visit);
            for (probe, sets) in &scope.by_value {
                let sides = [&transition.before, &transition.after].into_iter().flatten();
                match sides.map(|side| probe.read(side.as_ref().ok()?)).collect::<Option<Vec<_>>>() {
                    None => sets.values().flat_map(Set::values).for_each(&mut visit),
                    Some(mut values) => {
                        values.dedup();
                        values.iter().filter_map(|value| sets.get(&**value)).flat_map(Set::values).for_each(&mut visit);
                    }
                }
            }
        }
    }

    pub fn end(self, end: &End) {
        for scope in self.0.into_values() {
            let sets = scope.by_value.into_values().flat_map(HashMap::into_values).chain([scope.plain]);
            for inbox in sets.flat_map(Set::into_values) {
                inbox.queue.lock().end.get_or_insert_with(|| end.clone());
                inbox.ready.notify_one();
            }
        }
    }
}
