//! YAML as kubectl reads it (YAML 1.1 scalars, anchors, merge keys), to and from JSON trees.

mod common;
mod cursor;
mod document;
mod error;
mod node;
mod parser;
mod read;
mod scalar;
mod split;
#[cfg(test)]
mod tests;
mod weigh;
mod write;

pub use document::Document;
pub use error::Error;
pub use split::{next_marker, pieces};
pub use weigh::weigh;
pub use write::{steers_terminal, to_string};

use super::json::{self, Value};

/// The documents that are not empty.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Document<'_>, Error>> {
    pieces(text).flat_map(|(lines_before, piece)| documents_of(piece, lines_before))
}

/// Those of one of [`pieces`]. Nothing follows an error.
pub fn documents_of(piece: &str, lines_before: usize) -> Vec<Result<Document<'_>, Error>> {
    match Document::read_common(piece, lines_before) {
        Some(document) => vec![Ok(document)],
        None => read::documents(piece, lines_before).collect(),
    }
}

/// Reads one document; none at all is null. Also gives the path of each key that appears twice. The last value wins.
pub fn parse(text: &str) -> Result<(Value, Vec<String>), Error> {
    // As in kubectl, JSON is tried first: YAML lacks some of its escapes and limits the length of a key.
    if text.trim_start().starts_with('{')
        && let Ok(parsed) = json::parse_noting_duplicates(text.as_bytes())
    {
        return Ok(parsed);
    }
    let mut documents = documents(text);
    let Some(first) = documents.next().transpose()? else { return Ok((Value::Null, Vec::new())) };
    match documents.next().transpose()? {
        Some(second) => Err(Error::new(second.line_of(""), "a second document starts here, but only one is allowed")),
        None => Ok((first.value, first.duplicates.into_iter().map(|duplicate| duplicate.path).collect())),
    }
}
