//! How much of an object a read returns. A view's text depends only on the object, its columns and the time.

mod built_in;
mod cell;
mod column;
mod metadata;
mod pods;
mod table;
#[cfg(test)]
mod tests;

pub use column::Column;
pub use table::{Heading, Position, RowObject, Table};

use std::sync::Arc;

use jiff::Timestamp;

use super::ResourceHandler;
use crate::object::Object;
use metadata::{META_API_VERSION, partial_metadata};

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

impl ResourceHandler {
    /// None unless the view is a table.
    pub fn columns(&self, view: View, subresource: &str) -> Vec<Column> {
        let age =
            || Column::plain("Age", "date", "How long ago the object was created.", ".metadata.creationTimestamp");
        let resource = self.resource();
        let after_name = match &self.form.version().columns[..] {
            _ if !matches!(view, View::Table(..)) => return Vec::new(),
            _ if subresource == "scale" => built_in::of_scales().into_iter().chain([age()]).collect(),
            _ if resource.is_built_in()
                && let Some(own) = built_in::columns(&resource.kind) =>
            {
                return own;
            }
            [] => vec![age()],
            // The catalog has checked each type.
            declared => declared.iter().map_while(Column::new).collect(),
        };
        [Column::name(0)].into_iter().chain(after_name).collect()
    }
}
