//! What a reader may leave out, because no object like it can pass the caller's selector. It is only a hint.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Query;
use crate::codec::Codec;
use crate::object::selector::Field;
use crate::object::{Object, Selector};

/// These bound what a watcher adds to the index.
const MAX_REQUIREMENTS: usize = 8;
const MAX_VALUES: usize = 1024;

#[derive(Clone, Default)]
pub struct FilterHint {
    /// The caller may come back for more of the same snapshot.
    pub is_paged: bool,
    pub labels: LabelBits,
    /// Some of what a selected object must have. Only for a watch.
    pub required: Arc<[Requirement]>,
}

/// A Bloom filter of labels, so that a scan need not look into each object.
#[derive(Clone, Copy, Default)]
pub struct LabelBits(u64);

pub struct Requirement {
    pub probe: Probe,
    /// Sorted.
    pub values: Vec<String>,
}

pub enum Probe {
    Label(String),
    Field(FieldOfVersion),
}

/// A field's path holds in one version only.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FieldOfVersion {
    field: Field,
    api_version: String,
}

impl FilterHint {
    pub fn of(query: &Query, codec: &Codec) -> Self {
        // A webhook may change labels.
        let labels = query.selector.required_labels().filter(|_| !codec.has_webhook());
        Self { labels: LabelBits::of(labels), ..Self::default() }
    }

    pub fn of_watch(query: &Query, codec: &Codec) -> Self {
        Self {
            required: Requirement::all_of(&query.selector, query.form.api_version(), !codec.has_webhook()),
            ..Self::default()
        }
    }
}

impl LabelBits {
    pub const ALL: Self = Self(u64::MAX);

    pub fn of<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self(labels.fold(0, |bits, label| {
            let mut hasher = DefaultHasher::new();
            label.hash(&mut hasher);
            let hash = hasher.finish();
            bits | 1 << (hash % 64) | 1 << (hash / 64 % 64) | 1 << (hash / 4096 % 64)
        }))
    }

    pub fn may_include(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

impl Requirement {
    pub fn all_of(selector: &Selector, api_version: &str, with_labels: bool) -> Arc<[Self]> {
        let fields = selector.required_fields().map(|(field, value)| Self {
            probe: Probe::Field(FieldOfVersion { field: field.clone(), api_version: api_version.into() }),
            values: vec![value.into()],
        });
        let labels = selector.label_sets().filter(|_| with_labels);
        let mut room = MAX_VALUES;
        let labels = labels.filter(|(_, values)| room.checked_sub(values.len()).map(|left| room = left).is_some());
        let labels = labels.map(|(key, values)| Self { probe: Probe::Label(key.into()), values: values.to_vec() });
        fields.chain(labels).take(MAX_REQUIREMENTS).collect()
    }

    pub fn may_hold(&self, object: &Object) -> bool {
        let is_among = |value: &str| self.values.binary_search_by(|it| it.as_str().cmp(value)).is_ok();
        match &self.probe {
            Probe::Label(key) => object.label(key).is_some_and(is_among),
            Probe::Field(field) => field.read(object).is_none_or(|value| is_among(&value)),
        }
    }
}

impl FieldOfVersion {
    /// `None` if that takes a conversion.
    pub fn read<'o>(&self, object: &'o Object) -> Option<Cow<'o, str>> {
        (object.api_version() == self.api_version).then(|| self.field.of(object))
    }
}
