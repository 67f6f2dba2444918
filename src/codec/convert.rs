//! Translates objects between versions and groups.

use super::Form;
use crate::object::json::{self, Map, Value, scan};
use crate::object::{Object, Status};

/// Brings each object to `form`, in place.
pub async fn present(objects: &mut [&mut Object], form: &Form) -> Result<(), Status> {
    for object in objects.iter_mut().filter(|object| object.api_version() != form.api_version()) {
        **object = relabelled(object, form);
    }
    Ok(())
}

pub async fn convert(mut tree: Map, form: &Form) -> Result<Map, Status> {
    if json::text(&tree, "apiVersion") != form.api_version() {
        tree.insert("apiVersion".into(), form.api_version().into());
        tree.insert("kind".into(), Value::from(form.resource().kind.as_str()));
    }
    Ok(tree)
}

/// The same text under another `apiVersion` and `kind`.
fn relabelled(object: &Object, form: &Form) -> Object {
    let mut content = object.content();
    for (name, text) in [("apiVersion", form.api_version()), ("kind", &form.resource().kind)] {
        if let Some(value) = scan::member(&content, 0, name).map(|member| member.value) {
            content.replace_range(value, &json::to_string(&text.into()));
        }
    }
    Object::new(&content, object.version())
}
