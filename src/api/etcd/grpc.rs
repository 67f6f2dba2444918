//! gRPC's framing. tonic's would copy each message on its way in, and hold a large answer twice on its way out.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use http_body::{Body as _, Frame};
use prost::Message;
use tonic::Status;
use tonic::body::Body;

use super::errors;
use crate::server::frames::{self, HEADER_BYTES};

pub type Response = http::Response<Body>;

/// The messages of a request.
pub struct Messages {
    body: Body,
    max_bytes: usize,
    /// What has come and has not been looked at.
    chunk: Bytes,
    /// The start of a message that takes several chunks.
    joined: BytesMut,
}

impl Messages {
    pub fn new(body: Body, max_bytes: usize) -> Self {
        Self { body, max_bytes, chunk: Bytes::new(), joined: BytesMut::new() }
    }

    pub async fn only<M: Message + Default>(mut self) -> Result<M, Status> {
        self.next().await?.ok_or_else(|| Status::invalid_argument("the request has no message"))
    }

    /// Safe to cancel.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Status> {
        loop {
            if let Some(mut message) = self.take()? {
                message.advance(HEADER_BYTES);
                let unreadable = |error| Status::invalid_argument(format!("the request cannot be read: {error}"));
                return M::decode(message).map(Some).map_err(unreadable);
            }
            match poll_fn(|cx| Pin::new(&mut self.body).poll_frame(cx)).await.transpose()? {
                Some(frame) => self.chunk = frame.into_data().unwrap_or_default(),
                None if self.joined.is_empty() => return Ok(None),
                None => return Err(Status::invalid_argument("the request ends amid a message")),
            }
        }
    }

    /// A whole message with its header, or `None` once the chunk is used up.
    fn take(&mut self) -> Result<Option<Bytes>, Status> {
        if self.joined.is_empty() && self.size(&self.chunk)? <= self.chunk.len() {
            return Ok(Some(self.chunk.split_to(self.size(&self.chunk)?)));
        }
        loop {
            match self.size(&self.joined)? - self.joined.len() {
                0 => return Ok(Some(std::mem::take(&mut self.joined).freeze())),
                _ if self.chunk.is_empty() => return Ok(None),
                missing => self.joined.put(self.chunk.split_to(missing.min(self.chunk.len()))),
            }
        }
    }

    /// Of the message that starts so, or of its header until that is whole.
    fn size(&self, start: &[u8]) -> Result<usize, Status> {
        let Some(&[is_compressed, ref length @ ..]) = start.first_chunk::<HEADER_BYTES>() else {
            return Ok(HEADER_BYTES);
        };
        match u32::from_be_bytes(*length) as usize {
            _ if is_compressed != 0 => Err(errors::unserved("compressed requests", "send them uncompressed")),
            length if length > self.max_bytes => Err(errors::too_large()),
            length => Ok(HEADER_BYTES + length),
        }
    }
}

pub fn respond(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

pub fn unary(message: &impl Message) -> Result<Response, Status> {
    Ok(in_pieces(std::iter::once(frames::frame(message)?)))
}

/// `pieces` make up one framed message. Each is made only when the connection has room for it.
pub fn in_pieces(pieces: impl Iterator<Item = Bytes> + Unpin + Send + 'static) -> Response {
    respond(Body::new(Pieces(Some(pieces))))
}

/// `None` once the trailers are out.
struct Pieces<I>(Option<I>);

impl<I: Iterator<Item = Bytes> + Unpin> http_body::Body for Pieces<I> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(pieces) = &mut self.0 else { return Poll::Ready(None) };
        let frame = pieces.next().map(Frame::data).unwrap_or_else(|| {
            self.0 = None;
            let ok = (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"));
            Frame::trailers(HeaderMap::from_iter([ok]))
        });
        Poll::Ready(Some(Ok(frame)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::etcd::wire::PutRequest;

    fn messages(bytes: &[u8], cut: usize) -> Messages {
        let chunks = Vec::from_iter(bytes.chunks(cut).map(Bytes::copy_from_slice));
        Messages::new(in_pieces(chunks.into_iter()).into_body(), 400)
    }

    fn put(size: usize) -> PutRequest {
        PutRequest { value: vec![7; size].into(), ..Default::default() }
    }

    #[tokio::test]
    async fn messages_are_whole_however_they_are_cut() {
        let sent = [put(20), put(0), put(300), put(1)];
        let bytes = sent.each_ref().map(|it| frames::frame(it).unwrap()).concat();
        for cut in 1..=bytes.len() {
            let mut messages = messages(&bytes, cut);
            for expected in sent.iter().map(Some).chain([None]) {
                assert_eq!(messages.next().await.unwrap().as_ref(), expected, "chunks of {cut}");
            }
        }
    }

    #[tokio::test]
    async fn a_message_that_cannot_be_read_is_refused_with_its_cause() {
        let whole = frames::frame(&put(20)).unwrap();
        for (bytes, cause) in [
            (&[][..], "no message"),
            (&whole[..3], "ends amid"),
            (&whole[..10], "ends amid"),
            (&[0, 255, 255, 255, 255], "too large"),
            (&[1, 0, 0, 0, 0], "compressed"),
            (&[0, 0, 0, 0, 1, 0xff], "cannot be read"),
        ] {
            let error = messages(bytes, 2).only::<PutRequest>().await.unwrap_err();
            assert!(error.message().contains(cause), "{bytes:?}: {error}");
        }
    }
}
