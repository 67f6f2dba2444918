//! Watch: a store's batches as responses of a bounded size.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use prost::Message;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::documents::Encoding;
use super::encoded::{Contents, Encoded, Identity, Response};
use super::lists::{ITEM_OVERHEAD, STREAM_MESSAGE_BYTES};
use super::options;
use super::proto::{self, EventType, WatchRequest, WatchResponse};
use crate::budget::Share;
use crate::control::Control;
use crate::object::{Object, ResourceVersion, Status};
use crate::offload;
use crate::registry::view::{Column, View};
use crate::registry::{ResourceHandler, WatchOptions};
use crate::server::deadline::Deadline;
use crate::server::frames::{Frames, frame};
use crate::server::limits;
use crate::store::{Batch, Event, Watch};

const STOPPING: &str = "the server is stopping; resume the watch from its last version";
/// The most changes in one response.
const SHARED_EVENTS: usize = 1024;

struct Responder {
    endpoint: ResourceHandler,
    watch: Watch,
    encoding: Encoding,
    view: View,
    columns: Vec<Column>,
    encoded: Arc<Encoded>,
    /// The part of a batch that the last response had no room for.
    unsent: VecDeque<Event>,
    resume_after_batch: Option<ResourceVersion>,
    /// `None` once the last response is out.
    stopping: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    _place: Share,
}

pub async fn watch(
    control: &Control,
    request: WatchRequest,
    deadline: Deadline,
    stopping: &CancellationToken,
    encoded: Arc<Encoded>,
) -> Result<Frames, Status> {
    let registry = control.registry(&request.resource).await?;
    limits::check_selectors(control.limits(), &request.label_selector, &request.field_selector)?;
    let place = registry.store.quota().watchers.take(1)?;
    let endpoint = registry.endpoint(&request.version, None)?;
    let encoding = Encoding::of(request.format, None, endpoint.form().resource())?;
    let view = options::view(request.view)?;
    let options = WatchOptions {
        namespace: &request.namespace,
        name: &request.name,
        labels: &request.label_selector,
        fields: &request.field_selector,
        version: &request.resource_version,
        send_initial_events: request.send_initial_events,
        allow_bookmarks: request.allow_bookmarks,
        bookmark_interval: options::bookmark_interval(request.bookmark_interval)?,
        bookmark_group: &request.bookmark_group,
        send_previous: request.send_previous,
    };
    let watch = endpoint.watch(&options).await?;
    let columns = endpoint.columns(view, "");
    let established = WatchResponse {
        events: Vec::new(),
        resume_resource_version: text(watch.resume_after()),
        warnings: endpoint.read_warnings(&columns),
    };
    let responder = Responder {
        endpoint,
        watch,
        encoding,
        view,
        columns,
        encoded,
        unsent: VecDeque::new(),
        resume_after_batch: None,
        stopping: Some(Box::pin(stopping.clone().cancelled_owned())),
        _place: place,
    };
    let responses = stream::try_unfold(Box::new(responder), move |mut responder| async move {
        Ok(Some((deadline.read(responder.next()).await?, responder)))
    });
    Ok(stream::iter([frame(&established)]).chain(responses).boxed())
}

pub async fn request_bookmark(
    control: &Control,
    request: proto::RequestBookmarkRequest,
) -> Result<proto::RequestBookmarkResponse, Status> {
    let (registry, _in_flight) = limits::admit(control, &request.resource).await?;
    let watches = registry.store.request_bookmark(&(registry.resource.name.clone(), request.bookmark_group)).await?;
    Ok(proto::RequestBookmarkResponse { watches: watches.try_into().unwrap_or(i64::MAX) })
}

fn text(version: Option<ResourceVersion>) -> String {
    version.map(|version| version.to_string()).unwrap_or_default()
}

/// With the state before, if that is sent.
fn change_of(event: &Event) -> Option<(EventType, &Object, Option<&Object>)> {
    match event {
        Event::Added(object) => Some((EventType::Added, object, None)),
        Event::Modified(object, previous) => Some((EventType::Modified, object, previous.as_ref())),
        Event::Deleted(object) => Some((EventType::Deleted, object, None)),
        Event::Bookmark(_) | Event::InitialEventsEnd(_) => None,
    }
}

