//! Tells how much memory reading a document would take, without building it.

use std::collections::HashMap;

use serde::de::IgnoredAny;

use super::parser::{Event, Parser};
use super::split::pieces;
use crate::object::json::{self, Scale, Weight};

/// The reader gives up before aliases have added more.
const MAX_ALIASED_BYTES: usize = 48 << 20;

pub fn weigh(text: &str) -> Weight {
    if !text.trim_start().starts_with('{') {
        return weigh_events(text);
    }
    match json::weigh(text) {
        as_json if serde_json::from_str::<IgnoredAny>(text).is_ok() => as_json,
        as_json => std::cmp::max_by_key(as_json, weigh_events(text), |weight| weight.tree),
    }
}

fn weigh_events(text: &str) -> Weight {
    let events = pieces(text).flat_map(|(_, piece)| {
        let mut parser = Parser::new(piece, 0);
        std::iter::from_fn(move || parser.next().ok().filter(|(event, _)| !matches!(event, Event::StreamEnd)))
    });
    let (mut scale, mut anchors, mut open, mut aliased) = (Scale::default(), HashMap::new(), Vec::new(), 0);
    for (event, _) in events {
        let before = scale.tree();
        let (anchor, before) = match event {
            Event::Scalar { text: value, is_plain, anchor, .. } => {
                // Such a word may be a number or a boolean, which JSON can have shorter.
                let is_word = is_plain && value.bytes().next().is_none_or(|first| !first.is_ascii_alphabetic());
                match is_word {
                    true => scale.part(Weight { tree: value.len(), text: 1 }),
                    false => scale.part(Weight { tree: value.len().next_multiple_of(8), text: value.len() }),
                }
                (anchor, before)
            }
            Event::SequenceStart { ref anchor } | Event::MappingStart { ref anchor } => {
                if scale.open(matches!(event, Event::MappingStart { .. })).is_none() {
                    break;
                }
                open.push((anchor.clone(), before));
                continue;
            }
            Event::End => {
                scale.close();
                open.pop().unwrap_or_default()
            }
            Event::Alias(anchor) => {
                let tree = anchors.get(&anchor).map_or(0, |&tree| (MAX_ALIASED_BYTES - aliased).min(tree));
                aliased += tree;
                scale.part(Weight { tree, text: 1 });
                continue;
            }
            Event::Boundary | Event::StreamEnd => continue,
        };
        if let Some(anchor) = anchor {
            anchors.insert(anchor, scale.tree() - before);
        }
    }
    // The reader has a tree of its own for a while.
    let weight = scale.total();
    Weight { tree: weight.tree + (weight.tree - aliased) / 2, ..weight }
}
