//! The rules for Events, which are stricter in `events.k8s.io`. As in Kubernetes, causes name the core group's fields.

use super::tree::{at, text_at};
use crate::object::json::{Map, Value};
use crate::object::{Cause, name};

const MAX_WORD_BYTES: usize = 128;
const MAX_NOTE_BYTES: usize = 1024;

/// Each field of the core group that has another name in `events.k8s.io`.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

fn is_core(event: &Map) -> bool {
    text_at(event, "apiVersion") == "v1"
}

fn member<'a>(event: &Map, core_name: &'a str) -> &'a str {
    RENAMED.iter().find(|(core, _)| *core == core_name && !is_core(event)).map_or(core_name, |(_, own)| own)
}

pub fn validate(event: &Map, causes: &mut Vec<Cause>) {
    let (own, is_timed) = (text_at(event, "metadata.namespace"), !at(event, "eventTime").is_null());
    let involved = at(event, member(event, "involvedObject"))["namespace"].as_str().unwrap_or_default();
    let fits = match involved {
        "" => own == "default" || is_timed && own == "kube-system",
        _ => is_timed || involved == own,
    };
    if !fits {
        let why = "does not match the Event's namespace, which is `default` for an object that has none";
        causes.push(Cause::invalid("involvedObject.namespace", involved, why));
    }
    if !is_timed {
        return;
    }
    let controller = member(event, "reportingComponent");
    for field in [controller, "reportingInstance", "action", "reason"] {
        match text_at(event, field) {
            "" => causes.push(Cause::required(field, "an Event with an eventTime needs it")),
            long if long.len() > MAX_WORD_BYTES && field != controller => causes.push(too_long(field, MAX_WORD_BYTES)),
            _ => {}
        }
    }
    if let Err(why) = name::check_qualified_name(text_at(event, controller)) {
        causes.push(Cause::invalid(controller, text_at(event, controller), why));
    }
    if text_at(event, member(event, "message")).len() > MAX_NOTE_BYTES {
        causes.push(too_long("message", MAX_NOTE_BYTES));
    }
}

pub fn validate_write(event: &Map, old: Option<&Map>, causes: &mut Vec<Cause>) {
    if is_core(event) {
        return;
    }
    let series = at(event, "series");
    if series.is_object() && old.is_none_or(|old| at(old, "series") != series) {
        if series["count"].as_i64() < Some(2) {
            causes.push(Cause::invalid("series.count", series["count"].clone(), "must be at least 2"));
        }
        if series["lastObservedTime"].is_null() {
            causes.push(Cause::required("series.lastObservedTime", "a series needs it"));
        }
    }
    let value = |event, field| match at(event, member(event, field)) {
        Value::Object(members) if members.is_empty() => &Value::Null,
        other => other,
    };
    let deprecated = ["source", "firstTimestamp", "lastTimestamp", "count"];
    let Some(old) = old else {
        if at(event, "eventTime").is_null() {
            causes.push(Cause::required("eventTime", "say when it happened"));
        }
        if !matches!(text_at(event, "type"), "Normal" | "Warning") {
            causes.push(Cause::invalid("type", text_at(event, "type"), "must be Normal or Warning"));
        }
        let set = deprecated.into_iter().filter(|field| !value(event, field).is_null());
        return causes.extend(set.map(|field| Cause::invalid(field, "", "is deprecated, and must be unset")));
    };
    let fixed = "involvedObject reason message type eventTime action related reportingController reportingInstance";
    for field in fixed.split(' ').chain(deprecated).filter(|field| value(event, field) != value(old, field)) {
        causes.push(Cause::invalid(field, value(event, field).clone(), "field is immutable"));
    }
}

fn too_long(field: &str, bytes: usize) -> Cause {
    Cause::invalid(field, "", format_args!("can have at most {bytes} characters"))
}
