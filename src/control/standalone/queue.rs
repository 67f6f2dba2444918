//! The objects that need a look. Each is in the queue once, and is given to one worker at a time.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::node::Uid;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Uid>,
    /// Those that are ready, and those to be so when their worker is done.
    due: HashSet<Uid>,
    taken: HashSet<Uid>,
    retries: BTreeSet<(Instant, Uid)>,
    /// Of each that is unfinished: its last pause, and when that ends.
    pauses: HashMap<Uid, (Duration, Instant)>,
}

impl State {
    fn add(&mut self, uid: Uid) {
        if self.due.insert(uid.clone()) && !self.taken.contains(&uid) {
            self.ready.push_back(uid);
        }
    }
}

impl Queue {
    pub fn add(&self, due: Vec<Uid>) {
        if !due.is_empty() {
            let mut state = self.state.lock();
            due.into_iter().for_each(|uid| state.add(uid));
            self.changed.notify_one();
        }
    }

    /// For a single reader. Safe to cancel.
    pub async fn take(&self) -> Uid {
        loop {
            let next_retry = {
                let mut state = self.state.lock();
                while let Some(retry) = state.retries.first().filter(|(at, _)| *at <= Instant::now()).cloned() {
                    state.retries.remove(&retry);
                    state.add(retry.1);
                }
                if let Some(uid) = state.ready.pop_front() {
                    state.due.remove(&uid);
                    state.taken.insert(uid.clone());
                    return uid;
                }
                state.retries.first().map(|(at, _)| *at)
            };
            match next_retry {
                Some(at) => drop(timeout_at(at, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// One that is not finished comes again, after a pause that doubles.
    pub fn give_back(&self, uid: Uid, is_finished: bool) {
        let mut state = self.state.lock();
        let last = state.pauses.remove(&uid);
        last.inspect(|(_, end)| _ = state.retries.remove(&(*end, uid.clone())));
        if !is_finished {
            let pause = last.map_or(FIRST_PAUSE, |(pause, _)| LONGEST_PAUSE.min(2 * pause));
            let end = Instant::now() + pause;
            state.pauses.insert(uid.clone(), (pause, end));
            state.retries.insert((end, uid.clone()));
        }
        state.taken.remove(&uid);
        if state.due.contains(&uid) {
            state.ready.push_back(uid);
        }
        self.changed.notify_one();
    }
}
