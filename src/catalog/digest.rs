//! Tells whether two definitions mean the same, without keeping either.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ring::digest::{SHA256, digest};

use crate::object::json::Value;

pub type Digest = [u8; 32];

/// Members that hold data and not schemas, so that a `description` in them counts.
const DATA_KEYWORDS: [&str; 3] = ["default", "enum", "example"];
const SCHEMA: &str = "openAPIV3Schema";

/// The wording of descriptions is left out.
pub fn of_schema(schema: &Value) -> Digest {
    let mut bytes = Vec::new();
    write(schema, true, &mut bytes);
    finish(&bytes)
}

/// Of a schema with the wording of its descriptions.
pub fn of_text(schema: &Value) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(schema)
}

/// Of all that a CRD says of its resource. `schemas` are the digests of its versions' schemas, in order.
pub fn fingerprint(crd: &Value, schemas: &[Digest]) -> u64 {
    let mut bytes = schemas.concat();
    let annotations = crd["metadata"]["annotations"].as_object().into_iter().flatten();
    for (name, value) in annotations.filter(|(name, _)| name.starts_with("stowage.dev/")) {
        write_text(name, &mut bytes);
        write(value, false, &mut bytes);
    }
    write_outside_schemas(&crd["spec"], &mut bytes);
    finish(&bytes).into_iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(byte))
}

fn finish(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes).as_ref().try_into().unwrap_or_default()
}

fn write_outside_schemas(value: &Value, bytes: &mut Vec<u8>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| write_outside_schemas(item, bytes)),
        Value::Object(members) => {
            for (name, member) in members {
                write_text(name, bytes);
                if name != SCHEMA || member.is_null() {
                    write_outside_schemas(member, bytes);
                }
            }
        }
        scalar => write(scalar, false, bytes),
    }
    bytes.push(b';');
}

fn write(value: &Value, is_schema: bool, bytes: &mut Vec<u8>) {
    match value {
        Value::String(text) => write_text(text, bytes),
        Value::Array(items) => {
            bytes.push(b'[');
            items.iter().for_each(|item| write(item, is_schema, bytes));
        }
        Value::Object(members) => {
            bytes.push(b'{');
            for (name, member) in members {
                write_text(name, bytes);
                match member.as_str() {
                    // That there is one does count: some places allow none.
                    Some(text) if is_schema && name == "description" => bytes.push(u8::from(text.is_empty())),
                    _ => write(member, is_schema && !DATA_KEYWORDS.contains(&name.as_str()), bytes),
                }
            }
        }
        scalar => bytes.extend(scalar.to_string().bytes()),
    }
    bytes.push(b';');
}

/// No UTF-8 holds the byte that ends it.
fn write_text(text: &str, bytes: &mut Vec<u8>) {
    bytes.push(b'"');
    bytes.extend_from_slice(text.as_bytes());
    bytes.push(0xff);
}
