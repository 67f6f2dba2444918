//! Short ways into an object whose fields have their right types.

use crate::object::json::{Map, Value};

/// Null if it is absent.
pub fn at<'a>(object: &'a Map, dotted: &str) -> &'a Value {
    let mut names = dotted.split('.');
    let first = names.next().and_then(|name| object.get(name)).unwrap_or(&Value::Null);
    names.fold(first, |value, name| &value[name])
}

pub fn text_at<'a>(object: &'a Map, dotted: &str) -> &'a str {
    at(object, dotted).as_str().unwrap_or_default()
}

/// Makes each object on the way that is absent.
pub fn object_at<'a>(object: &'a mut Map, dotted: &str) -> &'a mut Map {
    dotted.split('.').fold(object, |holder, name| {
        let member = holder.entry(name).or_insert(Value::Null);
        if !member.is_object() {
            *member = Map::new().into();
        }
        member.as_object_mut().expect("it has just been made one")
    })
}

pub fn items_mut<'a>(holder: &'a mut Map, name: &str) -> impl Iterator<Item = &'a mut Map> + use<'a> {
    holder.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Sets a member that is absent or null.
pub fn fill(holder: &mut Map, name: &str, value: impl Into<Value>) {
    if holder.get(name).is_none_or(Value::is_null) {
        holder.insert(name.to_owned(), value.into());
    }
}
