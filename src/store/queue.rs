//! Lines up the updates of one key, so that they take turns and do not race.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::object::Status;

#[derive(Default)]
pub struct Queues(Mutex<HashMap<Bytes, Line>>);

#[derive(Default)]
struct Line {
    lock: Arc<tokio::sync::Mutex<()>>,
    length: usize,
}

/// A place in a line, and once it has come, the turn.
pub struct Turn<'a> {
    queues: &'a Queues,
    key: &'a Bytes,
    _guard: Option<OwnedMutexGuard<()>>,
}

impl Queues {
    /// Refuses to make a line longer than `longest`.
    pub async fn turn<'a>(&'a self, key: &'a Bytes, longest: usize) -> Result<Turn<'a>, Status> {
        let lock = {
            let mut lines = self.0.lock();
            let line = lines.entry(key.clone()).or_default();
            if line.length >= longest {
                return Err(Status::busy("too many updates are waiting for this object", "updatesPerObject", longest));
            }
            line.length += 1;
            line.lock.clone()
        };
        let mut turn = Turn { queues: self, key, _guard: None };
        turn._guard = Some(lock.lock_owned().await);
        Ok(turn)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = self.queues.0.lock();
        match lines.get_mut(self.key) {
            Some(line) if line.length > 1 => line.length -= 1,
            _ => drop(lines.remove(self.key)),
        }
    }
}
