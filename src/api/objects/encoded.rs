//! The latest that watches have sent, so that each object and each response is encoded once.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use super::documents::Encoding;
use super::proto::{Document, EventType};
use super::wire::Body;
use crate::object::{Object, ResourceVersion, Status};
use crate::registry::view::View;
use crate::store::Memo;

/// Of the objects' own text; their encodings take about as much again. A watcher that is further behind encodes anew.
const KEPT_BYTES: usize = 4 << 20;
/// The watchers of a change are woken together, so a moment is enough.
const KEPT_TIME: Duration = Duration::from_secs(1);

type Slot = Arc<OnceLock<Result<Document, Status>>>;

pub struct Encoded {
    documents: Memo<(Identity, Encoding, View), (Slot, Arc<str>)>,
    responses: Memo<Contents, Arc<Response>>,
}

/// Watchers share one `Object` for a change, so the address of its text names it for as long as the text is held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity(usize);

impl Identity {
    pub fn of(object: &Object) -> Self {
        Self(object.json().as_ptr().addr())
    }
}

/// All that a response of changes depends on.
#[derive(Clone, PartialEq, Eq)]
pub struct Contents {
    /// Each with the state before, if that is sent.
    pub events: Vec<(EventType, Identity, Option<Identity>)>,
    /// The version is the one to resume from, if these events end their batch.
    pub rest: (Encoding, View, Option<ResourceVersion>),
}

impl Hash for Contents {
    /// Of few events, since each watcher does it for each response.
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.events.len(), self.events.first().map(|it| it.1), self.events.last().map(|it| it.1)).hash(state);
    }
}

pub struct Response {
    pub framed: Bytes,
    /// How many of the events it had room for.
    pub events: usize,
    /// Those that its key names.
    pub objects: Vec<Object>,
}

impl Default for Encoded {
    fn default() -> Self {
        Self { documents: Memo::new(KEPT_BYTES, KEPT_TIME), responses: Memo::new(KEPT_BYTES, KEPT_TIME) }
    }
}

impl Encoded {
    pub fn response_of(&self, contents: &Contents) -> Option<Arc<Response>> {
        self.responses.get(contents)
    }

    pub fn keep_response(&self, contents: Contents, response: Response) {
        let bytes = response.objects.iter().map(Object::weight).sum::<usize>().max(response.framed.len());
        self.responses.keep(contents, Arc::new(response), bytes);
    }

    /// What `render` gives must depend on nothing but the other arguments.
    pub fn once(
        &self,
        object: &Object,
        encoding: Encoding,
        view: View,
        render: impl FnOnce() -> Result<Document, Status>,
    ) -> Result<Document, Status> {
        let (key, text) = ((Identity::of(object), encoding, view), object.json());
        let (slot, _) = self.documents.keep(key, (Slot::default(), text.clone()), text.len());
        slot.get_or_init(|| Ok(Body::Encoded(render()?.encode_to_vec().into()).into())).clone()
    }
}
