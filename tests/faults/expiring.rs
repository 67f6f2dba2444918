//! Events that expire: one client creates and lists them through kube-apiserver, and one watcher follows them.

use std::time::Duration;

use api::EventType;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;
use crate::history::{Expiry, Failure, Life, Lifetimes, Sighting, Verb, Version, version};
use crate::kube::EVENTS;
use crate::round::Round;
use crate::support::*;

const PAUSE: Duration = Duration::from_millis(60);
const CREATES_FOR_EACH_LIST: usize = 5;
const CALL_PATIENCE: Duration = Duration::from_secs(2);

/// Creates Events until `stop`, and returns once the watcher has seen them all go, or has waited in vain.
pub async fn run(round: &Round, stop: &CancellationToken) {
    let events = round.connect_to(EVENTS).remove(0);
    round.history.lock().lifetimes = Some(Lifetimes::default());
    let start = eventually("Events are listed", async || events.page(0, "").await.ok()).await;
    let work = async {
        while !stop.is_cancelled() {
            for _ in 0..CREATES_FOR_EACH_LIST {
                create(round, &events).await;
                sleep(PAUSE).await;
            }
            list(round, &events).await;
        }
        let all_are_gone = async {
            while list(round, &events).await != Some(0) || with(round, |it| it.lives.values().any(Life::is_awaited)) {
                sleep(4 * PAUSE).await;
            }
        };
        let are_gone = timeout(PATIENCE, all_are_gone).await.is_ok();
        with(round, |lifetimes| lifetimes.are_gone = are_gone);
    };
    tokio::select! {
        () = work => {}
        () = watch(round, &events, start.resource_version.parse().expect("an integer")) => {}
    }
}

async fn create(round: &Round, events: &Caller) {
    let (id, called) = (round.next_write(), round.now());
    let name = format!("e{id}");
    with(round, |lifetimes| lifetimes.lives.insert(name.clone(), Life { called, ..Life::default() }));
    if let Ok(Some(stored)) = round.call(CALL_PATIENCE, events.write(Verb::Create, &name, id, None)).await {
        with(round, |lifetimes| lifetimes.life(&name).versions.push(version(&stored)));
    }
}

/// Gives how many there are.
async fn list(round: &Round, events: &Caller) -> Option<usize> {
    let page = round.call(CALL_PATIENCE, events.page(0, "")).await.ok()?;
    with(round, |lifetimes| page.items.iter().for_each(|it| lifetimes.life(name_of(it)).versions.push(version(it))));
    Some(page.items.len())
}

async fn watch(round: &Round, events: &Caller, mut through: Version) {
    loop {
        let failure = follow(round, events, &mut through).await;
        round.note_failure("a watch of Events", &failure);
        if failure.is("Expired") {
            round.history.lock().expiries.push(Expiry { at: round.now(), version: Version::MAX });
            let page = eventually("Events are listed again", async || events.page(0, "").await.ok()).await;
            through = page.resource_version.parse().expect("an integer");
            with(round, |lifetimes| lifetimes.lives.values_mut().for_each(|life| life.is_excused = true));
        }
        sleep(PAUSE).await;
    }
}

async fn follow(round: &Round, events: &Caller, through: &mut Version) -> Failure {
    let followed = async {
        let mut stream = events.watch(*through).await?;
        while let Some((seen, resume)) = stream.next().await? {
            for event in seen {
                let sighting = Sighting { at: round.now(), version: event.version };
                with(round, |lifetimes| {
                    lifetimes.order.push(event.version);
                    let life = lifetimes.life(name_of(&event.object));
                    if event.kind == EventType::Deleted { &mut life.deleted } else { &mut life.added }.push(sighting);
                });
            }
            *through = resume.unwrap_or(*through);
        }
        Ok(())
    };
    followed.await.err().unwrap_or_else(|| Failure::Unknown("the stream ended".into()))
}

fn with<T>(round: &Round, change: impl FnOnce(&mut Lifetimes) -> T) -> T {
    change(round.history.lock().lifetimes.as_mut().expect("the record of Events"))
}
