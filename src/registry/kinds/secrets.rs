//! The data of Secrets and ConfigMaps. No cause quotes a value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::tree::{at, text_at};
use crate::object::json::{self, Map, Value};
use crate::object::status::excerpt;
use crate::object::{Cause, CauseReason};

const MAX_DATA_BYTES: usize = 1 << 20;

/// Moves a Secret's `stringData` over its `data`.
pub fn merge_string_data(secret: &mut Map) {
    if let Some(Value::Object(texts)) = secret.remove("stringData") {
        let mut data = if let Some(Value::Object(data)) = secret.remove("data") { data } else { Map::new() };
        let encode = |text: Value| BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        data.extend(texts.into_iter().map(|(key, text)| (key, encode(text))));
        secret.extend((!data.is_empty()).then(|| ("data".to_owned(), data.into())));
    }
}

pub fn validate_config_map(map: &Map, causes: &mut Vec<Cause>) {
    let texts: usize = entries(map, "data", causes).map(str::len).sum();
    let bytes: usize = entries(map, "binaryData", causes).map(decoded_length).sum();
    let keys = at(map, "data").as_object().into_iter().flat_map(Map::keys);
    for key in keys.filter(|key| at(map, "binaryData").get(key).is_some()) {
        causes.push(Cause::invalid(entry("data", key), key.as_str(), "is a key of binaryData too"));
    }
    check_size(texts + bytes, "[]", causes);
}

pub fn validate_secret(secret: &Map, causes: &mut Vec<Cause>) {
    check_size(entries(secret, "data", causes).map(decoded_length).sum(), "data", causes);
    let kind = text_at(secret, "type");
    let value = |key: &str| at(secret, "data").get(key).map(|value| value.as_str().unwrap_or_default());
    let needed = |key: &str| Cause::required(entry("data", key), format_args!("a Secret of type {kind} needs it"));
    let missing = |keys: &[&str]| Vec::from_iter(keys.iter().filter(|key| value(key).is_none()).map(|key| needed(key)));
    match kind.strip_prefix("kubernetes.io/").unwrap_or_default() {
        "service-account-token" => {
            const ACCOUNT: &str = "kubernetes.io/service-account.name";
            if at(secret, "metadata.annotations")[ACCOUNT].as_str().is_none_or(str::is_empty) {
                causes.push(Cause::required(entry("metadata.annotations", ACCOUNT), "name the token's account"));
            }
        }
        name @ ("dockercfg" | "dockerconfigjson") => {
            let key = format!(".{name}");
            let parsed = |text| json::parse(&BASE64_STANDARD.decode(text).ok()?).ok();
            match value(&key).map(parsed) {
                None => causes.push(needed(&key)),
                Some(Some(Value::Object(_) | Value::Null)) => {}
                Some(_) => causes.push(Cause::invalid(entry("data", &key), "<secret>", "must be a JSON object")),
            }
        }
        "basic-auth" if let both @ [_, _] = &missing(&["username", "password"])[..] => causes.extend_from_slice(both),
        "ssh-auth" if value("ssh-privatekey").is_none_or(str::is_empty) => causes.push(needed("ssh-privatekey")),
        "tls" => causes.extend(missing(&["tls.crt", "tls.key"])),
        _ => {}
    }
}

pub fn validate_change(new: &Map, old: &Map, causes: &mut Vec<Cause>) {
    if new.get("type") != old.get("type") {
        causes.push(Cause::invalid("type", text_at(new, "type"), "field is immutable"));
    }
    if old.get("immutable") == Some(&true.into()) {
        let changed = ["immutable", "data", "binaryData"].into_iter().filter(|name| new.get(*name) != old.get(*name));
        causes.extend(changed.map(|name| Cause::forbidden(name, "field is immutable when `immutable` is set")));
    }
}

fn entry(map: &str, key: &str) -> String {
    format!("{map}[{}]", excerpt(key, 300))
}

/// Checks the keys, each of which becomes the name of a file, and gives the values.
fn entries<'a>(object: &'a Map, name: &str, causes: &mut Vec<Cause>) -> impl Iterator<Item = &'a str> + use<'a> {
    let entries = at(object, name).as_object();
    for key in entries.into_iter().flat_map(Map::keys) {
        let is_word = !key.is_empty() && key.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
        let rules = [
            (key.len() <= 253, "must be no more than 253 characters"),
            (is_word, "must be letters, digits, '-', '_' and '.'"),
            (key != "." && !key.starts_with(".."), "must not be '.' or start with '..'"),
        ];
        let broken = rules.into_iter().filter(|(holds, _)| !holds);
        causes.extend(broken.map(|(_, why)| Cause::invalid(entry(name, key), key.as_str(), why)));
    }
    entries.into_iter().flat_map(Map::values).filter_map(Value::as_str)
}

fn decoded_length(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

fn check_size(bytes: usize, field: &str, causes: &mut Vec<Cause>) {
    if bytes > MAX_DATA_BYTES {
        let message = format!("Too long: the values have {bytes} bytes, and may have no more than {MAX_DATA_BYTES}");
        causes.push(Cause::new(CauseReason::FieldValueTooLong, field, message));
    }
}
