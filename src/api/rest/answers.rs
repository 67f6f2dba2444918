//! From a call's answer to the body that HTTP has for it.
//!
//! This runs inside the layers, so that they count the bytes that are sent. Errors stay gRPC's, which the layers read.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WARNING};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::BodyStream;
use jiff::Timestamp;
use prost::Message;
use serde_json::json;
use tonic::body::Body;

use super::lists;
use super::media::{Media, Shown};
use super::messages::ListMeta;
use crate::api::{self, Document, EventType, Format};
use crate::object::{GroupResource, Object, Status, json};
use crate::registry::view::View;
use crate::server::frames;

/// How to answer. It travels in the extensions of the call.
#[derive(Clone)]
pub struct Answer {
    pub shape: Shape,
    pub media: Media,
    pub shown: Shown,
}

#[derive(Clone)]
pub enum Shape {
    /// Of a Get or a Create, whose answers have the same fields.
    Object(StatusCode),
    Updated,
    Deleted(GroupResource),
    List,
    StreamedList,
    DeletedCollection {
        api_version: String,
        kind: String,
    },
    Watch {
        timeout: Option<Duration>,
    },
    Discovery,
}

type Chunks = BoxStream<'static, Result<Bytes, tonic::Status>>;

/// Our own services send an error in the trailers.
pub fn data(body: Body) -> Chunks {
    let frames = BodyStream::new(body).try_filter_map(|frame| async {
        match frame.into_data().map_err(|it| it.trailers_ref().and_then(tonic::Status::from_header_map)) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(Some(error)) if error.code() != tonic::Code::Ok => Err(error),
            Err(_) => Ok(None),
        }
    });
    frames.boxed()
}

/// Our own services may send several messages in one frame, but never a part of one.
fn messages_in(mut framed: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let (_is_compressed, length) = (framed.try_get_u8().ok()?, framed.try_get_u32().ok()?);
        Some(framed.split_to(framed.len().min(length as usize)))
    })
}

fn decode<M: Message + Default>(message: Bytes) -> Result<M, Status> {
    M::decode(message).map_err(Status::internal)
}

struct Rendered {
    code: StatusCode,
    headers: HeaderMap,
    body: Chunks,
}

impl Rendered {
    fn new(code: StatusCode, content_type: HeaderValue, body: Chunks, warnings: &[String]) -> Self {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type)]);
        for warning in warnings {
            let quoted = warning.replace(['\\'], r"\\").replace('"', "\\\"").replace(char::is_control, " ");
            headers.extend(
                HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()).map(|value| (WARNING, value)),
            );
        }
        Self { code, headers, body }
    }

    fn whole(code: StatusCode, (media, bytes): (Media, Bytes), warnings: &[String]) -> Self {
        Self::new(code, media.content_type(), stream::iter([Ok(bytes)]).boxed(), warnings)
    }
}

impl Answer {
    /// A write has no views, so its metadata is cut from JSON here.
    pub fn format_of_write(&self) -> Format {
        if self.shown == Shown::Metadata { Format::Json } else { self.media.format() }
    }

    pub async fn render(self, response: Response<Body>) -> Response<Body> {
        if response.headers().contains_key("grpc-status") {
            return response;
        }
        let (mut parts, body) = response.into_parts();
        let mut messages = data(body).map_ok(|framed| stream::iter(messages_in(framed).map(Ok))).try_flatten();
        let first = messages.next().await.unwrap_or_else(|| Err(Status::internal("there is no answer").into()));
        match first.and_then(|first| Ok(self.of_messages(first, messages.boxed())?)) {
            Ok(Rendered { code, headers, body }) => {
                (parts.status, parts.headers) = (code, headers);
                Response::from_parts(parts, frames::body(body))
            }
            Err(error) => error.into_http(),
        }
    }

