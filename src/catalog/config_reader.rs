//! Reads a declaration field by field. A fault is noted with its path and reading goes on, so that all are found.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::object::json::Value;
use crate::object::name;

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    /// Such as `spec.versions[0].name`.
    pub field: String,
    pub message: String,
    pub suggestion: Option<String>,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    /// Kept apart, because whether they are errors depends on whose format it is.
    pub unknown_fields: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

/// Runs `read` on the root of a document.
pub fn read<T>(root: &Value, read: impl FnOnce(&Field) -> T) -> (T, Findings) {
    let findings = RefCell::default();
    let result = read(&Field { value: root, path: String::new(), findings: Some(&findings) });
    (result, findings.into_inner())
}

/// The choice that `given` is a slip of, if any.
pub fn near_miss<'c>(given: &str, choices: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let given = given.to_lowercase();
    let distances = choices.into_iter().map(|choice| (strsim::osa_distance(&given, &choice.to_lowercase()), choice));
    distances.filter(|(distance, choice)| *distance <= 2 && 2 * distance < choice.len()).min().map(|(_, choice)| choice)
}

/// What to say to someone who gave none of `choices`.
pub fn suggest(given: &str, choices: &[&str]) -> String {
    match near_miss(given, choices.iter().copied()) {
        Some(choice) => format!("did you mean {choice:?}?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

/// A place in a document. One that is absent reads as null.
pub struct Field<'a> {
    value: &'a Value,
    path: String,
    /// `None` below a value of the wrong type, whose own fault says it all.
    findings: Option<&'a RefCell<Findings>>,
}

impl<'a> Field<'a> {
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    /// Null and the empty text count as left out.
    pub fn is_given(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }

    pub fn get(&self, name: &str) -> Self {
        Self {
            value: &self.value[name],
            path: if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) },
            findings: self.findings.filter(|_| self.value.is_object() || !self.is_given()),
        }
    }

    /// Checks that this is a mapping, if given.
    pub fn expect_mapping(&self) {
        self.typed(self.value.as_object(), "a mapping");
    }

    /// Checks that this is a mapping, if given, and notes each member that is not `known`.
    pub fn expect_members(&self, known: &[&str]) {
        let members = self.typed(self.value.as_object(), "a mapping");
        for name in members.into_iter().flat_map(|members| members.keys()) {
            match name.split_once(':') {
                _ if known.contains(&name.as_str()) => {}
                // The rest is a value, and may be a secret.
                Some((name, _)) => {
                    self.get(&format!("{name}:…")).note_unknown(Some("put a space after the colon".into()))
                }
                None => self.get(name).note_unknown(Some(suggest(name, known))),
            }
        }
    }

    pub fn note_unknown(&self, suggestion: Option<String>) {
        if let Some(findings) = self.findings {
            let fault = Fault { field: self.path.clone(), message: "unknown field".to_owned(), suggestion };
            findings.borrow_mut().unknown_fields.push(fault);
        }
    }

    /// A place further down, for what another reader has found there. The empty path is this place.
    pub fn below(&self, path: &str) -> Self {
        let dot = if path.is_empty() { "" } else { "." };
        Self { value: &Value::Null, path: format!("{}{dot}{path}", self.path), findings: self.findings }
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.typed(self.value.as_array(), "a list").into_iter().flatten().enumerate();
        items.map(|(at, value)| Self { value, path: format!("{}[{at}]", self.path), findings: self.findings }).collect()
    }

    /// The items of a list that must have some.
    pub fn required_items(&self) -> Vec<Self> {
        if !self.is_given() || self.value.as_array().is_some_and(Vec::is_empty) {
            self.fault("needs at least one entry");
        }
        self.items()
    }

    pub fn flag(&self) -> bool {
        self.typed(self.value.as_bool(), "true or false").unwrap_or_default()
    }

    pub fn integer<T: TryFrom<i64> + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        let given = self.typed(self.value.as_i64(), "a whole number")?;
        let number = T::try_from(given).ok().filter(|number| range.contains(number));
        if number.is_none() {
            self.fault(format!("must be from {} to {}", range.start(), range.end()));
        }
        number
    }

    pub fn text(&self) -> Option<&'a str> {
        self.typed(self.value.as_str(), "text").filter(|text| !text.is_empty())
    }

    /// The text, if it is given and `parse` takes it.
    pub fn parsed<T>(&self, parse: impl FnOnce(&'a str) -> Result<T, String>) -> Option<T> {
        parse(self.text()?).map_err(|message| self.fault(message)).ok()
    }

    /// The text, if it is given and passes `check`.
    pub fn name(&self, check: impl FnOnce(&str) -> Result<(), name::Fault>) -> Option<&'a str> {
        self.parsed(|text| check(text).map(|()| text).map_err(|fault| format!("{text:?} {fault}")))
    }

    pub fn required(&self) -> &Self {
        if !self.is_given() {
            self.fault("is required");
        }
        self
    }

    pub fn warn(&self, message: String) {
        let warning = Fault { field: self.path.clone(), message, suggestion: None };
        self.findings.inspect(|findings| findings.borrow_mut().warnings.push(warning));
    }

    pub fn fault(&self, message: impl Into<String>) {
        self.note(message.into(), None);
    }

    pub fn fault_with(&self, message: impl Into<String>, suggestion: impl Into<String>) {
        self.note(message.into(), Some(suggestion.into()));
    }

    fn note(&self, message: String, suggestion: Option<String>) {
        if let Some(findings) = self.findings {
            findings.borrow_mut().faults.push(Fault { field: self.path.clone(), message, suggestion });
        }
    }

    fn typed<T>(&self, found: Option<T>, expected: &str) -> Option<T> {
        if found.is_none() && self.is_given() {
            let actual = match self.value {
                Value::Bool(_) => "a boolean",
                Value::Number(_) => "a number",
                Value::Array(_) => "a list",
                Value::Object(_) => "a mapping",
                Value::Null | Value::String(_) => "text",
            };
            let wants_quotes = expected == "text" && (self.value.is_boolean() || self.value.is_number());
            self.note(format!("must be {expected}, not {actual}"), wants_quotes.then(|| "put it in quotes".to_owned()));
        }
        found
    }
}
