//! Protobuf's wire format, without a schema.

use prost::encoding::{decode_varint, encode_varint};

use super::fault::Fault;

pub const MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Reads as the zero of any type.
    Absent,
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn bytes(self) -> Result<&'a [u8], Fault> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Fault::new("protobuf has a number where bytes belong")),
        }
    }

    pub fn integer(self) -> Result<i64, Fault> {
        match self {
            Self::Absent => Ok(0),
            Self::Varint(bits) => Ok(bits as i64),
            _ => Err(Fault::new("protobuf has something else where a varint belongs")),
        }
    }

    pub fn double(self) -> Result<f64, Fault> {
        match self {
            Self::Fixed(bytes) if let Ok(bytes) = bytes.try_into() => Ok(f64::from_le_bytes(bytes)),
            _ => Err(Fault::new("protobuf has something else where a double belongs")),
        }
    }

    /// As in Go's JSON, each byte that is not UTF-8 becomes U+FFFD.
    pub fn text(self) -> Result<String, Fault> {
        let bytes = self.bytes()?;
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        Ok(text)
    }
}

/// The fields of a message that are still to be read.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn varint(&mut self) -> Result<u64, Fault> {
        decode_varint(&mut self.0).map_err(|_| Fault::new("a protobuf varint is cut short or too long"))
    }

    fn take_bytes(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        let taken = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        taken.ok_or_else(|| Fault::new("a protobuf field is cut short"))
    }

    fn field(&mut self) -> Result<(u32, Payload<'a>), Fault> {
        let tag = self.varint()?;
        let number = u32::try_from(tag >> 3).ok().filter(|number| *number > 0);
        let number = number.ok_or_else(|| Fault::new("a protobuf field's number is out of range"))?;
        let payload = match tag & 7 {
            0 => Payload::Varint(self.varint()?),
            1 => self.take_bytes(8).map(Payload::Fixed)?,
            2 => Payload::Bytes(self.varint().and_then(|length| self.take_bytes(length))?),
            5 => self.take_bytes(4).map(Payload::Fixed)?,
            other => return Err(Fault::new(format!("protobuf field {number} has the unsupported wire type {other}"))),
        };
        Ok((number, payload))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Payload<'a>), Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.field().inspect_err(|_| self.0 = &[]))
    }
}

pub fn put_integer(out: &mut Vec<u8>, number: u32, value: i64) {
    encode_varint(u64::from(number) << 3, out);
    encode_varint(value as u64, out);
}

pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    encode_varint(u64::from(number) << 3 | 2, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// A field whose length is known only once it is written. Most fit the one byte that is set aside for it.
pub fn put_nested<T>(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_bytes(out, number, &[]);
    let start = out.len();
    let result = write(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        let mut prefix = [0; 10];
        encode_varint(length as u64, &mut &mut prefix[..]);
        out.splice(start - 1..start, prefix[..prost::length_delimiter_len(length)].iter().copied());
    }
    result
}
