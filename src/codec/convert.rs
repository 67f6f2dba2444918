//! Translates objects between versions and groups. What the target's schema does not know is pruned.

use super::{Codec, Form};
use crate::object::json::{self, Map, Value, scan};
use crate::object::{Object, Status};

impl Codec {
    /// Brings stored objects to the form that a caller asked for, in place.
    pub async fn present(&self, objects: &mut [&mut Object], form: &Form) -> Result<(), Status> {
        if self.is_verbatim() {
            return Ok(());
        }
        for object in objects.iter_mut().filter(|object| object.api_version() != form.api_version()) {
            **object = match self.form_of(object.api_version()) {
                Some(from) if from.relabels_to(form) => relabelled(object, form),
                _ => Object::from_tree(self.convert(object.tree()?, form).await?, object.version()),
            };
        }
        Ok(())
    }

    pub async fn convert(&self, mut tree: Map, form: &Form) -> Result<Map, Status> {
        if json::text(&tree, "apiVersion") == form.api_version() {
            return Ok(tree);
        }
        let resource = form.resource();
        if resource.webhook.is_some() {
            let name = &resource.name;
            return Err(Status::internal(format_args!("{name} converts by webhook, which is not supported")));
        }
        tree.insert("apiVersion".into(), form.api_version().into());
        tree.insert("kind".into(), Value::from(resource.kind.as_str()));
        if let Some(schema) = form.schema() {
            schema.prune(&mut tree);
        }
        Ok(tree)
    }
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
