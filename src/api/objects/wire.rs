//! `Document`, written by hand so that its JSON text is shared with the store and not copied.

use std::ops::Deref;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::server;

/// An API object or a patch, in whichever encoding suits the caller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub body: Option<Body>,
}

/// The encodings of a [`Document`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Body {
    Json(Text),
    Value(prost_types::Value),
    Yaml(String),
    Protobuf(Bytes),
    Cbor(Bytes),
    /// A whole document as it goes on the wire. Only a server makes one, and it is never received.
    #[doc(hidden)]
    Encoded(Bytes),
    /// How a server holds a `Value`, whose tree takes many times the memory. A client never gets one.
    #[doc(hidden)]
    EncodedValue(Bytes),
}

/// Text that is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Text(pub(crate) Arc<str>);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Document {
    pub fn json(text: impl Into<String>) -> Self {
        Body::Json(text.into().into()).into()
    }

    pub fn as_json(&self) -> Option<&str> {
        match &self.body {
            Some(Body::Json(text)) => Some(text),
            _ => None,
        }
    }
}

impl From<Body> for Document {
    fn from(body: Body) -> Self {
        Self { body: Some(body) }
    }
}

const JSON: u32 = 1;
const VALUE: u32 = 2;
const YAML: u32 = 3;
const PROTOBUF: u32 = 4;
const CBOR: u32 = 5;

impl Message for Document {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        match &self.body {
            None => {}
            Some(Body::Json(text)) => {
                encoding::encode_key(JSON, WireType::LengthDelimited, buffer);
                encoding::encode_varint(text.len() as u64, buffer);
                buffer.put_slice(text.as_bytes());
            }
            Some(Body::Value(value)) => encoding::message::encode(VALUE, value, buffer),
            Some(Body::EncodedValue(bytes)) => encoding::bytes::encode(VALUE, bytes, buffer),
            Some(Body::Yaml(text)) => encoding::string::encode(YAML, text, buffer),
            Some(Body::Protobuf(bytes)) => encoding::bytes::encode(PROTOBUF, bytes, buffer),
            Some(Body::Cbor(bytes)) => encoding::bytes::encode(CBOR, bytes, buffer),
            Some(Body::Encoded(bytes)) => buffer.put_slice(bytes),
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        fn read<T: Default>(merge: impl FnOnce(&mut T) -> Result<(), DecodeError>) -> Result<T, DecodeError> {
            let mut value = T::default();
            merge(&mut value).map(|()| value)
        }
        self.body = Some(match tag {
            JSON => Body::Json(read(|text| encoding::string::merge(wire, text, buffer, context))?.into()),
            VALUE if server::is_in_call() => {
                Body::EncodedValue(read(|bytes| encoding::bytes::merge(wire, bytes, buffer, context))?)
            }
            VALUE => Body::Value(read(|value| encoding::message::merge(wire, value, buffer, context))?),
            YAML => Body::Yaml(read(|text| encoding::string::merge(wire, text, buffer, context))?),
            PROTOBUF => Body::Protobuf(read(|bytes| encoding::bytes::merge(wire, bytes, buffer, context))?),
            CBOR => Body::Cbor(read(|bytes| encoding::bytes::merge(wire, bytes, buffer, context))?),
            _ => return encoding::skip_field(wire, tag, buffer, context),
        });
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        let length = match &self.body {
            None => return 0,
            Some(Body::Encoded(bytes)) => return bytes.len(),
            Some(Body::Json(text)) => text.len(),
            Some(Body::Value(value)) => value.encoded_len(),
            Some(Body::Yaml(text)) => text.len(),
            Some(Body::Protobuf(bytes) | Body::Cbor(bytes) | Body::EncodedValue(bytes)) => bytes.len(),
        };
        1 + prost::length_delimiter_len(length) + length
    }

    fn clear(&mut self) {
        self.body = None;
    }
}
