//! Kubernetes' protobuf form of the built-in kinds, to and from the JSON that kube-apiserver gives them.

mod crd;
mod decode;
mod encode;
mod fault;
mod fields_v1;
mod quantity;
#[cfg(test)]
mod tests;
mod time;
mod unknown;
mod weigh;
mod wire;

pub use crd::to_json as crd_to_json;
pub use wire::MAGIC;

use fault::Fault;
use wire::Fields;

use crate::catalog::builtin::messages::{Message, message_of};
use crate::object::json::{self, Map, Weight};
use crate::object::meta;
use crate::object::status::excerpt;

const MEDIA_TYPE: &[u8] = b"application/vnd.kubernetes.protobuf";
/// The field numbers that lead to the resource version: in the envelope, in every kind, and in ObjectMeta.
const RESOURCE_VERSION: [u32; 3] = [2, 1, 6];

#[derive(Debug)]
pub struct Unpacked {
    pub tree: Map,
    /// The path and number of the first field that the table lacks. Only [`keep_unknown`] carries it on.
    pub unknown: Option<String>,
}

/// The `apiVersion` and `kind` of a value that is well formed as far as can be told, and has no message in the table.
pub fn unknown_type(stored: &[u8]) -> Option<(String, String)> {
    let mut decoder = decode::Decoder::default();
    let [names, object] = decoder.parts(without_magic(stored).ok()?).ok()?;
    let [api_version, kind] = decoder.parts(names.bytes().ok()?).ok()?;
    let (api_version, kind) = (api_version.text().ok()?, kind.text().ok()?);
    let is_whole = !api_version.is_empty() && !kind.is_empty() && Fields(object.bytes().ok()?).all(|it| it.is_ok());
    (is_whole && message_of(&api_version, &kind).is_none()).then_some((api_version, kind))
}

/// Whether a well-formed envelope names another encoding than plain protobuf, in the last byte of its magic or within.
pub fn has_unknown_encoding(stored: &[u8]) -> bool {
    let [b'k', b'8', b's', style, envelope @ ..] = stored else { return false };
    let Ok([names, _, encoding, media_type]) = decode::Decoder::default().parts(envelope) else { return false };
    let (Ok(names), Ok(encoding), Ok(media_type)) = (names.bytes(), encoding.bytes(), media_type.bytes()) else {
        return false;
    };
    !names.is_empty() && (*style != 0 || !is_plain(encoding, media_type))
}

fn is_plain(encoding: &[u8], media_type: &[u8]) -> bool {
    encoding.is_empty() && [&[], MEDIA_TYPE].contains(&media_type)
}

/// What [`decode`] would build.
pub fn weigh(stored: &[u8]) -> Weight {
    let [names, object] = [1, 2].map(|number| weigh::part(without_magic(stored).unwrap_or_default(), number));
    let [api_version, kind] = [1, 2].map(|number| String::from_utf8_lossy(weigh::part(names, number)));
    message(&api_version, &kind).map(|message| weigh::weigh(message, object)).unwrap_or_default()
}

pub fn decode(stored: &[u8]) -> Result<Unpacked, String> {
    decode_as(stored, message)
}

/// `message` is given the `apiVersion` and the `kind` in the envelope.
pub fn decode_as(
    stored: &[u8],
    message: impl FnOnce(&str, &str) -> Result<&'static Message, String>,
) -> Result<Unpacked, String> {
    let mut decoder = decode::Decoder::default();
    let [names, object, encoding, media_type] = decoder.parts(without_magic(stored)?)?;
    let [api_version, kind] = decoder.parts(names.bytes()?)?;
    if !is_plain(encoding.bytes()?, media_type.bytes()?) {
        return Err("the protobuf envelope holds something other than plain protobuf".into());
    }
    let (api_version, kind) = (api_version.text()?, kind.text()?);
    let mut tree = decoder.object(message(&api_version, &kind)?, object.bytes()?)?;
    if kind == "StatefulSet" {
        type_claim_templates(&mut tree);
    }
    tree.insert("apiVersion".into(), api_version.into());
    tree.insert("kind".into(), kind.into());
    Ok(Unpacked { tree, unknown: decoder.unknown.map(String::from) })
}

/// kube-apiserver empties a new claim's status after it has applied its defaults, so it stores no phase and answers
/// one. Likewise it labels a new Job's template after the default by which a Job without labels takes its template's.
/// This is apart from `decode`, whose tree encodes to the bytes that it came from.
pub fn default_on_read(tree: &mut Map) -> bool {
    if let Some(labels) = labels_of_job_template(tree).filter(|_| !meta::of(tree).contains_key("labels")).cloned() {
        meta::of_mut(tree).insert("labels".into(), labels);
        return true;
    }
    status_of_claim(tree).is_some_and(|status| {
        !status.contains_key("phase") && status.insert("phase".into(), "Pending".into()).is_none()
    })
}

pub fn undo_default_on_read(tree: &mut Map) {
    if labels_of_job_template(tree).is_some_and(|labels| meta::of(tree).get("labels") == Some(labels)) {
        meta::of_mut(tree).remove("labels");
    }
    if let Some(status) = status_of_claim(tree).filter(|status| json::text(status, "phase") == "Pending") {
        status.remove("phase");
    }
}

