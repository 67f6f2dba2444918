//! CBOR as Kubernetes writes it, to and from JSON trees: self-described, with strings as byte strings and sorted keys.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ciborium_ll::{Decoder, Encoder, Header, simple};

use super::json::{MAX_DEPTH, Map, Scale, Value, Weight};

/// The tag that says "this is CBOR".
pub const MAGIC: &[u8] = &[0xd9, 0xd9, 0xf7];

/// The error never quotes the input.
pub fn parse(bytes: &[u8]) -> Result<Value, &'static str> {
    let mut reader = Reader(bytes);
    let value = reader.value(0)?;
    if reader.0.is_empty() { Ok(value) } else { Err("more follows the value") }
}

/// What [`parse`] would build, up to the first fault.
pub fn weigh(bytes: &[u8]) -> Weight {
    let mut scale = Scale::default();
    Reader(bytes).weigh(&mut scale);
    scale.total()
}

pub fn write_map(members: &Map) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    push_members(&mut out, members);
    out
}

/// The same bytes with a `metadata.resourceVersion`, which they must not have yet. `None` if they are not as
/// Kubernetes writes an object.
pub fn with_version(bytes: &[u8], version: &str) -> Option<Vec<u8>> {
    const KEY: &str = "resourceVersion";
    let mut reader = Reader(bytes.strip_prefix(MAGIC)?);
    let offset = |reader: &Reader| bytes.len() - reader.0.len();
    let Header::Map(Some(_)) = reader.header().ok()? else { return None };
    while reader.value(1).ok()? != "metadata" {
        reader.value(1).ok()?;
    }
    let mut out = bytes[..offset(&reader)].to_vec();
    let Header::Map(Some(count)) = reader.header().ok()? else { return None };
    push(&mut out, Header::Map(Some(count.checked_add(1)?)));
    let (first, mut place) = (offset(&reader), offset(&reader));
    for _ in 0..count {
        let name = reader.value(2).ok()?;
        reader.value(2).ok()?;
        if order(name.as_str().filter(|name| *name != KEY)?) < order(KEY) {
            place = offset(&reader);
        }
    }
    out.extend(&bytes[first..place]);
    [KEY, version].into_iter().for_each(|text| push_text(&mut out, text));
    out.extend(&bytes[place..]);
    Some(out)
}

fn order(name: &str) -> (usize, &str) {
    (name.len(), name)
}

fn push(out: &mut Vec<u8>, header: Header) {
    // A vector takes whatever is written to it.
    let _ = Encoder::from(out).push(header);
}

fn push_text(out: &mut Vec<u8>, text: &str) {
    push(out, Header::Bytes(Some(text.len())));
    out.extend(text.as_bytes());
}

fn push_members(out: &mut Vec<u8>, members: &Map) {
    let mut members: Vec<_> = members.iter().collect();
    members.sort_unstable_by_key(|(name, _)| order(name));
    push(out, Header::Map(Some(members.len())));
    for (name, member) in members {
        push_text(out, name);
        push_value(out, member);
    }
}

fn push_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Null => push(out, Header::Simple(simple::NULL)),
        Value::Bool(flag) => push(out, Header::Simple(if *flag { simple::TRUE } else { simple::FALSE })),
        Value::Number(number) => match number.as_i64() {
            Some(whole @ 0..) => push(out, Header::Positive(whole.cast_unsigned())),
            Some(whole) => push(out, Header::Negative((!whole).cast_unsigned())),
            None => push(out, Header::Float(number.as_f64().unwrap_or_default())),
        },
        Value::String(text) => push_text(out, text),
        Value::Array(items) => {
            push(out, Header::Array(Some(items.len())));
            items.iter().for_each(|item| push_value(out, item));
        }
        Value::Object(members) => push_members(out, members),
    }
}

/// What is still to be read.
struct Reader<'a>(&'a [u8]);

const TRUNCATED: &str = "it ends too soon";
const BREAK: u8 = 0xff;

