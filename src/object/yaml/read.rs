//! Parser events to documents, one at a time. Bounds both the depth and what aliases expand to.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;
use std::rc::Rc;

use granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::Error;
use super::document::{Document, DuplicateKey};
use super::node::{Content, Members, Node};
use super::scalar::Scalar;
use crate::object::json::MAX_DEPTH;

/// The weight that aliases may add to one document: more than any object that can be stored.
const ALIAS_BUDGET: usize = 4 << 20;
const MAX_NOTED_DUPLICATES: usize = 100;
/// Each path repeats the keys above it, which may be huge.
const MAX_NOTED_BYTES: usize = 64 << 10;

pub(super) fn parser_options() -> Options {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.block_scalar_eof_without_line_feed = true;
    // The scanner looks ahead, so it needs limits of its own; ours is met first wherever it can be.
    options.flow_nesting_limit = 2 * MAX_DEPTH;
    options.block_nesting_limit = 2 * MAX_DEPTH;
    options
}

/// The documents that are not empty. Nothing follows an error.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Document<'_>, Error>> {
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, parser_options()),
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
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node<'a>>,
    aliased: usize,
    path: Vec<YamlPathSegment<'a>>,
    duplicates: Vec<DuplicateKey>,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(Error::new(error.marker().line(), error.info())),
            None => Err(Error::new(1, "the text ends too early")),
        }
    }

    fn document(&mut self) -> Result<Option<Document<'a>>, Error> {
        loop {
            match self.event()? {
                (Event::StreamEnd { .. }, _) => return Ok(None),
                (Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _) => {}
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
    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node<'a>, Error> {
        let (anchor, content) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, line, depth),
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let scalar = scalar(value, style, tag.as_deref()).map_err(|message| Error::new(line, message))?;
                (anchor_id, Content::Scalar(scalar))
            }
            _ if depth >= MAX_DEPTH => return Err(too_deep(line)),
            Event::SequenceStart { anchor_id, .. } => (anchor_id, self.sequence(depth + 1)?),
            Event::MappingStart { anchor_id, .. } => (anchor_id, self.mapping(depth + 1)?),
            _ => return Err(Error::new(line, "a value was expected")),
        };
        let node = Node::new(line, content);
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node<'a>, Error> {
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(Error::new(line, "the alias is inside its own anchor, or the anchor is in another document"));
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
        (event, line): (Event<'a>, usize),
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
            match self.event()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Content::Sequence(Rc::new(items))),
                start => items.push(self.child(YamlPathSegment::Item(items.len()), start, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Content<'a>, Error> {
        // Merged members are kept apart, since to replace one is not to write a key twice.
        let (mut written, mut merged) = (Members::new(), Members::new());
        loop {
            let (event, line) = self.event()?;
            if matches!(event, Event::MappingEnd { .. }) {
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
            let start = self.event()?;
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

fn scalar<'a>(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar<'a>, String> {
    match tag {
        Some(tag) => Scalar::tagged(&tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default(), text),
        None if matches!(style, ScalarStyle::Plain { .. }) => Ok(Scalar::plain(text)),
        None => Ok(Scalar::Text(text)),
    }
}

fn is_merge_key(event: &Event) -> bool {
    matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })))
        && event.tag().is_none_or(|tag| tag.suffix() == "merge")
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
