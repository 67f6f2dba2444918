//! A rule's `fieldPath`, such as `.limits['a.b']`.

use super::lexer;
use crate::schema::Schema;

/// The path as a cause shows it: `limits[a.b]`.
pub fn resolve(mut path: &str, mut schema: &Schema) -> Result<String, String> {
    let mut shown = String::new();
    while !path.is_empty() {
        let (name, rest) = step(path).ok_or_else(|| format!("expected .name or ['name'] at {path:?}"))?;
        if !schema.properties.contains_key(&name) {
            shown.extend(["[", &name, "]"]);
        } else {
            shown.extend([if shown.is_empty() { "" } else { "." }, &name]);
        }
        schema = schema.member(&name).ok_or_else(|| format!("the schema has no field {name:?}"))?;
        path = rest;
    }
    Ok(shown)
}

fn step(path: &str) -> Option<(String, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len()));
        return (!name.is_empty()).then(|| (name.to_owned(), rest));
    }
    let (mut name, mut rest) = (String::new(), path.strip_prefix("['")?);
    loop {
        let (plain, after) = rest.split_at(rest.find(['\'', '\\'])?);
        name.push_str(plain);
        let Some(escaped) = after.strip_prefix('\\') else { return Some((name, after.strip_prefix("']")?)) };
        let (character, after) = lexer::escape(escaped)?;
        name.push(character);
        rest = after;
    }
}