fn labels_of_job_template(tree: &Map) -> Option<&json::Value> {
    let is_job = (json::text(tree, "apiVersion"), json::text(tree, "kind")) == ("batch/v1", "Job");
    is_job.then(|| json::at(tree, &["spec", "template", "metadata", "labels"]))?
}

fn status_of_claim(tree: &mut Map) -> Option<&mut Map> {
    let is_claim = (json::text(tree, "apiVersion"), json::text(tree, "kind")) == ("v1", "PersistentVolumeClaim");
    tree.get_mut("status")?.as_object_mut().filter(|_| is_claim)
}

/// Writes all that it is given, a resource version too. An error names a field, and never quotes a value.
pub fn encode(object: &Map) -> Result<Vec<u8>, String> {
    let (api_version, kind) = (json::text(object, "apiVersion"), json::text(object, "kind"));
    let message = message(api_version, kind)?;
    enveloped(object, |out| encode::object(out, message, object))
}

/// As [`encode`], with the unknown fields of `stored`, which has the same type. The error says why one could be lost.
pub fn keep_unknown(object: &Map, stored: &[u8]) -> Result<Vec<u8>, String> {
    let message = message(json::text(object, "apiVersion"), json::text(object, "kind"))?;
    let mut decoder = decode::Decoder::default();
    let [_, old, _, _] = decoder.parts(without_magic(stored)?)?;
    let (old, mut same, mut kept, mut new) = (old.bytes()?, Vec::new(), Vec::new(), Vec::new());
    // None is carried on in the envelope, in a time or in a quantity, which a write of the same object shows.
    let (known, unknown_fields) = unknown::read(message, old)?;
    encode::object(&mut same, message, &known)?;
    unknown::keep(&mut kept, message, old, &same)?;
    if decoder.unknown_fields > 0 || unknown::read(message, &kept)?.1 != unknown_fields {
        return Err("it is inside a value that is written as a whole".into());
    }
    encode::object(&mut new, message, object)?;
    enveloped(object, |out| unknown::keep(out, message, old, &new))
}

fn enveloped(object: &Map, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>) -> Result<Vec<u8>, String> {
    let mut out = Vec::with_capacity(1024);
    out.extend_from_slice(MAGIC);
    wire::put_nested(&mut out, 1, |out| {
        wire::put_bytes(out, 1, json::text(object, "apiVersion").as_bytes());
        wire::put_bytes(out, 2, json::text(object, "kind").as_bytes());
    });
    wire::put_nested(&mut out, 2, write)?;
    wire::put_bytes(&mut out, 3, b"");
    wire::put_bytes(&mut out, 4, b"");
    Ok(out)
}

/// The same bytes with another resource version. Nothing else is read, so unknown fields stay.
pub fn with_version(stored: &[u8], resource_version: &str) -> Result<Vec<u8>, String> {
    let mut out = Vec::with_capacity(stored.len() + resource_version.len() + 16);
    out.extend_from_slice(MAGIC);
    splice(&mut out, without_magic(stored)?, &RESOURCE_VERSION, resource_version.as_bytes())?;
    Ok(out)
}

fn splice(out: &mut Vec<u8>, message: &[u8], path: &[u32], text: &[u8]) -> Result<(), Fault> {
    let Some((&wanted, below)) = path.split_first() else {
        out.extend_from_slice(text);
        return Ok(());
    };
    let (mut fields, mut is_written) = (Fields(message), false);
    loop {
        let rest = fields.0;
        let Some((number, payload)) = fields.next().transpose()? else { break };
        if number == wanted {
            wire::put_nested(out, wanted, |out| splice(out, payload.bytes()?, below, text))?;
            is_written = true;
        } else {
            out.extend_from_slice(&rest[..rest.len() - fields.0.len()]);
        }
    }
    if is_written { Ok(()) } else { wire::put_nested(out, wanted, |out| splice(out, &[], below, text)) }
}

/// These are whole objects inside another. Protobuf has no place for their type, and kube-apiserver puts it back.
fn type_claim_templates(set: &mut Map) {
    let templates = set.get_mut("spec").and_then(|spec| spec.get_mut("volumeClaimTemplates")?.as_array_mut());
    for template in templates.into_iter().flatten().filter_map(json::Value::as_object_mut) {
        template.extend([("apiVersion".into(), "v1".into()), ("kind".into(), "PersistentVolumeClaim".into())]);
    }
}

fn without_magic(stored: &[u8]) -> Result<&[u8], String> {
    stored.strip_prefix(MAGIC).ok_or_else(|| "the bytes do not begin as Kubernetes protobuf does".into())
}

fn message(api_version: &str, kind: &str) -> Result<&'static Message, String> {
    let id = message_of(api_version, kind).ok_or_else(|| {
        format!("there is no protobuf schema for kind {:?} of {:?}", excerpt(kind, 100), excerpt(api_version, 100))
    })?;
    Ok(id.message())
}
