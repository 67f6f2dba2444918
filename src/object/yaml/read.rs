//! Parser events to documents, one at a time. Bounds both the depth and what aliases expand to.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;
use std::rc::Rc;

use super::Error;
use super::document::{Document, DuplicateKey};
use super::node::{Content, Members, Node};
use super::parser::{Event, Parser};
use super::scalar::Scalar;
use crate::object::json::MAX_DEPTH;

/// The weight that aliases may add to one document: more than any object that can be stored.
const ALIAS_BUDGET: usize = 4 << 20;
const OWN_TAGS: &str = "tag:yaml.org,2002:";
const MAX_NOTED_DUPLICATES: usize = 100;
/// Each path repeats the keys above it, which may be huge.
const MAX_NOTED_BYTES: usize = 64 << 10;

/// The documents that are not empty. Nothing follows an error.
pub fn documents(text: &str, lines_before: usize) -> impl Iterator<Item = Result<Document<'_>, Error>> {
    let mut reader = Reader {
        parser: Parser::new(text, lines_before),
        anchors: HashMap::new(),
        aliased: 0,
        path: Vec::new(),
        duplicates: Vec::new(),
    };
    let mut failed = false;
    std::iter::from_fn(move || {
        let next = if failed { None } else { reader.document().transpose() };
        failed = !matches!(next, Some(Ok(_)));
        next
    })
}

enum YamlPathSegment<'a> {
    Member(Cow<'a, str>),
    Item(usize),
}

struct Reader<'a> {
    parser: Parser<'a>,
    anchors: HashMap<String, Node<'a>>,
    aliased: usize,
    path: Vec<YamlPathSegment<'a>>,
    duplicates: Vec<DuplicateKey>,
}

