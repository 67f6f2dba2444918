//! What one watcher has worked out, kept a short while for the others.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// What an entry takes beside its weight.
const ENTRY_BYTES: usize = 200;

/// The oldest entries go first, when there are too many bytes or their time is up.
pub struct Memo<K, V> {
    entries: Arc<Mutex<Entries<K, V>>>,
    limit: usize,
    lifetime: Duration,
}

struct Entries<K, V> {
    values: HashMap<K, V>,
    /// Oldest first, with their weights and ends.
    order: VecDeque<(K, usize, Instant)>,
    bytes: usize,
    has_sweeper: bool,
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + 'static> Memo<K, V> {
    pub fn new(limit: usize, lifetime: Duration) -> Self {
        let entries = Entries { values: HashMap::new(), order: VecDeque::new(), bytes: 0, has_sweeper: false };
        Self { entries: Arc::new(entries.into()), limit, lifetime }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.lock().values.get(key).cloned()
    }

    /// Gives the value that is kept, which is another's if that came first.
    pub fn keep(&self, key: K, value: V, bytes: usize) -> V {
        let mut entries = self.entries.lock();
        if let Some(earlier) = entries.values.get(&key) {
            return earlier.clone();
        }
        let bytes = bytes + ENTRY_BYTES;
        entries.drop_oldest_while(|held, _| held + bytes > self.limit);
        entries.values.insert(key.clone(), value.clone());
        entries.order.push_back((key, bytes, Instant::now() + self.lifetime));
        entries.bytes += bytes;
        if !std::mem::replace(&mut entries.has_sweeper, true) {
            tokio::spawn(sweep(self.entries.clone(), self.lifetime));
        }
        value
    }
}

impl<K: Eq + Hash, V> Entries<K, V> {
    /// `goes` is given the bytes that are held, and the end of the oldest entry.
    fn drop_oldest_while(&mut self, goes: impl Fn(usize, Instant) -> bool) {
        while let Some((key, bytes, _)) = self.order.pop_front_if(|(_, _, end)| goes(self.bytes, *end)) {
            self.values.remove(&key);
            self.bytes -= bytes;
        }
    }
}

async fn sweep<K: Eq + Hash, V>(entries: Arc<Mutex<Entries<K, V>>>, interval: Duration) {
    loop {
        sleep(interval).await;
        let (mut entries, now) = (entries.lock(), Instant::now());
        entries.drop_oldest_while(|_, end| end <= now);
        if entries.order.is_empty() {
            (entries.values, entries.order, entries.has_sweeper) = Default::default();
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_first_value_stays_until_it_is_too_old_or_has_no_room() {
        let memo = Memo::new(2500, Duration::from_secs(1));
        assert_eq!([memo.keep(1, 'a', 1000), memo.keep(1, 'b', 1000)], ['a', 'a']);
        memo.keep(2, 'c', 1000);
        memo.keep(3, 'd', 1000);
        assert_eq!([1, 2, 3].map(|key| memo.get(&key)), [None, Some('c'), Some('d')]);
        sleep(Duration::from_secs(3)).await;
        assert_eq!((memo.get(&3), memo.entries.lock().bytes), (None, 0));
    }
}
