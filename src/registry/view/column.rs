//! The columns of a table after Name, ready to use.

use serde_json::json;

use super::cell::ColumnType;
use crate::catalog;
use crate::object::json;
use crate::schema::jsonpath::JsonPath;

pub struct Column {
    pub(super) kind: ColumnType,
    pub(super) path: JsonPath,
    /// Its entry in `columnDefinitions`, as JSON text.
    pub(super) definition: String,
}

impl Column {
    pub(super) fn new(declared: &catalog::Column) -> Option<Self> {
        let catalog::Column { name, kind, format, description, priority, json_path } = declared;
        let description = if description.is_empty() { &format!("The value at {json_path}.") } else { description };
        let definition =
            json!({"name": name, "type": kind, "format": format, "description": description, "priority": priority});
        Some(Self {
            kind: ColumnType::named(kind)?,
            path: JsonPath::parse(json_path).ok()?,
            definition: json::to_string(&definition),
        })
    }

    pub(super) fn plain(name: &str, kind: &str, description: &str, path: &str) -> Self {
        let (name, kind, description, json_path) = (name.into(), kind.into(), description.into(), path.into());
        Self::new(&catalog::Column { name, kind, format: String::new(), description, priority: 0, json_path })
            .expect("the column is built in")
    }
}
