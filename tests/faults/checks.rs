//! One check for each promise. Each gives the first breach that it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use porcupine_rs::{CheckResult, check_operations_timeout};

use crate::history::{EVENT_TTL, Fact, Failure, History, KEYS, Outcome, Span};
use crate::model;

type Verdict = Result<(), String>;
type Check = fn(&History) -> Verdict;

const SEARCH_LIMIT: Duration = Duration::from_secs(120);

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

macro_rules! named {
    ($($check:ident),+ $(,)?) => { &[$((stringify!($check), $check)),+] };
}

pub const ALL: &[(&str, Check)] = named![
    enough_succeeded,
    each_key_is_linearizable,
    no_acknowledged_write_is_lost,
    no_refused_write_is_seen,
    each_list_is_a_snapshot,
    versions_never_go_back,
    each_state_keeps_its_version,
    nothing_fails_without_a_fault,
    nothing_expires_without_cause,
    watches_are_in_order,
    watches_have_no_gaps,
    watches_have_no_repeats,
    watches_reach_the_end,
    each_event_expires_once_and_not_early,
];

/// The promises that a history breaks, by the name of their check.
pub fn breaches(history: &History) -> BTreeMap<&'static str, String> {
    ALL.iter().filter_map(|(name, check)| Some((*name, check(history).err()?))).collect()
}

/// A server that refused everything would keep every other promise.
pub fn enough_succeeded(history: &History) -> Verdict {
    for &verb in history.verbs {
        let count = history.acknowledged().filter(|write| write.verb == verb).count();
        ensure!(count >= 3, "only {count} of {verb:?} succeeded");
    }
    let resumed = history.watches.iter().filter(|watch| watch.streams > 1).count();
    let counts = [
        ("writes", history.acknowledged().count(), 100.max(history.writes.len() / 5)),
        ("gets", history.gets.len(), 100),
        ("lists", history.lists.len(), 20),
        ("watch events", history.events().count(), 100.max(history.acknowledged().count())),
        ("resumed watches", resumed, 1),
    ];
    for (what, count, least) in counts {
        ensure!(count >= least, "only {count} {what} succeeded, of at least {least}");
    }
    Ok(())
}

fn each_key_is_linearizable(history: &History) -> Verdict {
    for key in 0..KEYS {
        match check_operations_timeout(&model::operations(history, key), SEARCH_LIMIT) {
            CheckResult::Ok => {}
            CheckResult::Illegal => return Err(format!("no order of the calls on key {key} explains their answers")),
            CheckResult::Unknown => return Err(format!("the search on key {key} did not end in {SEARCH_LIMIT:?}")),
        }
    }
    Ok(())
}

/// Each key ends as its last acknowledged write left it, or as a later write of unknown outcome did.
fn no_acknowledged_write_is_lost(history: &History) -> Verdict {
    ensure!(!history.final_reads.is_empty(), "there was no final read");
    for (read, key) in history.final_reads.iter().flat_map(|read| (0..KEYS).map(move |key| (read, key))) {
        let of_key = history.acknowledged().filter(|write| write.key == key);
        let Some(last) = of_key.max_by_key(|write| write.acknowledged_at()) else { continue };
        let found = read.get(key);
        let is_superseded = match found {
            Some(state) => {
                Some(state.version) > last.acknowledged_at()
                    && history.writes.iter().any(|write| write.id == state.write && write.is_in_doubt())
            }
            None => history.may_have_deleted(key),
        };
        ensure!(found.map(|state| state.write) == last.result() || is_superseded, "{found:?} is left after {last:?}");
    }
    // A write that was rolled back gives its version to another.
    for pair in history.facts().windows(2) {
        ensure!((pair[0].key, pair[0].version) != (pair[1].key, pair[1].version), "one version, two states: {pair:?}");
    }
    Ok(())
}

/// A refused deletion leaves no mark of its own. If it was applied, the key is not linearizable.
fn no_refused_write_is_seen(history: &History) -> Verdict {
    let seen = history.sightings();
    for write in history.writes.iter().filter(|write| matches!(write.outcome, Outcome::Failed(Failure::Refused(_)))) {
        ensure!(!seen.contains_key(&write.id), "{write:?} was seen at {:?}", seen[&write.id]);
    }
    Ok(())
}

/// A list, over all its pages, holds each key once and as it was at the list's version.
fn each_list_is_a_snapshot(history: &History) -> Verdict {
    let facts = history.facts();
    let may_have_deleted: Vec<_> = (0..KEYS).map(|key| history.may_have_deleted(key)).collect();
    for list in &history.lists {
        let snapshot = &list.snapshot;
        ensure!(snapshot.items.is_sorted_by(|a, b| a.0 < b.0), "keys repeat or are out of order in {list:?}");
        for (key, &may_be_gone) in may_have_deleted.iter().enumerate() {
            let so_far = &facts[..facts.partition_point(|fact| (fact.key, fact.version) <= (key, snapshot.version))];
            let expected = so_far.last().filter(|fact| fact.key == key).and_then(|fact| fact.write);
            let found = snapshot.get(key).map(|state| state.write);
            // A deletion that no answer showed is left to the watches that cover this version.
            ensure!(found == expected || (found.is_none() && may_be_gone), "key {key} held {expected:?} at {list:?}");
        }
    }
    Ok(())
}

