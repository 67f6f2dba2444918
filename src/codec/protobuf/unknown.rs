//! Carries the fields that the table lacks from a stored message into the one that replaces it.

use std::collections::{HashMap, VecDeque};

use super::decode::Decoder;
use super::fault::Fault;
use super::wire::{Fields, Payload, put_bytes, put_nested};
use crate::catalog::builtin::messages::{Element, Field, Message, Shape};
use crate::object::json::{self, Map};

/// A field's number, its payload, and both as they are written.
type Part<'a> = (u32, Payload<'a>, &'a [u8]);

fn parts(message: &[u8]) -> Result<Vec<Part<'_>>, Fault> {
    let (mut fields, mut parts) = (Fields(message), Vec::new());
    loop {
        let rest = fields.0;
        let Some((number, payload)) = fields.next().transpose()? else { return Ok(parts) };
        parts.push((number, payload, &rest[..rest.len() - fields.0.len()]));
    }
}

fn payloads<'a>(parts: &[Part<'a>], wanted: u32) -> Result<Vec<&'a [u8]>, Fault> {
    parts.iter().filter(|(number, ..)| *number == wanted).map(|(_, payload, _)| payload.bytes()).collect()
}

/// What the table knows of a message, and how many other fields it has, at any depth.
pub fn read(message: &Message, bytes: &[u8]) -> Result<(Map, usize), Fault> {
    let mut decoder = Decoder::default();
    Ok((decoder.object(message, bytes)?, decoder.unknown_fields))
}

/// Writes `new`, with each unknown field of `old` whose message is still there. Fails where that cannot be told.
pub fn keep(out: &mut Vec<u8>, message: &Message, old: &[u8], new: &[u8]) -> Result<(), Fault> {
    if read(message, old)?.1 == 0 {
        out.extend_from_slice(new);
        return Ok(());
    }
    let field_of = |number| message.fields.iter().find(|field| field.number == number);
    let (known, unknown): (Vec<_>, Vec<_>) = parts(old)?.into_iter().partition(|it| field_of(it.0).is_some());
    let mut new = parts(new)?;
    if !unknown.is_empty() && message.fields.iter().all(is_alternative) {
        // That is the default for a volume whose source is not seen.
        new.retain(|&(number, _, written)| {
            !(field_of(number).is_some_and(|it| it.name == "emptyDir") && written.len() <= 4)
        });
        if new.iter().any(|part| known.iter().all(|it| it.0 != part.0)) {
            return Err(Fault::new("it may be an alternative to a field that the update sets"));
        }
    }
    for group in new.chunk_by(|a, b| a.0 == b.0) {
        match field_of(group[0].0).map(|field| (field, field.element)) {
            Some((field, Element::Message(id))) => {
                let [old, new] = [&known, group].map(|parts| payloads(parts, field.number));
                keep_in_field(out, field, id.message(), old?, new?).map_err(|fault| fault.in_field(field))?;
            }
            _ => group.iter().for_each(|(.., written)| out.extend_from_slice(written)),
        }
    }
    unknown.iter().for_each(|(.., written)| out.extend_from_slice(written));
    Ok(())
}

/// Kubernetes writes a union as a message of these alone.
fn is_alternative(field: &Field) -> bool {
    field.shape == Shape::Optional && matches!(field.element, Element::Message(_))
}

fn keep_in_field(
    out: &mut Vec<u8>,
    field: &Field,
    message: &Message,
    old: Vec<&[u8]>,
    new: Vec<&[u8]>,
) -> Result<(), Fault> {
    match field.shape {
        Shape::List => keep_in_list(out, field, message, old, new),
        Shape::Map => {
            let split =
                |entry| Decoder::default().parts(entry).and_then(|[key, value]| Ok((key.bytes()?, value.bytes()?)));
            let old: HashMap<_, _> = old.into_iter().map(split).collect::<Result<_, _>>()?;
            new.into_iter().try_for_each(|entry| {
                let (key, value) = split(entry)?;
                put_nested(out, field.number, |out| {
                    put_bytes(out, 1, key);
                    put_nested(out, 2, |out| keep(out, message, old.get(key).copied().unwrap_or_default(), value))
                })
            })
        }
        Shape::Plain | Shape::Optional | Shape::Inline => {
            let [old, new] = [old, new].map(|all| all.first().copied().unwrap_or_default());
            put_nested(out, field.number, |out| keep(out, message, old, new))
        }
    }
}

/// The items of the old list that have one identity.
#[derive(Default)]
struct Namesakes<'a> {
    /// Those that no item of the new list has been matched with.
    left: VecDeque<&'a [u8]>,
    has_unknown: bool,
    is_in_new: bool,
}

/// An item is known by its keys, or in a list without keys, by all that the table knows of it.
fn keep_in_list(
    out: &mut Vec<u8>,
    field: &Field,
    message: &Message,
    old: Vec<&[u8]>,
    new: Vec<&[u8]>,
) -> Result<(), Fault> {
    let keys = field.marker("keys").or(field.marker("patchKey"));
    let identify = |item| {
        let (mut known, unknown_fields) = read(message, item)?;
        known.retain(|name, _| keys.is_none_or(|keys| keys.split(',').any(|key| key == name)));
        Ok::<_, Fault>((json::to_string(&known.into()), unknown_fields > 0))
    };
    let mut earlier = HashMap::<_, Namesakes>::new();
    for item in old {
        let (identity, has_unknown) = identify(item)?;
        let namesakes = earlier.entry(identity).or_default();
        namesakes.left.push_back(item);
        namesakes.has_unknown |= has_unknown;
    }
    let mut has_new_item = false;
    for item in new {
        let before = earlier.get_mut(&identify(item)?.0).and_then(|namesakes| {
            namesakes.is_in_new = true;
            namesakes.left.pop_front()
        });
        has_new_item |= before.is_none();
        put_nested(out, field.number, |out| keep(out, message, before.unwrap_or_default(), item))?;
    }
    let is_in_doubt =
        |it: &Namesakes| it.has_unknown && !it.left.is_empty() && (it.is_in_new || keys.is_none() && has_new_item);
    match earlier.values().any(is_in_doubt) {
        true => Err(Fault::new("it cannot be told which item of the changed list it belongs to")),
        false => Ok(()),
    }
}
