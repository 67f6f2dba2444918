//! Semantic versions.

use super::definition::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::types::semver::Semver;
use crate::schema::cel::value::Val;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["semver", "isSemver"]), (2, &["semver", "isSemver"])],
    methods: &[(1, &["major", "minor", "patch"])],
    run: Some(run),
};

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
