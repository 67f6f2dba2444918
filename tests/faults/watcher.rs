//! A watcher that behaves as an informer does: it lists, follows, resumes on the next replica, and lists again if Expired.

use std::time::Duration;

use api::EventType;
use rand::prelude::*;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::history::{Event, Snapshot, State, Watch, key_of};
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
            Ok(Ok(Ended::Round)) => return,
            Ok(Err(error)) if error.code() == Code::OutOfRange => current = None,
            _ => {}
        }
        sleep(Duration::from_millis(random.random_range(20..300))).await;
    }
}

enum Ended {
    Round,
    Stream,
}

fn begin(round: &Round, start: Snapshot) -> usize {
    let watches = &mut round.history.lock().watches;
    watches.push(Watch { through: start.version, start, ..Watch::default() });
    watches.len() - 1
}

async fn follow(round: &Round, objects: &Objects, watch: usize) -> Result<Ended, Status> {
    let request = api::WatchRequest {
        resource_version: round.history.lock().watches[watch].through.to_string(),
        send_previous: true,
        // A bookmark that ran ahead of an event would show as a gap after the next resumption.
        allow_bookmarks: true,
        bookmark_interval: Duration::from_millis(250).try_into().ok(),
        ..round.watch_request()
    };
    let mut stream = objects.raw().watch(request).await?.into_inner();
    round.history.lock().watches[watch].streams += 1;
    while let Some(response) = stream.message().await? {
        let watch = &mut round.history.lock().watches[watch];
        for event in response.events.into_iter().filter(|event| event.r#type() != EventType::Bookmark) {
            let (kind, object) = (event.r#type(), parse(event.object));
            let version = event.resource_version.parse().expect("a version that is an integer");
            let Some(key) = key_of(&object) else {
                watch.through = version;
                return Ok(Ended::Round);
            };
            let write = Some(State::of(&object).write);
            let (before, after) = match kind {
                EventType::Added => (None, write),
                EventType::Modified => (Some(State::of(&parse(event.previous)).write), write),
                _ => (write, None),
            };
            watch.events.push(Event { received: round.now(), key, version, before, after });
        }
        if let Ok(version) = response.resume_resource_version.parse() {
            watch.through = version;
        }
    }
    Ok(Ended::Stream)
}
