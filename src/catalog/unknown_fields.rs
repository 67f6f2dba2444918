//! The fields that a CustomResourceDefinition can have, and a search for any other. Of `metadata`, only our annotations.

use super::config_reader::{Fault, near_miss};
use super::{lifecycle, own_subresources};
use crate::object::json::{Map, Value};
use crate::object::meta;
use crate::schema::{KEYWORDS, UNSUPPORTED_KEYWORDS};

/// One of Kubernetes' types, or a list of it.
struct Record {
    plain: &'static [&'static str],
    /// Those whose values have fields of their own.
    nested: &'static [(&'static str, &'static Record)],
}

const fn flat(plain: &'static [&'static str]) -> Record {
    Record { plain, nested: &[] }
}

static CRD: Record =
    Record { plain: &["apiVersion", "kind", "metadata"], nested: &[("spec", &SPEC), ("status", &STATUS)] };
static SPEC: Record = Record {
    plain: &["group", "scope", "preserveUnknownFields"],
    nested: &[("names", &NAMES), ("versions", &VERSION), ("conversion", &CONVERSION)],
};
static NAMES: Record = flat(&["plural", "singular", "kind", "listKind", "shortNames", "categories"]);
static VERSION: Record = Record {
    plain: &["name", "served", "storage", "deprecated", "deprecationWarning"],
    nested: &[
        ("schema", &Record { plain: &[], nested: &[("openAPIV3Schema", &SCHEMA)] }),
        ("subresources", &Record { plain: &[], nested: &[("status", &flat(&[])), ("scale", &SCALE)] }),
        ("additionalPrinterColumns", &flat(&["name", "type", "format", "description", "priority", "jsonPath"])),
        ("selectableFields", &flat(&["jsonPath"])),
    ],
};
static SCALE: Record = flat(&["specReplicasPath", "statusReplicasPath", "labelSelectorPath"]);
static CONVERSION: Record = Record {
    plain: &["strategy"],
    nested: &[("webhook", &Record { plain: &["conversionReviewVersions"], nested: &[("clientConfig", &CLIENT)] })],
};
static CLIENT: Record =
    Record { plain: &["url", "caBundle"], nested: &[("service", &flat(&["namespace", "name", "path", "port"]))] };
/// `observedGeneration` is of Kubernetes 1.35, whose CRDs must not lose it.
static STATUS: Record = Record {
    plain: &["storedVersions", "observedGeneration"],
    nested: &[
        ("acceptedNames", &NAMES),
        ("conditions", &flat(&["type", "status", "reason", "message", "lastTransitionTime", "observedGeneration"])),
    ],
};
static SCHEMA: Record = Record {
    plain: &KEYWORDS,
    nested: &[
        (PROPERTIES, &SCHEMA),
        ("additionalProperties", &SCHEMA),
        ("items", &SCHEMA),
        ("allOf", &SCHEMA),
        ("anyOf", &SCHEMA),
        ("oneOf", &SCHEMA),
        ("not", &SCHEMA),
        ("externalDocs", &flat(&["description", "url"])),
        ("x-kubernetes-validations", &RULE),
    ],
};
static RULE: Record = flat(&["rule", "message", "messageExpression", "reason", "fieldPath", "optionalOldSelf"]);

/// The one field whose own members are the author's names.
const PROPERTIES: &str = "properties";

/// Drops the unknown fields, and reports each.
pub fn prune(crd: &mut Map) -> Vec<Fault> {
    let mut found = Vec::new();
    if !CRD.knows_members(crd) {
        CRD.prune_members(crd, "", &mut found);
    }
    found
}

/// What `prune` would report.
pub fn find(crd: &Map) -> Vec<Fault> {
    if CRD.knows_members(crd) { Vec::new() } else { prune(&mut crd.clone()) }
}

/// Each would be passed over, and leave a lifecycle unused or a subresource's fields open to every writer.
pub fn misspelt_annotations(crd: &Map) -> Vec<Fault> {
    let ours = [lifecycle::LIFECYCLE_ANNOTATION, lifecycle::FINALIZER_ANNOTATION, own_subresources::ANNOTATION];
    let names = meta::of(crd).get("annotations").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let slip = |name: &String| {
        let meant = near_miss(name, ours).filter(|meant| meant != name)?;
        let (field, suggestion) = (format!("metadata.annotations.{name}"), Some(format!("did you mean {meant:?}?")));
        Some(Fault { field, message: "is not one of stowage's annotations".into(), suggestion })
    };
    names.filter_map(slip).collect()
}

enum Member {
    Plain,
    Nested(&'static Record),
    Unknown,
}

impl Record {
    fn member(&self, name: &str) -> Member {
        match self.nested.iter().find(|(known, _)| *known == name) {
            Some((_, record)) => Member::Nested(record),
            None if self.plain.contains(&name) => Member::Plain,
            // These stay, so that the schema is refused for them.
            None if std::ptr::eq(self, &SCHEMA) && UNSUPPORTED_KEYWORDS.contains(&name) => Member::Plain,
            None => Member::Unknown,
        }
    }

    /// Needs no copy and no paths, which only a CRD with a fault is worth.
    fn knows_members(&self, members: &Map) -> bool {
        members.iter().all(|(name, value)| match (self.member(name), value) {
            (Member::Nested(record), Value::Object(properties)) if name == PROPERTIES => {
                properties.values().all(|value| record.knows(value))
            }
            (Member::Nested(record), value) => record.knows(value),
            (Member::Plain, _) => true,
            (Member::Unknown, _) => false,
        })
    }

    fn knows(&self, value: &Value) -> bool {
        match value {
            Value::Object(members) => self.knows_members(members),
            Value::Array(items) => items.iter().all(|item| self.knows(item)),
            _ => true,
        }
    }

    fn prune_members(&self, members: &mut Map, prefix: &str, found: &mut Vec<Fault>) {
        members.retain(|name, value| {
            match (self.member(name), value) {
                (Member::Nested(record), Value::Object(properties)) if name == PROPERTIES => {
                    for (key, value) in properties {
                        record.prune(value, &format!("{prefix}{name}.{key}"), found);
                    }
                }
                (Member::Nested(record), value) => record.prune(value, &format!("{prefix}{name}"), found),
                (Member::Plain, _) => {}
                (Member::Unknown, _) => {
                    let known = self.plain.iter().copied().chain(self.nested.iter().map(|(name, _)| *name));
                    let suggestion = near_miss(name, known).map(|meant| format!("did you mean {meant:?}?"));
                    found.push(Fault { field: format!("{prefix}{name}"), message: "unknown field".into(), suggestion });
                    return false;
                }
            }
            true
        });
    }

    fn prune(&self, value: &mut Value, path: &str, found: &mut Vec<Fault>) {
        match value {
            Value::Object(members) => self.prune_members(members, &format!("{path}."), found),
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(at, item)| self.prune(item, &format!("{path}[{at}]"), found));
            }
            _ => {}
        }
    }
}
