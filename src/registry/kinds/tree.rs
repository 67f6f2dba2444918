//! Short ways into an object whose fields have their right types.

use crate::object::json::{Map, Value};
pub use crate::object::json::{items_mut, object_at};

/// Null if it is absent.
pub fn at<'a>(object: &'a Map, dotted: &str) -> &'a Value {
    let mut names = dotted.split('.');
    let first = names.next().and_then(|name| object.get(name)).unwrap_or(&Value::Null);
    names.fold(first, |value, name| &value[name])
}

pub fn text_at<'a>(object: &'a Map, dotted: &str) -> &'a str {
    at(object, dotted).as_str().unwrap_or_default()
}

/// Sets a member that is absent or null.
pub fn fill(holder: &mut Map, name: &str, value: impl Into<Value>) {
    if holder.get(name).is_none_or(Value::is_null) {
        holder.insert(name.to_owned(), value.into());
    }
}
