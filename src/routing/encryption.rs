//! Which keys encrypt a resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Setting, Target};
use crate::catalog::{KmsSettings, Provider, Providers};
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

    /// Each once.
    pub fn kms_providers(&self) -> Vec<KmsSettings> {
        let providers = self.targets.values().chain(&self.others).flat_map(|rule| rule.value.iter());
        let by_name =
            providers.filter_map(|it| if let Provider::Kms(kms) = it { Some((&kms.name, kms)) } else { None });
        BTreeMap::from_iter(by_name).into_values().cloned().collect()
    }

    /// Cohabitants share their objects, so one that no rule speaks of takes the keys of another.
    pub fn shared(&self, name: &GroupResource, cohabitants: &[GroupResource]) -> Setting<Arc<Providers>> {
        let own = self.of(name);
        let mut others = cohabitants.iter().map(|other| self.of(other));
        match others.find(|other| own.value.is_fallback && other.value.iter().any(|it| *it != Provider::Identity)) {
            None => own,
            Some(Setting { value, source }) => {
                // What was stored before the two became cohabitants is plain.
                let plain = Some(Provider::Identity).filter(|identity| !value.contains(identity));
                let providers = Providers::new(value.first.clone(), value.rest.iter().cloned().chain(plain).collect());
                Setting::new(providers.into(), format!("{source}, a cohabitant"))
            }
        }
    }
}
