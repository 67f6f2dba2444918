//! The names of resources, and the text rules that Kubernetes has for names.

use std::fmt;

pub const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// A resource, whatever its version. The core group is the empty one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupResource {
    pub group: String,
    pub plural: String,
}

impl GroupResource {
    pub fn new(group: &str, plural: &str) -> Self {
        Self { group: group.to_owned(), plural: plural.to_owned() }
    }

    pub fn is_crds(&self) -> bool {
        CRDS.split_once('.') == Some((&self.plural, &self.group))
    }

    /// Splits `<plural>.<group>`. Whether that exists is the catalog's to say.
    pub fn parse(text: &str) -> Self {
        let (plural, group) = text.split_once('.').unwrap_or((text, ""));
        Self::new(group, plural)
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

pub fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}

/// The group and the version of an `apiVersion`.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// What a text must be and is not, worded to follow the text itself.
pub type Fault = &'static str;

fn require(holds: bool, fault: Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault) }
}

fn is_word(text: &str, edge: impl Fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(|&b| edge(b))
        && bytes.last().is_some_and(|&b| edge(b))
        && bytes.iter().all(|&b| edge(b) || inner.contains(&b))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

pub fn check_dns_label(text: &str) -> Result<(), Fault> {
    require(text.len() <= 63, "must be no more than 63 characters")?;
    require(is_dns_word(text), "must be lower-case letters, digits and '-', and start and end with a letter or digit")
}

pub fn check_dns_subdomain(text: &str) -> Result<(), Fault> {
    require(text.len() <= 253, "must be no more than 253 characters")?;
    require(
        text.split('.').all(is_dns_word),
        "must be lower-case letters, digits, '-' and '.', and each part must start and end with a letter or digit",
    )
}

/// A label's key, or a finalizer: `[<subdomain>/]<name>`.
pub fn check_qualified_name(text: &str) -> Result<(), Fault> {
    let name = match text.split_once('/') {
        Some((prefix, name)) => {
            require(check_dns_subdomain(prefix).is_ok(), "the part before '/' must be a lower-case DNS name")?;
            name
        }
        None => text,
    };
    require(!name.is_empty(), "the name part must not be empty")?;
    check_label_value(name)
}

pub fn check_label_value(text: &str) -> Result<(), Fault> {
    require(text.len() <= 63, "must be no more than 63 characters")?;
    require(
        text.is_empty() || is_word(text, |b| b.is_ascii_alphanumeric(), b"-_."),
        "must be letters, digits, '-', '_' and '.', and start and end with a letter or digit",
    )
}

/// What any name must be, since it becomes one part of a key.
pub fn check_path_segment(text: &str) -> Result<(), Fault> {
    require(!text.is_empty(), "must not be empty")?;
    require(text != "." && text != "..", "must not be '.' or '..'")?;
    require(!text.contains(['/', '%']), "must not contain '/' or '%'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_rules_of_kubernetes() {
        type Check = fn(&str) -> Result<(), Fault>;
        let long = "x".repeat(64);
        let rules: [(Check, &[&str], &[&str]); 5] = [
            (check_dns_label, &["a", "0-a"], &["", "a.b", "-a", "A", &long]),
            (check_dns_subdomain, &["a.b-c", &long], &["", "a..b", "a.", "a_b", "é"]),
            (check_qualified_name, &["A_b", "ex.com/a"], &["", "/a", "a/", "a/b/c", "Ex.com/a", &long]),
            (check_label_value, &["", "A.b"], &["-1", "a b", &long]),
            (check_path_segment, &["demo:reader", "..a"], &["", ".", "..", "a/b", "a%2Fb"]),
        ];
        for (check, good, bad) in rules {
            for text in good {
                assert_eq!(check(text), Ok(()), "{text:?}");
            }
            for text in bad {
                assert!(check(text).is_err(), "{text:?}");
            }
        }
    }
}
