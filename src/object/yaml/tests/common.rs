//! Holds the reader of common YAML to the full parser.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::object::json::Value;
use crate::object::yaml::{Document, Error, documents_of, pieces, read};

const WORDS: &[&str] = &["a", "b c", "key", "d.e", "x-y", "http://h:1/p#f", "é😀", "1", "-2.50", "0x1F", "yes", "null"];
/// Each has a meaning somewhere.
const MARKS: &[&str] = &[
    " ",
    "  ",
    "\n",
    "\n\n",
    "\n ",
    "\n  ",
    "\t",
    "\r",
    "\r\n",
    ":",
    ": ",
    "-",
    "- ",
    "#",
    " #",
    "'",
    "''",
    "\"",
    "\\",
    ",",
    "[",
    "]",
    "{",
    "}",
    "|",
    ">",
    "+",
    "2",
    "?",
    "? ",
    "&a ",
    "*a",
    "!",
    "!!str ",
    "%",
    "@",
    "`",
    "<<",
    "~",
    ".inf",
    "---",
    "\n---",
    "\n---\n",
    "\n...\n",
    "...",
    "\0",
    "\x7f",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
    "\\n",
    "\\ ",
    "\\\n",
    "\\xe9",
    "\\u00e9",
    "\\ud83d",
    "\\U0001F600",
    "\\_",
    "\\/",
    "\\\"",
    "\\t",
    "\\r",
    "\"\"",
];

struct Writer {
    random: StdRng,
    text: String,
}

impl Writer {
    fn one_of(&mut self, choices: &[&str]) {
        self.text += choices.choose(&mut self.random).unwrap();
    }

    fn new_line(&mut self, indent: usize) {
        self.one_of(&["\n", "\n", "\n", "\n", "\n", "\n", " \n", "\n\n", "\n   \n"]);
        self.text += &" ".repeat(indent);
    }

    fn words(&mut self, indent: usize) {
        self.one_of(WORDS);
        while self.random.random_bool(0.4) {
            match self.random.random_range(0..8) {
                0 => self.one_of(MARKS),
                1 => self.new_line(indent + 1),
                2..5 => self.new_line(indent),
                _ => self.text += " ",
            }
            self.one_of(WORDS);
        }
    }

    fn key(&mut self) {
        let (quote, number) =
            (["", "", "", "'", "\""].choose(&mut self.random).unwrap(), self.random.random_range(0..20));
        self.text += quote;
        self.one_of(WORDS);
        self.text += &format!("{}{quote}:", if number == 0 { String::new() } else { number.to_string() });
    }

    fn flow(&mut self, indent: usize, depth: usize) {
        let kind = self.random.random_range(0..if depth == 0 { 3 } else { 5 });
        let (open, close) = [("", ""), ("'", "'"), ("\"", "\""), ("[", "]"), ("{", "}")][kind];
        self.text += open;
        match kind {
            0 => self.one_of(WORDS),
            1 | 2 => self.words(indent),
            _ => {
                for entry in 0..self.random.random_range(0..4) {
                    self.text += if entry == 0 { "" } else { ", " };
                    if self.random.random_bool(0.2) {
                        self.new_line(indent);
                    }
                    if kind == 4 {
                        self.key();
                        self.text += " ";
                    }
                    self.flow(indent, depth - 1);
                }
            }
        }
        self.text += close;
    }

    fn collection(&mut self, indent: usize, depth: usize) {
        let is_sequence = self.random.random_bool(0.3);
        for entry in 0..self.random.random_range(1..4) {
            if entry > 0 {
                self.one_of(&["", "", "", "", " # note", "\n# note", "\n      # note"]);
                self.new_line(indent);
            }
            if is_sequence {
                self.text += "-"
            } else {
                self.key()
            }
            let inner = indent + self.random.random_range(1..4);
            match self.random.random_range(0..if depth == 0 { 4 } else { 7 }) {
                0 | 1 => {
                    self.text += " ";
                    self.words(inner);
                }
                2 => {
                    self.text += " ";
                    self.flow(inner, 2);
                }
                3 => {
                    self.one_of(&[" |", " |-", " |+", " >", " >-", " >+", " |1", " >1-", ""]);
                    self.new_line(inner);
                    self.words(inner);
                }
                4 if is_sequence => {
                    self.text += " ";
                    self.collection(indent + 2, depth - 1);
                }
                kind => {
                    let inner = if kind == 4 && self.random.random() { indent } else { inner };
                    self.new_line(inner);
                    self.collection(inner, depth - 1);
                }
            }
        }
    }
}

fn generated(seed: u64) -> String {
    let mut writer = Writer { random: StdRng::seed_from_u64(seed), text: String::new() };
    writer.one_of(&["", "", "---\n", "# note\n\n--- # note\n"]);
    for document in 0..*[1, 1, 1, 2, 3].choose(&mut writer.random).unwrap() {
        writer.text += if document == 0 { "" } else { "\n---\n" };
        let depth = writer.random.random_range(0..3);
        if writer.random.random_bool(0.1) { writer.flow(1, 3) } else { writer.collection(0, depth) }
    }
    writer.one_of(&["\n", "\n", "\n\n", "", "\n ", "\n---"]);
    let Writer { mut random, mut text } = writer;
    while random.random_bool(0.4) {
        spoil(&mut text, &mut random);
    }
    text
}

pub fn spoil(text: &mut String, random: &mut StdRng) {
    let start = text.floor_char_boundary(random.random_range(0..=text.len()));
    let end = text.floor_char_boundary(start + random.random_range(0..3));
    text.replace_range(start..end, if random.random_bool(0.2) { "" } else { MARKS.choose(random).unwrap() });
}

fn lines(document: &Document, path: &str, value: &Value, found: &mut Vec<usize>) {
    found.push(document.line_of(path));
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        lines(document, &format!("{path}[{index}]"), item, found);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        lines(document, &format!("{path}.{key}"), member, found);
    }
}

/// Says whether the whole text is common YAML.
pub fn assert_readers_agree(text: &str) -> bool {
    let outcome = |document: Result<Document, Error>| {
        document.map(|document| {
            let mut found = Vec::from_iter(document.duplicates.iter().map(|duplicate| duplicate.line));
            lines(&document, "", &document.value, &mut found);
            (document.value, found)
        })
    };
    let is_common = |(lines_before, piece)| {
        let expected = Vec::from_iter(read::documents(piece, lines_before).map(outcome));
        assert_eq!(Vec::from_iter(documents_of(piece, lines_before).into_iter().map(outcome)), expected, "{piece:?}");
        expected.is_empty() || Document::read_common(piece, lines_before).is_some()
    };
    pieces(text).map(is_common).fold(true, std::ops::BitAnd::bitand)
}

pub fn count_common(seeds: std::ops::Range<u64>) -> usize {
    seeds.filter(|&seed| assert_readers_agree(&generated(seed))).count()
}

#[test]
fn both_readers_give_the_same_values_lines_and_errors() {
    let common = count_common(0..8000);
    assert!((2000..6000).contains(&common), "{common} texts needed no full parser");
}

#[test]
fn both_readers_have_the_same_limits() {
    for length in [990, 1000, 1020, 1024, 1025, 1030] {
        let key = "k".repeat(length);
        for text in [format!("{key}: 1"), format!("a: {{'{key}': 1}}"), format!("- a{}: 1", " ".repeat(length))] {
            assert_readers_agree(&text);
        }
    }
}

#[test]
fn a_crd_needs_no_full_parser() {
    assert!(assert_readers_agree(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/cost/crd.yaml"))));
}
