//! A ConversionReview: what a webhook is asked, and what its answer must hold.

use crate::object::json::{self, Map, Value};
use crate::object::meta;
use crate::object::status::excerpt;

const KIND: &str = "ConversionReview";

pub struct Review<'a> {
    api_version: &'a str,
    uid: String,
    objects: Vec<Map>,
    desired: &'a str,
}

impl<'a> Review<'a> {
    pub fn new(api_version: &'a str, objects: Vec<Map>, desired: &'a str) -> Self {
        let uid = uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
        Self { api_version, uid, objects, desired }
    }

    pub fn request(&self) -> String {
        let Self { api_version, uid, .. } = self;
        let mut text = format!(r#"{{"kind":"{KIND}","apiVersion":"{api_version}","request":{{"uid":"{uid}","#);
        text.push_str(r#""desiredAPIVersion":"#);
        json::write_string(&mut text, self.desired);
        text.push_str(r#","objects":["#);
        for (index, object) in self.objects.iter().enumerate() {
            if index > 0 {
                text.push(',');
            }
            json::write_map(&mut text, object);
        }
        text + "]}}"
    }

    /// The converted objects, or what is wrong with the answer.
    pub fn accept(self, answer: &[u8]) -> Result<Vec<Map>, String> {
        let answer = json::parse(answer).map_err(|error| format!("its answer is not JSON: {error}"))?;
        let Value::Object(mut answer) = answer else { return Err("its answer is not a JSON object".into()) };
        let Some(Value::Object(mut response)) = answer.remove("response") else {
            return Err("its answer has no response".into());
        };
        // A webhook of the older review need not repeat these.
        if self.api_version.ends_with("/v1") {
            expect(&answer, "apiVersion", self.api_version)
                .and_then(|()| expect(&answer, "kind", KIND))
                .and_then(|()| expect(&response, "uid", &self.uid))
                .map_err(|why| format!("its answer {why}"))?;
        }
        let result = |name| json::at(&response, &["result", name]).and_then(Value::as_str).unwrap_or_default();
        match (result("status"), result("message")) {
            ("Success", _) => {}
            (status, "") => return Err(format!("its result is {:?}, not \"Success\"", excerpt(status, 100))),
            (_, message) => return Err(excerpt(message, 1024)),
        }
        let converted = match response.remove("convertedObjects") {
            Some(Value::Array(converted)) => converted,
            _ => Vec::new(),
        };
        if converted.len() != self.objects.len() {
            return Err(format!("it returned {} objects for {}", converted.len(), self.objects.len()));
        }
        let accept = |(index, (original, converted))| {
            accept_object(original, converted, self.desired).map_err(|why| format!("its object {index} {why}"))
        };
        self.objects.into_iter().zip(converted).enumerate().map(accept).collect()
    }
}

fn expect(holder: &Map, name: &str, expected: &str) -> Result<(), String> {
    match json::text(holder, name) {
        found if found == expected => Ok(()),
        found => Err(format!("has the {name} {:?}, not {:?}", excerpt(found, 300), excerpt(expected, 300))),
    }
}

/// Of the metadata, only labels and annotations are the webhook's to change. The rest is put back.
fn accept_object(mut original: Map, converted: Value, desired: &str) -> Result<Map, String> {
    let Value::Object(mut converted) = converted else { return Err("is not a JSON object".into()) };
    expect(&converted, "apiVersion", desired)?;
    expect(&converted, "kind", json::text(&original, "kind"))?;
    let Some(Value::Object(mut returned)) = converted.remove("metadata") else { return Err("has no metadata".into()) };
    let metadata = meta::of_mut(&mut original);
    for name in ["name", "namespace", "uid"] {
        expect(&returned, name, json::text(metadata, name))?;
    }
    for name in ["labels", "annotations"] {
        match returned.remove(name).filter(|entries| !entries.is_null()) {
            entries if entries.as_ref() == metadata.get(name) => {}
            None => drop(metadata.remove(name)),
            Some(Value::Object(entries)) if entries.is_empty() => drop(metadata.remove(name)),
            Some(entries) => drop(metadata.insert(name.into(), valid(name, entries)?)),
        }
    }
    converted.insert("metadata".into(), std::mem::take(metadata).into());
    Ok(converted)
}

fn valid(name: &str, entries: Value) -> Result<Value, String> {
    if !entries.as_object().is_some_and(|entries| entries.values().all(Value::is_string)) {
        return Err(format!("has metadata.{name} that are not a map of strings"));
    }
    let (mut alone, mut causes) = (Map::from_iter([(name.to_owned(), entries)]), Vec::new());
    meta::validate(&alone, "metadata", |_| Ok(()), &mut causes);
    match causes.first() {
        Some(cause) => Err(format!("has invalid {}: {}", cause.field, cause.message)),
        None => Ok(alone.remove(name).unwrap_or_default()),
    }
}
