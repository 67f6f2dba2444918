//! Shows that each check can fail.

use std::time::Duration;

use rand::prelude::*;

use crate::checks::{self, breaches};
use crate::history::{
    EVENT_TTL, Event, Expiry, Failure, History, Life, Lifetimes, Outcome, Sighting, Span, Verb, Write,
};
use crate::round::{self, Plant};
use crate::world::{Plan, World};

async fn record(plant: Plant) -> History {
    let mut world = World::start(&Plan::ONE_CLUSTER);
    round::run(&mut world, &[], plant, &mut StdRng::seed_from_u64(1)).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd"]
async fn a_stale_read_in_a_real_run_is_not_linearizable() {
    let found = breaches(&record(Plant::StaleReads).await);
    assert!(found.keys().all(|it| ["each_key_is_linearizable", "versions_never_go_back"].contains(it)), "{found:#?}");
    assert!(found["each_key_is_linearizable"].starts_with("no order"), "{found:#?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd"]
async fn each_flaw_in_a_recorded_history_fails_its_check() {
    const EVENTS: &str = "each_event_expires_once_and_not_early";
    type Flaw = fn(&mut History);
    let cases: [(&str, Flaw); _] = [
        ("no_acknowledged_write_is_lost", acknowledge_a_write_that_never_happened),
        ("each_key_is_linearizable", acknowledge_a_write_that_never_happened),
        ("no_refused_write_is_seen", refuse_a_write_that_was_seen),
        ("each_list_is_a_snapshot", date_a_list_back),
        ("versions_never_go_back", |history| history.lists.last_mut().expect("a list").snapshot.version = 1),
        ("each_state_keeps_its_version", |history| {
            history.gets.iter_mut().find_map(|get| get.found.as_mut()).expect("a get").version += 1_000_000_000
        }),
        ("nothing_fails_without_a_fault", |history| history.failures_in_calm.push("a call".into())),
        ("nothing_expires_without_cause", |history| {
            let list = history.lists.last().expect("a list");
            history.expiries.push(Expiry { at: list.span.called, version: list.snapshot.version + 1 });
        }),
        (EVENTS, |history| life(history).versions.push(1)),
        (EVENTS, |history| life(history).added.clear()),
        (EVENTS, |history| life(history).deleted.clear()),
        (EVENTS, |history| life(history).deleted.push(Sighting { at: 2 * EVENT_TTL, version: 99 })),
        (EVENTS, |history| life(history).deleted[0].at = EVENT_TTL / 2),
        ("watches_are_in_order", |history| longest_watch(history).swap(3, 4)),
        ("watches_have_no_gaps", |history| _ = longest_watch(history).remove(3)),
        // No later event shows that the last is missing.
        ("watches_have_no_gaps", |history| _ = longest_watch(history).pop()),
        ("watches_have_no_repeats", |history| {
            let events = longest_watch(history);
            events.insert(3, events[3]);
        }),
        ("watches_reach_the_end", |history| history.stuck_watchers = 1),
        ("enough_succeeded", |history| {
            history
                .writes
                .iter_mut()
                .for_each(|write| write.outcome = Outcome::Failed(Failure::Unknown("no answer".into())))
        }),
    ];
    let sound = History { lifetimes: Some(sound_lifetimes()), ..record(Plant::Nothing).await };
    let found = breaches(&sound);
    assert!(found.is_empty(), "{found:#?}");
    for (name, check) in checks::ALL {
        let flaws: Vec<_> = cases.iter().filter(|(of, _)| of == name).collect();
        assert!(!flaws.is_empty(), "nothing shows that {name} can fail");
        for (_, flaw) in flaws {
            let mut history = sound.clone();
            flaw(&mut history);
            let verdict = check(&history);
            assert!(verdict.as_ref().is_err_and(|breach| !breach.contains("did not end")), "{name}: {verdict:?}");
        }
    }
}

/// Made up, since to record them takes a kube-apiserver.
fn sound_lifetimes() -> Lifetimes {
    let life = |version| Life {
        versions: vec![version],
        added: vec![Sighting { at: Duration::ZERO, version }],
        deleted: vec![Sighting { at: EVENT_TTL, version: version + 10 }],
        ..Life::default()
    };
    let lives = (10..20).map(|version| (format!("e{version}"), life(version))).collect();
    Lifetimes { lives, order: (10..30).collect(), are_gone: true }
}

fn life(history: &mut History) -> &mut Life {
    history.lifetimes.as_mut().expect("Events").life("e10")
}

fn longest_watch(history: &mut History) -> &mut Vec<Event> {
    history.watches.iter_mut().map(|watch| &mut watch.events).max_by_key(|events| events.len()).expect("a watch")
}

/// Just before the final reads.
fn acknowledge_a_write_that_never_happened(history: &mut History) {
    let last = history.writes.iter().max_by_key(|write| write.span.returned).expect("a write").clone();
    let read = history.final_reads.last().expect("a final read");
    let (key, verb) = read.items.first().map_or((0, Verb::Create), |(key, _)| (*key, Verb::MergePatch));
    // Spans that touch are concurrent, and the last write could then have covered this one up.
    let after = last.span.returned + Duration::from_nanos(1);
    let span = Span { called: after, returned: after, ..last.span };
    let outcome = Outcome::Applied { version: read.version + 1, replaced: None };
    history.writes.push(Write { span, key, verb, id: 0, condition: None, outcome });
}

fn refuse_a_write_that_was_seen(history: &mut History) {
    let seen = history.events().find_map(|event| event.after).expect("an event");
    let write = history.writes.iter_mut().find(|write| write.id == seen).expect("its write");
    write.outcome = Outcome::Failed(Failure::Refused("ServiceUnavailable".into()));
}

/// So that one of its items is newer than the list.
fn date_a_list_back(history: &mut History) {
    let snapshot = history.lists.iter_mut().map(|list| &mut list.snapshot).rfind(|it| !it.items.is_empty()).unwrap();
    snapshot.version = snapshot.items[0].1.version - 1;
}
