//! A CustomResourceDefinition that a Go client has sent as protobuf, to JSON text. None is stored or answered so.
//!
//! The table of messages cannot have these, since a schema holds schemas.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::decode::Decoder;
use super::fault::Fault;
use super::weigh::{part, weigh};
use super::wire::{Fields, Payload};
use crate::catalog::builtin::messages::message_named;
use crate::object::json;
use crate::object::meta::time;

/// Of the text, and of the tree of its metadata.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Type {
    /// This and the next two are left out when they are zero, as Go's JSON does.
    Text,
    Flag,
    Count,
    Bool,
    Integer,
    Double,
    Base64,
    Time,
    Metadata,
    /// A message whose one field is JSON text.
    Json,
    Object(&'static Message),
    List(&'static Type),
    SchemaMap,
    SchemaOrList,
    SchemaOrBool,
}
use Type::{Base64, Bool, Count, Double, Flag, Integer, Json, List, Metadata, Object, SchemaMap, Text, Time};

/// Each field's number and name in JSON.
struct Message(&'static [(u32, &'static str, Type)]);

const TEXTS: Type = List(&Text);
static A_SCHEMA: Type = Object(&SCHEMA);

#[rustfmt::skip]
static CRD: Message = Message(&[
    (1, "metadata", Metadata),
    (2, "spec", Object(&Message(&[
        (1, "group", Text), (3, "names", Object(&NAMES)), (4, "scope", Text), (7, "versions", List(&Object(&VERSION))),
        (9, "conversion", Object(&Message(&[(1, "strategy", Text), (2, "webhook", Object(&WEBHOOK))]))),
        (10, "preserveUnknownFields", Flag),
    ]))),
    (3, "status", Object(&Message(&[
        (1, "conditions", List(&Object(&Message(&[
            (1, "type", Text), (2, "status", Text), (3, "lastTransitionTime", Time), (4, "reason", Text),
            (5, "message", Text), (6, "observedGeneration", Count),
        ])))),
        (2, "acceptedNames", Object(&NAMES)), (3, "storedVersions", TEXTS), (4, "observedGeneration", Count),
    ]))),
]);
#[rustfmt::skip]
static NAMES: Message = Message(&[
    (1, "plural", Text), (2, "singular", Text), (3, "shortNames", TEXTS), (4, "kind", Text), (5, "listKind", Text),
    (6, "categories", TEXTS),
]);
#[rustfmt::skip]
static WEBHOOK: Message = Message(&[
    (2, "clientConfig", Object(&Message(&[
        (1, "service", Object(&Message(&[
            (1, "namespace", Text), (2, "name", Text), (3, "path", Text), (4, "port", Integer),
        ]))),
        (2, "caBundle", Base64), (3, "url", Text),
    ]))),
    (3, "conversionReviewVersions", TEXTS),
]);
#[rustfmt::skip]
static VERSION: Message = Message(&[
    (1, "name", Text), (2, "served", Bool), (3, "storage", Bool),
    (4, "schema", Object(&Message(&[(1, "openAPIV3Schema", Object(&SCHEMA))]))),
    (5, "subresources", Object(&Message(&[
        (1, "status", Object(&Message(&[]))),
        (2, "scale", Object(&Message(&[
            (1, "specReplicasPath", Text), (2, "statusReplicasPath", Text), (3, "labelSelectorPath", Text),
        ]))),
    ]))),
    (6, "additionalPrinterColumns", List(&Object(&Message(&[
        (1, "name", Text), (2, "type", Text), (3, "format", Text), (4, "description", Text), (5, "priority", Count),
        (6, "jsonPath", Text),
    ])))),
    (7, "deprecated", Flag), (8, "deprecationWarning", Text),
    (9, "selectableFields", List(&Object(&Message(&[(1, "jsonPath", Text)])))),
]);
#[rustfmt::skip]
static SCHEMA: Message = Message(&[
    (1, "id", Text), (2, "$schema", Text), (3, "$ref", Text), (4, "description", Text), (5, "type", Text),
    (6, "format", Text), (7, "title", Text), (8, "default", Json), (9, "maximum", Double),
    (10, "exclusiveMaximum", Flag), (11, "minimum", Double), (12, "exclusiveMinimum", Flag), (13, "maxLength", Integer),
    (14, "minLength", Integer), (15, "pattern", Text), (16, "maxItems", Integer), (17, "minItems", Integer),
    (18, "uniqueItems", Flag), (19, "multipleOf", Double), (20, "enum", List(&Json)), (21, "maxProperties", Integer),
    (22, "minProperties", Integer), (23, "required", TEXTS), (24, "items", Type::SchemaOrList),
    (25, "allOf", List(&A_SCHEMA)), (26, "oneOf", List(&A_SCHEMA)), (27, "anyOf", List(&A_SCHEMA)),
    (28, "not", Object(&SCHEMA)), (29, "properties", SchemaMap), (30, "additionalProperties", Type::SchemaOrBool),
    (31, "patternProperties", SchemaMap), (33, "additionalItems", Type::SchemaOrBool), (34, "definitions", SchemaMap),
    (35, "externalDocs", Object(&Message(&[(1, "description", Text), (2, "url", Text)]))), (36, "example", Json),
    (37, "nullable", Flag), (38, "x-kubernetes-preserve-unknown-fields", Bool),
    (39, "x-kubernetes-embedded-resource", Flag), (40, "x-kubernetes-int-or-string", Flag),
    (41, "x-kubernetes-list-map-keys", TEXTS), (42, "x-kubernetes-list-type", Text), (43, "x-kubernetes-map-type", Text),
    (44, "x-kubernetes-validations", List(&Object(&Message(&[
        (1, "rule", Text), (2, "message", Text), (3, "messageExpression", Text), (4, "reason", Text),
        (5, "fieldPath", Text), (6, "optionalOldSelf", Bool),
    ])))),
]);

