//! What the clients and watchers of one round saw. A state is known by the write that made it, not by its version.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tonic::Status;

use crate::support::*;

pub const KEYS: usize = 8;

pub type Key = usize;
/// Unique in a round, and stored in the object as the annotation `write`.
pub type WriteId = u64;
pub type Version = u64;

/// kube-apiserver's `--event-ttl`.
pub const EVENT_TTL: Duration = Duration::from_secs(4);

pub fn annotations(write: WriteId, replaced: Option<WriteId>) -> Value {
    let notes = [("write", Some(write)), ("replaced", replaced)];
    notes.into_iter().filter_map(|(name, id)| Some((name, id?.to_string()))).collect()
}

/// The write that one of [`annotations`] names.
pub fn noted(object: &Value, annotation: &str) -> Option<WriteId> {
    object["metadata"]["annotations"][annotation].as_str()?.parse().ok()
}

pub fn version(object: &Value) -> Version {
    version_of(object).parse().expect("a version that is an integer")
}

pub fn name(key: Key) -> String {
    format!("k{key}")
}

/// An object, as an answer showed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub write: WriteId,
    pub version: Version,
}

impl State {
    pub fn of(object: &Value) -> Self {
        Self { write: noted(object, "write").expect("the ID of a write"), version: version(object) }
    }
}

/// `None` for the object that marks the end of a round.
pub fn key_of(object: &Value) -> Option<Key> {
    name_of(object).strip_prefix('k')?.parse().ok()
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub version: Version,
    pub items: Vec<(Key, State)>,
}

impl Snapshot {
    pub fn of(page: &Page) -> Self {
        let items = page.items.iter().filter_map(|object| Some((key_of(object)?, State::of(object)))).collect();
        Self { version: page.resource_version.parse().expect("a version that is an integer"), items }
    }

    pub fn get(&self, key: Key) -> Option<State> {
        self.items.iter().find(|(of, _)| *of == key).map(|(_, state)| *state)
    }

    pub fn writes(&self) -> BTreeMap<Key, WriteId> {
        self.items.iter().map(|(key, state)| (*key, state.write)).collect()
    }
}

/// Who made a call, and when, since the start of the round.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub replica: usize,
    pub called: Duration,
    pub returned: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    ConditionalUpdate,
    UnconditionalUpdate,
    MergePatch,
    JsonPatch,
    UpdateStream,
    Delete,
    ConditionalDelete,
}

impl Verb {
    pub const ALL: [Self; 8] = [
        Self::Create,
        Self::ConditionalUpdate,
        Self::UnconditionalUpdate,
        Self::MergePatch,
        Self::JsonPatch,
        Self::UpdateStream,
        Self::Delete,
        Self::ConditionalDelete,
    ];

    pub const OF_KUBE_APISERVER: [Self; 6] = [
        Self::Create,
        Self::ConditionalUpdate,
        Self::MergePatch,
        Self::JsonPatch,
        Self::Delete,
        Self::ConditionalDelete,
    ];

    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::ConditionalDelete)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `replaced` is the state before, where the answer tells it.
    Applied {
        version: Version,
        replaced: Option<WriteId>,
    },
    /// Applied. kube-apiserver does not tell the version of a deletion.
    Deleted,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The answer said that nothing was applied, for this reason.
    Refused(String),
    /// The reason in the answer, or why there was none.
    Unknown(String),
}

impl Failure {
    pub fn is(&self, reason: &str) -> bool {
        matches!(self, Self::Refused(given) if given == reason)
    }

    /// Whether a sound server gives it to clients that race.
    pub fn is_an_answer(&self) -> bool {
        ["NotFound", "AlreadyExists", "Conflict"].iter().any(|reason| self.is(reason))
    }
}

