//! A response body of messages that are framed already, so that many watchers can send the same bytes.
//!
//! tonic would copy each message into a buffer of its stream. So the handler gives tonic no messages, and attaches these.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes};
use futures::stream::{self, BoxStream, StreamExt};
use http::HeaderMap;
use http_body::Frame;
use parking_lot::Mutex;
use prost::Message;
use tonic::body::Body;

use crate::object::Status;

/// A flag for compression, and a length.
pub const HEADER_BYTES: usize = 5;

pub type Frames = BoxStream<'static, Result<Bytes, Status>>;

/// What tonic takes for the stream of a response.
pub type Placeholder<T> = stream::Empty<Result<T, tonic::Status>>;

/// An extension must be `Clone` and `Sync`.
#[derive(Clone)]
struct Attached(Arc<Mutex<Option<Frames>>>);

/// A message as gRPC sends it: not compressed, and behind its length.
pub fn frame(message: &impl Message) -> Result<Bytes, Status> {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(HEADER_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length.try_into().map_err(Status::internal)?);
    message.encode(&mut framed).map_err(Status::internal)?;
    Ok(framed.into())
}

pub fn attach<T>(frames: Frames) -> tonic::Response<Placeholder<T>> {
    let mut response = tonic::Response::new(stream::empty());
    response.extensions_mut().insert(Attached(Arc::new(Mutex::new(Some(frames)))));
    response
}

/// Must come before any layer that looks at a body.
pub fn install(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(Attached(frames)) = response.extensions_mut().remove() {
        *response.body_mut() = Body::new(FramedBody(frames.lock().take()));
    }
    response
}

/// For a handler that makes its whole response itself.
pub fn body(frames: BoxStream<'static, Result<Bytes, tonic::Status>>) -> Body {
    Body::new(FramedBody(Some(frames)))
}

/// Ends at the first error. `None` once the trailers are out.
struct FramedBody<E>(Option<BoxStream<'static, Result<Bytes, E>>>);

impl<E: Into<tonic::Status>> http_body::Body for FramedBody<E> {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(frames) = &mut self.0 else { return Poll::Ready(None) };
        let end: tonic::Status = match ready!(frames.poll_next_unpin(cx)) {
            Some(Ok(frame)) => return Poll::Ready(Some(Ok(Frame::data(frame)))),
            Some(Err(status)) => status.into(),
            None => tonic::Status::ok(""),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(end.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}
