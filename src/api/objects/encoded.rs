//! The latest that watches have sent, so that each object and each response is encoded once.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use super::documents::Encoding;
use super::proto::{Document, EventType};
use super::wire::Body;
use crate::object::{Object, ResourceVersion, Status};
use crate::registry::view::View;

/// Of the objects' own text; their encodings take about as much again. A watcher that is further behind encodes anew.
const KEPT_BYTES: usize = 4 << 20;
/// The watchers of a change are woken together, so a few are enough.
const KEPT_RESPONSES: usize = 4;

/// Watchers share one `Object` for a change, so the address of its text names it.
type Key = (usize, Encoding, View);
type Slot = Arc<OnceLock<Result<Document, Status>>>;

#[derive(Default)]
pub struct Encoded {
    documents: Mutex<Kept>,
    responses: Mutex<VecDeque<(Single, Bytes)>>,
}

/// All that a response of one change depends on.
pub struct Single {
    pub text: Arc<str>,
    pub has_previous: bool,
    /// The version is the one to resume from.
    pub rest: (EventType, Encoding, View, ResourceVersion),
}

#[derive(Default)]
struct Kept {
    slots: HashMap<Key, Slot>,
    /// Oldest first. While a text is here, no other can have its address.
    texts: VecDeque<(Key, Arc<str>)>,
    bytes: usize,
}

impl Encoded {
    pub fn response_to(&self, wanted: &Single) -> Option<Bytes> {
        let responses = self.responses.lock();
        let found = responses.iter().find(|(kept, _)| {
            Arc::ptr_eq(&kept.text, &wanted.text)
                && (kept.has_previous, kept.rest) == (wanted.has_previous, wanted.rest)
        });
        found.map(|(_, framed)| framed.clone())
    }

    pub fn keep_response(&self, single: Single, framed: Bytes) {
        let mut responses = self.responses.lock();
        responses.truncate(KEPT_RESPONSES - 1);
        responses.push_front((single, framed));
    }

    /// What `render` gives must depend on nothing but the other arguments.
    pub fn once(
        &self,
        object: &Object,
        encoding: Encoding,
        view: View,
        render: impl FnOnce() -> Result<Document, Status>,
    ) -> Result<Document, Status> {
        let text = object.json();
        let slot = self.documents.lock().slot((text.as_ptr().addr(), encoding, view), text);
        slot.get_or_init(|| Ok(Body::Encoded(render()?.encode_to_vec().into()).into())).clone()
    }
}

impl Kept {
    fn slot(&mut self, key: Key, text: &Arc<str>) -> Slot {
        if let Some(slot) = self.slots.get(&key) {
            return slot.clone();
        }
        self.bytes += text.len();
        while self.bytes > KEPT_BYTES
            && let Some((oldest, text)) = self.texts.pop_front()
        {
            self.bytes -= text.len();
            self.slots.remove(&oldest);
        }
        self.texts.push_back((key, text.clone()));
        self.slots.entry(key).or_default().clone()
    }
}
