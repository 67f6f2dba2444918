//! Tells how large a message's tree would be, without building it. The table, which has no cycle, bounds the recursion.

use super::wire::{Fields, Payload};
use crate::catalog::builtin::messages::{Element, Message, Shape};
use crate::object::json::{self, Scale, Weight};

/// `text` is no more than the message's own size, since that is how it may be stored.
pub fn weigh(message: &Message, bytes: &[u8]) -> Weight {
    let mut scale = Scale::default();
    object(&mut scale, message, bytes);
    Weight { text: bytes.len(), ..scale.total() }
}

fn object(scale: &mut Scale, message: &Message, bytes: &[u8]) {
    if scale.open(true).is_some() {
        members(scale, message, bytes);
        scale.close();
    }
}

/// The items of a list count as members of its holder, which take more room than they do.
fn members(scale: &mut Scale, message: &Message, bytes: &[u8]) {
    let mut seen = 0_u128;
    for (number, payload) in Fields(bytes).map_while(Result::ok) {
        let Ok(index) = message.fields.binary_search_by_key(&number, |field| field.number) else { continue };
        let (field, bytes) = (&message.fields[index], payload.bytes().unwrap_or_default());
        let is_first = seen & 1 << index == 0;
        seen |= 1 << index;
        if let Some(inlined) = field.inlined() {
            members(scale, inlined, bytes);
        } else if field.shape == Shape::Map {
            let [key, value] = [1, 2].map(|number| part(bytes, number));
            if is_first {
                scale.part(json::weigh(r#"{"":0}"#));
            }
            scale.string(key.len());
            element(scale, field.element, value);
        } else {
            scale.string(if is_first { field.name.len() } else { 0 });
            element(scale, field.element, bytes);
        }
    }
    // JSON has these even where the message does not.
    for (_, field) in message.fields.iter().enumerate().filter(|(index, _)| seen & 1 << index == 0) {
        if let Some(inlined) = field.inlined() {
            members(scale, inlined, &[]);
        } else if !field.omits_empty || field.shape == Shape::Plain && matches!(field.element, Element::Message(_)) {
            scale.string(field.name.len());
            element(scale, if field.shape == Shape::Plain { field.element } else { Element::Bool }, &[]);
        }
    }
}

fn element(scale: &mut Scale, element: Element, bytes: &[u8]) {
    let items = |count: usize| Weight { tree: bytes.len() + 2 * count * size_of::<json::Value>(), text: 0 };
    match element {
        Element::Message(id) => object(scale, id.message(), bytes),
        Element::Raw | Element::FieldsV1 => scale.part(json::weigh_bytes(part(bytes, 1))),
        // Packed, each of which may have one byte.
        Element::Bool | Element::Int32 | Element::Int64 => scale.part(items(bytes.len())),
        Element::Strings => scale.part(items(Fields(bytes).map_while(Result::ok).count())),
        Element::Bytes | Element::Time | Element::MicroTime => scale.string(bytes.len() / 3 * 4),
        Element::String | Element::Quantity | Element::IntOrString => scale.string(bytes.len()),
    }
}

/// The last field of this number, as the decoder has it.
pub fn part(message: &[u8], wanted: u32) -> &[u8] {
    let found = Fields(message).map_while(Result::ok).filter(|(number, _)| *number == wanted).last();
    if let Some((_, Payload::Bytes(bytes))) = found { bytes } else { &[] }
}
