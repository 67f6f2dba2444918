//! The objects in the files that `-f` names, each with its place. One bad document does not hide the others.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use serde::de::IgnoredAny;

use super::names::Type;
use super::output::{self, Failures};
use super::selection::DEFAULT_NAMESPACE;
use super::{Error, json_text};
use crate::config::files::{File, is_configuration};
use crate::object::json::{self, Value, scan};
use crate::object::yaml;

pub struct Source {
    name: String,
    text: String,
}

pub fn read(paths: &[PathBuf], recursive: bool, failures: &mut Failures) -> Vec<Source> {
    let (mut files, mut sources) = (Vec::new(), Vec::new());
    let unreadable = |name: &str, why| Error::new(output::inline(&format!("cannot read {name}: {why}")));
    for path in paths {
        if path == Path::new("-") || !path.is_dir() {
            files.push(File::at(path));
        } else if let Err(why) = add_directory(path, recursive, &mut files) {
            failures.report(unreadable(&path.to_string_lossy(), why));
        }
    }
    for file in files {
        match file.text() {
            Ok(text) => sources.push(Source { name: file.name(), text }),
            Err(why) => failures.report(unreadable(&file.name(), why)),
        }
    }
    sources
}

fn add_directory(directory: &Path, recursive: bool, files: &mut Vec<File>) -> io::Result<()> {
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        if is_configuration(&entry.path()) {
            files.push(File::Path(entry.path()));
        } else if recursive && entry.file_type()?.is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            add_directory(&entry.path(), recursive, files)?;
        }
    }
    Ok(())
}

#[derive(Clone)]
pub struct ManifestLocation<'a> {
    file: &'a str,
    /// Those before the JSON object. A YAML document knows its own.
    lines_before: usize,
    /// The document, and the path in it of an item of a List.
    yaml: Option<(Rc<yaml::Document<'a>>, String)>,
}

impl ManifestLocation<'_> {
    /// `why` names the line of `field`, or of as much of it as exists.
    pub fn error(&self, field: &str, why: impl Display) -> Error {
        Error::new(format_args!("{}: {why}", self.of(field)))
    }

    pub fn of(&self, field: &str) -> String {
        self.at(self.yaml.as_ref().map_or(1, |(document, item)| document.line_of(&format!("{item}{field}"))))
    }

    fn at(&self, line: usize) -> String {
        format!("{}:{}", output::inline(self.file), self.lines_before + line)
    }

    fn warn_of_duplicate(&self, line: usize, path: &str) {
        let hint = if path == "kind" { "; is a `---` missing between two documents?" } else { "" };
        output::warn([format!(
            "{}: {} is given twice, and the last counts{hint}",
            self.at(line),
            output::inline(path)
        )]);
    }

    fn error_at(&self, line: usize, why: impl Display) -> Error {
        Error::new(format_args!("{}: {}", self.at(line), output::inline(&why.to_string())))
    }
}

pub struct Manifest<'a> {
    pub place: ManifestLocation<'a>,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    namespace: Option<String>,
    /// Compact JSON. From a JSON file, it has that file's order and digits.
    pub text: String,
}

impl Manifest<'_> {
    pub fn is_crd(&self) -> bool {
        self.kind == "CustomResourceDefinition" && self.api_version.starts_with("apiextensions.k8s.io/")
    }

    pub fn is_from_yaml(&self) -> bool {
        self.place.yaml.is_some()
    }

    pub fn namespace(&self, of: &Type, flag: Option<&str>) -> Result<String, Error> {
        match (self.namespace.as_deref(), flag) {
            (Some(own), Some(flag)) if of.namespaced && own != flag => Err(self
                .place
                .error("metadata.namespace", format_args!("the namespace is {own:?}, but -n says {flag:?}"))),
            (own, flag) => Ok(of.scoped(own.or(flag).unwrap_or(DEFAULT_NAMESPACE))),
        }
    }
}

/// Fails if there is no object at all.
pub fn parse<'a>(sources: &'a [Source], failures: &mut Failures) -> Result<Vec<Manifest<'a>>, Error> {
    let mut parser = Parser { manifests: Vec::new(), failures };
    for source in sources {
        for (lines_before, piece) in yaml::pieces(&source.text) {
            let place = ManifestLocation { file: &source.name, lines_before, yaml: None };
            if !parser.json(piece, &place) {
                parser.yaml(piece, &ManifestLocation { lines_before: 0, ..place }, lines_before);
            }
        }
    }
    if parser.manifests.is_empty() {
        parser.failures.verdict()?;
        return Err(Error::new("-f names no object; of a directory, the .yaml, .yml and .json files are read"));
    }
    Ok(parser.manifests)
}

fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

