//! Tells how large a document's tree would be, without building it. Any bytes may be weighed.

use super::parse::MAX_DEPTH;

const VALUE_BYTES: usize = size_of::<serde_json::Value>();
/// A node of a B-tree has room for eleven members, and holds six where there are several nodes.
pub const NODE_BYTES: usize = 11 * (size_of::<String>() + VALUE_BYTES) + 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// About how much memory the tree takes.
    pub tree: usize,
    /// Its compact JSON has at least so many bytes.
    pub text: usize,
}

/// Adds up the parts of a document in any encoding. A member's name is a part like its value.
#[derive(Default)]
pub struct Scale {
    weight: Weight,
    /// For each list or map that is open, whether it is a map, and its parts so far.
    open: Vec<(bool, usize)>,
}

impl Scale {
    /// With the comma or the colon that follows it.
    pub fn part(&mut self, Weight { tree, text }: Weight) {
        self.weight.tree += tree;
        self.weight.text += text + 1;
        if let Some((_, parts)) = self.open.last_mut() {
            *parts += 1;
        }
    }

    pub fn scalar(&mut self, text: usize) {
        self.part(Weight { tree: 0, text });
    }

    pub fn string(&mut self, length: usize) {
        self.part(Weight { tree: length.next_multiple_of(8), text: length + 2 });
    }

    /// `None` where every parser would give up.
    pub fn open(&mut self, is_map: bool) -> Option<()> {
        (self.open.len() <= MAX_DEPTH).then(|| {
            self.scalar(1);
            self.open.push((is_map, 0));
        })
    }

    pub fn close(&mut self) {
        self.weight.tree += match self.open.pop() {
            None | Some((_, 0)) => 0,
            Some((true, ..=22)) => NODE_BYTES,
            Some((true, parts)) => (parts / 12 + 2) * NODE_BYTES,
            Some((false, items)) => items.next_power_of_two().max(4) * VALUE_BYTES,
        };
    }

    /// Of the lists and maps that have been closed, and of all strings.
    pub fn tree(&self) -> usize {
        self.weight.tree
    }

    pub fn total(mut self) -> Weight {
        while !self.open.is_empty() {
            self.close();
        }
        Weight { text: self.weight.text.saturating_sub(1), ..self.weight }
    }
}

pub fn weigh(text: &str) -> Weight {
    weigh_bytes(text.as_bytes())
}

pub fn weigh_bytes(mut rest: &[u8]) -> Weight {
    let mut scale = Scale::default();
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'{' | b'[' if scale.open(byte == b'{').is_none() => break,
            b'}' | b']' => scale.close(),
            b'"' => scale.string(skip_string(&mut rest)),
            b'-' | b'0'..=b'9' | b'a'..=b'z' => {
                let more = rest.iter().take_while(|it| it.is_ascii_alphanumeric() || b".+-".contains(it)).count();
                // `1.00` is written as `1`.
                scale.scalar(if rest[..more].contains(&b'.') { 1 } else { 1 + more });
                rest = &rest[more..];
            }
            _ => {}
        }
    }
    scale.total()
}

/// Gives its length, with each escape as one byte.
fn skip_string(rest: &mut &[u8]) -> usize {
    let mut length = 0;
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        let (skipped, is_end) = match rest[at..] {
            [b'"', ..] => (1, true),
            [_, b'u', ..] => (6, false),
            _ => (2, false),
        };
        *rest = rest.get(at + skipped..).unwrap_or_default();
        if is_end {
            return length + at;
        }
        length += at + 1;
    }
    length + std::mem::take(rest).len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::json::{Map, footprint, parse, to_string};
    use crate::object::{cbor, yaml};

    #[test]
    fn every_encoding_weighs_about_what_its_tree_does() {
        let keys: Map = (0..500).map(|index| (format!("key-{index}"), "value".into())).collect();
        for spec in [json!(vec![0; 500]), json!(vec![json!({"a": [true]}); 500]), keys.into(), json!("x".repeat(9999))]
        {
            let (tree, name) = (json!({"spec": spec}), &to_string(&spec)[..12]);
            let text = to_string(&tree);
            let real = footprint(&parse(text.as_bytes()).unwrap());
            for (weight, most) in [
                (weigh(&serde_json::to_string_pretty(&tree).unwrap()), 1.2),
                (cbor::weigh(&cbor::write_map(tree.as_object().unwrap())), 1.2),
                (yaml::weigh(&yaml::to_string(&tree)), 1.8),
            ] {
                assert!((1.0..most).contains(&(weight.tree as f64 / real as f64)), "{name}: {weight:?}, {real}");
                assert!((text.len() * 2 / 3..=text.len()).contains(&weight.text), "{name}: {weight:?}");
            }
        }
    }

    #[test]
    fn what_is_in_a_string_is_no_structure_and_any_text_has_a_weight() {
        assert_eq!(weigh(r#""{\"a\":[\u00e9]}\\""#), Weight { tree: 16, text: 12 });
        for text in ["\"", "\"\\", "\"\\u1", "]]}", "{\"a\":-", &"[".repeat(100_000)] {
            assert!(weigh(text).tree < 100_000, "{text:.10}");
        }
    }
}
