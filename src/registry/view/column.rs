//! The columns of a table, ready to use.

use jiff::Timestamp;
use serde_json::json;

use super::cell::ColumnType;
use crate::catalog;
use crate::object::json::{self, Value};
use crate::schema::jsonpath::JsonPath;

/// Gives a cell from an object's tree and the time.
pub(super) type Compute = fn(&Value, Timestamp) -> Value;

pub struct Column {
    pub(super) source: Source,
    /// Its entry in `columnDefinitions`, as JSON text.
    pub(super) definition: String,
}

pub(super) enum Source {
    Name,
    Path(ColumnType, JsonPath),
    Computed(Compute),
    /// A path that does not parse, with the warning for it. Its cells are empty.
    Broken(String),
}

impl Column {
    pub(super) fn new(declared: &catalog::Column) -> Option<Self> {
        let catalog::Column { name, kind, format, description, priority, json_path } = declared;
        let description = if description.is_empty() { &format!("The value at {json_path}.") } else { description };
        let source = match JsonPath::parse(json_path) {
            Ok(path) => Source::Path(ColumnType::named(kind)?, path),
            Err(why) => {
                Source::Broken(format!("the column {name:?} is empty, since {json_path:?} is not a JSONPath: {why}"))
            }
        };
        Some(Self::of(source, [name, kind, format, description], *priority))
    }

    pub fn warning(&self) -> Option<String> {
        if let Source::Broken(warning) = &self.source { Some(warning.clone()) } else { None }
    }

    pub(super) fn name(priority: i32) -> Self {
        Self::of(Source::Name, ["Name", "string", "name", "The name of the object."], priority)
    }

    pub(super) fn plain(name: &str, kind: &str, description: &str, path: &str) -> Self {
        let (name, kind, description, json_path) = (name.into(), kind.into(), description.into(), path.into());
        Self::new(&catalog::Column { name, kind, format: String::new(), description, priority: 0, json_path })
            .expect("the column is built in")
    }

    pub(super) fn computed(name: &str, kind: &str, priority: i32, compute: Compute) -> Self {
        Self::of(Source::Computed(compute), [name, kind, "", ""], priority)
    }

    fn of(source: Source, [name, kind, format, description]: [&str; 4], priority: i32) -> Self {
        let definition =
            json!({"name": name, "type": kind, "format": format, "description": description, "priority": priority});
        Self { source, definition: json::to_string(&definition) }
    }
}
