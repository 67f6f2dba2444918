//! One document as JSON, and the line of each of its fields.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use super::common::{Reader, Tree};
use super::node::{Content, Members, Node};
use super::scalar::Scalar;
use crate::object::json::{Map, Value};

pub struct Document<'a> {
    pub value: Value,
    pub duplicates: Vec<DuplicateKey>,
    lines: Lines<'a>,
}

pub struct DuplicateKey {
    pub path: String,
    pub line: usize,
    pub earlier_line: usize,
}

enum Lines<'a> {
    Known(Node<'a>),
    /// Few documents are asked for any line but their first, so the others are found by reading it again.
    Lazy {
        start: Reader<'a>,
        root: OnceCell<Option<Node<'static>>>,
    },
}

impl<'a> Document<'a> {
    pub(super) fn of_nodes(value: Value, duplicates: Vec<DuplicateKey>, root: Node<'a>) -> Self {
        Self { value, duplicates, lines: Lines::Known(root) }
    }

    /// `None` if it needs the full parser.
    pub(super) fn read_common(piece: &'a str, lines_before: usize) -> Option<Self> {
        let start = Reader::new(piece, lines_before);
        let value = start.clone().document()?;
        Some(Self { value, duplicates: Vec::new(), lines: Lines::Lazy { start, root: OnceCell::new() } })
    }

    /// The line of a path such as `spec.versions[0].name`, or of as much of it as exists.
    pub fn line_of(&self, path: &str) -> usize {
        match &self.lines {
            Lines::Known(root) => root.line_of(path),
            Lines::Lazy { start, .. } if path.is_empty() && self.value.get("").is_none() => start.line(),
            Lines::Lazy { start, root } => {
                root.get_or_init(|| start.clone().document()).as_ref().map_or(start.line(), |root| root.line_of(path))
            }
        }
    }
}

/// Text is copied, since what the reader has folded has room to spare.
impl Tree for Value {
    type Members = Map;

    fn scalar(_: usize, scalar: Scalar) -> Option<Self> {
        scalar.to_value().ok()
    }

    fn sequence(_: usize, items: Vec<Self>) -> Self {
        Self::Array(items)
    }

    fn mapping(_: usize, members: Map) -> Self {
        Self::Object(members)
    }

    fn insert(members: &mut Map, _: usize, key: Cow<str>, value: Self) -> bool {
        members.insert(key.as_ref().to_owned(), value).is_none()
    }
}

/// Only for the lines, so it keeps no scalar.
impl Tree for Node<'static> {
    type Members = Members<'static>;

    fn scalar(line: usize, _: Scalar) -> Option<Self> {
        Some(Self::new(line, Content::Scalar(Scalar::Null)))
    }

    fn sequence(line: usize, items: Vec<Self>) -> Self {
        Self::new(line, Content::Sequence(Rc::new(items)))
    }

    fn mapping(line: usize, members: Self::Members) -> Self {
        Self::new(line, Content::Mapping(Rc::new(members)))
    }

    fn insert(members: &mut Self::Members, line: usize, key: Cow<str>, value: Self) -> bool {
        members.insert(key.into_owned().into(), Self { line, ..value }).is_none()
    }
}
