//! Reads the YAML that tools write, many times faster than the full parser, and gives `None` for anything else.
//!
//! It must never read a text otherwise than that parser, nor one that it refuses. So it gives up on every error, and on
//! anchors, tags, merges, duplicate keys, directives, carriage returns, and tabs outside block scalars.

use std::borrow::Cow;

use super::cursor::{Column, Cursor, NO_COLUMN};
use super::scalar::Scalar;
use crate::object::json::MAX_DEPTH;

/// YAML allows a key of 1,024 characters.
const MAX_KEY_BYTES: usize = 1000;

/// What a document is read into.
pub trait Tree: Sized {
    type Members: Default;

    fn scalar(line: usize, scalar: Scalar) -> Option<Self>;
    fn sequence(line: usize, items: Vec<Self>) -> Self;
    fn mapping(line: usize, members: Self::Members) -> Self;
    /// Says whether the key is new.
    fn insert(members: &mut Self::Members, line: usize, key: Cow<str>, value: Self) -> bool;
}

/// Outside a flow collection, each method leaves it at the first character of the next line that has content.
/// `parent` is the column of the block collection around a node, and `depth` counts the collections around it.
#[derive(Clone)]
pub struct Reader<'a> {
    cursor: Cursor<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str, lines_before: usize) -> Self {
        let mut cursor = Cursor::new(text);
        cursor.line += lines_before;
        cursor.skip_to_content();
        Self { cursor }
    }

    pub fn line(&self) -> usize {
        self.cursor.line
    }

    /// Only a collection that is the whole text.
    pub fn document<T: Tree>(&mut self) -> Option<T> {
        let root = match self.cursor.peek() {
            _ if self.cursor.column() == NO_COLUMN => return None,
            b'[' | b'{' => self.inline(NO_COLUMN, 0)?,
            _ if self.cursor.is_at_item() => self.sequence(0)?,
            _ => self.mapping(0)?,
        };
        (self.cursor.rest().is_empty() && self.cursor.has_read_only_common_characters()).then_some(root)
    }

    /// At the start of a line, or after the dash of an item.
    fn node<T: Tree>(&mut self, parent: Column, depth: usize) -> Option<T> {
        if self.cursor.is_at_item() {
            return self.sequence(depth);
        }
        let (start, column) = (self.cursor.clone(), self.cursor.column());
        match self.key() {
            Some(first) => self.members(column, first, depth),
            None => {
                self.cursor = start;
                self.inline(parent, depth)
            }
        }
    }

    fn sequence<T: Tree>(&mut self, depth: usize) -> Option<T> {
        let (line, column, depth, mut items) = (self.line(), self.cursor.column(), deeper(depth)?, Vec::new());
        while self.cursor.column() == column && self.cursor.is_at_item() {
            self.cursor.advance(1);
            if self.cursor.end_line() && self.cursor.column() <= column {
                return None;
            }
            items.push(self.node(column, depth)?);
        }
        (self.cursor.column() <= column).then(|| T::sequence(line, items))
    }

    fn mapping<T: Tree>(&mut self, depth: usize) -> Option<T> {
        let (column, first) = (self.cursor.column(), self.key()?);
        self.members(column, first, depth)
    }

    fn members<T: Tree>(&mut self, column: Column, mut key: Cow<'a, str>, depth: usize) -> Option<T> {
        let (first_line, depth, mut members) = (self.line(), deeper(depth)?, T::Members::default());
        loop {
            let line = self.line();
            let value = if !self.cursor.end_line() {
                self.inline(column, depth)?
            } else if self.cursor.column() > column {
                self.node(column, depth)?
            } else if self.cursor.column() == column && self.cursor.is_at_item() {
                self.sequence(depth)?
            } else {
                T::scalar(line, Scalar::Null)?
            };
            if !T::insert(&mut members, line, key, value) || self.cursor.column() > column {
                return None;
            }
            if self.cursor.column() < column {
                return Some(T::mapping(first_line, members));
            }
            key = self.key()?;
        }
    }

    /// With its colon.
    fn key(&mut self) -> Option<Cow<'a, str>> {
        let key = self.key_by(Cursor::plain_key)?;
        self.cursor.is_at_blank().then_some(key)
    }

    fn key_by(&mut self, plain: impl FnOnce(&mut Cursor<'a>) -> Option<&'a str>) -> Option<Cow<'a, str>> {
        let (line, before) = (self.line(), self.cursor.rest().len());
        let key = match self.cursor.peek() {
            b'"' | b'\'' => self.cursor.quoted(NO_COLUMN)?,
            _ => Scalar::plain(plain(&mut self.cursor).filter(|key| *key != "<<")?.into()).into_key()?,
        };
        (self.line() == line && before - self.cursor.rest().len() <= MAX_KEY_BYTES && self.cursor.eat(b':'))
            .then_some(key)
    }

    /// Any node but a block collection.
    fn inline<T: Tree>(&mut self, parent: Column, depth: usize) -> Option<T> {
        let line = self.line();
        match self.cursor.peek() {
            b'|' | b'>' => T::scalar(line, Scalar::Text(self.cursor.block_scalar(parent)?.into())),
            b'[' | b'{' | b'"' | b'\'' => {
                let node = self.flow(parent, depth)?;
                self.cursor.end_line().then_some(node)
            }
            _ => T::scalar(line, Scalar::plain(self.cursor.plain(parent)?)),
        }
    }

    fn flow<T: Tree>(&mut self, parent: Column, depth: usize) -> Option<T> {
        let line = self.line();
        match self.cursor.peek() {
            b'[' => {
                let (depth, mut items) = (deeper(depth)?, Vec::new());
                self.flow_entries(parent, b']', |this| this.flow(parent, depth).map(|item| items.push(item)))?;
                Some(T::sequence(line, items))
            }
            b'{' => {
                let (depth, mut members) = (deeper(depth)?, T::Members::default());
                self.flow_entries(parent, b'}', |this| {
                    let (line, key) = (this.line(), this.key_by(Cursor::plain_in_flow)?);
                    this.cursor.skip_flow_space(parent)?;
                    T::insert(&mut members, line, key, this.flow(parent, depth)?).then_some(())
                })?;
                Some(T::mapping(line, members))
            }
            b'"' | b'\'' => T::scalar(line, Scalar::Text(self.cursor.quoted(parent)?)),
            _ => T::scalar(line, Scalar::plain(self.cursor.plain_in_flow()?.into())),
        }
    }

    fn flow_entries(&mut self, parent: Column, end: u8, mut entry: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.cursor.advance(1);
        self.cursor.skip_flow_space(parent)?;
        while !self.cursor.eat(end) {
            entry(self)?;
            self.cursor.skip_flow_space(parent)?;
            if self.cursor.peek() != end {
                self.cursor.eat(b',').then_some(())?;
                self.cursor.skip_flow_space(parent)?;
            }
        }
        Some(())
    }
}

fn deeper(depth: usize) -> Option<usize> {
    (depth < MAX_DEPTH).then_some(depth + 1)
}
