//! The routing rules, and how they combine: cohabitation first, then default, group and resource, field by field.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::route::definition;
use super::{Cluster, Encryption, Route, Setting, Target, UnknownResource};
use crate::catalog::conversions::Conversion;
use crate::catalog::{Catalog, Lifecycle, MediaType, Providers, Resource};
use crate::object::GroupResource;

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// All that are declared. One that no rule names may still hold a resource.
    pub clusters: Vec<Arc<Cluster>>,
    pub default: Defaults,
    pub overrides: BTreeMap<Target, Override>,
    /// Each list is in order of priority. No resource is in two.
    pub cohabitation: Vec<Setting<Vec<GroupResource>>>,
    pub storage_disabled: Vec<DisabledStorage>,
    pub encryption: Encryption,
    pub conversions: Vec<Arc<Conversion>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Defaults {
    pub cluster: Setting<Arc<Cluster>>,
    pub prefix: Setting<String>,
    pub media_type: Setting<MediaType>,
}

/// A field that is `None` inherits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Override {
    pub cluster: Option<Setting<Arc<Cluster>>>,
    pub prefix: Option<Setting<String>>,
    pub resource_prefix: Option<Setting<String>>,
    pub media_type: Option<Setting<MediaType>>,
    pub storage_version: Option<Setting<String>>,
    pub ttl: Option<Setting<Option<Duration>>>,
}

/// One version of a whole group, or of one of its resources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisabledStorage {
    pub target: Target,
    pub version: String,
}

impl Rules {
    pub fn route(&self, catalog: &Catalog, name: &GroupResource) -> Result<Route, UnknownResource> {
        let requested = catalog.get(name).ok_or_else(|| UnknownResource {
            name: name.clone(),
            nearest: catalog.nearest(&name.to_string()).map(|resource| resource.name.clone()),
        })?;
        Ok(self.route_as(catalog, requested, self.stored_as(catalog, requested)))
    }

    /// The route that a resource would have if it were stored as another.
    pub fn route_as(&self, catalog: &Catalog, requested: &Arc<Resource>, stored_as: Setting<Arc<Resource>>) -> Route {
        let (name, stored) = (&requested.name, &stored_as.value);
        let layers = self.layers(&Target::all_covering(&stored.name));
        let (prefix, resource_prefix) = self.keys_under(&layers, stored);
        let layers = || layers.iter();
        let declared = |value: &String| Setting::new(value.clone(), definition(stored));
        let default = &self.default;
        Route {
            requested: requested.clone(),
            configs: None,
            cohabitants: self
                .list_of(name)
                .into_iter()
                .flat_map(|list| &list.value)
                .filter_map(|name| catalog.get(name).cloned())
                .collect(),
            conversions: self.conversions.iter().filter(|it| self.cohabit(name, &it.from.resource)).cloned().collect(),
            cluster: layers().find_map(|layer| layer.cluster.as_ref()).unwrap_or(&default.cluster).clone(),
            prefix,
            media_type: usable(
                layers().find_map(|layer| layer.media_type.as_ref()).unwrap_or(&default.media_type),
                stored,
            ),
            resource_prefix,
            // Disabled storage plays no part here: as in kube-apiserver, it never changes the form of what is written.
            storage_version: layers()
                .find_map(|layer| layer.storage_version.clone().filter(|name| stored.version(&name.value).is_some()))
                .unwrap_or_else(|| declared(&stored.storage_version)),
            ttl: layers().find_map(|layer| layer.ttl.clone()).unwrap_or_else(|| Setting::new(None, "built-in default")),
            encryption: self.encryption_of(&stored.name),
            reserved_directory: self.reserved_directory(),
            stored_as,
        }
    }

    /// The providers of the objects that are stored as this resource.
    pub fn encryption_of(&self, stored: &GroupResource) -> Setting<Arc<Providers>> {
        self.encryption.shared(stored, self.list_of(stored).map_or(&[], |list| &list.value))
    }

    /// The prefixes and resource prefixes that a resource has, and had before each of its overrides was written.
    pub fn keys_so_far(&self, stored: &Resource) -> Vec<(String, String)> {
        let targets = Target::all_covering(&stored.name);
        let keys = (0..=targets.len()).map(|skipped| self.keys_under(&self.layers(&targets[skipped..]), stored));
        let mut keys: Vec<_> = keys.map(|(prefix, middle)| (prefix.value, middle.value)).collect();
        keys.dedup();
        keys
    }

