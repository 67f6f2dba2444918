//! What leaves the layers, without the last of gRPC: its errors and its trailers.

use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use tonic::body::Body;

use super::answers::{Answer, Shape, data};
use super::media::Media;
use crate::api::ApiStatus;
use crate::object::Status;
use crate::object::json::{self, Value};

pub fn whole(code: StatusCode, (media, bytes): (Media, Bytes)) -> Response<Body> {
    let mut response = Response::new(Body::new(Full::new(bytes)));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, media.content_type());
    response
}

/// The Status object of an error, and whether its write may have been applied.
fn status_of(error: &tonic::Status) -> (Value, bool) {
    let ours = ApiStatus::of(error).and_then(|it| Some((json::parse(it.json.as_bytes()).ok()?, it.outcome_unknown)));
    ours.unwrap_or_else(|| (Status::internal(error.message()).to_json(), true))
}

pub fn failure(error: &tonic::Status, media: Media) -> Response<Body> {
    let (status, outcome_unknown) = status_of(error);
    let code = status["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    let mut response = whole(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), media.encode(&status));
    // With this header, client-go repeats even a write.
    if let Some(seconds) = status["details"]["retryAfterSeconds"].as_u64().filter(|_| !outcome_unknown) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

pub async fn finish(response: Response<Body>, answer: &Answer) -> Response<Body> {
    let media = answer.media;
    if let Some(error) = tonic::Status::from_header_map(response.headers()) {
        return failure(&error, media);
    }
    let (parts, body) = response.into_parts();
    let mut chunks = data(body);
    if matches!(answer.shape, Shape::Watch { .. }) {
        let or_error_event = move |chunk: Result<Bytes, tonic::Status>| {
            Ok::<_, tonic::Status>(Frame::data(chunk.unwrap_or_else(|error| {
                let mut event = Vec::new();
                media.write_event(&mut event, "ERROR", media.encode(&status_of(&error).0).1);
                event.into()
            })))
        };
        let events = chunks.map(or_error_event);
        return Response::from_parts(parts, Body::new(StreamBody::new(events)));
    }
    // Until the second piece, a refusal can still be answered as one. And a body in one piece has a known length.
    let body = match (chunks.next().await, chunks.next().await) {
        (Some(Err(error)), _) | (_, Some(Err(error))) => return failure(&error, media),
        (Some(Ok(only)), None) => Body::new(Full::new(only)),
        (first, second) => {
            Body::new(StreamBody::new(stream::iter(first.into_iter().chain(second)).chain(chunks).map_ok(Frame::data)))
        }
    };
    Response::from_parts(parts, body)
}