/// A write has a higher version than any that was shown before it was sent. A list has none lower, and a get
/// none lower than its key had.
fn versions_never_go_back(history: &History) -> Verdict {
    let written =
        history.writes.iter().filter_map(|write| Some((write.span, Some(write.key), write.acknowledged_at()?)));
    let got = history.gets.iter().filter_map(|get| Some((get.span, Some(get.key), get.found?.version)));
    let listed = history.lists.iter().map(|list| (list.span, None, list.snapshot.version));
    let answers = written.clone().chain(got.clone()).chain(listed.clone());
    let mut shown: Vec<_> = answers.map(|(span, key, version)| (span.returned, key, version)).collect();
    shown.extend(history.events().map(|event| (event.received, Some(event.key), event.version)));
    let before = |span: Span| shown.iter().filter(move |(at, ..)| *at < span.called);
    for (span, _, version) in written {
        let higher = before(span).find(|(_, _, earlier)| *earlier >= version);
        ensure!(higher.is_none(), "a write got {version} at {span:?}, after {higher:?}");
    }
    for (span, key, version) in got.chain(listed) {
        let higher = before(span).find(|(_, of, earlier)| *earlier > version && (key.is_none() || *of == key));
        ensure!(higher.is_none(), "a read of {key:?} got {version} at {span:?}, after {higher:?}");
    }
    Ok(())
}

/// So a move changes none.
fn each_state_keeps_its_version(history: &History) -> Verdict {
    let mut versions = BTreeMap::new();
    for fact in history.facts().into_iter().filter(|fact| fact.write.is_some()) {
        let earlier = versions.insert(fact.write, fact.version);
        ensure!(earlier.is_none(), "{fact:?} was also shown with the version {earlier:?}");
    }
    Ok(())
}

/// Until the first fault no call fails and no watch ends, though resources move and a replica may be told to stop.
fn nothing_fails_without_a_fault(history: &History) -> Verdict {
    ensure!(history.failures_in_calm.is_empty(), "{:?}", history.failures_in_calm);
    Ok(())
}

fn nothing_expires_without_cause(history: &History) -> Verdict {
    for &expiry in &history.expiries {
        ensure!(history.may_expire(expiry), "nothing explains {expiry:?}");
    }
    Ok(())
}

fn watches_are_in_order(history: &History) -> Verdict {
    for (index, watch) in history.watches.iter().enumerate() {
        for pair in watch.events.windows(2) {
            ensure!(pair[0].version <= pair[1].version, "watch {index} went back: {pair:?}");
        }
    }
    Ok(())
}

/// Each event follows from the watcher's copy, each change that anyone saw is an event, and the copy agrees with every list.
fn watches_have_no_gaps(history: &History) -> Verdict {
    let facts = history.facts();
    for (index, watch) in history.watches.iter().enumerate() {
        let covers = |version| watch.start.version < version && version <= watch.through;
        let delivered: BTreeSet<_> = watch
            .events
            .iter()
            .map(|event| Fact { key: event.key, version: event.version, write: event.after })
            .collect();
        for fact in facts.iter().filter(|fact| covers(fact.version)) {
            ensure!(delivered.contains(fact), "watch {index} missed {fact:?}");
        }
        let mut copy = watch.start.writes();
        let mut copies = BTreeMap::from([(watch.start.version, copy.clone())]);
        for event in &watch.events {
            let held = match event.after {
                Some(write) => copy.insert(event.key, write),
                None => copy.remove(&event.key),
            };
            ensure!(held == event.before, "watch {index} held {held:?} when it got {event:?}");
            copies.insert(event.version, copy.clone());
        }
        for list in history.lists.iter().filter(|list| covers(list.snapshot.version)) {
            let copy = copies.range(..=list.snapshot.version).next_back().map(|(_, copy)| copy);
            ensure!(copy == Some(&list.snapshot.writes()), "watch {index} held {copy:?} at {list:?}");
        }
    }
    Ok(())
}

/// By the write, so that one which was applied twice is a repeat too.
fn watches_have_no_repeats(history: &History) -> Verdict {
    for (index, watch) in history.watches.iter().enumerate() {
        let mut known: BTreeSet<_> = watch.start.items.iter().map(|(_, state)| (Some(state.write), None)).collect();
        for event in &watch.events {
            let change = (event.after, event.before.filter(|_| event.after.is_none()));
            ensure!(event.version > watch.start.version && known.insert(change), "watch {index} repeated {event:?}");
        }
    }
    Ok(())
}

fn watches_reach_the_end(history: &History) -> Verdict {
    ensure!(history.stuck_watchers == 0, "{} watchers never saw the last write", history.stuck_watchers);
    Ok(())
}

/// An Event has one version, is added once with it, and is deleted once, after its TTL.
fn each_event_expires_once_and_not_early(history: &History) -> Verdict {
    let Some(lifetimes) = &history.lifetimes else { return Ok(()) };
    for (name, life) in &lifetimes.lives {
        let versions = BTreeSet::from_iter(life.versions.iter().chain(life.added.iter().map(|added| &added.version)));
        ensure!(versions.len() <= 1, "Event {name} changed its version: {life:?}");
        let (added, deleted) = (life.added.len(), life.deleted.len());
        ensure!(added <= 1 && deleted <= 1, "the watch repeated an event of {name}: {life:?}");
        ensure!(life.is_excused || (added, deleted) == (versions.len(), added), "the watch missed {name}: {life:?}");
        ensure!(life.deleted.iter().all(|it| it.at >= life.called + EVENT_TTL), "Event {name} went early: {life:?}");
    }
    ensure!(lifetimes.order.is_sorted(), "the watch of Events went back");
    ensure!(lifetimes.are_gone, "some Events never expired");
    let expired = lifetimes.lives.values().filter(|life| !life.deleted.is_empty()).count();
    ensure!(expired >= 10, "only {expired} Events were seen to expire");
    Ok(())
}
