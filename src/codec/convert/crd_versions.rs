//! CustomResourceDefinitions are served as `v1`, and kube-apiserver still stores them as `v1beta1`.

use serde_json::json;

use crate::object::json::{self, Map, Value};

/// What `v1beta1` says once if all versions agree: its name in a version, and in the spec.
const SHARED: [(&str, &str); 4] = [
    ("schema", "validation"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];

/// A webhook's members: their names in `conversion.webhook` of `v1`, and in `conversion` of `v1beta1`.
const WEBHOOK: [(&str, &str); 2] =
    [("clientConfig", "webhookClientConfig"), ("conversionReviewVersions", "conversionReviewVersions")];

pub fn to_stored(object: &mut Map) {
    let Some(Value::Object(spec)) = object.get_mut("spec") else { return };
    versions(spec).for_each(|version| rename_column_paths(version, "jsonPath", "JSONPath"));
    let first = versions(spec).next().and_then(|version| version.get("name").cloned());
    spec.extend(first.map(|name| ("version".to_owned(), name)));
    for (in_version, in_spec) in SHARED {
        let all: Vec<_> = versions(spec).map(|version| version.get(in_version)).collect();
        if all.windows(2).all(|pair| pair[0] == pair[1]) {
            let shared = versions(spec).fold(None, |_, version| version.remove(in_version));
            spec.extend(shared.map(|shared| (in_spec.to_owned(), shared)));
        }
    }
    if let Some(Value::Object(conversion)) = spec.get_mut("conversion")
        && let Some(Value::Object(mut webhook)) = conversion.remove("webhook")
    {
        WEBHOOK.iter().for_each(|(served, stored)| rename(&mut webhook, served, stored));
        conversion.extend(webhook);
    }
    // Left out, it would read as true.
    spec.entry("preserveUnknownFields").or_insert(false.into());
}

pub fn to_served(object: &mut Map) {
    let Some(Value::Object(spec)) = object.get_mut("spec") else { return };
    if let Some(name) = spec.remove("version") {
        spec.entry("versions").or_insert_with(|| json!([{"name": name, "served": true, "storage": true}]));
    }
    for (in_version, in_spec) in SHARED {
        if let Some(shared) = spec.remove(in_spec) {
            versions(spec).for_each(|version| drop(version.insert(in_version.to_owned(), shared.clone())));
        }
    }
    versions(spec).for_each(|version| rename_column_paths(version, "JSONPath", "jsonPath"));
    if let Some(Value::Object(conversion)) = spec.get_mut("conversion") {
        let moved = WEBHOOK.iter().filter_map(|&(served, stored)| Some((served.into(), conversion.remove(stored)?)));
        let webhook: Map = moved.collect();
        if !webhook.is_empty() {
            conversion.insert("webhook".into(), webhook.into());
        }
    }
    if spec.remove("preserveUnknownFields") != Some(false.into()) {
        spec.insert("preserveUnknownFields".into(), true.into());
    }
}

fn versions(spec: &mut Map) -> impl Iterator<Item = &mut Map> {
    json::items_mut(spec, "versions")
}

fn rename_column_paths(version: &mut Map, from: &str, to: &str) {
    json::items_mut(version, "additionalPrinterColumns").for_each(|column| rename(column, from, to));
}

fn rename(holder: &mut Map, from: &str, to: &str) {
    if let Some(value) = holder.remove(from) {
        holder.insert(to.to_owned(), value);
    }
}
