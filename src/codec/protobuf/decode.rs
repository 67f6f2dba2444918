//! A message to the JSON that Go makes of it. The table, which has no cycle, bounds the recursion.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::fault::Fault;
use super::quantity;
use super::time::{Moment, Precision};
use super::wire::{Fields, Payload};
use crate::catalog::builtin::messages::{Element, Field, Message, Shape};
use crate::object::json::{self, Map, Value};

#[derive(Default)]
pub struct Decoder {
    /// The first field that the table lacks.
    pub unknown: Option<Fault>,
    pub unknown_fields: usize,
    /// The levels of JSON around what is being read.
    depth: usize,
}

impl Decoder {
    pub fn object(&mut self, message: &Message, bytes: &[u8]) -> Result<Map, Fault> {
        let mut members = Map::new();
        self.depth += 1;
        self.members(message, bytes, &mut members)?;
        self.depth -= 1;
        Ok(members)
    }

    /// The fields of a small message whose numbers are 1 to `N`.
    pub fn parts<'a, const N: usize>(&mut self, bytes: &'a [u8]) -> Result<[Payload<'a>; N], Fault> {
        let mut parts = [Payload::Absent; N];
        for field in Fields(bytes) {
            let (number, payload) = field?;
            match parts.get_mut(number as usize - 1) {
                Some(part) => *part = payload,
                None => self.note_unknown(number),
            }
        }
        Ok(parts)
    }

    fn note_unknown(&mut self, number: u32) {
        self.unknown_fields += 1;
        self.unknown.get_or_insert_with(|| Fault::new(format!("protobuf field {number}")));
    }

    /// Puts `place` in the path of a fault, or of an unknown field, that `read` meets.
    fn within<T>(
        &mut self,
        place: impl Fn(Fault) -> Fault,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let had_unknown = self.unknown.is_some();
        let value = read(self).map_err(&place)?;
        if !had_unknown && self.unknown.is_some() {
            self.unknown = self.unknown.take().map(place);
        }
        Ok(value)
    }

    fn members(&mut self, message: &Message, bytes: &[u8], members: &mut Map) -> Result<(), Fault> {
        let mut seen = 0_u128;
        for read in Fields(bytes) {
            let (number, payload) = read?;
            let Ok(index) = message.fields.binary_search_by_key(&number, |field| field.number) else {
                self.note_unknown(number);
                continue;
            };
            let field = &message.fields[index];
            // Kubernetes never writes this, and would merge the two.
            if seen & 1 << index != 0 && !matches!(field.shape, Shape::List | Shape::Map) {
                return Err(Fault::new("protobuf has this field twice").in_field(field));
            }
            seen |= 1 << index;
            self.within(|fault| fault.in_field(field), |this| this.field(field, payload, members))?;
        }
        for (_, field) in message.fields.iter().enumerate().filter(|(index, it)| seen & 1 << index == 0 && !it.is_added)
        {
            match (field.shape, field.element) {
                (Shape::Optional | Shape::List | Shape::Map, _) | (_, Element::Bytes) => {
                    if !field.omits_empty {
                        members.insert(field.name.into(), Value::Null);
                    }
                }
                _ => self.field(field, Payload::Absent, members)?,
            }
        }
        Ok(())
    }

    fn field(&mut self, field: &Field, payload: Payload, members: &mut Map) -> Result<(), Fault> {
        if let Some(inlined) = field.inlined() {
            return self.members(inlined, payload.bytes()?, members);
        }
        if matches!(field.shape, Shape::List | Shape::Map) {
            if !members.contains_key(field.name) {
                let empty = if field.shape == Shape::List { Value::Array(Vec::new()) } else { Map::new().into() };
                members.insert(field.name.into(), empty);
            }
            self.depth += 1;
            match members.get_mut(field.name) {
                Some(Value::Array(items)) => self.items(field.element, payload, items)?,
                Some(Value::Object(entries)) => self.entry(field.element, payload, entries)?,
                _ => {}
            }
            self.depth -= 1;
            return Ok(());
        }
        let value = self.element(field.element, payload)?;
        if !(field.omits_empty && field.shape == Shape::Plain && is_empty(&value)) {
            members.insert(field.name.into(), value);
        }
        Ok(())
    }

    fn items(&mut self, element: Element, payload: Payload, items: &mut Vec<Value>) -> Result<(), Fault> {
        if let (Element::Bool | Element::Int32 | Element::Int64, Payload::Bytes(packed)) = (element, payload) {
            let mut packed = Fields(packed);
            while !packed.0.is_empty() {
                items.push(self.element(element, Payload::Varint(packed.varint()?))?);
            }
            return Ok(());
        }
        let index = items.len();
        items.push(self.within(|fault| fault.in_item(index), |this| this.element(element, payload))?);
        Ok(())
    }

    fn entry(&mut self, element: Element, payload: Payload, entries: &mut Map) -> Result<(), Fault> {
        let [key, value] = self.parts(payload.bytes()?)?;
        let key = key.text()?;
        let value = self.within(|fault| fault.in_entry(&key), |this| this.element(element, value))?;
        entries.insert(key, value);
        Ok(())
    }

    fn element(&mut self, element: Element, payload: Payload) -> Result<Value, Fault> {
        Ok(match element {
            Element::String => payload.text()?.into(),
            Element::Bytes => BASE64_STANDARD.encode(payload.bytes()?).into(),
            Element::Bool => (payload.integer()? != 0).into(),
            Element::Int32 => (payload.integer()? as i32).into(),
            Element::Int64 => payload.integer()?.into(),
            Element::Time => self.time(payload.bytes()?, Precision::Seconds)?,
            Element::MicroTime => self.time(payload.bytes()?, Precision::Microseconds)?,
            Element::Quantity => match self.parts(payload.bytes()?)? {
                [Payload::Absent] => "0".into(),
                [text] => quantity::stored_form(&text.text()?)?.into(),
            },
            Element::IntOrString => {
                let [choice, integer, text] = self.parts(payload.bytes()?)?;
                match choice.integer()? {
                    0 => self.element(Element::Int32, integer)?,
                    1 => text.text()?.into(),
                    _ => return Err(Fault::new("is neither an integer nor a string")),
                }
            }
            Element::Raw | Element::FieldsV1 => self.embedded_json(payload.bytes()?)?,
            Element::Strings => {
                let mut items = Vec::new();
                for field in Fields(payload.bytes()?) {
                    match field? {
                        (1, item) => items.push(item.text()?.into()),
                        (number, _) => self.note_unknown(number),
                    }
                }
                Value::Array(items)
            }
            Element::Message(id) => self.object(id.message(), payload.bytes()?)?.into(),
        })
    }

    fn time(&mut self, bytes: &[u8], precision: Precision) -> Result<Value, Fault> {
        if bytes.is_empty() {
            return Ok(Value::Null);
        }
        let [seconds, nanos] = self.parts(bytes)?;
        let moment = Moment::new(seconds.integer()?, nanos.integer()? as i32, precision)?;
        Ok(if moment.is_zero() { Value::Null } else { moment.text(precision).into() })
    }

    fn embedded_json(&mut self, bytes: &[u8]) -> Result<Value, Fault> {
        let [text] = self.parts(bytes)?;
        let value = match text.bytes()? {
            [] => Value::Null,
            // The parser's message could quote the text.
            text => json::parse(text).map_err(|_| Fault::new("does not hold JSON that can be read"))?,
        };
        if self.depth + json::depth(&value) > json::MAX_DEPTH {
            return Err(Fault::new(format!("is nested more than {} levels deep", json::MAX_DEPTH)));
        }
        Ok(value)
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => value.as_i64() == Some(0),
    }
}
