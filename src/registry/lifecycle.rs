//! What creation and deletion mean for a resource. A lifecycle decides and does no I/O, so it is safe to run again.

use jiff::Timestamp;

use crate::object::json::{Map, Value};
use crate::object::meta::{self, FOREGROUND, ORPHAN};
use crate::object::{Object, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

pub enum Deletion {
    Remove,
    /// Keep it, in this state.
    Rewrite(Map),
    /// It is terminating already, and waits for these finalizers.
    Blocked(Vec<String>),
}

pub trait Lifecycle: Send + Sync {
    fn on_create(&self, _object: &mut Map) {}

    fn on_delete(&self, stored: &Object, propagation: Option<Propagation>, now: Timestamp) -> Result<Deletion, Status>;

    /// Whether a delete is meant only for the object that it first reads.
    fn pins_delete(&self) -> bool {
        false
    }

    /// Whether this update ends the object's life.
    fn is_released(&self, updated: &Map) -> bool {
        let metadata = meta::of(updated);
        // A Pod that kube-apiserver has given time to stop stays until its kubelet deletes it.
        let has_grace = metadata.get("deletionGracePeriodSeconds").is_some_and(|seconds| *seconds != 0);
        meta::is_terminating(updated) && !has_grace && meta::finalizers(metadata).next().is_none()
    }
}

/// A custom resource as kube-apiserver serves it.
pub struct Standard;

impl Lifecycle for Standard {
    fn on_delete(&self, stored: &Object, propagation: Option<Propagation>, now: Timestamp) -> Result<Deletion, Status> {
        let mut stored = stored.tree()?;
        let metadata = meta::of_mut(&mut stored);
        settle_finalizers(metadata, propagation);
        if meta::finalizers(metadata).next().is_none() {
            return Ok(Deletion::Remove);
        }
        if !metadata.contains_key("deletionTimestamp") {
            metadata.insert("deletionTimestamp".into(), meta::time::format(now).into());
            meta::advance_generation(metadata);
        }
        metadata.insert("deletionGracePeriodSeconds".into(), 0.into());
        Ok(Deletion::Rewrite(stored))
    }
}

/// Standard, but the first delete never removes.
pub struct Terminating<'a> {
    /// What every new object is held by.
    pub finalizer: Option<&'a str>,
    /// Whether `spec.finalizers` holds it as well.
    pub is_namespace: bool,
}

impl Terminating<'_> {
    fn holders<'o>(&self, object: &'o Map) -> impl Iterator<Item = &'o str> + use<'o> {
        let spec = object.get("spec").and_then(Value::as_object).filter(|_| self.is_namespace);
        meta::finalizers(meta::of(object)).chain(spec.into_iter().flat_map(meta::finalizers))
    }
}

impl Lifecycle for Terminating<'_> {
    fn on_create(&self, object: &mut Map) {
        set_phase(object, "Active");
        if let Some(own) = self.finalizer {
            add_finalizer(meta::of_mut(object), own);
        }
        if self.is_namespace
            && let Value::Object(spec) = object.entry("spec").or_insert(Map::new().into())
        {
            add_finalizer(spec, "kubernetes");
        }
    }

    fn is_released(&self, updated: &Map) -> bool {
        meta::is_terminating(updated) && self.holders(updated).next().is_none()
    }

    fn on_delete(&self, stored: &Object, propagation: Option<Propagation>, now: Timestamp) -> Result<Deletion, Status> {
        let mut stored = stored.tree()?;
        if meta::is_terminating(&stored) {
            let waiting: Vec<String> = self.holders(&stored).map(str::to_owned).collect();
            return Ok(if waiting.is_empty() { Deletion::Remove } else { Deletion::Blocked(waiting) });
        }
        set_phase(&mut stored, "Terminating");
        let metadata = meta::of_mut(&mut stored);
        metadata.insert("deletionTimestamp".into(), meta::time::format(now).into());
        settle_finalizers(metadata, propagation);
        Ok(Deletion::Rewrite(stored))
    }

    fn pins_delete(&self) -> bool {
        true
    }
}

/// Finalizers are the frontend's business.
pub struct Passthrough;

impl Lifecycle for Passthrough {
    fn on_delete(&self, _: &Object, _: Option<Propagation>, _: Timestamp) -> Result<Deletion, Status> {
        Ok(Deletion::Remove)
    }
}

pub fn add_finalizer(holder: &mut Map, name: &str) {
    if meta::finalizers(holder).all(|held| held != name) {
        let finalizers = meta::finalizers(holder).chain([name]).collect();
        holder.insert("finalizers".into(), finalizers);
    }
}

fn set_phase(object: &mut Map, phase: &str) {
    match object.get_mut("status") {
        Some(Value::Object(status)) => status.insert("phase".into(), phase.into()),
        _ => object.insert("status".into(), serde_json::json!({"phase": phase})),
    };
}

/// Leaves the garbage collector's finalizer that `propagation` asks for, and not the other. The rest keep their order.
fn settle_finalizers(metadata: &mut Map, propagation: Option<Propagation>) {
    let wanted = match propagation {
        None => return,
        Some(Propagation::Background) => None,
        Some(Propagation::Foreground) => Some(FOREGROUND),
        Some(Propagation::Orphan) => Some(ORPHAN),
    };
    let stays = |finalizer: &&str| ![ORPHAN, FOREGROUND].contains(finalizer) || wanted == Some(finalizer);
    let mut finalizers: Vec<&str> = meta::finalizers(metadata).filter(stays).collect();
    finalizers.extend(wanted.filter(|wanted| !finalizers.contains(wanted)));
    match Value::from(finalizers) {
        Value::Array(none) if none.is_empty() => metadata.remove("finalizers"),
        some => metadata.insert("finalizers".into(), some),
    };
}
