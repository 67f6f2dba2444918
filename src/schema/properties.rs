//! The named members of an object's schema. A sorted slice takes a fraction of a tree's memory.

use std::sync::Arc;

use super::Schema;

#[derive(Debug, Default)]
pub struct Properties(Box<[Member]>);

/// Equal schemas are shared.
type Member = (String, Arc<Schema>);

impl Properties {
    pub fn shared(members: impl Iterator<Item = Member>) -> Self {
        let mut members: Box<[_]> = members.collect();
        members.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Self(members)
    }

    pub fn get(&self, name: &str) -> Option<&Schema> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(name)).ok().map(|at| &*self.0[at].1)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sorted by name.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.0.iter().map(|(name, schema)| (name, &**schema))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn values(&self) -> impl Iterator<Item = &Schema> {
        self.0.iter().map(|(_, schema)| &**schema)
    }

    pub fn into_values(self) -> impl Iterator<Item = Arc<Schema>> {
        self.0.into_iter().map(|(_, schema)| schema)
    }
}

impl<'a> IntoIterator for &'a Properties {
    type Item = (&'a String, &'a Schema);
    type IntoIter = std::iter::Map<std::slice::Iter<'a, Member>, fn(&'a Member) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl FromIterator<(String, Schema)> for Properties {
    fn from_iter<I: IntoIterator<Item = (String, Schema)>>(members: I) -> Self {
        Self::shared(members.into_iter().map(|(name, schema)| (name, Arc::new(schema))))
    }
}
