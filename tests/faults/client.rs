//! A client that reads and writes at random, and records each call with what it was told.

use std::time::Duration;

use rand::prelude::*;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;
use crate::history::{Get, KEYS, Key, Outcome, Snapshot, Span, State, Verb, Write, name, noted};
use crate::round::{Plant, Round};
use crate::world::REPLICAS;

pub struct Client<'a> {
    round: &'a Round,
    random: StdRng,
    replicas: Vec<Caller>,
    /// The replica of most calls, so that one that hangs does not hold every client.
    home: usize,
    patience: Duration,
    /// The last state that it saw of each key.
    copies: [Option<State>; KEYS],
    /// With [`Plant::StaleReads`], the first.
    stale_copies: Option<[Option<State>; KEYS]>,
}

impl<'a> Client<'a> {
    pub fn new(round: &'a Round, index: usize, plant: Plant, random: StdRng) -> Self {
        // Some give up amid a fault, and some wait for the server's own verdict.
        let patience = Duration::from_millis(if (index / REPLICAS).is_multiple_of(2) { 6000 } else { 800 });
        let stale_copies = (plant == Plant::StaleReads).then_some([None; KEYS]);
        let (replicas, home) = (round.connect(), index % REPLICAS);
        Self { round, random, replicas, home, patience, copies: [None; KEYS], stale_copies }
    }

    pub async fn run(mut self, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let replica =
                if self.random.random_ratio(1, 8) { self.random.random_range(0..REPLICAS) } else { self.home };
            // Half of the calls go to two keys, so that they race.
            let keys = if self.random.random() { 2 } else { KEYS };
            let key = self.random.random_range(0..keys);
            let answered = match self.random.random_range(0..10) {
                0 => self.list(replica).await,
                1..=3 => self.get(replica, key).await,
                _ => self.write(replica, key).await,
            };
            sleep(Duration::from_millis(self.random.random_range(if answered { 0..100 } else { 100..400 }))).await;
        }
    }

    async fn list(&mut self, replica: usize) -> bool {
        let limit = if self.random.random() { 3 } else { 0 };
        let list = self.round.list(&self.replicas[replica], replica, limit);
        let Ok(page) = self.round.call(self.patience, list).await else { return false };
        let snapshot = Snapshot::of(&page);
        self.copies = std::array::from_fn(|key| snapshot.get(key));
        true
    }

    async fn get(&mut self, replica: usize, key: Key) -> bool {
        let called = self.round.now();
        let mut found = match self.round.call(self.patience, self.replicas[replica].get(&name(key))).await {
            Ok(object) => Some(State::of(&object)),
            Err(failure) if failure.is("NotFound") => None,
            _ => return false,
        };
        self.copies[key] = found;
        if let Some(stale_copies) = &mut self.stale_copies {
            found = stale_copies[key].or(found);
            stale_copies[key] = found;
        }
        let span = Span { replica, called, returned: self.round.now() };
        self.round.history.lock().gets.push(Get { span, key, found });
        true
    }

    async fn write(&mut self, replica: usize, key: Key) -> bool {
        let mut verb = *self.replicas[replica].verbs().choose(&mut self.random).expect("a verb");
        let is_conditional = |verb| matches!(verb, Verb::ConditionalUpdate | Verb::ConditionalDelete);
        // From the other replica, whose cache may be ahead of this one's.
        if is_conditional(verb) && self.random.random() && !self.get((replica + 1) % REPLICAS, key).await {
            return false;
        }
        if self.copies[key].is_none() && (is_conditional(verb) || self.random.random()) {
            verb = Verb::Create;
        }
        let condition = self.copies[key].filter(|_| is_conditional(verb));
        let (id, called) = (self.round.next_write(), self.round.now());
        let name = name(key);
        let call = self.replicas[replica].write(verb, &name, id, condition);
        let outcome = match self.round.call(self.patience, call).await {
            Ok(answer) => {
                let state = answer.as_ref().map(State::of);
                self.copies[key] = state.filter(|_| !verb.deletes());
                match answer.zip(state) {
                    None => Outcome::Deleted,
                    Some((_, last)) if verb.deletes() => {
                        Outcome::Applied { version: last.version, replaced: Some(last.write) }
                    }
                    Some((object, written)) => {
                        assert_eq!(written.write, id, "{verb:?} was answered with another write's object");
                        Outcome::Applied { version: written.version, replaced: noted(&object, "replaced") }
                    }
                }
            }
            Err(failure) => Outcome::Failed(failure),
        };
        let answered = !matches!(&outcome, Outcome::Failed(failure) if !failure.is_an_answer());
        let span = Span { replica, called, returned: self.round.now() };
        self.round.history.lock().writes.push(Write { span, key, verb, id, condition, outcome });
        answered
    }
}
