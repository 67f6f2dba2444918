//! What creation and deletion mean for a resource. A lifecycle decides and does no I/O, so it is safe to run again.

use jiff::Timestamp;

use crate::object::Status;
use crate::object::json::{Map, Value};
use crate::object::meta::{self, FOREGROUND, ORPHAN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

pub enum Deletion {
    Remove,
    /// Keep it, in this state.
    Hold(Map),
}

pub trait Lifecycle: Send + Sync {
    fn on_delete(&self, stored: Map, propagation: Option<Propagation>, now: Timestamp) -> Result<Deletion, Status>;

    /// Whether this update ends the object's life.
    fn is_released(&self, updated: &Map) -> bool;
}

/// A custom resource as kube-apiserver serves it.
pub struct Standard;

impl Lifecycle for Standard {
    fn on_delete(&self, mut stored: Map, propagation: Option<Propagation>, now: Timestamp) -> Result<Deletion, Status> {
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
        Ok(Deletion::Hold(stored))
    }

    fn is_released(&self, updated: &Map) -> bool {
        meta::is_terminating(updated) && meta::finalizers(meta::of(updated)).next().is_none()
    }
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