impl From<Status> for Failure {
    fn from(error: Status) -> Self {
        match api::ApiStatus::of(&error) {
            Some(status) if status.outcome_unknown => Self::Unknown(status.reason),
            Some(status) => Self::Refused(status.reason),
            None => Self::Unknown("a transport error".into()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub span: Span,
    pub key: Key,
    pub verb: Verb,
    pub id: WriteId,
    /// The state whose version was the precondition.
    pub condition: Option<State>,
    pub outcome: Outcome,
}

impl Write {
    /// What the key holds if it is applied.
    pub fn result(&self) -> Option<WriteId> {
        (!self.verb.deletes()).then_some(self.id)
    }

    pub fn acknowledged_at(&self) -> Option<Version> {
        match self.outcome {
            Outcome::Applied { version, .. } => Some(version),
            Outcome::Deleted | Outcome::Failed(_) => None,
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(Failure::Unknown(_)))
    }

    pub fn is_acknowledged(&self) -> bool {
        !matches!(self.outcome, Outcome::Failed(_))
    }
}

#[derive(Clone, Debug)]
pub struct Get {
    pub span: Span,
    pub key: Key,
    pub found: Option<State>,
}

#[derive(Clone, Debug)]
pub struct List {
    pub span: Span,
    pub snapshot: Snapshot,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub received: Duration,
    pub key: Key,
    pub version: Version,
    pub before: Option<WriteId>,
    pub after: Option<WriteId>,
}

/// A list and the events that followed it, over any number of streams and replicas. Expired ends it.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    pub start: Snapshot,
    pub events: Vec<Event>,
    /// The last version from which the server said that it could be resumed.
    pub through: Version,
    pub streams: usize,
}

impl Watch {
    /// What the watcher's copy has now.
    pub fn holds(&self, key: Key) -> Option<WriteId> {
        let last = self.events.iter().rfind(|event| event.key == key);
        last.map_or_else(|| self.start.get(key).map(|state| state.write), |event| event.after)
    }
}

/// A watch or a paged list was answered with Expired.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub at: Duration,
    /// Where it stood, or the highest version if it was of another resource than the clients'.
    pub version: Version,
}

#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub at: Duration,
    pub version: Version,
}

/// Of one Event, which is created once and then left to expire.
#[derive(Clone, Debug, Default)]
pub struct Life {
    pub called: Duration,
    /// As the answer to its creation and each list showed it.
    pub versions: Vec<Version>,
    pub added: Vec<Sighting>,
    pub deleted: Vec<Sighting>,
    /// The watcher had to list again, and so may have missed its events.
    pub is_excused: bool,
}

impl Life {
    /// Whether it existed, and the watcher has yet to see it go.
    pub fn is_awaited(&self) -> bool {
        !(self.versions.is_empty() && self.added.is_empty()) && self.deleted.is_empty() && !self.is_excused
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lifetimes {
    pub lives: BTreeMap<String, Life>,
    /// The versions of the watcher's events, as they came.
    pub order: Vec<Version>,
    /// In the end, a list was empty and the watcher awaited nothing.
    pub are_gone: bool,
}

impl Lifetimes {
    pub fn life(&mut self, name: &str) -> &mut Life {
        self.lives.get_mut(name).expect("an Event that was sent")
    }
}

/// What a key held from a version on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fact {
    pub key: Key,
    pub version: Version,
    pub write: Option<WriteId>,
}

#[derive(Clone, Default)]
pub struct History {
    /// Those that the clients used.
    pub verbs: &'static [Verb],
    pub writes: Vec<Write>,
    pub gets: Vec<Get>,
    pub lists: Vec<List>,
    pub watches: Vec<Watch>,
    /// A list from each replica, after the last fault and the last write. They are among `lists` too.
    pub final_reads: Vec<Snapshot>,
    /// Watchers that never saw the end of the round.
    pub stuck_watchers: usize,
    /// The calls and watches that failed before the first fault.
    pub failures_in_calm: Vec<String>,
    pub expiries: Vec<Expiry>,
    /// How long the clusters keep a version at least.
    pub retention: Duration,
    /// The times at which a fault may have taken history away.
    pub losses: Vec<Range<Duration>>,
    pub lifetimes: Option<Lifetimes>,
}

impl History {
    /// Every change that some answer or event showed, once, by key and then version.
    pub fn facts(&self) -> Vec<Fact> {
        let held = |(key, state): (Key, State)| Fact { key, version: state.version, write: Some(state.write) };
        let written =
            |write: &Write| Some(Fact { key: write.key, version: write.acknowledged_at()?, write: write.result() });
        let mut facts: Vec<_> = self.writes.iter().filter_map(written).collect();
        facts.extend(self.gets.iter().filter_map(|get| Some(held((get.key, get.found?)))));
        facts.extend(self.lists.iter().flat_map(|list| list.snapshot.items.iter().copied().map(held)));
        facts.extend(self.events().map(|event| Fact { key: event.key, version: event.version, write: event.after }));
        facts.sort_unstable();
        facts.dedup();
        facts
    }

