//! Bounds the time that a request's body takes to arrive, and the memory that unfinished bodies hold.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};
use tower::BoxError;

use super::methods::Method;
use crate::object::{Limits, Status};
use crate::store::{Pool, Share};

/// Not counted, so that large requests cannot crowd out the usual ones.
const FREE_BYTES: usize = 64 << 10;
/// Their callers may rightly be silent. An update stream has limits of its own.
const CONVERSATIONS: [&str; 2] = ["/GuaranteedUpdateStream", "/ServerReflectionInfo"];

#[derive(Clone)]
pub struct Arrivals {
    bytes: Arc<Pool>,
    timeout: Duration,
}

impl Arrivals {
    pub fn new(limits: &Limits) -> Self {
        let complaint = "the requests that are still arriving hold too many bytes";
        let bytes = Pool::new(complaint, "requestBufferBytes", limits.request_buffer_bytes);
        Self { bytes, timeout: limits.request_body_timeout }
    }

    pub fn bound<B>(&self, request: http::Request<B>) -> http::Request<Arriving<B>> {
        let path = request.uri().path();
        let is_conversation = CONVERSATIONS.iter().any(|method| path.ends_with(method));
        // The messages of a public call are small, and its caller must not be able to fill the pool of the others.
        let share = (!is_conversation && !Method::is_public(path)).then(|| self.bytes.empty_share());
        let wait = Wait { share, timeout: (!is_conversation).then_some(self.timeout), timer: None };
        request.map(|inner| Arriving { inner, received: 0, wait })
    }
}

pub struct Arriving<B> {
    inner: B,
    received: usize,
    wait: Wait,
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

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Arriving<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { inner, received, wait } = self.get_mut();
        match Pin::new(inner).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                *received = received.saturating_add(frame.data_ref().map_or(0, Bytes::len));
                Poll::Ready(Some(Ok(frame)))
            }
            Poll::Pending => {
                wait.poll_refusal(*received, cx).map(|refusal| Some(Err(tonic::Status::from(refusal).into())))
            }
            ended => ended.map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