impl<'a> Reader<'a> {
    fn document(&mut self) -> Result<Option<Document<'a>>, Error> {
        loop {
            match self.parser.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (Event::Boundary, _) => {}
                (event, line) => {
                    let root = self.node(event, line, 0)?;
                    self.anchors.clear();
                    self.aliased = 0;
                    let value = root.to_value()?;
                    if !value.is_null() {
                        return Ok(Some(Document::of_nodes(value, std::mem::take(&mut self.duplicates), root)));
                    }
                }
            }
        }
    }

    /// `depth` counts the collections around the node.
    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<Node<'a>, Error> {
        let (anchor, content) = match event {
            Event::Alias(anchor) => return self.alias(&anchor, line, depth),
            Event::Scalar { anchor, tag, text, is_plain } => {
                let scalar = match tag {
                    Some(tag) => Scalar::tagged(tag.strip_prefix(OWN_TAGS).unwrap_or_default(), text.into()),
                    None => Ok(if is_plain { Scalar::plain(text.into()) } else { Scalar::Text(text.into()) }),
                };
                (anchor, Content::Scalar(scalar.map_err(|message| Error::new(line, message))?))
            }
            _ if depth >= MAX_DEPTH => return Err(too_deep(line)),
            Event::SequenceStart { anchor } => (self.forget(anchor), self.sequence(depth + 1)?),
            Event::MappingStart { anchor } => (self.forget(anchor), self.mapping(depth + 1)?),
            _ => return Err(Error::new(line, "a value was expected")),
        };
        let node = Node::new(line, content);
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// An alias within the collection would mean the collection itself, not an earlier node of this name.
    fn forget(&mut self, anchor: Option<String>) -> Option<String> {
        anchor.inspect(|name| drop(self.anchors.remove(name)))
    }

    fn alias(&mut self, anchor: &str, line: usize, depth: usize) -> Result<Node<'a>, Error> {
        let Some(node) = self.anchors.get(anchor) else {
            return Err(Error::new(
                line,
                "the alias is inside its own anchor, or its document has no such anchor before it",
            ));
        };
        self.aliased += node.weight;
        if self.aliased > ALIAS_BUDGET {
            return Err(Error::new(line, format!("aliases expand to more than {} MiB", ALIAS_BUDGET >> 20)));
        }
        if depth + node.height > MAX_DEPTH {
            return Err(too_deep(line));
        }
        Ok(Node { line, ..node.clone() })
    }

    fn child(
        &mut self,
        step: YamlPathSegment<'a>,
        (event, line): (Event, usize),
        depth: usize,
    ) -> Result<Node<'a>, Error> {
        self.path.push(step);
        let node = self.node(event, line, depth);
        self.path.pop();
        node
    }

    fn sequence(&mut self, depth: usize) -> Result<Content<'a>, Error> {
        let mut items = Vec::new();
        loop {
            match self.parser.next()? {
                (Event::End, _) => return Ok(Content::Sequence(Rc::new(items))),
                start => items.push(self.child(YamlPathSegment::Item(items.len()), start, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Content<'a>, Error> {
        // Merged members are kept apart, since to replace one is not to write a key twice.
        let (mut written, mut merged) = (Members::new(), Members::new());
        loop {
            let (event, line) = self.parser.next()?;
            if matches!(event, Event::End) {
                merged.retain(|key, _| !written.contains_key(key));
                written.append(&mut merged);
                return Ok(Content::Mapping(Rc::new(written)));
            }
            let is_merge = is_merge_key(&event);
            let key = match self.node(event, line, depth)?.content {
                Content::Scalar(scalar) => scalar.into_key(),
                Content::Sequence(_) | Content::Mapping(_) => None,
            };
            let key = key.ok_or_else(|| Error::new(line, "a key must be text, a number or a boolean"))?;
            let start = self.parser.next()?;
            let member = Node { line, ..self.child(YamlPathSegment::Member(key.clone()), start, depth)? };
            if is_merge {
                merge(&member, &mut written, &mut merged)?;
            } else if let Some(earlier) = written.insert(key.clone(), member) {
                self.note_duplicate(key, line, earlier.line);
            }
        }
    }

    fn note_duplicate(&mut self, key: Cow<'a, str>, line: usize, earlier_line: usize) {
        let noted_bytes: usize = self.duplicates.iter().map(|duplicate| duplicate.path.len()).sum();
        if self.duplicates.len() == MAX_NOTED_DUPLICATES || noted_bytes > MAX_NOTED_BYTES {
            return;
        }
        let mut path = String::new();
        for (index, step) in self.path.iter().chain([&YamlPathSegment::Member(key)]).enumerate() {
            let _ = match step {
                YamlPathSegment::Member(name) if index == 0 => write!(path, "{name}"),
                YamlPathSegment::Member(name) => write!(path, ".{name}"),
                YamlPathSegment::Item(index) => write!(path, "[{index}]"),
            };
        }
        self.duplicates.push(DuplicateKey { path, line, earlier_line });
    }
}

fn too_deep(line: usize) -> Error {
    Error::new(line, format!("nested more than {MAX_DEPTH} levels deep"))
}

fn is_merge_key(event: &Event) -> bool {
    matches!(event, Event::Scalar { text, tag, is_plain: true, .. }
        if text == "<<" && tag.as_ref().is_none_or(|tag| tag.strip_prefix(OWN_TAGS) == Some("merge")))
}

/// The first mapping of a list wins. As in kubectl, and against the YAML rule, a merge replaces the keys above it.
fn merge<'a>(source: &Node<'a>, written: &mut Members<'a>, merged: &mut Members<'a>) -> Result<(), Error> {
    let sources = match &source.content {
        Content::Sequence(items) => items.as_slice(),
        Content::Scalar(_) | Content::Mapping(_) => std::slice::from_ref(source),
    };
    for source in sources.iter().rev() {
        let Content::Mapping(members) = &source.content else {
            return Err(Error::new(source.line, "`<<` takes a mapping or a list of mappings"));
        };
        for (key, member) in members.iter() {
            written.remove(key);
            merged.insert(key.clone(), member.clone());
        }
    }
    Ok(())
}
