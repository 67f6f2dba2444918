//! How much of an object a read returns. A view's text depends only on the object, its columns and the time.

mod cell;
mod column;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;

pub use column::Column;
pub use table::{Heading, Position, RowObject, Table};

use super::ResourceHandler;

use crate::object::Object;
use crate::object::json::scan;

const META_API_VERSION: &str = "meta.k8s.io/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    Whole,
    Metadata,
    Table(RowObject, Heading),
}

impl View {
    /// One object as JSON text. Only a table looks at `columns` and `now`.
    pub fn show(self, object: &Object, columns: &[Column], now: Timestamp) -> Arc<str> {
        match self {
            Self::Whole => object.json().clone(),
            Self::Metadata => partial_metadata(object).concat().into(),
            Self::Table(row_object, heading) => {
                let table = Table { columns, row_object, heading };
                let position = Position { version: object.version(), ..Position::default() };
                table.text(&position, &[table.row(object, now)]).into()
            }
        }
    }

    /// For every event of a watch but the first.
    pub fn without_heading(self) -> Self {
        match self {
            Self::Whole | Self::Metadata => self,
            Self::Table(row_object, _) => Self::Table(row_object, Heading::Omitted),
        }
    }

    /// For the bookmark that ends the initial events, which a client knows by its annotation.
    pub fn with_metadata(self) -> Self {
        match self {
            Self::Table(RowObject::Nothing, heading) => Self::Table(RowObject::Metadata, heading),
            Self::Whole | Self::Metadata | Self::Table(..) => self,
        }
    }
}

impl ResourceHandler {
    /// The API version and the kind of a list.
    pub fn list_type(&self, view: View) -> (&str, &str) {
        match view {
            View::Whole => (self.form.api_version(), &self.resource().list_kind),
            View::Metadata => (META_API_VERSION, "PartialObjectMetadataList"),
            View::Table(..) => (META_API_VERSION, "Table"),
        }
    }
}

/// The pieces of a PartialObjectMetadata's text.
fn partial_metadata(object: &Object) -> [&str; 3] {
    let metadata = scan::at(object.json(), &["metadata"]).filter(|text| text.starts_with('{')).unwrap_or("{}");
    [r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#, metadata, "}"]
}