impl Responder {
    async fn next(&mut self) -> Result<Bytes, Status> {
        if self.unsent.is_empty() {
            let Some(stopping) = &mut self.stopping else { return Err(Status::unavailable(STOPPING)) };
            let Batch { events, resume_after } = tokio::select! {
                biased;
                () = stopping => {
                    self.stopping = None;
                    let Some(last) = self.watch.last_version() else { return Err(Status::unavailable(STOPPING)) };
                    Batch { events: Vec::new(), resume_after: Some(last) }
                }
                batch = self.watch.next() => batch?,
            };
            (self.unsent, self.resume_after_batch) = (events.into(), resume_after);
        }
        let contents = self.shared_contents();
        if let Some(response) = contents.as_ref().and_then(|contents| self.encoded.response_of(contents)) {
            self.unsent.drain(..response.events);
            return Ok(response.framed.clone());
        }
        let changes = self.unsent.iter().take(SHARED_EVENTS).filter_map(change_of);
        offload::checkpoint(self.encoding.work(self.view, changes.map(|it| it.1.json().len()).sum())).await;
        let Some(contents) = contents else { return self.respond(usize::MAX) };
        let (count, before) = (contents.events.len(), self.unsent.len());
        let changes = self.unsent.iter().take(count).filter_map(change_of);
        let objects = changes.flat_map(|(_, object, previous)| previous.into_iter().chain([object])).cloned().collect();
        let framed = self.respond(count)?;
        let events = before - self.unsent.len();
        self.encoded.keep_response(contents, Response { framed: framed.clone(), events, objects });
        Ok(framed)
    }

    /// What the next response has at most, if other watchers may send the same.
    fn shared_contents(&self) -> Option<Contents> {
        let resume_after = self.resume_after_batch.filter(|_| !matches!(self.view, View::Table(..)))?;
        let (mut events, mut bytes) = (Vec::with_capacity(self.unsent.len().min(SHARED_EVENTS)), 0);
        for event in self.unsent.iter().take(SHARED_EVENTS) {
            let (kind, object, previous) = change_of(event)?;
            bytes += object.json().len();
            if bytes > STREAM_MESSAGE_BYTES && !events.is_empty() {
                break;
            }
            events.push((kind, Identity::of(object), previous.map(Identity::of)));
        }
        let resume_after = (events.len() == self.unsent.len()).then_some(resume_after);
        (!events.is_empty()).then_some(Contents { events, rest: (self.encoding, self.view, resume_after) })
    }

    fn respond(&mut self, most_events: usize) -> Result<Bytes, Status> {
        let (mut events, mut bytes, now, mut omission) = (Vec::new(), 0, Timestamp::now(), None);
        while let Some(next) = self.unsent.front().filter(|_| events.len() < most_events) {
            let event = match self.render(next, now) {
                // The events before it go out first.
                Err(_) if !events.is_empty() => break,
                result => result?,
            };
            bytes += event.encoded_len() + ITEM_OVERHEAD;
            if bytes > STREAM_MESSAGE_BYTES && !events.is_empty() {
                break;
            }
            omission = omission.or_else(|| self.encoding.omission(self.view, change_of(next)?.1));
            events.push(event);
            self.unsent.pop_front();
            self.view = self.view.without_heading();
        }
        let resume_after = self.resume_after_batch.filter(|_| self.unsent.is_empty());
        frame(&WatchResponse {
            events,
            resume_resource_version: text(resume_after),
            warnings: Vec::from_iter(omission),
        })
    }

    fn render(&self, event: &Event, now: Timestamp) -> Result<proto::Event, Status> {
        let (kind, object) = match event {
            Event::Added(object) => (EventType::Added, object),
            Event::Modified(object, _) => (EventType::Modified, object),
            Event::Deleted(object) => (EventType::Deleted, object),
            Event::Bookmark(version) => (EventType::Bookmark, &self.endpoint.bookmark(*version, false)),
            Event::InitialEventsEnd(version) => (EventType::Bookmark, &self.endpoint.bookmark(*version, true)),
        };
        let view = if matches!(event, Event::InitialEventsEnd(_)) { self.view.with_metadata() } else { self.view };
        let is_change = kind != EventType::Bookmark && self.resume_after_batch.is_some();
        let document = |object: &Object| {
            let render = || self.encoding.render_view(&view.show(object, &self.columns, now), object);
            match (view, self.encoding) {
                // The first is shared text already, and a table tells the time.
                (View::Whole, Encoding::Json) | (View::Table(..), _) => render(),
                _ if is_change => self.encoded.once(object, self.encoding, view, render),
                _ => render(),
            }
        };
        Ok(proto::Event {
            r#type: kind.into(),
            object: Some(document(object)?),
            resource_version: text(object.version()),
            previous: if let Event::Modified(_, Some(previous)) = event { Some(document(previous)?) } else { None },
        })
    }
}
