//! What Secrets and ConfigMaps promise of their data: `stringData` is only written, and `immutable` holds.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::object::Cause;
use crate::object::json::{self, Map, Value};

fn is_core(object: &Map, kind: &str) -> bool {
    json::text(object, "apiVersion") == "v1" && json::text(object, "kind") == kind
}

/// Moves a Secret's `stringData` over its `data`. Any other object is left as it is.
pub(super) fn merge_string_data(object: &mut Map) {
    if is_core(object, "Secret")
        && let Some(Value::Object(texts)) = object.remove("stringData")
    {
        let mut data = if let Some(Value::Object(data)) = object.remove("data") { data } else { Map::new() };
        let encode = |text: Value| BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        data.extend(texts.into_iter().map(|(key, text)| (key, encode(text))));
        object.extend((!data.is_empty()).then(|| ("data".to_owned(), data.into())));
    }
}

pub(super) fn validate_change(new: &Map, old: &Map, causes: &mut Vec<Cause>) {
    if is_core(old, "Secret") && secret_type(new) != secret_type(old) {
        causes.push(Cause::invalid("type", secret_type(new), "field is immutable"));
    }
    if (is_core(old, "Secret") || is_core(old, "ConfigMap")) && old.get("immutable") == Some(&true.into()) {
        let changed = ["immutable", "data", "binaryData"].into_iter().filter(|name| new.get(*name) != old.get(*name));
        causes.extend(changed.map(|name| Cause::forbidden(name, "field is immutable when `immutable` is set")));
    }
}

fn secret_type(secret: &Map) -> &str {
    Some(json::text(secret, "type")).filter(|given| !given.is_empty()).unwrap_or("Opaque")
}
