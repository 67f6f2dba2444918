//! Inflates the messages of a request, so that no other layer meets a compressed one.

use std::io::Read;

use bytes::{BufMut, Bytes, BytesMut};
use flate2::bufread::MultiGzDecoder;
use futures::stream;
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::body::Body;

use super::frames::HEADER_BYTES;
use super::{methods, public};
use crate::budget::Share;
use crate::control::Control;
use crate::object::Status;
use crate::offload::{self, Work};

const STEP_BYTES: usize = 64 << 10;

pub fn inflate(control: &Control, mut request: Request<Body>) -> Request<Body> {
    if request.headers().get("grpc-encoding").is_none_or(|it| it != "gzip") {
        return request;
    }
    request.headers_mut().remove("grpc-encoding");
    let (most, share) = match methods::is_public(request.uri().path()) {
        true => (public::MESSAGE_BYTES, None),
        false => (control.limits().request_bytes, Some(control.memory().requests.empty_share())),
    };
    request.map(|body| {
        let messages =
            stream::try_unfold(Inflater { body, received: BytesMut::new(), most, share }, async |mut this| {
                Ok::<_, tonic::Status>(this.next().await?.map(|message| (Frame::data(message), this)))
            });
        Body::new(StreamBody::new(Box::pin(messages)))
    })
}

struct Inflater {
    body: Body,
    received: BytesMut,
    /// Of a message, before and after it is inflated.
    most: usize,
    /// `None` for health and reflection, which have limits of their own.
    share: Option<Share>,
}

impl Inflater {
    fn hold(&mut self, length: usize, more: usize) -> Result<(), tonic::Status> {
        if length > self.most {
            let why = format_args!(
                "the request is larger than {} bytes (limits.requestBytes): send a smaller object, or a patch",
                self.most
            );
            return Err(Status::too_large(why).into());
        }
        Ok(self.share.as_mut().map_or(Ok(()), |share| share.resize(self.received.len() + more))?)
    }

    async fn next(&mut self) -> Result<Option<Bytes>, tonic::Status> {
        let mut message = loop {
            let length = self
                .received
                .first_chunk::<HEADER_BYTES>()
                .map(|[_, length @ ..]| u32::from_be_bytes(*length) as usize);
            self.hold(length.unwrap_or(0), 0)?;
            if let Some(size) = length.map(|it| HEADER_BYTES + it).filter(|size| *size <= self.received.len()) {
                break self.received.split_to(size);
            }
            match self.body.frame().await.transpose()? {
                Some(frame) => self.received.put(frame.into_data().unwrap_or_default()),
                None if self.received.is_empty() => return Ok(None),
                None => return Err(Status::bad_request("the request ends amid a message").into()),
            }
        };
        if message[0] == 0 {
            return Ok(Some(message.freeze()));
        }
        let compressed = message.split_off(HEADER_BYTES);
        let (mut decoder, mut plain) = (MultiGzDecoder::new(&compressed[..]), vec![0; HEADER_BYTES]);
        loop {
            let read = decoder.by_ref().take(STEP_BYTES as u64).read_to_end(&mut plain);
            let read =
                read.map_err(|why| Status::bad_request(format_args!("the request is not gzip, as it says: {why}")))?;
            self.hold(plain.len() - HEADER_BYTES, compressed.len() + plain.len())?;
            if read < STEP_BYTES {
                break;
            }
            offload::checkpoint(Work::Read(STEP_BYTES)).await;
        }
        let length = (plain.len() - HEADER_BYTES) as u32;
        plain[1..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
        self.hold(0, 0).map(|()| Some(plain.into()))
    }
}
