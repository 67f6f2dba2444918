//! Changes JSON text and leaves the rest of it as it was written. The text must have been parsed once.

use std::borrow::Cow;

use super::{Map, Value, scan, write_value};

/// The text without the members called `name` of the object at `path`.
pub fn without<'a>(text: &'a str, path: &[&str], name: &str) -> Cow<'a, str> {
    let mut text = Cow::Borrowed(text);
    while let Some(gap) = extent(&text, path, name) {
        text.to_mut().replace_range(gap, "");
    }
    text
}

/// A member with one of the commas beside it.
fn extent(text: &str, path: &[&str], name: &str) -> Option<std::ops::Range<usize>> {
    let holder = path.iter().try_fold(0, |at, name| Some(scan::member(text, at, name)?.value.start))?;
    let (mut members, mut previous_end) = (scan::members(text, holder), None);
    loop {
        let member = members.next()?;
        if member.name == name {
            return Some(match (members.next(), previous_end) {
                (Some(next), _) => member.start..next.start,
                (None, previous_end) => previous_end.unwrap_or(member.start)..member.value.end,
            });
        }
        previous_end = Some(member.value.end);
    }
}

/// The text of `tree`. What `model` has too keeps its place and its spelling, and new members come last.
pub fn in_order_of(model: &str, tree: &Map) -> String {
    let mut text = String::with_capacity(model.len());
    write_members(&mut text, model, tree);
    text
}

fn write_members(out: &mut String, model: &str, tree: &Map) {
    // Where the model has a name twice, the last counts, as it does for the parser.
    let places: std::collections::HashMap<_, _> = scan::members(model, 0).map(|it| (it.name, it.value)).collect();
    let mut members: Vec<_> = tree.iter().map(|(name, value)| (places.get(name.as_str()), name, value)).collect();
    members.sort_by_key(|(place, ..)| place.map_or(usize::MAX, |place| place.start));
    out.push('{');
    for (index, (place, name, value)) in members.into_iter().enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        write_value(out, &name.as_str().into());
        out.push(':');
        write_like(out, place.map_or("", |place| &model[place.clone()]), value);
    }
    out.push('}');
}

fn write_like(out: &mut String, model: &str, value: &Value) {
    match value {
        Value::Object(members) => write_members(out, model, members),
        Value::Array(items) => {
            let mut models = scan::items(model, 0);
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_like(out, models.next().map_or("", |place| &model[place]), item);
            }
            out.push(']');
        }
        _ if !model.starts_with(['{', '[']) && super::parse(model.as_bytes()).is_ok_and(|same| same == *value) => {
            out.push_str(model);
        }
        _ => write_value(out, value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_goes_with_one_comma_and_only_at_its_path() {
        for (text, expected) in [
            (r#"{"v":0,"m":{"v":1}}"#, r#"{"v":0,"m":{}}"#),
            (r#"{"m":{"v":1, "a":2}}"#, r#"{"m":{"a":2}}"#),
            (r#"{"m":{"a":{"v":3} , "v":[1] }}"#, r#"{"m":{"a":{"v":3} }}"#),
            (r#"{"m":{"v":1,"a":2,"v":3}}"#, r#"{"m":{"a":2}}"#),
            (r#"{"m":7}"#, r#"{"m":7}"#),
        ] {
            assert_eq!(without(text, &["m"], "v"), expected, "{text}");
        }
    }

    #[test]
    fn what_a_change_leaves_alone_keeps_its_order_and_its_digits() {
        let model = r#"{"z":1.50,"gone":1,"a":[{"y":"\u00e9","x":18446744073709551615}]}"#;
        let mut tree = super::super::parse(model.as_bytes()).unwrap().as_object().unwrap().clone();
        tree.remove("gone");
        tree.insert("b".into(), true.into());
        assert_eq!(in_order_of(model, &tree), r#"{"z":1.50,"a":[{"y":"\u00e9","x":18446744073709551615}],"b":true}"#);
    }
}
