//! An object as it travels: immutable JSON text and a small parsed head. Reading it builds no tree.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::json::{self, Map, Value, scan};
use super::{ResourceVersion, Status};

/// Cheap to clone.
#[derive(Clone)]
pub struct Object(Arc<Shared>);

struct Shared {
    json: Arc<str>,
    version: Option<ResourceVersion>,
    /// The text that was put in to carry `version`. The rest is the content.
    stamp: Range<usize>,
    /// The four parts below, then each label's key and value, in one allocation.
    head: Box<str>,
    head_ends: Box<[u32]>,
    /// The stored protobuf or CBOR that says the same as the content, for callers who ask for that encoding.
    original: Option<Bytes>,
    unknown_field: Option<Arc<String>>,
}

const API_VERSION: usize = 0;
const NAME: usize = 1;
const NAMESPACE: usize = 2;
const UID: usize = 3;
const LABELS: usize = 4;

impl Object {
    /// `content` is a JSON object that has no resource version, and whose `metadata`, if any, is an object.
    pub fn new(content: &str, version: Option<ResourceVersion>) -> Self {
        Self::with_original(content, version, None)
    }

    pub fn with_original(content: &str, version: Option<ResourceVersion>, original: Option<Bytes>) -> Self {
        let mut parts: Vec<Cow<'_, str>> = Vec::with_capacity(16);
        parts.resize(LABELS, Cow::Borrowed(""));
        let text = |value: Range<usize>| scan::string(&content[value]).unwrap_or_default();
        let (mut metadata, mut successor) = (None, None);
        for member in scan::members(content, 0) {
            match &*member.name {
                "apiVersion" => parts[API_VERSION] = text(member.value),
                "metadata" => metadata = Some(member.value),
                _ => {}
            }
            if metadata.is_some() && !parts[API_VERSION].is_empty() {
                break;
            }
        }
        for member in metadata.iter().flat_map(|metadata| scan::members(content, metadata.start)) {
            if successor.is_none() && &*member.name > "resourceVersion" {
                successor = Some(member.start);
            }
            match &*member.name {
                "name" => parts[NAME] = text(member.value),
                "namespace" => parts[NAMESPACE] = text(member.value),
                "uid" => parts[UID] = text(member.value),
                "labels" => {
                    parts.extend(scan::members(content, member.value.start).flat_map(|l| [l.name, text(l.value)]))
                }
                _ => {}
            }
        }

        let end_of = |object: Range<usize>| {
            let comma = if scan::members(content, object.start).next().is_some() { "," } else { "" };
            (content[..object.end].rfind('}').unwrap_or(0), comma)
        };
        let (at, before, opening, after) = match (successor, metadata) {
            (Some(at), _) => (at, "", "", ","),
            (None, Some(metadata)) => {
                let (at, comma) = end_of(metadata);
                (at, comma, "", "")
            }
            (None, None) => {
                let (at, comma) = end_of(0..content.len());
                (at, comma, "\"metadata\":{", "}")
            }
        };
        let mut json = String::with_capacity(content.len() + 56);
        json.push_str(&content[..at]);
        if let Some(version) = version {
            let _ = write!(json, "{before}{opening}\"resourceVersion\":\"{version}\"{after}");
        }
        let stamp = at..json.len();
        json.push_str(&content[at..]);

        let ends = parts.iter().scan(0, |end, part| {
            *end += part.len() as u32;
            Some(*end)
        });
        let head_ends = ends.collect();
        Self(Arc::new(Shared {
            json: json.into(),
            version,
            stamp,
            head: parts.concat().into(),
            head_ends,
            original,
            unknown_field: None,
        }))
    }

    /// Notes, of an object that has just been made, where its stored form has a field that its text leaves out.
    pub fn without(mut self, unknown_field: Option<&str>) -> Self {
        if let Some((field, shared)) = unknown_field.zip(Arc::get_mut(&mut self.0)) {
            shared.unknown_field = Some(field.to_owned().into());
        }
        self
    }

    pub fn unknown_field(&self) -> Option<&str> {
        self.0.unknown_field.as_ref().map(|field| field.as_str())
    }

    /// Takes the version from the argument, whatever the tree says.
    pub fn from_tree(mut tree: Map, version: Option<ResourceVersion>) -> Self {
        Self::new(&content_of(&mut tree), version)
    }

