//! A client that reads and writes at random, and records each call with what it was told.

use std::time::Duration;

use api::guaranteed_update_request::Change;
use rand::prelude::*;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::history::{Get, KEYS, Key, Outcome, Snapshot, Span, State, Verb, Write, WriteId, name};
use crate::round::{Plant, Round};
use crate::support::*;
use crate::world::REPLICAS;

pub struct Client<'a> {
    round: &'a Round,
    random: StdRng,
    replicas: Vec<Objects>,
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
        let stale_copies = (plant == Plant::StaleReads && index == 0).then_some([None; KEYS]);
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
        let Ok(Ok(page)) = timeout(self.patience, list).await else { return false };
        let snapshot = Snapshot::of(&page);
        self.copies = std::array::from_fn(|key| snapshot.get(key));
        true
    }

    async fn get(&mut self, replica: usize, key: Key) -> bool {
        let called = self.round.now();
        let mut found = match timeout(self.patience, self.replicas[replica].get(&name(key))).await {
            Ok(Ok(object)) => Some(State::of(&object)),
            Ok(Err(error)) if error.code() == Code::NotFound => None,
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
        let mut verb = *Verb::ALL.choose(&mut self.random).expect("a verb");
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
        let call = send(&self.replicas[replica], self.round.kinds[replica], verb, key, id, condition);
        let outcome = match timeout(self.patience, call).await {
            Ok(Ok((version, replaced))) => {
                self.copies[key] = (!verb.deletes()).then_some(State { write: id, version });
                Outcome::Applied { version, replaced }
            }
            Ok(Err(error)) => match api::ApiStatus::of(&error) {
                Some(status) if status.outcome_unknown => Outcome::Unknown(status.reason),
                Some(status) => Outcome::Refused(status.reason),
                None => Outcome::Unknown("a transport error".into()),
            },
            Err(_) => Outcome::Unknown("no answer".into()),
        };
        let answered = match &outcome {
            Outcome::Applied { .. } => true,
            Outcome::Refused(reason) => matches!(reason.as_str(), "NotFound" | "AlreadyExists" | "Conflict"),
            Outcome::Unknown(_) => false,
        };
        let span = Span { replica, called, returned: self.round.now() };
        self.round.history.lock().writes.push(Write { span, key, verb, id, condition, outcome });
        answered
    }
}

/// Gives the version of the write, and the write that it replaced if the answer tells.
async fn send(
    objects: &Objects,
    kind: Kind,
    verb: Verb,
    key: Key,
    id: WriteId,
    condition: Option<State>,
) -> Result<(u64, Option<WriteId>), Status> {
    let name = name(key);
    let mut object = kind.object(&name, json!({"write": id}));
    let answer = match verb {
        Verb::Create => objects.create(&object).await?,
        Verb::ConditionalUpdate => {
            object["metadata"]["resourceVersion"] = condition.expect("a condition").version.to_string().into();
            objects.replace(&object).await?
        }
        Verb::UnconditionalUpdate => {
            objects
                .update_with(&name, Change::Replace(document(&object)), |request| request.unconditional = true)
                .await?
        }
        Verb::MergePatch => objects.patch(&name, json!({"spec": {"write": id, "replaced": null}})).await?,
        Verb::JsonPatch => {
            let patch = json!([
                {"op": "copy", "from": "/spec/write", "path": "/spec/replaced"},
                {"op": "replace", "path": "/spec/write", "value": id},
            ]);
            objects.update_with(&name, Change::JsonPatch(document(&patch)), |_| ()).await?
        }
        Verb::UpdateStream => {
            let propose = async |mut current: Value| {
                // Time for another writer to get in between.
                sleep(Duration::from_millis(10)).await;
                current["spec"] = json!({"write": id, "replaced": current["spec"]["write"]});
                current
            };
            parse(objects.update_stream(&name, |_| (), propose).await?.object)
        }
        Verb::Delete | Verb::ConditionalDelete => {
            let preconditions = condition
                .map(|state| api::Preconditions { resource_version: state.version.to_string(), ..Default::default() });
            let options = api::DeleteOptions { preconditions, ..Default::default() };
            let last = State::of(&parse(objects.delete_with(&name, options).await?.object));
            return Ok((last.version, Some(last.write)));
        }
    };
    let written = State::of(&answer);
    assert_eq!(written.write, id, "{verb:?} was answered with another write's object");
    Ok((written.version, answer["spec"]["replaced"].as_u64()))
}