/// `None` if the envelope holds something else.
pub fn to_json(envelope: &[u8]) -> Option<Result<String, String>> {
    let envelope = envelope.strip_prefix(super::wire::MAGIC)?;
    let of_type = [1, 2].map(|number| part(part(envelope, 1), number));
    (of_type == [b"apiextensions.k8s.io/v1".as_slice(), b"CustomResourceDefinition"]).then(|| {
        let ([_, crd, _, _], mut out) = (Decoder::default().parts(envelope)?, String::new());
        value(&mut out, Object(&CRD), crd, 0)?;
        out.pop();
        let comma = if out.len() > 1 { "," } else { "" };
        Ok(format!(r#"{out}{comma}"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition"}}"#))
    })
}

fn object(out: &mut String, message: &Message, bytes: &[u8], depth: usize) -> Result<(), Fault> {
    for field in Fields(bytes) {
        let (number, _) = field?;
        if message.0.iter().all(|(known, ..)| *known != number) {
            return Err(Fault::new(format!("protobuf field {number} is not supported; send the CRD as JSON")));
        }
    }
    out.push('{');
    for &(number, name, kind) in message.0 {
        let given = || Fields(bytes).map_while(Result::ok).filter(|it| it.0 == number).map(|it| it.1);
        let Some(last) = given().last() else { continue };
        if matches!((kind, last), (Text | Time, Payload::Bytes([])) | (Flag | Count, Payload::Varint(0))) {
            continue;
        }
        out.extend([if out.ends_with('{') { "\"" } else { ",\"" }, name, "\":"]);
        match kind {
            List(item) => sequence(out, ['[', ']'], given(), |out, payload| value(out, *item, payload, depth + 1)),
            SchemaMap => sequence(out, ['{', '}'], given(), |out, entry| value(out, SchemaMap, entry, depth + 1)),
            _ => value(out, kind, last, depth),
        }
        .map_err(|fault| fault.in_member(name))?;
    }
    out.push('}');
    Ok(())
}

fn sequence<'a>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl Iterator<Item = Payload<'a>>,
    write: impl Fn(&mut String, Payload) -> Result<(), Fault>,
) -> Result<(), Fault> {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(','));
        write(out, item)?;
    }
    out.push(close);
    Ok(())
}

/// Of a list or a map, one entry.
fn value(out: &mut String, kind: Type, payload: Payload, depth: usize) -> Result<(), Fault> {
    if depth > json::MAX_DEPTH || out.len() > MAX_BYTES {
        return Err(Fault::new("it is nested too deeply, or too large"));
    }
    let parts = || Decoder::default().parts::<2>(payload.bytes()?);
    match kind {
        Text => json::write_string(out, &payload.text()?),
        Flag | Bool => json::write_value(out, &(payload.integer()? != 0).into()),
        Count | Integer => json::write_value(out, &payload.integer()?.into()),
        Double => json::write_value(out, &payload.double()?.into()),
        Base64 => json::write_string(out, &BASE64_STANDARD.encode(payload.bytes()?)),
        Time => {
            let moment = jiff::Timestamp::from_second(parts()?[0].integer()?);
            json::write_string(out, &time::format(moment.map_err(|_| Fault::new("is not a time"))?));
        }
        Json => {
            let text = parts()?[0].text()?;
            let text = if text.is_empty() { "null" } else { &text };
            serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|_| Fault::new("is not JSON"))?;
            out.push_str(text);
        }
        Metadata => {
            let (message, bytes) = (message_named("meta.v1.ObjectMeta").map(|id| id.message()), payload.bytes()?);
            let message = message.filter(|message| weigh(message, bytes).tree <= MAX_BYTES);
            json::write_map(out, &Decoder::default().object(message.ok_or(Fault::new("is too large"))?, bytes)?);
        }
        Object(message) => object(out, message, payload.bytes()?, depth + 1)?,
        List(item) => value(out, *item, payload, depth)?,
        SchemaMap => {
            let [key, schema] = parts()?;
            json::write_string(out, &key.text()?);
            out.push(':');
            value(out, A_SCHEMA, schema, depth)?;
        }
        Type::SchemaOrBool => match parts()? {
            [allows, Payload::Absent] => value(out, Bool, allows, depth)?,
            [_, schema] => value(out, A_SCHEMA, schema, depth)?,
        },
        // A CRD may not have a list here, and its checks will say so.
        Type::SchemaOrList => match parts()? {
            [schema, Payload::Absent] => value(out, A_SCHEMA, schema, depth)?,
            _ => out.push_str("[{}]"),
        },
    }
    Ok(())
}