    pub fn json(&self) -> &Arc<str> {
        &self.0.json
    }

    pub fn tree(&self) -> Result<Map, Status> {
        match json::parse(self.0.json.as_bytes()) {
            Ok(Value::Object(tree)) => Ok(tree),
            _ => Err(Status::internal(format_args!("the text of {:?} is no JSON object", self.name()))),
        }
    }

    /// The text without the resource version.
    pub fn content(&self) -> String {
        self.content_parts().concat()
    }

    pub fn has_content(&self, content: &str) -> bool {
        let [front, back] = self.content_parts();
        content.strip_prefix(front) == Some(back)
    }

    fn content_parts(&self) -> [&str; 2] {
        [&self.0.json[..self.0.stamp.start], &self.0.json[self.0.stamp.end..]]
    }

    pub fn at_version(&self, version: ResourceVersion) -> Self {
        Self::with_original(&self.content(), Some(version), self.0.original.clone()).without(self.unknown_field())
    }

    /// Its stored bytes, if they start with `magic`. They hold no resource version.
    pub fn original(&self, magic: &[u8]) -> Option<&[u8]> {
        self.0.original.as_deref().filter(|bytes| bytes.starts_with(magic))
    }

    /// `None` for an object that was never stored.
    pub fn version(&self) -> Option<ResourceVersion> {
        self.0.version
    }

    pub fn api_version(&self) -> &str {
        self.part(API_VERSION)
    }

    pub fn name(&self) -> &str {
        self.part(NAME)
    }

    pub fn namespace(&self) -> &str {
        self.part(NAMESPACE)
    }

    pub fn uid(&self) -> &str {
        self.part(UID)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        (LABELS..self.0.head_ends.len()).step_by(2).find(|&at| self.part(at) == key).map(|at| self.part(at + 1))
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        (LABELS..self.0.head_ends.len()).step_by(2).map(|at| (self.part(at), self.part(at + 1)))
    }

    /// The bytes of its text, of its original, and of its head, which has each label again.
    pub fn weight(&self) -> usize {
        let Shared { json, original, head, head_ends, .. } = &*self.0;
        json.len() + original.as_ref().map_or(0, Bytes::len) + head.len() + size_of_val(&**head_ends)
    }

    fn part(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.0.head_ends[before]);
        &self.0.head[start as usize..self.0.head_ends[index] as usize]
    }
}

/// The text of a tree, which loses its resource version.
pub fn content_of(tree: &mut Map) -> String {
    if let Some(Value::Object(metadata)) = tree.get_mut("metadata") {
        metadata.remove("resourceVersion");
    }
    let mut content = String::with_capacity(4096);
    json::write_map(&mut content, tree);
    content
}

impl fmt::Debug for Object {
    /// Never the body: it may be a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} at {:?}", self.namespace(), self.name(), self.version())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_goes_where_sorted_keys_have_it_and_comes_out_again() {
        for (content, expected) in [
            (r#"{"metadata":{"name":"a","uid":"u"}}"#, r#"{"metadata":{"name":"a","resourceVersion":"7","uid":"u"}}"#),
            (r#"{"metadata":{"name":"a"},"z":{}}"#, r#"{"metadata":{"name":"a","resourceVersion":"7"},"z":{}}"#),
            (r#"{"a":{"metadata":{}},"metadata":{}}"#, r#"{"a":{"metadata":{}},"metadata":{"resourceVersion":"7"}}"#),
            (r#"{"a":1}"#, r#"{"a":1,"metadata":{"resourceVersion":"7"}}"#),
            ("{}", r#"{"metadata":{"resourceVersion":"7"}}"#),
        ] {
            let object = Object::new(content, Some(ResourceVersion(7)));
            assert_eq!(&**object.json(), expected);
            assert!(object.has_content(content) && !object.has_content(expected), "{content}");
        }
    }

    #[test]
    fn the_head_is_read_from_the_real_metadata() {
        let content = r#"{"A":{"metadata":{"name":"x"}},"metadata":{"labels":{"a":"b","b":""},"name":"\u003c"},"apiVersion":"v1"}"#;
        let object = Object::new(content, None);
        assert_eq!((object.api_version(), object.name(), object.namespace()), ("v1", "<", ""));
        assert_eq!([object.label("a"), object.label("b"), object.label("")], [Some("b"), Some(""), None]);
    }
}
