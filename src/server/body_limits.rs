//! Bounds the time that a request's body takes to arrive, and the memory that unfinished bodies hold.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};
use tower::BoxError;

use super::frames::HEADER_BYTES;
use super::methods::{self, Api};
use crate::object::{Limits, Status};
use crate::store::{Pool, Share};

/// Not counted, so that large requests cannot crowd out the usual ones.
const FREE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct BodyLimits {
    api: &'static Api,
    bytes: Arc<Pool>,
    timeout: Duration,
}

impl BodyLimits {
    pub fn new(api: &'static Api, limits: &Limits) -> Self {
        let complaint = "the requests that are still arriving hold too many bytes";
        let bytes = Pool::new(complaint, "requestBufferBytes", limits.request_buffer_bytes);
        Self { api, bytes, timeout: limits.request_body_timeout }
    }

    pub fn bound<B>(&self, request: http::Request<B>) -> http::Request<LimitedBody<B>> {
        let path = request.uri().path();
        // An update stream has a timeout of its own.
        let is_conversation =
            self.api.method(path).map_or_else(|| path.ends_with("/ServerReflectionInfo"), |it| it.is_conversation);
        // The messages of a public call are small, and its caller must not be able to fill the pool of the others.
        let share = (!methods::is_public(path)).then(|| self.bytes.empty_share());
        let wait = Wait { share, timeout: (!is_conversation).then_some(self.timeout), timer: None };
        let held = if is_conversation { Held::Messages(Messages::default()) } else { Held::Body(0) };
        request.map(|inner| LimitedBody { inner, held, wait })
    }
}

pub struct LimitedBody<B> {
    inner: B,
    held: Held,
    wait: Wait,
}

/// How much of what has come may still be in memory.
enum Held {
    Body(usize),
    Messages(Messages),
}

impl Held {
    fn add(&mut self, chunk: &[u8]) {
        match self {
            Self::Body(bytes) => *bytes = bytes.saturating_add(chunk.len()),
            Self::Messages(messages) => messages.add(chunk),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Body(bytes) => *bytes,
            Self::Messages(messages) => messages.largest,
        }
    }
}

/// Follows the messages of a conversation. tonic reads them into one buffer, which stays as large as the largest.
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

struct Wait {
    share: Option<Share>,
    timeout: Option<Duration>,
    /// Set when the body first keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Wait {
    fn poll_refusal(&mut self, held: usize, cx: &mut Context<'_>) -> Poll<Status> {
        if let Some(Err(refusal)) = self.share.as_mut().map(|share| share.grow_to(held.saturating_sub(FREE_BYTES))) {
            return Poll::Ready(refusal);
        }
        let Some(timeout) = self.timeout else { return Poll::Pending };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(timeout)));
        timer.as_mut().poll(cx).map(|()| Status::tardy("the request did not arrive", "requestBodyTimeout", timeout))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for LimitedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { inner, held, wait } = self.get_mut();
        match Pin::new(inner).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                held.add(frame.data_ref().map_or(&[], |chunk| chunk));
                Poll::Ready(Some(Ok(frame)))
            }
            Poll::Pending => {
                wait.poll_refusal(held.bytes(), cx).map(|refusal| Some(Err(tonic::Status::from(refusal).into())))
            }
            ended => ended.map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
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
