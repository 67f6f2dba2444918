//! A file to its documents, one at a time, with lists unpacked and the means to name the line of any field.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;

use super::diagnostic::{Diagnostic, Located, Report, SourceLocation};
use super::files::File;
use super::split::{self, Piece};
use crate::catalog::config_reader::{self, Fault, Field};
use crate::object::json::Value;
use crate::object::yaml;

#[derive(Clone)]
pub struct Document<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub value: &'a Value,
    file: &'a File,
    lines_before: usize,
    yaml: &'a yaml::Document<'a>,
    /// The path of `value` in the YAML document: empty, or that of a list's item.
    root: String,
    ignored: &'a RefCell<Vec<String>>,
}

impl<'a> Document<'a> {
    pub fn place(&self, field: &str) -> SourceLocation {
        let field = self.path_to(field);
        SourceLocation { file: self.file.name(), line: Some(self.lines_before + self.yaml.line_of(&field)), field }
    }

    /// Says that a field does not count, so that a duplicate key in it is no error.
    pub fn ignore(&self, field: &str) {
        self.ignored.borrow_mut().push(self.path_to(field));
    }

    pub fn locate<T>(&self, field: &Field, value: T) -> Located<T> {
        Located { value, place: self.place(field.path()) }
    }

    pub fn diagnose(&self, fault: Fault) -> Diagnostic {
        self.place(&fault.field).says(fault.message).suggesting(fault.suggestion)
    }

    /// The absolute form of a path that is relative to the document's file.
    pub fn resolve(&self, path: &str) -> Result<PathBuf, String> {
        std::path::absolute(self.file.directory().join(path)).map_err(|error| format!("cannot be resolved: {error}"))
    }

    fn path_to(&self, field: &str) -> String {
        let dot = if self.root.is_empty() || field.is_empty() { "" } else { "." };
        format!("{}{dot}{field}", self.root)
    }

    /// Hands on this document, or each of its items. Until then, its type is the one that its list implies, if any.
    fn unpack(mut self, report: &mut Report, handle: &mut impl FnMut(&Document, &mut Report)) {
        if !self.value.is_object() {
            return report.error(self.place("").says("a document must be a mapping with an apiVersion and a kind"));
        }
        let ((), findings) = config_reader::read(self.value, |root| {
            for (name, slot) in [("apiVersion", &mut self.api_version), ("kind", &mut self.kind)] {
                let field = root.get(name);
                if field.text().is_some() {
                    *slot = self.value[name].as_str().unwrap_or_default();
                } else if slot.is_empty() {
                    field.required();
                }
            }
        });
        if !findings.faults.is_empty() {
            return findings.faults.into_iter().for_each(|fault| report.error(self.diagnose(fault)));
        }
        match (self.kind.strip_suffix("List"), self.value.get("items")) {
            (Some(kind), Some(Value::Array(items))) => {
                let api_version = if kind.is_empty() { "" } else { self.api_version };
                for (index, value) in items.iter().enumerate() {
                    let root = self.path_to(&format!("items[{index}]"));
                    Self { api_version, kind, value, root, ..self }.unpack(report, handle);
                }
            }
            (Some(""), Some(Value::Null)) => {}
            (Some(""), _) => report.error(self.place("items").says("a List must have a list of items")),
            _ => handle(&self, report),
        }
    }
}

pub fn for_each(file: &File, report: &mut Report, mut handle: impl FnMut(&Document, &mut Report)) {
    for piece in split::of(file) {
        Parsed::new(&piece).hand_over(report, &mut handle);
    }
}

/// As `for_each`, but it parses only the parts of the file that have this word, and reports nothing.
pub fn for_each_near(word: &str, file: &File, mut handle: impl FnMut(&Document)) {
    for piece in split::of(file).filter(|piece| piece.text.as_ref().is_ok_and(|text| text.contains(word))) {
        Parsed::new(&piece).hand_over(&mut Report::default(), &mut |document, _| handle(document));
    }
}

/// As `for_each`, for many files and on all cores. `prepare` may run at any time; `handle` runs in order.
pub fn for_all<P>(
    files: &[File],
    report: &mut Report,
    prepare: impl Fn(&Document) -> P + Sync,
    handle: impl FnMut(&Document, P, &mut Report) + Send,
) {
    split::in_parallel(files, (report, handle), |piece, turn| {
        let parsed = Parsed::new(piece);
        let mut prepared = VecDeque::new();
        parsed.hand_over(&mut Report::default(), &mut |document, _| prepared.push_back(prepare(document)));
        turn.take(|(report, handle)| {
            parsed.hand_over(report, &mut |document, report| {
                prepared.pop_front().into_iter().for_each(|it| handle(document, it, report));
            });
        });
    });
}

struct Parsed<'a> {
    piece: &'a Piece<'a>,
    documents: Vec<Result<yaml::Document<'a>, yaml::Error>>,
}

impl<'a> Parsed<'a> {
    fn new(piece: &'a Piece<'a>) -> Self {
        Self { piece, documents: piece.text.iter().flat_map(|text| yaml::documents(text)).collect() }
    }

    fn hand_over(&self, report: &mut Report, handle: &mut impl FnMut(&Document, &mut Report)) {
        let Piece { file, lines_before, is_whole_file, ref text } = *self.piece;
        let place = |line, field| SourceLocation { file: file.name(), line: Some(lines_before + line), field };
        let text = match text {
            Ok(text) => text,
            Err(error) => {
                return report.error(SourceLocation::whole(file.name()).says(format!("cannot be read: {error}")));
            }
        };
        if is_whole_file && text.trim().is_empty() {
            report.warn(SourceLocation::whole(file.name()).says("is empty"));
        }
        for yaml in &self.documents {
            let yaml = match yaml {
                Ok(yaml) => yaml,
                Err(error) => {
                    let hint = error.hint(text, 0).map(str::to_owned);
                    return report.error(place(error.line, String::new()).says(&error.message).suggesting(hint));
                }
            };
            let (value, root, ignored) = (&yaml.value, String::new(), &RefCell::default());
            Document { api_version: "", kind: "", value, file, lines_before, yaml, root, ignored }
                .unpack(report, handle);
            for key in yaml.duplicates.iter().filter(|key| !ignored.borrow().iter().any(|it| is_within(&key.path, it)))
            {
                let hint = (key.path == "apiVersion").then(|| "is a `---` missing between two documents?".to_owned());
                let message = format!("duplicate key, also on line {}", lines_before + key.earlier_line);
                report.error(place(key.line, key.path.clone()).says(message).suggesting(hint));
            }
        }
    }
}

fn is_within(path: &str, field: &str) -> bool {
    field.is_empty() || path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
