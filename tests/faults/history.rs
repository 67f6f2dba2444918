//! What the clients and watchers of one round saw. A state is known by the write that made it, not by its version.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::support::*;

pub const KEYS: usize = 8;

pub type Key = usize;
/// Unique in a round, and stored in the object as `spec.write`.
pub type WriteId = u64;
pub type Version = u64;

/// The versions of one stay in a cluster have the same quotient by this.
const VERSIONS_OF_A_HOME: Version = 1_000_000_000;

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
        let write = object["spec"]["write"].as_u64().expect("the ID of a write");
        Self { write, version: version_of(object).parse().expect("a version that is an integer") }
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

    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::ConditionalDelete)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `replaced` is the state before, where the answer tells it.
    Applied { version: Version, replaced: Option<WriteId> },
    /// The ApiStatus said that it was not applied, for this reason.
    Refused(String),
    /// The reason in the ApiStatus that said so, or why there was none.
    Unknown(String),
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
            Outcome::Refused(_) | Outcome::Unknown(_) => None,
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self.outcome, Outcome::Unknown(_))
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

/// What a key held from a version on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fact {
    pub key: Key,
    pub version: Version,
    pub write: Option<WriteId>,
}

#[derive(Clone, Default)]
pub struct History {
    pub writes: Vec<Write>,
    pub gets: Vec<Get>,
    pub lists: Vec<List>,
    pub watches: Vec<Watch>,
    /// A list from each replica, after the last fault and the last write. They are among `lists` too.
    pub final_reads: Vec<Snapshot>,
    /// Watchers that never saw the end of the round.
    pub stuck_watchers: usize,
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
        self.writes.iter().filter(|write| write.acknowledged_at().is_some())
    }

    /// Whether a later list proves that no move came between this version and that time.
    pub fn was_still_at_home_of(&self, version: Version, time: Duration) -> bool {
        let is_there = |list: &List| list.snapshot.version / VERSIONS_OF_A_HOME == version / VERSIONS_OF_A_HOME;
        self.lists.iter().any(|list| list.span.called > time && is_there(list))
    }

    /// Whether a deletion may have happened that its sender was not told of.
    pub fn may_have_deleted(&self, key: Key) -> bool {
        self.writes.iter().any(|write| write.key == key && write.verb.deletes() && write.is_in_doubt())
    }

    pub fn add_to(&self, totals: &mut BTreeMap<String, usize>) {
        let mut add = |what: &str, count: usize| *totals.entry(what.to_owned()).or_default() += count;
        let seen = self.sightings();
        for write in &self.writes {
            match &write.outcome {
                Outcome::Applied { .. } => add("writes acknowledged", 1),
                Outcome::Refused(reason) => add(&format!("writes refused as {reason}"), 1),
                Outcome::Unknown(reason) => {
                    add(&format!("writes in doubt after {reason}"), 1);
                    add("writes in doubt that were seen", seen.contains_key(&write.id).into());
                }
            }
        }
        add("gets", self.gets.len());
        add("lists", self.lists.len());
        add("watch events", self.events().count());
        add("watches begun with a list", self.watches.len());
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
        lines.sort_by_key(|(at, _)| *at);
        lines.into_iter().map(|(_, line)| line).collect()
    }
}
