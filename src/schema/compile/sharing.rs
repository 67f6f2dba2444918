//! Keeps equal nodes once, in whichever schemas they are. CRDs repeat their leaves, their conditions and whole pod specs.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::ancestry::Ancestry;
use crate::object::json::Value;
use crate::schema::Schema;

const FIRST_SWEEP: usize = 1024;

static IN_USE: LazyLock<Mutex<InUse>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct InUse {
    nodes: HashMap<Identity, Weak<Schema>>,
    /// At this size, the nodes that are no longer in use are forgotten.
    next_sweep: usize,
}

/// A digest of all that decides what a node compiles to, and whether it has faults.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity([u8; 16]);

impl Identity {
    /// Children count by address: they are shared already, and a node that is in use keeps them where they are.
    pub(super) fn of(node: &Schema, source: &Value, ancestry: Ancestry) -> Option<Self> {
        let mut bytes = Vec::with_capacity(256);
        bytes.extend([ancestry.is_uncorrelated, ancestry.in_map, ancestry.in_resource_member].map(u8::from));
        for (keyword, value) in source.as_object()? {
            if !matches!(keyword.as_str(), "description" | "title" | "example" | "properties" | "items") {
                serde_json::to_writer(&mut bytes, &(keyword, value)).ok()?;
            }
        }
        let items = node.items.iter().map(|items| (None, &**items));
        for (name, child) in node.properties.iter().map(|(name, member)| (Some(name), member)).chain(items) {
            serde_json::to_writer(&mut bytes, &name).ok()?;
            bytes.extend(std::ptr::from_ref(child).addr().to_le_bytes());
        }
        digest(&SHA256, &bytes).as_ref().first_chunk().copied().map(Self)
    }

    pub fn find(self) -> Option<Arc<Schema>> {
        IN_USE.lock().nodes.get(&self)?.upgrade()
    }

    /// Only for a node without faults. Gives another thread's, if that came first.
    pub fn share(self, node: Arc<Schema>) -> Arc<Schema> {
        let mut in_use = IN_USE.lock();
        if let Some(earlier) = in_use.nodes.get(&self).and_then(Weak::upgrade) {
            return earlier;
        }
        if in_use.nodes.len() >= in_use.next_sweep {
            in_use.nodes.retain(|_, node| node.strong_count() > 0);
            in_use.next_sweep = FIRST_SWEEP.max(2 * in_use.nodes.len());
        }
        in_use.nodes.insert(self, Arc::downgrade(&node));
        node
    }
}
