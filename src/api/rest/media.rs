//! Media types: which one a request accepts, and an object, a Status or an event in it.

use bytes::Bytes;
use http::HeaderValue;
use prost::Message;
use serde::Deserialize;

use super::messages::{RawExtension, StatusMessage, WatchEvent, envelope_head};
use crate::api::objects::wire::Body;
use crate::api::{Document, Format};
use crate::codec::protobuf;
use crate::object::json::{self, Value};
use crate::object::{Reason, Status, yaml};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Media {
    #[default]
    Json,
    Yaml,
    Protobuf,
}

/// What `as=` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Whole,
    Metadata,
    Table,
}

/// The first of the client's choices that `can` be given.
pub fn negotiate(accept: &str, can: impl Fn(Media, Shown) -> bool) -> Result<(Media, Shown), Status> {
    let choice = |text: &str| {
        let mut parts = text.split(';').map(str::trim);
        let media = match parts.next()? {
            "" | "*/*" | "application/*" => Media::Json,
            name => Media::named(name)?,
        };
        let parameter = |name| parts.clone().find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
        let shown = match (parameter("as"), parameter("g"), parameter("v")) {
            (None, ..) => Shown::Whole,
            (Some("Table"), Some("meta.k8s.io"), Some("v1")) => Shown::Table,
            (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), Some("meta.k8s.io"), Some("v1")) => {
                Shown::Metadata
            }
            _ => return None,
        };
        let quality = parameter("q").map_or(Some(1.0), |text| text.parse::<f32>().ok()).filter(|it| *it > 0.0)?;
        can(media, shown).then_some((quality, (media, shown)))
    };
    let best = accept.split(',').filter_map(choice).reduce(|best, next| if next.0 > best.0 { next } else { best });
    best.map(|(_, choice)| choice).ok_or_else(|| {
        Status::new(Reason::NotAcceptable, "nothing that the Accept header names is served here; add application/json")
    })
}

impl Media {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Json, Self::Yaml, Self::Protobuf].into_iter().find(|media| media.name().eq_ignore_ascii_case(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    pub fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(self.name())
    }

    pub fn format(self) -> Format {
        match self {
            Self::Json => Format::Json,
            Self::Yaml => Format::Yaml,
            Self::Protobuf => Format::Protobuf,
        }
    }

    pub fn document(self, body: Bytes) -> Result<Document, Status> {
        // Editors on Windows start a file with a byte order mark.
        let text = || match str::from_utf8(&body) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
            Err(why) => Err(Status::bad_request(format_args!("the body is not UTF-8: {why}"))),
        };
        Ok(Document::from(match self {
            Self::Json => Body::Json(text()?.into()),
            Self::Yaml => Body::Yaml(text()?.to_owned()),
            Self::Protobuf => Body::Protobuf(body),
        }))
    }

    /// A document's own media type, and its bytes.
    pub fn of(document: Option<Document>) -> Result<(Self, Bytes), Status> {
        match document.and_then(|document| document.body) {
            Some(Body::Json(text)) => Ok((Self::Json, Bytes::from_owner(std::sync::Arc::<[u8]>::from(text.0)))),
            Some(Body::Yaml(text)) => Ok((Self::Yaml, text.into())),
            Some(Body::Protobuf(bytes)) => Ok((Self::Protobuf, bytes)),
            _ => Err(Status::internal("the answer has no object")),
        }
    }

    /// What protobuf cannot hold comes as JSON.
    pub fn encode(self, value: &Value) -> (Self, Bytes) {
        let as_protobuf = || match value["kind"].as_str()? {
            "Status" => {
                let message = StatusMessage::deserialize(value).ok()?.encode_to_vec();
                Some([envelope_head("v1", "Status", message.len()), message].concat())
            }
            _ => protobuf::encode(value.as_object()?).ok(),
        };
        match self {
            Self::Yaml => (self, yaml::to_string(value).into()),
            Self::Protobuf if let Some(bytes) = as_protobuf() => (self, bytes.into()),
            Self::Json | Self::Protobuf => (Self::Json, json::to_string(value).into()),
        }
    }

    /// Adds an event to a watch's stream, which is never YAML.
    pub fn write_event(self, stream: &mut Vec<u8>, kind: &str, object: Bytes) {
        if self == Self::Protobuf {
            let event = WatchEvent { r#type: kind.to_owned(), object: Some(RawExtension { raw: object }) };
            stream.extend((event.encoded_len() as u32).to_be_bytes());
            event.encode_raw(stream);
        } else {
            for part in [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, &object, b"}\n"] {
                stream.extend_from_slice(part);
            }
        }
    }
}
