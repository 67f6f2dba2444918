//! Keeps a second mover from interrupting one that is alive. The fences, not this, keep two from doing harm.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backend::Guard;
use crate::control::placement::{Atlas, Party, Shelf};
use crate::object::{Reason, Status};

const BEAT: Duration = Duration::from_millis(400);
/// A mover that has missed so many beats is taken for dead.
const MISSED_BEATS: usize = 5;

/// The record has nothing but its format. Its revision is what tells.
type Beat = Map<String, Value>;

pub struct Turn {
    _end: DropGuard,
}

impl Turn {
    pub async fn take(atlas: &Atlas, party: &Party, lineage: &str) -> Result<Self, Status> {
        let (shelf, key) = (&atlas.directory.shelf, format!("{}moves/{lineage}", atlas.directory.root));
        let busy = || Status::new(Reason::Conflict, format_args!("{} is being moved already", party.name()));
        let mut seen = shelf.get::<Beat>(&key).await?;
        for _ in 0..MISSED_BEATS {
            if seen.content.is_none() {
                break;
            }
            sleep(BEAT).await;
            let later = shelf.get::<Beat>(&key).await?;
            if later.content.is_some() && later.guard != seen.guard {
                return Err(busy());
            }
            seen = later;
        }
        let guard = shelf.put(&seen.guard, &Beat::new()).await?.ok_or_else(busy)?;
        let end = CancellationToken::new();
        tokio::spawn(beat(shelf.clone(), guard, end.clone()));
        Ok(Self { _end: end.drop_guard() })
    }
}

async fn beat(shelf: Shelf, mut guard: Guard, end: CancellationToken) {
    while end.run_until_cancelled(sleep(BEAT)).await.is_some() {
        match shelf.put(&guard, &Beat::new()).await {
            Ok(Some(next)) => guard = next,
            Ok(None) => return,
            Err(_) => {}
        }
    }
    let _ = shelf.remove(&guard).await;
}
