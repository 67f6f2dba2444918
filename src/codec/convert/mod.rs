//! Translates objects between versions and groups. What the target's schema does not know is pruned.

mod autoscaler;
mod crd_versions;
mod plan;

pub use autoscaler::STATUS_ANNOTATIONS as AUTOSCALER_STATUS_ANNOTATIONS;
pub use plan::Plans;

use std::collections::VecDeque;
use std::mem;

use super::encode::round_trip;
use super::{Codec, Form};
use crate::catalog::builtin::messages::{Element, Message, Shape, message_of};
use crate::object::json::{self, Map, Value, scan};
use crate::object::status::excerpt;
use crate::object::{Object, Status};
use crate::offload::{self, Work};
use plan::ConversionStep;

/// How much text is held as trees at once, and so goes to a webhook in one call.
const BATCH_BYTES: usize = 8 << 20;

/// An object on its way.
struct Converting {
    tree: Map,
    steps: VecDeque<ConversionStep>,
}

impl Codec {
    /// Brings stored objects to the form that a caller asked for, in place.
    pub async fn present(&self, objects: &mut [&mut Object], form: &Form) -> Result<(), Status> {
        if self.is_verbatim() {
            return Ok(());
        }
        let (mut waiting, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
        for object in objects.iter_mut().filter(|object| object.api_version() != form.api_version()) {
            offload::checkpoint(Work::Read(object.json().len())).await;
            let from = self.source(object.api_version(), form)?;
            let steps = self.plans.between(from.as_ref().unwrap_or(&self.storage), form);
            if steps.is_empty() && from.is_some_and(|from| from.fits(form)) {
                **object = relabelled(object, form);
                continue;
            }
            let waits_for_others = steps.iter().any(|step| matches!(step, ConversionStep::Call { .. }));
            bytes += object.json().len();
            batch.push(Converting { tree: object.tree()?, steps: steps.into() });
            waiting.push(&mut **object);
            if !waits_for_others && waiting.len() == 1 || bytes >= BATCH_BYTES {
                deliver(&mut batch, &mut waiting, form).await?;
                bytes = 0;
            }
        }
        deliver(&mut batch, &mut waiting, form).await
    }

    pub async fn convert(&self, tree: Map, form: &Form) -> Result<Map, Status> {
        if json::text(&tree, "apiVersion") == form.api_version() {
            return Ok(tree);
        }
        let tree = fitted(self.carry(tree, form, true).await?, form);
        Ok(normalised(&tree, form)?.unwrap_or(tree))
    }

    /// Converts without pruning, so that the way back gives the same object.
    pub async fn translate(&self, tree: Map, form: &Form) -> Result<Map, Status> {
        let mut tree = self.carry(tree, form, false).await?;
        label(&mut tree, form);
        Ok(tree)
    }

    /// Whether a field may have another path in one form than in the other.
    pub fn reshapes(&self, from: &Form, to: &Form) -> bool {
        !from.is(to) && !self.plans.between(from, to).is_empty()
    }

    async fn carry(&self, tree: Map, form: &Form, prunes: bool) -> Result<Map, Status> {
        let from = self.source(json::text(&tree, "apiVersion"), form)?;
        let steps = self.plans.between(from.as_ref().unwrap_or(&self.storage), form).into();
        let mut batch = [Converting { tree, steps }];
        travel(&mut batch, prunes).await?;
        let [converting] = batch;
        Ok(converting.tree)
    }

    /// A version that a CRD without a webhook does not have is taken to be shaped like the storage version.
    pub(super) fn converts_from(&self, api_version: &str) -> bool {
        let stored = self.storage.resource();
        self.form_of(api_version).is_some()
            || stored.webhook.is_none() && !stored.is_built_in() && !self.has_version(api_version)
    }

    /// `None` for a version that is taken to be shaped like the storage version.
    fn source(&self, api_version: &str, to: &Form) -> Result<Option<Form>, Status> {
        let (form, stored) = (self.form_of(api_version), self.storage.resource());
        if form.is_none() && !self.converts_from(api_version) {
            return Err(Status::internal(format_args!(
                "an object of {} is stored as {:?}, which cannot be converted to {}",
                stored.name,
                excerpt(api_version, 100),
                to.api_version(),
            )));
        }
        Ok(form)
    }
}

/// Puts each object, converted, in its place.
async fn deliver(batch: &mut Vec<Converting>, places: &mut Vec<&mut Object>, form: &Form) -> Result<(), Status> {
    travel(batch, true).await?;
    for (converting, place) in batch.drain(..).zip(places.drain(..)) {
        let tree = fitted(converting.tree, form);
        // A stored member that the table lacks must not hide the object. Writing it back is refused.
        let tree = normalised(&tree, form).ok().flatten().unwrap_or(tree);
        *place = Object::from_tree(tree, place.version()).without(place.unknown_field());
    }
    Ok(())
}

/// Leaves what `form` can hold. A kind that has protobuf is never pruned.
fn fitted(mut tree: Map, form: &Form) -> Map {
    label(&mut tree, form);
    match message_of(form.api_version(), &form.resource().kind).filter(|_| form.resource().has_protobuf()) {
        Some(id) => drop_empty_strangers(id.message(), &mut tree),
        None => prune(&mut tree, form),
    }
    tree
}

/// Go writes some fields even when they are empty, and another version may not have them.
fn drop_empty_strangers(message: &Message, members: &mut Map) {
    members.retain(|name, value| {
        match (message.member(name).map(|field| (field.shape, field.element)), value) {
            (None, value) => return !(value.is_null() || *value == ""),
            (Some((Shape::Plain | Shape::Optional, Element::Message(id))), Value::Object(members)) => {
                drop_empty_strangers(id.message(), members);
            }
            (Some((_, Element::Message(id))), Value::Array(items)) => {
                items
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|item| drop_empty_strangers(id.message(), item));
            }
            _ => {}
        }
        true
    });
}