    /// When each write was first seen by anyone but its sender.
    pub fn sightings(&self) -> BTreeMap<WriteId, Duration> {
        let mut first = BTreeMap::new();
        let mut saw = |write: Option<WriteId>, at: Duration| {
            if let Some(write) = write {
                first.entry(write).and_modify(|first: &mut Duration| *first = at.min(*first)).or_insert(at);
            }
        };
        for write in &self.writes {
            if let Outcome::Applied { replaced, .. } = write.outcome {
                saw(replaced, write.span.returned);
            }
        }
        self.gets.iter().for_each(|get| saw(get.found.map(|state| state.write), get.span.returned));
        for list in &self.lists {
            list.snapshot.items.iter().for_each(|(_, state)| saw(Some(state.write), list.span.returned));
        }
        for event in self.events() {
            saw(event.before, event.received);
            saw(event.after, event.received);
        }
        first
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.watches.iter().flat_map(|watch| &watch.events)
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(|write| write.is_acknowledged())
    }

    /// Whether a deletion may have happened whose version its sender was not told.
    pub fn may_have_deleted(&self, key: Key) -> bool {
        let is_unplaced = |write: &Write| write.is_in_doubt() || write.outcome == Outcome::Deleted;
        self.writes.iter().any(|write| write.key == key && write.verb.deletes() && is_unplaced(write))
    }

    /// Whether it may have been compacted, or lost to a fault.
    pub fn may_expire(&self, Expiry { at, version }: Expiry) -> bool {
        let written = self.writes.iter().filter_map(|write| Some((write.span.called, write.acknowledged_at()?)));
        let listed = self.lists.iter().map(|list| (list.span.called, list.snapshot.version));
        // The last that was shown below it came before it.
        let since = written.chain(listed).filter(|(_, shown)| *shown < version).map(|(called, _)| called).max();
        let is_old = version != Version::MAX && since.unwrap_or_default() + self.retention <= at;
        is_old || self.losses.iter().any(|loss| loss.contains(&at))
    }

    pub fn add_to(&self, totals: &mut BTreeMap<String, usize>) {
        let mut add = |what: &str, count: usize| *totals.entry(what.to_owned()).or_default() += count;
        let seen = self.sightings();
        for write in &self.writes {
            match &write.outcome {
                Outcome::Applied { .. } | Outcome::Deleted => add("writes acknowledged", 1),
                Outcome::Failed(Failure::Refused(reason)) => add(&format!("writes refused as {reason}"), 1),
                Outcome::Failed(Failure::Unknown(reason)) => {
                    // The rest of a message of kube-apiserver's has ports in it.
                    add(&format!("writes in doubt after {}", reason.split(':').next().unwrap_or(reason)), 1);
                    add("writes in doubt that were seen", seen.contains_key(&write.id).into());
                }
            }
        }
        add("gets", self.gets.len());
        add("lists", self.lists.len());
        add("watch events", self.events().count());
        add("watches begun with a list", self.watches.len());
        add("answers of Expired", self.expiries.len());
        if let Some(lifetimes) = &self.lifetimes {
            add("Events that expired", lifetimes.lives.values().filter(|life| !life.deleted.is_empty()).count());
        }
        add("watches resumed", self.watches.iter().map(|watch| watch.streams.saturating_sub(1)).sum());
    }

    /// One line for each call and event, for the reader of a failure.
    pub fn dump(&self) -> String {
        let mut lines: Vec<_> = self.writes.iter().map(|write| (write.span.called, format!("{write:?}\n"))).collect();
        lines.extend(self.gets.iter().map(|get| (get.span.called, format!("{get:?}\n"))));
        lines.extend(self.lists.iter().map(|list| (list.span.called, format!("{list:?}\n"))));
        for (index, watch) in self.watches.iter().enumerate() {
            lines.push((Duration::ZERO, format!("watch {index}: {:?} through {}\n", watch.start, watch.through)));
            lines.extend(watch.events.iter().map(|event| (event.received, format!("watch {index}: {event:?}\n"))));
        }
        lines.extend(self.expiries.iter().map(|expiry| (expiry.at, format!("{expiry:?}\n"))));
        let lives = self.lifetimes.iter().flat_map(|lifetimes| &lifetimes.lives);
        lines.extend(lives.map(|(name, life)| (life.called, format!("Event {name}: {life:?}\n"))));
        lines.sort_by_key(|(at, _)| *at);
        lines.into_iter().map(|(_, line)| line).collect()
    }
}
