//! Which keys encrypt a resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Setting, Target};
use crate::catalog::Providers;
use crate::object::GroupResource;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Encryption {
    pub targets: BTreeMap<Target, Setting<Arc<Providers>>>,
    /// For a resource that no target covers.
    pub others: Option<Setting<Arc<Providers>>>,
}

impl Encryption {
    /// The narrowest rule decides alone: a wider one lends it no keys.
    pub fn of(&self, name: &GroupResource) -> Setting<Arc<Providers>> {
        let rule = Target::all_covering(name).iter().find_map(|target| self.targets.get(target));
        rule.or(self.others.as_ref()).cloned().unwrap_or_else(|| Setting::new(Arc::default(), "built-in default"))
    }
}
