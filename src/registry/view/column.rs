//! The columns of a table after Name, ready to use.

use serde_json::json;

use super::View;
use super::cell::ColumnType;
use crate::catalog;
use crate::object::json;
use crate::registry::ResourceHandler;
use crate::schema::jsonpath::JsonPath;

pub struct Column {
    pub(super) kind: ColumnType,
    pub(super) path: JsonPath,
    /// Its entry in `columnDefinitions`, as JSON text.
    pub(super) definition: String,
}

impl Column {
    fn new(declared: &catalog::Column) -> Option<Self> {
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

impl ResourceHandler {
    /// None unless the view is a table.
    pub fn columns(&self, view: View, subresource: &str) -> Vec<Column> {
        let age =
            || Column::plain("Age", "date", "How long ago the object was created.", ".metadata.creationTimestamp");
        match &self.form.version().columns[..] {
            _ if !matches!(view, View::Table(..)) => Vec::new(),
            _ if subresource == "scale" => vec![
                Column::plain("Desired", "integer", "How many replicas are wanted.", ".spec.replicas"),
                Column::plain("Available", "integer", "How many replicas there are.", ".status.replicas"),
                age(),
            ],
            [] => vec![age()],
            // The catalog has checked each type and path.
            declared => declared.iter().map_while(Column::new).collect(),
        }
    }
}
