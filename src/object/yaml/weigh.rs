//! Tells how much memory reading a document would take, without building it.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};
use serde::de::IgnoredAny;

use super::read::parser_options;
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
    let mut parser = Parser::new_from_str_with_options(text.strip_prefix('\u{feff}').unwrap_or(text), parser_options());
    let (mut scale, mut anchors, mut open, mut aliased) = (Scale::default(), HashMap::new(), Vec::new(), 0);
    while let Some(Ok((event, _))) = parser.next_event() {
        let before = scale.tree();
        let (anchor, before) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                // Such a word may be a number or a boolean, which JSON can have shorter.
                let is_word = matches!(style, ScalarStyle::Plain { .. })
                    && value.bytes().next().is_none_or(|first| !first.is_ascii_alphabetic());
                match is_word {
                    true => scale.part(Weight { tree: value.len(), text: 1 }),
                    false => scale.part(Weight { tree: value.len().next_multiple_of(8), text: value.len() }),
                }
                (anchor_id, before)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if scale.open(matches!(event, Event::MappingStart { .. })).is_none() {
                    break;
                }
                open.push((anchor_id, before));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                scale.close();
                open.pop().unwrap_or_default()
            }
            Event::Alias { anchor_id, .. } => {
                let tree = anchors.get(&anchor_id).map_or(0, |&tree| (MAX_ALIASED_BYTES - aliased).min(tree));
                aliased += tree;
                scale.part(Weight { tree, text: 1 });
                continue;
            }
            Event::StreamEnd { .. } => break,
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, scale.tree() - before);
        }
    }
    // The reader has a tree of its own for a while.
    let weight = scale.total();
    Weight { tree: weight.tree + (weight.tree - aliased) / 2, ..weight }
}
