//! Bounds the time that a request's body takes to arrive, and the memory that unfinished bodies hold.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};
use tower::BoxError;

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
        let is_conversation = CONVERSATIONS.iter().any(|method| request.uri().path().ends_with(method));
        let wait = || Wait { share: self.bytes.empty_share(), timeout: self.timeout, timer: None };
        request.map(|inner| Arriving { inner, received: 0, wait: (!is_conversation).then(wait) })
    }
}

pub struct Arriving<B> {
    inner: B,
    received: usize,
    wait: Option<Wait>,
}

struct Wait {
    share: Share,
    timeout: Duration,
    /// Set when the body first keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Wait {
    fn poll_refusal(&mut self, received: usize, cx: &mut Context<'_>) -> Poll<Status> {
        if let Err(refusal) = self.share.grow_to(received.saturating_sub(FREE_BYTES)) {
            return Poll::Ready(refusal);
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.timeout)));
        timer
            .as_mut()
            .poll(cx)
            .map(|()| Status::tardy("the request did not arrive", "requestBodyTimeout", self.timeout))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Arriving<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { inner, received, wait } = self.get_mut();
        match (Pin::new(inner).poll_frame(cx), wait) {
            (Poll::Ready(Some(Ok(frame))), _) => {
                *received = received.saturating_add(frame.data_ref().map_or(0, Bytes::len));
                Poll::Ready(Some(Ok(frame)))
            }
            (Poll::Pending, Some(wait)) => {
                wait.poll_refusal(*received, cx).map(|refusal| Some(Err(tonic::Status::from(refusal).into())))
            }
            (polled, _) => polled.map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
