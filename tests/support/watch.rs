//! Reads a watch one event at a time.

use std::collections::VecDeque;

use serde_json::Value;
use stowage::api::{Event, EventType, WatchResponse};
use tonic::{Status, Streaming};

use super::{PATIENCE, name_of, parse};

#[derive(Debug)]
pub struct Change {
    pub kind: EventType,
    pub object: Value,
    pub previous: Option<Value>,
    pub resource_version: String,
}

#[derive(Debug)]
pub struct Watcher {
    stream: Streaming<WatchResponse>,
    events: VecDeque<Event>,
}

impl Watcher {
    /// Waits for the first response, which says that the watch is established.
    pub(super) async fn establish(stream: Streaming<WatchResponse>) -> Result<Self, Status> {
        let mut watcher = Self { stream, events: VecDeque::new() };
        watcher.receive().await?;
        Ok(watcher)
    }

    pub async fn next(&mut self) -> Result<Change, Status> {
        loop {
            if let Some(event) = self.events.pop_front() {
                let (kind, object) = (event.r#type(), parse(event.object));
                let previous = event.previous.map(|previous| parse(Some(previous)));
                return Ok(Change { kind, object, previous, resource_version: event.resource_version });
            }
            self.receive().await?;
        }
    }

    /// Asserts what comes next, and returns its object.
    pub async fn expect(&mut self, kind: EventType, name: &str) -> Value {
        let change = self.next().await.unwrap();
        assert_eq!((change.kind, name_of(&change.object)), (kind, name));
        change.object
    }

    async fn receive(&mut self) -> Result<(), Status> {
        let response = tokio::time::timeout(PATIENCE, self.stream.message()).await.expect("the watch stayed silent");
        self.events.extend(response?.expect("the watch ended without an error").events);
        Ok(())
    }
}
