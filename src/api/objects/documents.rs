//! Documents on the wire to inputs, and objects to documents in the encoding that the caller wants.

use std::sync::Arc;

use prost::Message;

use super::inline::{self, from_inline, to_inline};
use super::proto::{Document, Format, Text};
use super::wire::Body;
use crate::catalog::Resource;
use crate::codec::protobuf;
use crate::object::json::{self, Value, Weight};
use crate::object::{Object, Status, cbor, yaml};
use crate::offload::{self, Work};
use crate::registry::Input;
use crate::registry::view::View;

/// How many times its text a tree can take.
const DENSEST_TREE: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Json,
    Value,
    Yaml,
    Protobuf,
    Cbor,
}

impl Encoding {
    /// `sent` is the request's own document, if it has one.
    pub fn of(format: i32, sent: Option<&Document>, resource: &Resource) -> Result<Self, Status> {
        match Self::asked(format, sent)? {
            Self::Protobuf if !resource.has_protobuf() => Err(Status::bad_request(format_args!(
                "{} has no protobuf schema; use json, value, yaml or cbor",
                resource.name
            ))),
            encoding => Ok(encoding),
        }
    }

    /// What the request wants, whether or not the answer can be given so.
    pub fn asked(format: i32, sent: Option<&Document>) -> Result<Self, Status> {
        Ok(match (super::options::known(format, "format")?, sent.and_then(|sent| sent.body.as_ref())) {
            (Format::Value, _) | (Format::Unspecified, Some(Body::Value(_) | Body::EncodedValue(_))) => Self::Value,
            (Format::Yaml, _) | (Format::Unspecified, Some(Body::Yaml(_))) => Self::Yaml,
            (Format::Cbor, _) | (Format::Unspecified, Some(Body::Cbor(_))) => Self::Cbor,
            (Format::Protobuf, _) | (Format::Unspecified, Some(Body::Protobuf(_))) => Self::Protobuf,
            (Format::Json | Format::Unspecified, _) => Self::Json,
        })
    }

    /// The work of showing so many bytes of objects. Whole ones in JSON are only copied.
    pub fn work(self, view: View, bytes: usize) -> Work {
        Work::Read(if (self, view) == (Self::Json, View::Whole) { 0 } else { bytes })
    }

    pub fn render(self, text: &Arc<str>) -> Result<Document, Status> {
        let tree = || json::parse(text.as_bytes()).map_err(Status::internal);
        let members = || match tree()? {
            Value::Object(members) => Ok(members),
            _ => Err(Status::internal("the answer is no object")),
        };
        Ok(Document::from(match self {
            Self::Json => Body::Json(Text(text.clone())),
            Self::Value => Body::EncodedValue(to_inline(tree()?, 0)?.encode_to_vec().into()),
            Self::Yaml => Body::Yaml(yaml::to_string(&tree()?)),
            Self::Cbor => Body::Cbor(cbor::write_map(&members()?).into()),
            Self::Protobuf => Body::Protobuf(
                protobuf::encode(&members()?)
                    .map_err(|why| Status::bad_request(format_args!("the answer cannot be given as protobuf: {why}")))?
                    .into(),
            ),
        }))
    }

    /// What is stored in this encoding is not encoded again.
    pub fn render_object(self, object: &Object) -> Result<Document, Status> {
        let spliced = || {
            let version = || object.version().map(|version| version.to_string());
            Some(match self {
                Self::Json | Self::Value | Self::Yaml => return None,
                Self::Cbor => Body::Cbor(cbor::with_version(object.original(cbor::MAGIC)?, &version()?)?.into()),
                Self::Protobuf => {
                    Body::Protobuf(protobuf::with_version(object.original(protobuf::MAGIC)?, &version()?).ok()?.into())
                }
            })
        };
        spliced().map_or_else(|| self.render(object.json()), |body| Ok(body.into()))
    }

    /// `text` is a view of `object`, which may be the whole of it.
    pub fn render_view(self, text: &Arc<str>, object: &Object) -> Result<Document, Status> {
        if Arc::ptr_eq(text, object.json()) { self.render_object(object) } else { self.render(text) }
    }