struct Parser<'a, 'f> {
    manifests: Vec<Manifest<'a>>,
    failures: &'f mut Failures,
}

impl<'a> Parser<'a, '_> {
    /// Reads JSON objects that follow one another. False if the text does not start with one.
    fn json(&mut self, text: &str, start: &ManifestLocation<'a>) -> bool {
        let (mut place, mut rest) = (start.clone(), text);
        if !text.trim_start().starts_with('{') {
            return false;
        }
        loop {
            let object = rest.trim_start();
            place.lines_before += count_lines(&rest[..rest.len() - object.len()]);
            let mut values = serde_json::Deserializer::from_str(object).into_iter::<IgnoredAny>();
            let object = match values.next() {
                None => return true,
                Some(Err(_)) if rest.len() == text.len() => return false,
                // Comments and an end marker may follow JSON in a YAML stream.
                Some(Err(_)) if yaml::documents(object).next().is_none() => return true,
                Some(Err(_)) => object,
                Some(Ok(_)) => &object[..values.byte_offset()],
            };
            match json::parse_noting_duplicates(object.as_bytes()) {
                Ok((value, duplicates)) => {
                    duplicates.iter().for_each(|path| place.warn_of_duplicate(1, path));
                    self.add(value, Some(object).filter(|_| duplicates.is_empty()), place.clone());
                }
                Err(error) => {
                    let why = error.to_string();
                    self.failures.report(place.error_at(error.line(), why.split(" at line ").next().unwrap_or(&why)));
                }
            }
            place.lines_before += count_lines(object);
            rest = &rest.trim_start()[object.len()..];
        }
    }

    fn yaml(&mut self, piece: &'a str, place: &ManifestLocation<'a>, lines_before: usize) {
        for document in yaml::documents_of(piece, lines_before) {
            match document {
                Err(error) => {
                    let hint = error.hint(piece, lines_before).map(|it| format!("; {it}")).unwrap_or_default();
                    self.failures.report(place.error_at(error.line, error.message + &hint));
                }
                Ok(mut document) => {
                    document.duplicates.iter().for_each(|key| place.warn_of_duplicate(key.line, &key.path));
                    let (value, yaml) = (document.value.take(), Some((Rc::new(document), String::new())));
                    self.add(value, None, ManifestLocation { yaml, ..place.clone() });
                }
            }
        }
    }

    fn add(&mut self, value: Value, text: Option<&str>, place: ManifestLocation<'a>) {
        let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
            && value["metadata"]["name"].is_null()
            && value.get("items").is_some_and(|items| items.is_array() || items.is_null());
        if is_list {
            return self.add_items(value, text, &place);
        }
        match manifest(&value, text, place) {
            Ok(manifest) => self.manifests.push(manifest),
            Err(error) => self.failures.report(error),
        }
    }

    fn add_items(&mut self, mut list: Value, text: Option<&str>, place: &ManifestLocation<'a>) {
        let Value::Array(items) = list["items"].take() else { return };
        let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default();
        let text = text.unwrap_or_default();
        let mut spans = scan::member(text, 0, "items").into_iter().flat_map(|it| scan::items(text, it.value.start));
        let (mut lines_before, mut counted) = (place.lines_before, 0);
        for (index, mut item) in items.into_iter().enumerate() {
            let mut own_text = spans.next().map(|span| {
                lines_before += count_lines(&text[counted..span.start]);
                counted = span.start;
                &text[span]
            });
            // The items of a PodList, say, may leave their type to it.
            if !kind.is_empty() && item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                (item["kind"], item["apiVersion"], own_text) = (kind.into(), list["apiVersion"].clone(), None);
            }
            let yaml = place.yaml.as_ref().map(|(document, path)| (document.clone(), format!("{path}items[{index}].")));
            self.add(item, own_text, ManifestLocation { file: place.file, lines_before, yaml });
        }
    }
}

fn manifest<'a>(value: &Value, text: Option<&str>, place: ManifestLocation<'a>) -> Result<Manifest<'a>, Error> {
    let Value::Object(members) = value else {
        let found = json::type_name(value);
        return Err(place.error("", format_args!("expected an object with apiVersion and kind, and found: {found}")));
    };
    let optional = |field: &str| match json::at(members, &field.split('.').collect::<Vec<_>>()) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        Some(other) => {
            Err(place.error(field, format_args!("{field} must be a string, not {}: quote it", json::type_name(other))))
        }
    };
    let required = |field: &str| optional(field)?.ok_or_else(|| place.error(field, format_args!("{field} is missing")));
    Ok(Manifest {
        api_version: required("apiVersion")?,
        kind: required("kind")?,
        name: required("metadata.name")?,
        namespace: optional("metadata.namespace")?,
        text: text.map_or_else(|| json::to_string(value), json_text::compact),
        place,
    })
}
