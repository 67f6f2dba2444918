//! Named formats, such as `format.dns1123Label()`.

use super::definition::Library;
use crate::object::name::{self, Fault};
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::types::named_format::NamedFormat;
use crate::schema::cel::value::Val;
use crate::schema::formats;

pub const LIBRARY: Library =
    Library { functions: &[(1, &["format.named"]), (0, &NAMES)], methods: &[(2, &["validate"])], run: Some(run) };

const fn named(name: &'static str, check: fn(&str) -> Result<(), Fault>) -> NamedFormat {
    NamedFormat { name, check }
}

const FORMATS: &[NamedFormat] = &[
    named("format.dns1123Label", name::check_dns_label),
    named("format.dns1123Subdomain", name::check_dns_subdomain),
    named("format.dns1035Label", check_dns_1035_label),
    named("format.dns1123LabelPrefix", |text| name::check_dns_label(&completed(text))),
    named("format.dns1123SubdomainPrefix", |text| name::check_dns_subdomain(&completed(text))),
    named("format.dns1035LabelPrefix", |text| check_dns_1035_label(&completed(text))),
    named("format.qualifiedName", name::check_qualified_name),
    named("format.labelValue", name::check_label_value),
    named("format.uri", |text| check("uri", text, "invalid URI")),
    named("format.uuid", |text| check("uuid", text, "does not match the UUID format")),
    named("format.byte", |text| check("byte", text, "invalid base64")),
    named("format.date", |text| check("date", text, "invalid date")),
    named("format.datetime", |text| check("datetime", text, "invalid datetime")),
];

const NAMES: [&str; FORMATS.len()] = {
    let (mut names, mut index) = ([""; FORMATS.len()], 0);
    while index < names.len() {
        names[index] = FORMATS[index].name;
        index += 1;
    }
    names
};

fn run<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Result<Val<'a>> {
    let find = |name: &str| FORMATS.iter().find(|format| format.name == name).map(Val::Format);
    match (name, arguments) {
        ("format.named", [Val::Str(name)]) => Ok(Val::optional(find(&format!("format.{}", &**name)))),
        ("validate", [Val::Format(format), Val::Str(text)]) => {
            Ok(Val::optional((format.check)(text).err().map(|fault| Val::list(vec![Val::text(fault)]))))
        }
        _ => find(name).ok_or(Error::NoOverload),
    }
}

pub(super) fn check(format: &str, text: &str, fault: Fault) -> Result<(), Fault> {
    if formats::check(format, text) == Some(true) { Ok(()) } else { Err(fault) }
}

fn check_dns_1035_label(text: &str) -> Result<(), Fault> {
    name::check_dns_label(text)?;
    if text.starts_with(|c: char| c.is_ascii_lowercase()) { Ok(()) } else { Err("must start with a letter") }
}

/// A prefix may end in a hyphen. Kubernetes checks it with that and the character before it replaced by a letter.
fn completed(prefix: &str) -> String {
    match prefix.strip_suffix('-') {
        Some(stem) if !stem.is_empty() => format!("{}a", &stem[..stem.floor_char_boundary(stem.len() - 1)]),
        _ => prefix.to_owned(),
    }
}