    /// The warning that this view of the object lacks a stored field.
    pub fn omission(self, view: View, object: &Object) -> Option<String> {
        let is_as_stored = self == Self::Protobuf && object.original(protobuf::MAGIC).is_some();
        let field = object.unknown_field().filter(|_| view == View::Whole && !is_as_stored)?;
        Some(format!(
            "{:?} is stored with a field that this release of stowage does not know, and leaves out: {field}",
            object.name()
        ))
    }

    /// A write that was applied is never reported as failed: what this encoding cannot hold comes as JSON text.
    pub fn render_written(self, object: &Object) -> Document {
        self.render_object(object).unwrap_or_else(|_| Body::Json(Text(object.json().clone())).into())
    }
}

/// As [`weigh`], for a call that goes on to write the document.
pub async fn before_writing(document: Option<&Document>) -> Weight {
    offload::checkpoint(Work::Write(document.map_or(0, Document::encoded_len))).await;
    let weight = weigh(document);
    // Aliases make a large tree of little YAML.
    offload::checkpoint(Work::Write(weight.tree / DENSEST_TREE)).await;
    weight
}

/// What [`read`] would build.
pub fn weigh(document: Option<&Document>) -> Weight {
    match document.and_then(|document| document.body.as_ref()) {
        Some(Body::Json(text)) => json::weigh(text),
        Some(Body::Yaml(text)) => yaml::weigh(text),
        Some(Body::EncodedValue(bytes)) => inline::weigh(bytes),
        Some(Body::Cbor(bytes)) => cbor::weigh(bytes),
        Some(Body::Protobuf(bytes)) => match protobuf::crd_to_json(bytes) {
            Some(text) => json::weigh(&text.unwrap_or_default()),
            None => protobuf::weigh(bytes),
        },
        None | Some(Body::Value(_) | Body::Encoded(_)) => Weight::default(),
    }
}

/// `field` is the document's place in the request, for errors.
pub fn read(document: Option<Document>, field: &str) -> Result<Input, Status> {
    let malformed = |what, why: &dyn std::fmt::Display| {
        let why = why.to_string();
        let is_too_deep = why.contains("nested more than") || why.contains("nested too deeply");
        let advice = if is_too_deep { " (limits.nestingDepth): flatten it" } else { "" };
        Status::bad_request(format_args!("`{field}` is not valid {what}: {why}{advice}"))
    };
    match document.and_then(|document| document.body) {
        None | Some(Body::Encoded(_)) => {
            Err(Status::bad_request(format_args!("`{field}` is missing: give its json, value, yaml, protobuf or cbor")))
        }
        Some(Body::Json(text)) => {
            let (value, duplicates) =
                json::parse_noting_duplicates(text.as_bytes()).map_err(|why| malformed("JSON", &why))?;
            Ok(Input { duplicates, text: Some(text.0), ..value.into() })
        }
        Some(Body::Yaml(text)) => {
            let (value, duplicates) = yaml::parse(&text).map_err(|why| malformed("YAML", &why))?;
            Ok(Input { duplicates, ..value.into() })
        }
        Some(Body::Value(value)) => from_inline(value).map(Input::from),
        Some(Body::EncodedValue(bytes)) => inline::decode(&bytes).map(Input::from),
        Some(Body::Cbor(bytes)) => cbor::parse(&bytes).map(Input::from).map_err(|why| malformed("CBOR", &why)),
        Some(Body::Protobuf(_)) if field.ends_with("patch") => Err(Status::bad_request(format_args!(
            "`{field}` cannot be protobuf, which does not tell an empty field from an absent one"
        ))),
        Some(Body::Protobuf(bytes)) if let Some(text) = protobuf::crd_to_json(&bytes) => {
            read(Some(Document::json(text.map_err(|why| malformed("Kubernetes protobuf", &why))?)), field)
        }
        Some(Body::Protobuf(bytes)) => {
            let unpacked = protobuf::decode(&bytes).map_err(|why| malformed("Kubernetes protobuf", &why))?;
            Ok(Input { unknown: unpacked.unknown, ..Value::from(unpacked.tree).into() })
        }
    }
}
