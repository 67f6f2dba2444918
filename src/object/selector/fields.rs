//! Field selectors, in the grammar of `k8s.io/apimachinery/pkg/fields`.

use std::borrow::Cow;

use crate::object::Object;
use crate::object::json::scan;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Name,
    Namespace,
    /// Member names from the object's root.
    Path(Vec<String>),
    Derived(&'static Derived),
}

/// A field of a built-in kind that is not simply the text at the path of its name.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Derived {
    pub name: &'static str,
    /// Dotted. The first that has a value counts.
    pub paths: &'static [&'static str],
    /// What it reads as if none has.
    pub absent: &'static str,
}

impl Field {
    /// A missing field reads as the empty text, and a number or a boolean as it is written.
    pub fn of<'a>(&self, object: &'a Object) -> Cow<'a, str> {
        match self {
            Self::Name => object.name().into(),
            Self::Namespace => object.namespace().into(),
            Self::Path(path) => text_at(object, path),
            Self::Derived(field) => {
                let mut texts = field.paths.iter().map(|path| text_at(object, &path.split('.').collect::<Vec<_>>()));
                texts.find(|text| !text.is_empty()).unwrap_or(field.absent.into())
            }
        }
    }
}

fn text_at<'a>(object: &'a Object, path: &[impl AsRef<str>]) -> Cow<'a, str> {
    match scan::at(object.json(), path) {
        None | Some("null") => "".into(),
        Some(text) => scan::string(text).unwrap_or(text.into()),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub field: Field,
    pub equal: bool,
    pub value: String,
}

/// Takes what [`parse`] gives. Looks for each field once, and searches its terms, however many there are.
pub fn all_hold(mut terms: &[Term], object: &Object) -> bool {
    while let Some(Term { field, .. }) = terms.first() {
        let own;
        (own, terms) = terms.split_at(terms.partition_point(|term| term.field == *field));
        let ((unequal, equal), actual) = (own.split_at(own.partition_point(|term| !term.equal)), field.of(object));
        if equal.iter().any(|term| term.value != actual)
            || unequal.binary_search_by(|term| term.value.as_str().cmp(&actual)).is_ok()
        {
            return false;
        }
    }
    true
}

/// The terms come sorted and without repeats, those of the object's head first.
pub fn parse(text: &str, field: impl Fn(&str) -> Result<Field, String>) -> Result<Vec<Term>, String> {
    let mut escaped = false;
    let is_separator = |c| {
        let separates = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        separates
    };
    let mut terms = Vec::new();
    for term in text.split(is_separator).filter(|term| !term.is_empty()) {
        let (name, value) = term.split_once('=').ok_or_else(|| format!("{term:?} has none of =, == and !="))?;
        let (name, equal, value) = match name.strip_suffix('!') {
            Some(name) => (name, false, value),
            None => (name, true, value.strip_prefix('=').unwrap_or(value)),
        };
        if !(name.is_empty() && value.is_empty()) {
            terms.push(Term { field: field(name)?, equal, value: unescape(value)? });
        }
    }
    terms.sort();
    terms.dedup();
    Ok(terms)
}

fn unescape(value: &str) -> Result<String, String> {
    let mut chars = value.chars();
    let mut plain = String::new();
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => chars
                .next()
                .filter(|next| matches!(next, '\\' | ',' | '='))
                .ok_or_else(|| format!("in {value:?}, a backslash may only come before a backslash, ',' or '='"))?,
            '=' => return Err(format!("in {value:?}, '=' needs a backslash before it")),
            c => c,
        });
    }
    Ok(plain)
}
