//! Counts the messages that callers have yet to read, and hands them to HTTP/2 in pieces.
//!
//! HTTP/2 would take a whole message at once, and keep it for as long as its caller liked. With pieces, the call's task
//! lives until the last is out, so a reader's progress shows, and ending the task frees the rest.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::{Sleep, sleep};
use tonic::body::Body;

use super::limits::Held;
use super::methods::Method;
use super::stalls;
use crate::budget::{Full, Memory, Share};
use crate::offload;

/// What the call's own share has room for.
const SMALL_BYTES: usize = 8 << 10;
const PIECE_BYTES: usize = 64 << 10;
/// The last piece stays with HTTP/2 after the task has ended, so it is a short copy.
const TAIL_BYTES: usize = 1 << 10;
/// After so many small messages in a row, a stream is taken to have caught up.
const CAUGHT_UP: u8 = 2;
/// After so much, a response lets the runtime read its sockets, which it seldom does while any task is ready.
const TURN_BYTES: usize = 128 << 10;
const PAUSE: Duration = Duration::from_millis(25);

pub struct Responses {
    memory: Arc<Memory>,
    /// By the address of their bytes, since many watchers send the same.
    unsent: Mutex<HashMap<(usize, usize), Weak<Unsent>>>,
}

struct Unsent {
    bytes: Bytes,
    responses: Arc<Responses>,
    _share: Share,
}

struct SharedUnsent(Arc<Unsent>);

impl AsRef<[u8]> for SharedUnsent {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.responses.unsent.lock().remove(&address(&self.bytes));
    }
}

fn address(bytes: &Bytes) -> (usize, usize) {
    (bytes.as_ptr().addr(), bytes.len())
}

impl Responses {
    pub fn new(memory: &Arc<Memory>) -> Arc<Self> {
        Arc::new(Self { memory: memory.clone(), unsent: Mutex::default() })
    }

    /// `call` is kept until the response has ended.
    pub fn count(
        self: Arc<Self>,
        method: &'static Method,
        response: Response<Body>,
        call: Arc<Mutex<Share>>,
    ) -> Response<Body> {
        let responses = response.extensions().get::<Held>().is_none().then_some(self);
        response.map(|inner| {
            let (rest, pause) = Default::default();
            Body::new(CountedBody { inner, method, responses, rest, in_turn: 0, small_run: 0, pause, _call: call })
        })
    }

    /// The same bytes, with a share that lasts until HTTP/2 has let go of them all.
    fn hold(self: &Arc<Self>, bytes: Bytes, may_refuse: bool) -> Result<Bytes, Full> {
        let known = self.unsent.lock().get(&address(&bytes)).and_then(Weak::upgrade);
        if let Some(known) = known {
            return Ok(Bytes::from_owner(SharedUnsent(known)));
        }
        let mut share = self.memory.responses.empty_share();
        if may_refuse {
            share.grow_to(bytes.len().min(self.memory.responses.size() / 2))?;
        }
        share.force_to(bytes.len());
        let unsent = Arc::new(Unsent { bytes, responses: self.clone(), _share: share });
        self.unsent.lock().insert(address(&unsent.bytes), Arc::downgrade(&unsent));
        Ok(Bytes::from_owner(SharedUnsent(unsent)))
    }
}

struct CountedBody {
    inner: Body,
    method: &'static Method,
    /// `None` if the handler has counted the response.
    responses: Option<Arc<Responses>>,
    /// Of the message that is being handed over.
    rest: Bytes,
    /// What it has handed over since it last yielded.
    in_turn: usize,
    small_run: u8,
    /// `None` while a message is being made. That must go on, since it may hold what others wait for.
    pause: Option<Pause>,
    _call: Arc<Mutex<Share>>,
}

#[derive(Default)]
struct Pause(Option<Pin<Box<Sleep>>>);

impl CountedBody {
    /// A stream that has much to send waits while much is unread, which is better than to be refused.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let (Some(Pause(timer)), Some(responses)) = (&mut self.pause, &self.responses)
            && responses.memory.has_many_responses()
        {
            ready!(timer.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(cx));
            *timer = None;
        }
        self.pause = None;
        Poll::Ready(())
    }

    fn begin(&mut self, message: Bytes) -> Result<Bytes, Full> {
        let (is_small, method) = (message.len() <= SMALL_BYTES, self.method);
        self.small_run = if is_small { self.small_run.saturating_add(1) } else { 0 };
        let can_wait = method.is_stream && !method.is_conversation && self.small_run < CAUGHT_UP;
        self.pause = can_wait.then(Pause::default);
        if is_small {
            return Ok(message);
        }
        // A write has been applied, and one stream of etcd's API carries many watches.
        let may_refuse = !method.is_audited && !method.is_conversation;
        let message = offload::freed_elsewhere(message);
        self.rest = match &self.responses {
            Some(responses) => responses.hold(message, may_refuse)?,
            None => message,
        };
        Ok(self.piece())
    }

    fn piece(&mut self) -> Bytes {
        offload::come_back();
        match self.rest.len() {
            ..=TAIL_BYTES => Bytes::copy_from_slice(&std::mem::take(&mut self.rest)),
            length => self.rest.split_to(PIECE_BYTES.min(length - TAIL_BYTES)),
        }
    }

    fn refuse(&mut self, full: Full) -> Result<Frame<Bytes>, tonic::Status> {
        (self.inner, self.pause) = (Body::empty(), None);
        let mut trailers = HeaderMap::new();
        tonic::Status::from(full).add_header(&mut trailers).map(|()| Frame::trailers(trailers))
    }
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        stalls::note_taken();
        if self.in_turn >= TURN_BYTES {
            self.in_turn = 0;
            ready!(pin!(yield_now()).poll(cx));
        }
        let piece = if self.rest.is_empty() {
            ready!(self.poll_room(cx));
            match ready!(Pin::new(&mut self.inner).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(message)) => self.begin(message),
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        } else {
            Ok(self.piece())
        };
        self.in_turn += piece.as_ref().map_or(0, Bytes::len);
        stalls::note_offered();
        Poll::Ready(Some(piece.map(Frame::data).or_else(|full| self.refuse(full))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.inner.is_end_stream()
    }
}
