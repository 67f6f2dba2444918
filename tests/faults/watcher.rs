//! A watcher that behaves as an informer does: it lists, follows, resumes on the next replica, and lists again if Expired.

use std::time::Duration;

use api::EventType;
use rand::prelude::*;
use tokio::time::{sleep, timeout};

use crate::caller::Caller;
use crate::history::{Event, Expiry, Failure, Snapshot, State, Watch, key_of};
use crate::round::{END, Round};
use crate::support::*;
use crate::world::REPLICAS;

/// Returns once it has seen the end of the round.
pub async fn run(round: &Round, index: usize, mut random: StdRng) {
    let replicas = round.connect();
    let mut current = None;
    for replica in (0..REPLICAS).cycle().skip(index) {
        let objects = &replicas[replica];
        let Some(watch) = current else {
            match timeout(Duration::from_secs(5), round.list(objects, replica, 0)).await {
                Ok(Ok(page)) if names(&page.items).contains(&END) => return,
                Ok(Ok(page)) => current = Some(begin(round, Snapshot::of(&page))),
                _ => sleep(Duration::from_millis(100)).await,
            }
            continue;
        };
        // The first stays with a stream for as long as it lasts, so that one which falls silent is noticed.
        let stay = if index == 0 { Duration::MAX } else { Duration::from_millis(random.random_range(300..3000)) };
        match timeout(stay, follow(round, objects, watch)).await {
            Ok(Ok(())) => return,
            Ok(Err(failure)) => {
                round.note_failure("a watch", &failure);
                if failure.is("Expired") {
                    let history = &mut *round.history.lock();
                    history.expiries.push(Expiry { at: round.now(), version: history.watches[watch].through });
                    current = None;
                }
            }
            Err(_) => {}
        }
        sleep(Duration::from_millis(random.random_range(20..300))).await;
    }
}

fn begin(round: &Round, start: Snapshot) -> usize {
    let watches = &mut round.history.lock().watches;
    watches.push(Watch { through: start.version, start, ..Watch::default() });
    watches.len() - 1
}

/// Until the end of the round.
async fn follow(round: &Round, objects: &Caller, watch: usize) -> Result<(), Failure> {
    let after = round.history.lock().watches[watch].through;
    let mut stream = objects.watch(after).await?;
    round.history.lock().watches[watch].streams += 1;
    while let Some((events, resume)) = stream.next().await? {
        let watch = &mut round.history.lock().watches[watch];
        for event in events {
            let Some(key) = key_of(&event.object) else {
                watch.through = event.version;
                return Ok(());
            };
            let write = Some(State::of(&event.object).write);
            let (before, after) = match (event.kind, event.previous) {
                (EventType::Added, _) => (None, write),
                (EventType::Modified, Some(previous)) => (Some(State::of(&previous).write), write),
                // No write has the ID 0, so the change of an object that the watcher lacks is a gap.
                (EventType::Modified, None) => (watch.holds(key).or(Some(0)), write),
                _ => (write, None),
            };
            watch.events.push(Event { received: round.now(), key, version: event.version, before, after });
        }
        watch.through = resume.unwrap_or(watch.through);
    }
    Err(Failure::Unknown("the stream ended".into()))
}
