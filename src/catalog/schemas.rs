//! The schemas of a CRD's versions. One that is declared again, in any CRD or at a reload, is compiled only once.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::config_reader::Field;
use super::digest::{self, Digest};
use super::resource::SharedSchema;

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

/// The flawless schemas that are in use.
static IN_USE: Mutex<BTreeMap<Digest, Weak<Schema>>> = Mutex::new(BTreeMap::new());
/// Each time that it has grown by this much, those that are no longer in use are forgotten.
const SWEEP_EVERY: usize = 256;

/// Those of one CRD.
#[derive(Default)]
pub struct Schemas {
    /// Of each schema that has been read, in order.
    pub digests: Vec<Digest>,
    compiled: BTreeMap<Digest, Arc<Schema>>,
}

impl Schemas {
    /// `field` is a version's `schema`.
    pub fn read(&mut self, field: &Field, has_status: bool) -> Option<SharedSchema> {
        field.expect_mapping();
        let root = field.get("openAPIV3Schema");
        let source = root.is_given().then_some(root.value())?;
        for keyword in NOT_AT_THE_ROOT_WITH_STATUS.iter().filter(|_| has_status).map(|keyword| root.get(keyword)) {
            if keyword.is_given() && *keyword.value() != false {
                keyword.fault("is not allowed at the root of a version that has the status subresource");
            }
        }
        let digest = digest::of_schema(source);
        self.digests.push(digest);
        let schema = self.compiled.entry(digest).or_insert_with(|| compile(&root, digest));
        Some(SharedSchema::Compiled(schema.clone(), digest::of_text(source)))
    }
}

fn compile(root: &Field, digest: Digest) -> Arc<Schema> {
    if let Some(schema) = IN_USE.lock().get(&digest).and_then(Weak::upgrade) {
        return schema;
    }
    let (schema, flaws) = Schema::compile(root.value());
    let schema = Arc::new(schema);
    if flaws.faults.is_empty() {
        let mut in_use = IN_USE.lock();
        in_use.insert(digest, Arc::downgrade(&schema));
        if in_use.len().is_multiple_of(SWEEP_EVERY) {
            in_use.retain(|_, schema| schema.strong_count() > 0);
        }
    }
    flaws.faults.into_iter().for_each(|(path, why)| root.below(&path).fault(why));
    schema
}
