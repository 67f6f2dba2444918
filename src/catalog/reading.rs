//! What a CRD's version offers to readers: printer columns, selectable fields, and a warning if it is deprecated.

use super::config_reader::{self, Field};
use super::resource::Column;
use super::{Version, priority};
use crate::schema::jsonpath::JsonPath;
use crate::schema::{Schema, Type};

const COLUMN_TYPES: [&str; 5] = ["integer", "number", "string", "boolean", "date"];
const COLUMN_FORMATS: [&str; 8] = ["int32", "int64", "float", "double", "byte", "date", "date-time", "password"];
const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_BYTES: usize = 256;

pub fn columns(list: &Field) -> Vec<Column> {
    list.items().iter().filter_map(column).collect()
}

fn column(item: &Field) -> Option<Column> {
    item.expect_mapping();
    let name = item.get("name").required().text();
    let kind = one_of(item.get("type").required(), &COLUMN_TYPES);
    let format = one_of(&item.get("format"), &COLUMN_FORMATS).unwrap_or_default();
    let description = item.get("description").text().unwrap_or_default().to_owned();
    let priority = item.get("priority").integer(i32::MIN..=i32::MAX).unwrap_or_default();
    let json_path = item.get("jsonPath").required().parsed(|path| {
        if path.starts_with('.') { Ok(path.to_owned()) } else { Err(format!("{path:?} must start with a dot")) }
    });
    // kube-apiserver checks no more than the dot, and serves the resource.
    if let Some((path, why)) = json_path.as_ref().and_then(|path| Some((path, JsonPath::parse(path).err()?))) {
        item.get("jsonPath").warn(format!("{path:?} is not a JSONPath, so its column stays empty: {why}"));
    }
    Some(Column { name: name?.to_owned(), kind: kind?, format, description, priority, json_path: json_path? })
}

fn one_of(field: &Field, choices: &[&str]) -> Option<String> {
    let given = field.text()?;
    if !choices.contains(&given) {
        field.fault_with(format!("{given:?} is not supported"), config_reader::suggest(given, choices));
    }
    Some(given.to_owned())
}

pub fn selectable_fields(list: &Field, schema: Option<&Schema>) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for item in list.items() {
        item.expect_mapping();
        let field = item.get("jsonPath");
        match field.required().parsed(|path| selectable_path(path, schema)) {
            Some(path) if paths.contains(&path) => field.fault("is listed twice"),
            path => paths.extend(path),
        }
    }
    if paths.len() > MAX_SELECTABLE_FIELDS {
        list.fault(format!("may have at most {MAX_SELECTABLE_FIELDS} entries"));
    }
    paths
}

fn selectable_path(path: &str, schema: Option<&Schema>) -> Result<Vec<String>, String> {
    let dotted = path.strip_prefix('.').filter(|rest| !rest.contains(['[', ']']));
    let dotted = dotted.ok_or_else(|| format!("{path:?} must be member names, each after a dot"))?;
    let names: Vec<String> = dotted.split('.').map(str::to_owned).collect();
    if names[0] == "metadata" {
        return Err("must not point into metadata".to_owned());
    }
    let target = schema.and_then(|root| names.iter().try_fold(root, |node, name| node.member(name)));
    match target.ok_or_else(|| format!("{path:?} is not in the version's schema"))?.kind {
        Some(Type::String | Type::Boolean | Type::Integer) => Ok(names),
        _ => Err(format!("{path:?} must be a string, a boolean or an integer")),
    }
}

/// The warning of a deprecated version. It is empty if the CRD gives none, until `word_deprecations` has run.
pub fn deprecation(version: &Field) -> Option<String> {
    let (is_deprecated, field) = (version.get("deprecated").flag(), version.get("deprecationWarning"));
    let warning = field.text().unwrap_or_default();
    if !is_deprecated && field.is_given() {
        field.fault("is allowed only with `deprecated: true`");
    } else if warning.len() > MAX_WARNING_BYTES || warning.contains(char::is_control) {
        field.fault(format!("must be at most {MAX_WARNING_BYTES} bytes of printable text"));
    }
    is_deprecated.then(|| warning.to_owned())
}

/// Gives the default warning to the deprecated versions without their own. `versions` are in order of priority.
pub fn word_deprecations(versions: &mut [Version], kind: &str) {
    let best = versions.iter().find(|version| version.served && version.deprecation.is_none());
    let best = best.map(|version| (version.name.clone(), version.api_version.clone()));
    for version in versions.iter_mut().filter(|version| version.deprecation.as_deref() == Some("")) {
        let successor = best.as_ref().filter(|(name, _)| priority::compare(name, &version.name).is_lt());
        let advice = successor.map(|(_, api_version)| format!("; use {api_version} {kind}")).unwrap_or_default();
        version.deprecation = Some(format!("{} {kind} is deprecated{advice}", version.api_version));
    }
}
