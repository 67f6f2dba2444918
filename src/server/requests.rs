//! The layer that counts each call and its request toward the memory budget, from its headers to its end.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::future::{self, BoxFuture, Either, FutureExt, TryFutureExt};
use http::{Request, Response};
use http_body::Frame;
use parking_lot::Mutex;
use tonic::body::Body;

use super::frames::HEADER_BYTES;
use super::methods::{Api, Method};
use super::responses::Responses;
use crate::budget::{Share, WATCH_BYTES};
use crate::config::server::Verb;
use crate::control::Control;

/// For a call's stream, task and buffers.
const CALL_BYTES: usize = 8 << 10;
/// What a byte of a selector can take once it is parsed and indexed.
const SELECTOR_COPIES: usize = 32;
/// A larger message counts for its whole length from here on, so that many do not each get halfway and be refused.
const FIRST_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Requests {
    api: &'static Api,
    control: Arc<Control>,
    responses: Arc<Responses>,
}

impl Requests {
    pub fn new(api: &'static Api, control: &Arc<Control>) -> Self {
        Self { api, control: control.clone(), responses: Responses::new(control.memory()) }
    }

    pub fn counting<S>(&self, inner: S) -> Counting<S> {
        Counting { inner, requests: Arc::new(self.clone()) }
    }
}

#[derive(Clone)]
pub struct Counting<S> {
    inner: S,
    requests: Arc<Requests>,
}

impl<S> tower::Service<Request<Body>> for Counting<S>
where
    S: tower::Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Body>, Infallible>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Requests { api, control, responses } = &*self.requests;
        // Health and reflection have limits of their own, and must answer whatever the others hold.
        let Some(method) = api.method(request.uri().path()) else { return Either::Left(self.inner.call(request)) };
        let (memory, limits) = (control.memory(), control.limits());
        let (pool, own) =
            if method.is_endless { (&memory.standing, WATCH_BYTES) } else { (&memory.requests, CALL_BYTES) };
        let share = match pool.take(own) {
            Ok(share) => Arc::new(Mutex::new(share)),
            Err(full) => return Either::Right(future::ok(tonic::Status::from(full).into_http()).boxed()),
        };
        let has_selectors = matches!(method.verb, Verb::List | Verb::Watch | Verb::DeleteCollection);
        let request = request.map(|inner| {
            Body::new(CountedBody {
                inner,
                method,
                messages: Messages::default(),
                share: share.clone(),
                own,
                most: limits.request_bytes,
                selector_bytes: if has_selectors { limits.selector_bytes } else { 0 },
            })
        });
        let responses = responses.clone();
        let answered = move |response| {
            if !method.is_stream {
                share.lock().shrink_to(own);
            }
            responses.count(method, response, share)
        };
        Either::Right(self.inner.call(request).map_ok(answered).boxed())
    }
}

struct CountedBody {
    inner: Body,
    method: &'static Method,
    messages: Messages,
    share: Arc<Mutex<Share>>,
    /// What the call counts for without its request.
    own: usize,
    /// A longer message is refused unread.
    most: usize,
    /// How much of the message may be selectors.
    selector_bytes: usize,
}

impl CountedBody {
    fn bytes(&self) -> usize {
        let Messages { largest, received, .. } = self.messages;
        let expected = Some(self.messages.expected()).filter(|&it| received > FIRST_BYTES && it <= self.most);
        let held = largest.max(expected.unwrap_or(0));
        // The buffer of requests counts each byte twice itself.
        let copies = if self.method.is_endless { SELECTOR_COPIES } else { SELECTOR_COPIES / 2 };
        self.own + held + held.min(self.selector_bytes) * copies
    }
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        if let Some(chunk) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.messages.add(chunk);
            self.share.lock().grow_to_most(self.bytes())?;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}

/// Follows the messages of a request. tonic reads them into one buffer, which stays as large as the largest.
#[derive(Default)]
struct Messages {
    header: [u8; HEADER_BYTES],
    /// Of the message that is arriving, with its header.
    received: usize,
    largest: usize,
}

impl Messages {
    fn add(&mut self, mut chunk: &[u8]) {
        while !chunk.is_empty() {
            let (part, rest) = chunk.split_at(chunk.len().min(self.expected() - self.received));
            if self.received < HEADER_BYTES {
                self.header[self.received..][..part.len()].copy_from_slice(part);
            }
            (self.received, chunk) = (self.received + part.len(), rest);
            self.largest = self.largest.max(self.received);
            if self.received == self.expected() {
                self.received = 0;
            }
        }
    }

    /// The size of the header until that is whole, and then that of the message.
    fn expected(&self) -> usize {
        let [_compressed, length @ ..] = self.header;
        let length = if self.received < HEADER_BYTES { 0 } else { u32::from_be_bytes(length) };
        HEADER_BYTES.saturating_add(length as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversation_holds_its_largest_message_however_it_is_cut() {
        let framed = |length: u32| [&[0][..], &length.to_be_bytes(), &vec![0xff; length as usize]].concat();
        let bytes = [framed(20), framed(0), framed(300), framed(20), framed(1000)[..200].to_vec()].concat();
        for cut in [1, 3, 5, 64, bytes.len()] {
            let mut messages = Messages::default();
            bytes.chunks(cut).for_each(|chunk| messages.add(chunk));
            assert_eq!((messages.largest, messages.received), (305, 200), "chunks of {cut}");
        }
    }
}
