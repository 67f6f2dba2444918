//! Semantic versions.

use std::cmp::Ordering;

use super::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::Val;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["semver", "isSemver"]), (2, &["semver", "isSemver"])],
    methods: &[(1, &["major", "minor", "patch"])],
    run: Some(run),
};

/// Build metadata plays no part in comparisons, and is not kept.
pub struct Semver {
    numbers: [u64; 3],
    prerelease: String,
}

fn run<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Result<Val<'a>> {
    let (text, version) = match (name, arguments) {
        ("major", [Val::Semver(version)]) => return Ok(Val::Int(version.numbers[0] as i64)),
        ("minor", [Val::Semver(version)]) => return Ok(Val::Int(version.numbers[1] as i64)),
        ("patch", [Val::Semver(version)]) => return Ok(Val::Int(version.numbers[2] as i64)),
        ("semver" | "isSemver", [Val::Str(text)] | [Val::Str(text), Val::Bool(false)]) => (text, Semver::parse(text)),
        (_, [Val::Str(text), Val::Bool(true)]) => (text, Semver::parse(&normalise(text))),
        _ => return Err(Error::NoOverload),
    };
    if name == "isSemver" {
        return Ok(Val::Bool(version.is_some()));
    }
    Ok(Val::Semver(version.ok_or_else(|| Error::about("invalid semantic version", text))?.into()))
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch number.
fn normalise(text: &str) -> String {
    let mut parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
    let unpadded = [(); 3].map(|()| {
        let mut part = parts.next().unwrap_or("0");
        while let [b'0', b'0'..=b'9', ..] = part.as_bytes() {
            part = &part[1..];
        }
        part
    });
    unpadded.join(".")
}

fn is_numeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| is_numeric(text) && (text == "0" || !text.starts_with('0')))
}

impl Semver {
    fn parse(text: &str) -> Option<Self> {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
        let is_label = |word: &str| is_word(word) && (!is_numeric(word) || number(word).is_some());
        let (text, build) = text.split_once('+').map_or((text, None), |(text, build)| (text, Some(build)));
        let (text, labels) = text.split_once('-').map_or((text, None), |(text, labels)| (text, Some(labels)));
        let mut parts = text.splitn(3, '.').map(number);
        let numbers = [parts.next()??, parts.next()??, parts.next()??];
        let is_valid = build.is_none_or(|build| build.split('.').all(is_word))
            && labels.is_none_or(|labels| labels.split('.').all(is_label));
        is_valid.then(|| Self { numbers, prerelease: labels.unwrap_or_default().to_owned() })
    }

    pub fn bytes(&self) -> usize {
        self.prerelease.len()
    }

    pub fn precedence(&self, other: &Self) -> Ordering {
        let release = |version: &Self| (version.numbers, version.prerelease.is_empty());
        release(self).cmp(&release(other)).then_with(|| self.labels().cmp(other.labels()))
    }

    /// `Ok` sorts before `Err`, as numbers do before words.
    fn labels(&self) -> impl Iterator<Item = Result<u64, &str>> {
        self.prerelease.split('.').map(|label| number(label).ok_or(label))
    }
}
