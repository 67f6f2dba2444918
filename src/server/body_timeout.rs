//! Bounds the time that a request's body takes to arrive.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};
use tower::BoxError;

use super::methods::Api;
use crate::object::Status;

pub fn bound<B>(api: &Api, timeout: Duration, request: http::Request<B>) -> http::Request<TimedBody<B>> {
    let path = request.uri().path();
    // An update stream has a timeout of its own.
    let is_conversation =
        api.method(path).map_or_else(|| path.ends_with("/ServerReflectionInfo"), |it| it.is_conversation);
    request.map(|inner| TimedBody { inner, timeout: (!is_conversation).then_some(timeout), timer: None })
}

pub struct TimedBody<B> {
    inner: B,
    timeout: Option<Duration>,
    /// Set when the body first keeps us waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for TimedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { inner, timeout, timer } = self.get_mut();
        match (Pin::new(inner).poll_frame(cx), *timeout) {
            (Poll::Pending, Some(timeout)) => {
                timer.get_or_insert_with(|| Box::pin(sleep(timeout))).as_mut().poll(cx).map(|()| {
                    let refusal = Status::tardy("the request did not arrive", "requestBodyTimeout", timeout);
                    Some(Err(tonic::Status::from(refusal).into()))
                })
            }
            (polled, _) => polled.map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
