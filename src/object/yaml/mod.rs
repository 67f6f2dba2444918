//! YAML as kubectl reads it (YAML 1.1 scalars, anchors, merge keys), to and from JSON trees.

mod common;
mod cursor;
mod document;
mod error;
mod node;
mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod weigh;
mod write;

pub use document::Document;
pub use error::Error;
pub use weigh::weigh;
pub use write::{steers_terminal, to_string};

use super::json::{self, Value};

/// The documents that are not empty. Nothing follows an error.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Document<'_>, Error>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let (mut common, mut given, mut full) = (common::Reader::new(text), 0, None);
    std::iter::from_fn(move || {
        if full.is_none() {
            if common.is_at_end() {
                return None;
            }
            if let Some(document) = Document::read_common(&mut common) {
                given += 1;
                return Some(Ok(document));
            }
        }
        let full = full.get_or_insert_with(|| Box::new(read::documents(text).enumerate()));
        full.find_map(|(number, document)| (number >= given || document.is_err()).then_some(document))
    })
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