/// A built-in kind as Go would hold it: with the empty fields that it always has, and without the others.
fn normalised(tree: &Map, form: &Form) -> Result<Option<Map>, Status> {
    form.resource().has_protobuf().then(|| round_trip(tree).map(|(_, normal)| normal)).transpose()
}

/// Takes every step. The objects that need the same of a webhook share a call.
async fn travel(batch: &mut [Converting], prunes: bool) -> Result<(), Status> {
    loop {
        batch.iter_mut().for_each(Converting::make_moves);
        let Some(ConversionStep::Call { webhook, to, .. }) = batch.iter().find_map(|it| it.steps.front()).cloned()
        else {
            return Ok(());
        };
        let (mut places, mut trees) = (Vec::new(), Vec::new());
        for Converting { tree, steps } in batch.iter_mut() {
            let is_due =
                |step: &mut ConversionStep| matches!(step, ConversionStep::Call { to: wanted, .. } if wanted.is(&to));
            if let Some(ConversionStep::Call { from, .. }) = steps.pop_front_if(is_due) {
                // A cohabitant's object reaches the webhook as one of the webhook's own resource.
                if json::text(tree, "apiVersion") != from.api_version() {
                    label(tree, &from);
                    if prunes {
                        prune(tree, &from);
                    }
                }
                trees.push(mem::take(tree));
                places.push(tree);
            }
        }
        let converted = webhook.convert(trees, to.api_version()).await?;
        places.into_iter().zip(converted).for_each(|(place, tree)| *place = tree);
    }
}

impl Converting {
    /// Goes as far as the next webhook.
    fn make_moves(&mut self) {
        loop {
            match self.steps.front() {
                Some(ConversionStep::Forward(conversion)) => conversion.forward(&mut self.tree),
                Some(ConversionStep::Backward(conversion)) => conversion.backward(&mut self.tree),
                Some(ConversionStep::Reshape(reshape)) => reshape(&mut self.tree),
                Some(ConversionStep::Call { .. }) | None => return,
            }
            self.steps.pop_front();
        }
    }
}

fn label(tree: &mut Map, form: &Form) {
    tree.insert("apiVersion".into(), form.api_version().into());
    tree.insert("kind".into(), form.resource().kind.as_str().into());
}

fn prune(tree: &mut Map, form: &Form) {
    if let Some(schema) = form.schema() {
        schema.prune(tree);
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
