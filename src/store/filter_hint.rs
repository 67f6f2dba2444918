//! What a reader may leave out, because no object like it can pass the caller's selector. It is only a hint.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::Query;
use crate::codec::Codec;
use crate::object::Object;
use crate::object::selector::Field;

#[derive(Clone, Default)]
pub struct FilterHint {
    /// The caller may come back for more of the same snapshot.
    pub is_paged: bool,
    pub labels: LabelBits,
    /// One value that a selected object must have.
    pub required: Option<(Probe, String)>,
}

/// A Bloom filter of labels, so that a scan need not look into each object.
#[derive(Clone, Copy, Default)]
pub struct LabelBits(u64);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Probe {
    Label(String),
    /// A field's path holds in one version only.
    Field {
        field: Field,
        api_version: String,
    },
}

impl FilterHint {
    pub fn of(query: &Query, codec: &Codec) -> Self {
        // A webhook may change labels.
        let labels = || query.selector.required_labels().filter(|_| !codec.has_webhook());
        let field = query.selector.required_field().map(|(field, value)| {
            (Probe::Field { field: field.clone(), api_version: query.form.api_version().into() }, value.to_owned())
        });
        let label = || labels().next().map(|(key, value)| (Probe::Label(key.into()), value.to_owned()));
        Self { is_paged: false, labels: LabelBits::of(labels()), required: field.or_else(label) }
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

impl Probe {
    /// `None` if that takes a conversion. A missing label reads as empty, which at worst wakes a watcher in vain.
    pub fn read<'o>(&self, object: &'o Object) -> Option<Cow<'o, str>> {
        match self {
            Self::Label(key) => Some(object.label(key).unwrap_or_default().into()),
            Self::Field { field, api_version } => (object.api_version() == api_version).then(|| field.of(object)),
        }
    }
}