    fn of_messages(&self, first: Bytes, rest: Chunks) -> Result<Rendered, Status> {
        let media = self.media;
        let list = |of_type: (&str, &str), metadata, items, warnings: &[String]| {
            let body = lists::write(media, of_type, &metadata, items)?.err_into().boxed();
            Ok(Rendered::new(StatusCode::OK, media.content_type(), body, warnings))
        };
        match &self.shape {
            Shape::Object(code) => {
                let api::GetResponse { object, warnings } = decode(first)?;
                let object = if *code == StatusCode::OK { Media::of(object) } else { self.written(object) };
                Ok(Rendered::whole(*code, object?, &warnings))
            }
            Shape::Updated => {
                let api::GuaranteedUpdateResponse { object, created, warnings, .. } = decode(first)?;
                let code = if created { StatusCode::CREATED } else { StatusCode::OK };
                Ok(Rendered::whole(code, self.written(object)?, &warnings))
            }
            Shape::Deleted(resource) => {
                let api::DeleteResponse { object, deleted, warnings } = decode(first)?;
                let text = object.as_ref().and_then(Document::as_json).unwrap_or("{}");
                let body = if deleted { media.encode(&success(resource, text)) } else { self.of_json(text)? };
                Ok(Rendered::whole(StatusCode::OK, body, &warnings))
            }
            Shape::List => match lists::split::<api::ListResponse>(first, 1)? {
                (mut items, page) if self.shown == Shown::Table => {
                    Ok(Rendered::whole(StatusCode::OK, lists::item(items.pop().unwrap_or_default())?, &page.warnings))
                }
                (items, page) => {
                    let (resource_version, remaining_item_count) = (page.resource_version, page.remaining_item_count);
                    let metadata = ListMeta { resource_version, r#continue: page.continue_token, remaining_item_count };
                    list((&page.api_version, &page.kind), metadata, items, &page.warnings)
                }
            },
            Shape::StreamedList => {
                let mut list = lists::Streamed::default();
                let (start, warnings) = list.write(first)?;
                let body = stream::iter([Ok(start)]).chain(rest.map(move |message| Ok(list.write(message?)?.0)));
                Ok(Rendered::new(StatusCode::OK, media.content_type(), body.boxed(), &warnings))
            }
            Shape::DeletedCollection { api_version, kind } => {
                let (items, rest) = lists::split::<api::DeleteCollectionResponse>(first, 3)?;
                list((api_version, kind), ListMeta::default(), items, &rest.warnings)
            }
            Shape::Watch { timeout } => {
                let established: api::WatchResponse = decode(first)?;
                let content_type = match media {
                    Media::Protobuf => HeaderValue::from_static("application/vnd.kubernetes.protobuf;stream=watch"),
                    Media::Json | Media::Yaml => media.content_type(),
                };
                let end = tokio::time::sleep(timeout.unwrap_or(Duration::MAX));
                let body = rest.take_until(end).map(move |message| Ok(events(media, message?)?)).boxed();
                Ok(Rendered::new(StatusCode::OK, content_type, body, &established.warnings))
            }
            Shape::Discovery => {
                let api::GetDiscoveryResponse { body, content_type, cache_control } = decode(first)?;
                let mut rendered = Rendered::whole(StatusCode::OK, (media, body.into()), &[]);
                for (name, value) in [(CONTENT_TYPE, content_type), (CACHE_CONTROL, cache_control)] {
                    rendered.headers.insert(name, value.try_into().map_err(Status::internal)?);
                }
                // One path has the plain document and the aggregated one.
                rendered.headers.insert(http::header::VARY, HeaderValue::from_static("Accept"));
                Ok(rendered)
            }
        }
    }

    fn written(&self, object: Option<Document>) -> Result<(Media, Bytes), Status> {
        match object.as_ref().and_then(Document::as_json) {
            Some(text) if self.shown == Shown::Metadata => self.of_json(text),
            _ => Media::of(object),
        }
    }

    fn of_json(&self, text: &str) -> Result<(Media, Bytes), Status> {
        let view = if self.shown == Shown::Metadata { View::Metadata } else { View::Whole };
        let shown = view.show(&Object::new(text, None), &[], Timestamp::UNIX_EPOCH);
        Ok(match self.media {
            Media::Json => (Media::Json, Bytes::copy_from_slice(shown.as_bytes())),
            media => media.encode(&json::parse(shown.as_bytes()).map_err(Status::internal)?),
        })
    }
}

fn success(resource: &GroupResource, deleted: &str) -> json::Value {
    let [name, uid] =
        ["name", "uid"].map(|name| json::scan::at(deleted, &["metadata", name]).and_then(json::scan::string));
    let mut details =
        json!({"name": name.unwrap_or_default(), "kind": resource.plural, "uid": uid.unwrap_or_default()});
    if !resource.group.is_empty() {
        details["group"] = resource.group.as_str().into();
    }
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})
}

fn events(media: Media, message: Bytes) -> Result<Bytes, Status> {
    let mut stream = Vec::with_capacity(message.len() + message.len() / 8 + 32);
    for event in decode::<api::WatchResponse>(message)?.events {
        let kind = EventType::as_str_name(&event.r#type()).trim_start_matches("EVENT_TYPE_");
        let (_, mut object) = Media::of(event.object)?;
        // Clients read an event to a line, and a Passthrough object is stored as it was given.
        if media == Media::Json && memchr::memchr2(b'\n', b'\r', &object).is_some() {
            object = object.iter().copied().filter(|byte| !b"\n\r".contains(byte)).collect();
        }
        media.write_event(&mut stream, kind, object);
    }
    Ok(stream.into())
}
