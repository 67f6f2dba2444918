//! The text of a `meta.k8s.io/v1` Table.

use std::cell::LazyCell;

use jiff::Timestamp;

use super::column::Source;
use super::metadata::partial_metadata;
use super::{Column, cell};
use crate::object::json::{self, Map};
use crate::object::{Object, ResourceVersion};

/// What a row holds beside its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowObject {
    Metadata,
    Whole,
    Nothing,
}

/// Whether a table says what its columns are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Heading {
    Included,
    Omitted,
}

/// Where a table stands in its list.
#[derive(Default)]
pub struct Position<'a> {
    pub version: Option<ResourceVersion>,
    pub continue_token: Option<&'a str>,
    pub remaining: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub columns: &'a [Column],
    pub row_object: RowObject,
    pub heading: Heading,
}

impl Table<'_> {
    pub fn row(&self, object: &Object, now: Timestamp) -> String {
        let pieces = match self.row_object {
            RowObject::Metadata => partial_metadata(object),
            RowObject::Whole => [&**object.json(), "", ""],
            RowObject::Nothing => ["null", "", ""],
        };
        let size: usize = pieces.iter().map(|piece| piece.len()).sum();
        let mut out = String::with_capacity(size + 64 + 24 * self.columns.len());
        out.push_str(r#"{"cells":["#);
        let tree = LazyCell::new(|| json::parse(object.json().as_bytes()).unwrap_or_default());
        for (index, column) in self.columns.iter().enumerate() {
            out.push_str(if index > 0 { "," } else { "" });
            match &column.source {
                Source::Name => json::write_string(&mut out, object.name()),
                Source::Path(kind, path) => {
                    let cell = path.first(object.json()).and_then(|found| cell::of(*kind, found, now));
                    json::write_value(&mut out, &cell.unwrap_or_default());
                }
                Source::Broken(_) => out.push_str("null"),
                Source::Computed(compute) => json::write_value(&mut out, &compute(&tree, now)),
            }
        }
        out.push_str(r#"],"object":"#);
        out.extend(pieces);
        out.push('}');
        out
    }

    pub fn text(&self, position: &Position<'_>, rows: &[String]) -> String {
        let mut out = String::with_capacity(rows.iter().map(|row| row.len() + 1).sum::<usize>() + 1024);
        out.push_str(r#"{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":"#);
        json::write_map(&mut out, &position.metadata());
        out.push_str(r#","columnDefinitions":"#);
        match self.heading {
            Heading::Included => self.write_definitions(&mut out),
            Heading::Omitted => out.push_str("null"),
        }
        out.push_str(r#","rows":["#);
        for (index, row) in rows.iter().enumerate() {
            out.extend([if index > 0 { "," } else { "" }, row]);
        }
        out.push_str("]}");
        out
    }

    fn write_definitions(&self, out: &mut String) {
        let definitions: Vec<_> = self.columns.iter().map(|column| column.definition.as_str()).collect();
        out.extend(["[", &definitions.join(","), "]"]);
    }
}

impl Position<'_> {
    fn metadata(&self) -> Map {
        let members = [
            ("resourceVersion", self.version.map(|version| version.to_string().into())),
            ("continue", self.continue_token.map(Into::into)),
            ("remainingItemCount", self.remaining.map(Into::into)),
        ];
        members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