    fn layers(&self, targets: &[Target]) -> Vec<&Override> {
        targets.iter().filter_map(|target| self.overrides.get(target)).collect()
    }

    fn keys_under(&self, layers: &[&Override], stored: &Resource) -> (Setting<String>, Setting<String>) {
        let declared = |value: &String| Setting::new(value.clone(), definition(stored));
        let prefix = layers.iter().find_map(|layer| layer.prefix.clone());
        let prefix = prefix.or_else(|| stored.registration.as_ref()?.prefix.as_ref().map(declared));
        let middle = layers.iter().find_map(|layer| layer.resource_prefix.clone());
        (prefix.unwrap_or_else(|| self.default.prefix.clone()), middle.unwrap_or_else(|| declared(&stored.key_prefix)))
    }

    /// Where our own records are. No resource may have keys there, in any cluster.
    pub fn reserved_directory(&self) -> String {
        format!("{}/_stowage/", self.default.prefix.value)
    }

    /// Why the route's keys cannot be where they are, if they touch the reserved directory.
    pub fn check_reserved(&self, route: &Route) -> Result<(), String> {
        let (directory, reserved) = (route.directory(), self.reserved_directory());
        if directory.starts_with(&reserved) || reserved.starts_with(&directory) {
            return Err(format!(
                "its keys ({directory}) would overlap {reserved}, where stowage keeps its own records"
            ));
        }
        Ok(())
    }

    /// The default cluster and every override's, each once, sorted by name.
    pub fn clusters_in_use(&self) -> Vec<Arc<Cluster>> {
        let settings = self.overrides.values().filter_map(|rule| rule.cluster.as_ref()).chain([&self.default.cluster]);
        let by_name: BTreeMap<_, _> = settings.map(|setting| (&setting.value.name, &setting.value)).collect();
        by_name.into_values().cloned().collect()
    }

    pub fn is_storage_enabled(&self, name: &GroupResource, version: &str) -> bool {
        !self.storage_disabled.iter().any(|rule| rule.version == version && rule.target.covers(name))
    }

    /// Whether both name the same objects.
    pub fn cohabit(&self, one: &GroupResource, other: &GroupResource) -> bool {
        one == other || self.list_of(one).is_some_and(|list| list.value.contains(other))
    }

    fn list_of(&self, name: &GroupResource) -> Option<&Setting<Vec<GroupResource>>> {
        self.cohabitation.iter().find(|list| list.value.contains(name))
    }

    fn stored_as(&self, catalog: &Catalog, requested: &Arc<Resource>) -> Setting<Arc<Resource>> {
        let Some(list) = self.list_of(&requested.name) else {
            return Setting::new(requested.clone(), definition(requested));
        };
        let first_enabled = list.value.iter().filter_map(|name| catalog.get(name)).find(|resource| {
            resource.versions.iter().any(|version| self.is_storage_enabled(&resource.name, &version.name))
        });
        // The two kinds of Event have the same keys, so they cannot come apart.
        let first = list.value.first().and_then(|name| catalog.get(name));
        let inseparable = first.filter(|first| first.is_built_in() && first.key_prefix == requested.key_prefix);
        match first_enabled.or(inseparable) {
            Some(resource) => Setting::new(resource.clone(), &list.source),
            None => Setting::new(requested.clone(), format!("{}, where no storage is enabled", list.source)),
        }
    }
}

/// JSON stands in for a media type that the resource cannot have.
fn usable(wanted: &Setting<MediaType>, resource: &Resource) -> Setting<MediaType> {
    let why = match wanted.value {
        MediaType::Json => return wanted.clone(),
        _ if resource.lifecycle == Lifecycle::Passthrough => "Passthrough text is stored as given",
        MediaType::Protobuf if !resource.has_protobuf() => "the kind has no protobuf schema",
        MediaType::Protobuf | MediaType::Yaml | MediaType::Cbor => return wanted.clone(),
    };
    Setting::new(MediaType::Json, format!("{}; JSON, since {why}", wanted.source))
}