impl Reader<'_> {
    fn header(&mut self) -> Result<Header, &'static str> {
        Decoder::from(&mut self.0).pull().map_err(|error| match error {
            ciborium_ll::Error::Io(_) => TRUNCATED,
            ciborium_ll::Error::Syntax(_) => "an item has a reserved first byte",
        })
    }

    /// Counts an item off, or looks for the end of a sequence of no stated length.
    fn has_next(&mut self, left: &mut Option<usize>) -> bool {
        match (left, self.0) {
            (Some(0), _) => false,
            (Some(left), _) => {
                *left -= 1;
                true
            }
            (None, [BREAK, rest @ ..]) => {
                self.0 = rest;
                false
            }
            (None, _) => true,
        }
    }

    fn bytes(&mut self, length: Option<usize>) -> Result<Vec<u8>, &'static str> {
        if let Some(length) = length {
            return self.0.split_off(..length).map(<[u8]>::to_vec).ok_or(TRUNCATED);
        }
        let mut bytes = Vec::new();
        while self.has_next(&mut None) {
            let (Header::Bytes(length @ Some(_)) | Header::Text(length @ Some(_))) = self.header()? else {
                return Err("a string has a part that is no string");
            };
            bytes.extend(self.bytes(length)?);
        }
        Ok(bytes)
    }

    fn weigh(&mut self, scale: &mut Scale) -> Option<()> {
        let mut header = self.header().ok()?;
        while let Header::Tag(_) = header {
            header = self.header().ok()?;
        }
        match header {
            Header::Bytes(Some(length)) | Header::Text(Some(length)) => scale.string(self.0.split_off(..length)?.len()),
            Header::Bytes(None) | Header::Text(None) => scale.string(self.bytes(None).ok()?.len()),
            Header::Array(mut left) | Header::Map(mut left) => {
                let is_map = matches!(header, Header::Map(_));
                scale.open(is_map)?;
                while self.has_next(&mut left) {
                    (0..=u8::from(is_map)).try_for_each(|_| self.weigh(scale))?;
                }
                scale.close();
            }
            _ => scale.scalar(1),
        }
        Some(())
    }

    fn value(&mut self, depth: usize) -> Result<Value, &'static str> {
        let (mut header, mut tag) = (self.header()?, None);
        while let Header::Tag(innermost) = header {
            (header, tag) = (self.header()?, Some(innermost));
        }
        let integer = |magnitude: u64| i64::try_from(magnitude).map_err(|_| "an integer does not fit 64 bits");
        Ok(match (header, tag) {
            (_, Some(2 | 3)) => return Err("big numbers are not supported"),
            (Header::Array(_) | Header::Map(_), _) if depth >= MAX_DEPTH => return Err("it is nested too deeply"),
            (Header::Positive(magnitude), _) => integer(magnitude)?.into(),
            (Header::Negative(magnitude), _) => (!integer(magnitude)?).into(),
            (Header::Float(real), _) if real.is_finite() => real.into(),
            (Header::Simple(simple::NULL), _) => Value::Null,
            (Header::Simple(flag @ (simple::FALSE | simple::TRUE)), _) => (flag == simple::TRUE).into(),
            // These tags say how JSON would show the bytes, which is how Go marks a `[]byte`.
            (Header::Bytes(length), Some(21)) => BASE64_URL_SAFE_NO_PAD.encode(self.bytes(length)?).into(),
            (Header::Bytes(length), Some(22)) => BASE64_STANDARD.encode(self.bytes(length)?).into(),
            (Header::Bytes(length) | Header::Text(length), _) => {
                String::from_utf8(self.bytes(length)?).map_err(|_| "a string is not UTF-8")?.into()
            }
            (Header::Array(mut left), _) => {
                let mut items = Vec::new();
                while self.has_next(&mut left) {
                    items.push(self.value(depth + 1)?);
                }
                items.into()
            }
            (Header::Map(mut left), _) => {
                let mut members = Map::new();
                while self.has_next(&mut left) {
                    let Value::String(name) = self.value(depth + 1)? else { return Err("a key is no string") };
                    if members.insert(name, self.value(depth + 1)?).is_some() {
                        return Err("a key appears twice");
                    }
                }
                members.into()
            }
            (Header::Float(_) | Header::Simple(_) | Header::Break | Header::Tag(_), _) => {
                return Err("it has a value that JSON lacks");
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn strings_are_bytes_keys_go_by_length_and_numbers_are_shortest() {
        let tree = json!({"aa": [1.5, -1, 256, null, true], "b": "x"});
        let bytes = b"\xd9\xd9\xf7\xa2\x41b\x41x\x42aa\x85\xf9\x3e\x00\x20\x19\x01\x00\xf6\xf5";
        assert_eq!(write_map(tree.as_object().unwrap()), bytes);
        assert_eq!(parse(bytes), Ok(tree));
    }

    #[test]
    fn what_other_encoders_write_is_read_or_refused_by_cause() {
        let deep = [0x81; 100_000];
        for (bytes, expected) in [
            (&b"\xbf\x61a\x9f\x7f\x61x\x61y\xff\xff\xff"[..], Ok(json!({"a": ["xy"]}))),
            (b"\xd6\x42\xff\x00", Ok(json!("/wA="))),
            (b"\x3b\x7f\xff\xff\xff\xff\xff\xff\xff", Ok(json!(i64::MIN))),
            (b"\x1b\x80\0\0\0\0\0\0\0", Err("an integer does not fit 64 bits")),
            (b"\xa2\x61a\x01\x41a\x02", Err("a key appears twice")),
            (b"\xa1\x01\x01", Err("a key is no string")),
            (b"\x9b\x7f\xff\xff\xff\xff\xff\xff\xff", Err(TRUNCATED)),
            (b"\x5b\x7f\xff\xff\xff\xff\xff\xff\xff", Err(TRUNCATED)),
            (b"\xf9\x7e\x00", Err("it has a value that JSON lacks")),
            (b"\x01\x01", Err("more follows the value")),
            (&deep, Err("it is nested too deeply")),
        ] {
            assert_eq!(parse(bytes), expected, "{:x?}", &bytes[..bytes.len().min(20)]);
        }
    }

    #[test]
    fn a_spliced_version_gives_the_bytes_of_the_whole_object() {
        let many: Map = (0..23).map(|index| (format!("key{index}"), index.into())).collect();
        for metadata in [json!({}), json!({"name": "a", "creationTimestamp": "t", "ownerReferences": []}), many.into()]
        {
            let mut tree = json!({"kind": {"metadata": {}}, "metadata": metadata, "apiVersion": "v1"});
            let stored = write_map(tree.as_object().unwrap());
            tree["metadata"]["resourceVersion"] = "7".into();
            let whole = write_map(tree.as_object().unwrap());
            assert_eq!(with_version(&whole, "8"), None);
            assert_eq!(with_version(&stored, "7"), Some(whole));
        }
    }
}
