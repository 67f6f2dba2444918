//! A tree that knows the line of each part. Aliases share their anchor's content until it becomes JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::scalar::Scalar;
use crate::object::json::Value;

/// What a node weighs beside its text.
const NODE_WEIGHT: usize = 16;

pub type Members<'a> = BTreeMap<Cow<'a, str>, Node<'a>>;

#[derive(Clone)]
pub struct Node<'a> {
    /// For a member of a mapping, the line of its key.
    pub line: usize,
    /// Roughly its size in bytes with every alias written out.
    pub weight: usize,
    /// The levels of collections in it, itself included.
    pub height: usize,
    pub content: Content<'a>,
}

#[derive(Clone)]
pub enum Content<'a> {
    Scalar(Scalar<'a>),
    Sequence(Rc<Vec<Node<'a>>>),
    Mapping(Rc<Members<'a>>),
}

impl<'a> Node<'a> {
    pub fn new(line: usize, content: Content<'a>) -> Self {
        let (weight, height) = match &content {
            Content::Scalar(Scalar::Text(text)) => (text.len(), 0),
            Content::Scalar(_) => (0, 0),
            Content::Sequence(items) => measure(items.iter().map(|item| (0, item))),
            Content::Mapping(members) => measure(members.iter().map(|(key, member)| (NODE_WEIGHT + key.len(), member))),
        };
        Self { line, weight: NODE_WEIGHT + weight, height, content }
    }

    pub fn to_value(&self) -> Result<Value, super::Error> {
        match &self.content {
            Content::Scalar(scalar) => scalar.to_value().map_err(|message| super::Error::new(self.line, message)),
            Content::Sequence(items) => items.iter().map(Self::to_value).collect(),
            Content::Mapping(members) => {
                members.iter().map(|(key, member)| Ok((key.as_ref(), member.to_value()?))).collect()
            }
        }
    }

    pub fn line_of(&self, path: &str) -> usize {
        self.step(path.strip_prefix('.').unwrap_or(path)).map_or(self.line, |(child, rest)| child.line_of(rest))
    }

    /// The child that `path` starts with, and the rest of the path.
    fn step<'p>(&self, path: &'p str) -> Option<(&Self, &'p str)> {
        match &self.content {
            Content::Scalar(_) => None,
            Content::Sequence(items) => {
                let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
                Some((items.get(index.parse::<usize>().ok()?)?, rest))
            }
            // A key may hold dots itself, so the longest one is tried first.
            Content::Mapping(members) => std::iter::once(path.len())
                .chain(path.rmatch_indices(['.', '[']).map(|(at, _)| at))
                .find_map(|end| Some((members.get(&path[..end])?, &path[end..]))),
        }
    }
}

fn measure<'n, 'a: 'n>(children: impl Iterator<Item = (usize, &'n Node<'a>)>) -> (usize, usize) {
    children.fold((0, 1), |(weight, height), (key, child)| (weight + key + child.weight, height.max(child.height + 1)))
}
