//! The limit on causes, and the walk to the members that a schema describes.

use crate::object::json::{Map, Value};
use crate::schema::Schema;
use crate::schema::path::Path;

/// Past this many causes, a refusal says only that there are more.
pub const MAX_CAUSES: usize = 1000;

/// The members that a schema describes, each with its schema and its place.
pub(super) fn described<'a>(
    schema: &'a Schema,
    members: &'a Map,
    path: &'a Path,
) -> impl Iterator<Item = (&'a Schema, &'a Value, Path<'a>)> {
    members.iter().filter_map(move |(name, value)| match schema.properties.get(name) {
        Some(property) => Some((property, value, Path::Member(path, name))),
        None => schema.member(name).map(|values| (values, value, Path::Key(path, name))),
    })
}
