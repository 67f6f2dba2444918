//! The schemas of a CRD's versions. One that is declared again is compiled only once.

use std::sync::Arc;

use super::fields::Field;
use super::resource::SharedSchema;
use crate::object::json::Value;
use crate::schema::Schema;

/// A write to `status` is checked against the schema of the status alone, which would leave these unchecked.
const NOT_AT_THE_ROOT_WITH_STATUS: [&str; 10] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "enum",
    "default",
    "minProperties",
    "maxProperties",
    "x-kubernetes-map-type",
    "x-kubernetes-embedded-resource",
];

#[derive(Default)]
pub struct Schemas<'a> {
    compiled: Vec<(&'a Value, SharedSchema)>,
}

impl<'a> Schemas<'a> {
    /// `field` is a version's `schema`.
    pub fn read(&mut self, field: &Field<'a>, has_status: bool) -> Option<SharedSchema> {
        field.expect_members(&["openAPIV3Schema"]);
        let root = field.get("openAPIV3Schema");
        let source = root.is_given().then_some(root.value())?;
        for keyword in NOT_AT_THE_ROOT_WITH_STATUS.iter().filter(|_| has_status).map(|keyword| root.get(keyword)) {
            if keyword.is_given() && *keyword.value() != false {
                keyword.fault("is not allowed at the root of a version that has the status subresource");
            }
        }
        if let Some((_, shared)) = self.compiled.iter().find(|(earlier, _)| *earlier == source) {
            return Some(shared.clone());
        }
        let (schema, flaws) = Schema::compile(source);
        flaws.faults.into_iter().for_each(|(path, why)| root.below(&path).fault(why));
        flaws.unknown.iter().for_each(|path| root.below(path).note_unknown(None));
        let shared = SharedSchema::Compiled(Arc::new(schema));
        self.compiled.push((source, shared.clone()));
        Some(shared)
    }
}
