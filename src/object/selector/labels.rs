//! Label selectors, in the grammar of `k8s.io/apimachinery/pkg/labels`.

use std::iter::Peekable;

use crate::object::Object;
use crate::object::name::{check_label_value, check_qualified_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    Exists,
    Absent,
    /// The values are sorted.
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Test {
    pub fn passes(&self, label: Option<&str>) -> bool {
        let among = |values: &[String]| label.is_some_and(|l| values.binary_search_by(|v| v.as_str().cmp(l)).is_ok());
        let number = || label.and_then(|label| label.parse::<i64>().ok());
        match self {
            Self::Exists => label.is_some(),
            Self::Absent => label.is_none(),
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::In(_) => 0,
            Self::Exists => 1,
            Self::Above(_) => 2,
            Self::Below(_) => 3,
            Self::Absent => 4,
            Self::NotIn(_) => 5,
        }
    }

    /// Takes in another test of the same rank. The values of `NotIn` are left to be sorted.
    fn absorb(&mut self, other: &mut Self) {
        match (self, other) {
            (Self::In(values), Self::In(others)) => values.retain(|value| others.binary_search(value).is_ok()),
            (Self::NotIn(values), Self::NotIn(others)) => values.append(others),
            (Self::Above(bound), Self::Above(other)) => *bound = (*bound).max(*other),
            (Self::Below(bound), Self::Below(other)) => *bound = (*bound).min(*other),
            _ => {}
        }
    }
}

/// Takes what [`parse`] gives. Its time goes by the object's labels, however long the selector is.
pub fn all_hold(requirements: &[Requirement], object: &Object) -> bool {
    let (needed, barred) = requirements.split_at(requirements.partition_point(|it| !it.test.passes(None)));
    let is_allowed = |(key, value): (&str, &str)| {
        let from_key = &barred[barred.partition_point(|it| it.key.as_str() < key)..];
        from_key.iter().take_while(|it| it.key == key).all(|it| it.test.passes(Some(value)))
    };
    needed.iter().all(|it| it.test.passes(object.label(&it.key)))
        && (barred.is_empty() || object.labels().all(is_allowed))
}

/// Leaves one test of each kind for a key. Those that need their label come first, and each part is sorted by key.
fn simplified(mut requirements: Vec<Requirement>) -> Vec<Requirement> {
    fn order(it: &Requirement) -> (bool, &str, u8) {
        (it.test.passes(None), &it.key, it.test.rank())
    }
    requirements.sort_by(|one, other| order(one).cmp(&order(other)));
    requirements.dedup_by(|later, earlier| {
        let is_alike = order(later) == order(earlier);
        if is_alike {
            earlier.test.absorb(&mut later.test);
        }
        is_alike
    });
    for requirement in &mut requirements {
        if let Test::NotIn(values) = &mut requirement.test {
            values.sort();
        }
    }
    requirements
}

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];
const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(SPACE);
        let length = match text.find(|c| SYMBOLS.contains(&c) || SPACE.contains(&c)) {
            Some(0) if text.starts_with("==") || text.starts_with("!=") => 2,
            Some(0) => 1,
            found => found.unwrap_or(text.len()),
        };
        let token;
        (token, text) = text.split_at(length);
        (!token.is_empty()).then_some(token)
    })
}

fn is_word(token: &&str) -> bool {
    !token.starts_with(SYMBOLS)
}

fn unexpected(found: Option<&str>, wanted: &str) -> String {
    found.map_or_else(
        || format!("it ends where {wanted} is expected"),
        |found| format!("found {found:?}, expected {wanted}"),
    )
}

pub fn parse(text: &str) -> Result<Vec<Requirement>, String> {
    let mut tokens = tokens(text).peekable();
    let mut requirements = Vec::new();
    if tokens.peek().is_none() {
        return Ok(requirements);
    }
    loop {
        requirements.push(requirement(&mut tokens)?);
        match tokens.next() {
            None => return Ok(simplified(requirements)),
            Some(",") => {}
            other => return Err(unexpected(other, "',' or the end")),
        }
    }
}

fn requirement<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Requirement, String> {
    let negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next_if(is_word).ok_or_else(|| unexpected(tokens.peek().copied(), "a label key"))?;
    check_qualified_name(key).map_err(|fault| format!("the key {key:?}: {fault}"))?;
    let number = |text: String| text.parse().map_err(|_| format!("{text:?} is not an integer"));
    let test = match tokens.next_if(|&token| !negated && token != ",") {
        None if negated => Test::Absent,
        None => Test::Exists,
        Some("=" | "==") => Test::In(vec![value(tokens)?]),
        Some("!=") => Test::NotIn(vec![value(tokens)?]),
        Some("in") => Test::In(set(tokens)?),
        Some("notin") => Test::NotIn(set(tokens)?),
        Some(">") => Test::Above(number(value(tokens)?)?),
        Some("<") => Test::Below(number(value(tokens)?)?),
        other => return Err(unexpected(other, "one of =, ==, !=, in, notin, > and <")),
    };
    Ok(Requirement { key: key.to_owned(), test })
}

fn value<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<String, String> {
    let value = tokens.next_if(is_word).unwrap_or_default();
    check_label_value(value).map_err(|fault| format!("the value {value:?}: {fault}"))?;
    Ok(value.to_owned())
}

fn set<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Vec<String>, String> {
    tokens.next_if_eq(&"(").ok_or_else(|| unexpected(tokens.peek().copied(), "'('"))?;
    let mut values = Vec::new();
    loop {
        values.push(value(tokens)?);
        match tokens.next() {
            Some(",") => {}
            Some(")") => break,
            other => return Err(unexpected(other, "',' or ')'")),
        }
    }
    values.sort();
    Ok(values)
}
