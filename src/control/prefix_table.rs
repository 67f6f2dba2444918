//! Says in the keyspaces' terms what a snapshot wants, and bends a route to where its objects are.

use std::sync::{Arc, LazyLock, OnceLock};

use super::stored_crds::ORIGIN;
use super::unserved::is_outline;
use crate::backend::Entry;
use crate::catalog::{Resource, Scope, builtin};
use crate::codec::Codec;
use crate::config::{Flag, Snapshot};
use crate::keyspace::{Directory, KeyspaceSpec, KubeApiserverUse, LeaseState, Location, PrefixTable, Specs};
use crate::object::json::{self, Value};
use crate::object::{GroupResource, ResourceVersion};
use crate::routing::{Cluster, Override, Route, Rules, Setting, Target};
use crate::store::codec_of;

const RECORDED: &str = "placement";
const IDENTITY_LABEL: &str = "apiserver.kubernetes.io/identity";

/// A snapshot, and the names of its local CRDs that are stored too, which a kube-apiserver would serve.
#[derive(Clone)]
pub struct Layout {
    pub snapshot: Arc<Snapshot>,
    pub also_stored: Arc<[GroupResource]>,
}

impl Layout {
    /// `extra` are clusters that the snapshot lacks.
    pub fn table(&self, extra: &[Arc<Cluster>]) -> Arc<PrefixTable> {
        self.table_of(self.snapshot.catalog.iter().filter_map(|it| self.own_spec(&it.name)).collect(), extra)
    }

    /// From that of a snapshot which differs only in these resources. None of them is a cohabitant.
    pub fn table_after(&self, earlier: &PrefixTable, changed: &[GroupResource]) -> Arc<PrefixTable> {
        let mut specs = earlier.specs.clone();
        changed.iter().for_each(|name| specs.set(&name.to_string(), self.own_spec(name)));
        self.table_of(specs, &[])
    }

    /// `None` unless the resource exists, and is stored as itself.
    fn own_spec(&self, name: &GroupResource) -> Option<Arc<KeyspaceSpec>> {
        let route = self.snapshot.catalog.get(name).and_then(|_| self.snapshot.route(name).ok())?;
        (route.stored_as.value.name == *name).then(|| self.spec(&route, false))
    }

    fn table_of(&self, specs: Specs, extra: &[Arc<Cluster>]) -> Arc<PrefixTable> {
        let (rules, snapshot, codec) = (&self.snapshot.rules, self.snapshot.clone(), OnceLock::new());
        let built_in = move || {
            let (built_in, prefix) =
                (snapshot.catalog.iter().filter(|it| it.is_built_in()), &snapshot.rules.default.prefix.value);
            built_in.map(|it| format!("{prefix}/{}", it.key_prefix)).collect()
        };
        let snapshot = self.snapshot.clone();
        let leases = move || codec_of(&snapshot.route(&GroupResource::new("coordination.k8s.io", "leases")).ok()?).ok();
        let snapshot = self.snapshot.clone();
        let prefixes = rules.overrides.values().filter_map(|rule| rule.prefix.as_ref()).chain([&rules.default.prefix]);
        Arc::new(PrefixTable {
            clusters: [&rules.clusters, extra].concat(),
            default: rules.default.cluster.value.clone(),
            default_prefix: rules.default.prefix.value.clone(),
            prefixes: prefixes.map(|it| it.value.clone()).collect(),
            root: rules.reserved_directory(),
            built_in: LazyLock::new(Box::new(built_in)),
            read_lease: Box::new(move |entry| read_lease(entry, codec.get_or_init(&leases).as_ref())),
            specs,
            unlisted: Box::new(move |name, resource_prefix| unlisted_spec(&snapshot.rules, name, resource_prefix)),
            by_directory: Default::default(),
        })
    }

    /// `is_apart` is for a cohabitant that has objects of its own.
    pub fn spec(&self, route: &Route, is_apart: bool) -> Arc<KeyspaceSpec> {
        let (rules, stored) = (&self.snapshot.rules, &route.stored_as.value);
        let all = || [stored].into_iter().chain(route.cohabitants.iter().filter(|it| it.name != stored.name));
        let directory = |of: &Resource, (prefix, resource_prefix)| Directory {
            prefix,
            resource_prefix,
            stored_as: of.name.to_string(),
        };
        let is_served = stored.is_built_in() || stored.origin == ORIGIN || self.also_stored.contains(&stored.name);
        Arc::new(KeyspaceSpec {
            names: if is_apart {
                vec![route.requested.name.to_string()]
            } else {
                all().map(|it| it.name.to_string()).collect()
            },
            // Only the directory of a custom resource spells its whole name.
            earlier_name: Some(route.resource_prefix.value.clone()).filter(|it| {
                !it.contains(['/', '.'])
                    && route.prefix.value == rules.default.prefix.value
                    && self.snapshot.catalog.get(&GroupResource::new("", it)).is_none()
            }),
            cluster: route.cluster.value.clone(),
            directory: directory(stored, (route.prefix.value.clone(), route.resource_prefix.value.clone())),
            former: all().flat_map(|it| rules.keys_so_far(it).into_iter().map(|keys| directory(it, keys))).collect(),
            is_namespaced: match route.requested.scope {
                _ if is_outline(&route.requested) => None,
                Scope::Namespaced => Some(true),
                Scope::Cluster => Some(false),
                Scope::Mixed => None,
            },
            has_ttl: route.ttl.value.is_some(),
            kube_apiserver: is_served.then(|| KubeApiserverUse {
                directory: directory(stored, (rules.default.prefix.value.clone(), stored.key_prefix.clone())),
                is_built_in: stored.is_built_in(),
            }),
            is_from_flag: route.cluster.source.contains(Flag::EtcdServersOverrides.name()),
        })
    }

    /// The configured route, bent to where its objects are.
    pub fn route_at(&self, configured: &Arc<Route>, cluster: &Arc<Cluster>, location: &Location) -> Arc<Route> {
        let Directory { prefix, resource_prefix, stored_as } = &location.directory;
        if configured.cluster.value.has_any_of(&location.endpoints)
            && configured.directory() == location.directory.path()
        {
            return configured.clone();
        }
        let (Snapshot { rules, catalog, .. }, name) = (&*self.snapshot, GroupResource::parse(stored_as));
        let known = configured.cohabitants.iter().find(|it| it.name == name).or(catalog.get(&name));
        let route = match known.filter(|it| it.name != configured.stored_as.value.name) {
            None => Route::clone(configured),
            Some(stored) => {
                let mut cohabitants = configured.cohabitants.clone();
                for resource in [&configured.stored_as.value, stored] {
                    if cohabitants.iter().all(|it| it.name != resource.name) {
                        cohabitants.push(resource.clone());
                    }
                }
                Route {
                    cohabitants,
                    ..rules.route_as(catalog, &configured.requested, Setting::new(stored.clone(), RECORDED))
                }
            }
        };
        Arc::new(Route {
            cluster: Setting::new(cluster.clone(), RECORDED),
            prefix: Setting::new(prefix.clone(), RECORDED),
            resource_prefix: Setting::new(resource_prefix.clone(), RECORDED),
            ..route
        })
    }
}

/// What the overrides say of a directory that the catalog lacks.
fn unlisted_spec(rules: &Rules, name: &str, resource_prefix: &str) -> KeyspaceSpec {
    let parsed = GroupResource::parse(name);
    let is_built_in = !parsed.group.contains('.');
    // The directory of a built-in resource does not tell its group, but an override may.
    let named = rules.overrides.keys().find_map(|target| match target {
        Target::Resource(it) if it.plural == name && builtin::may_be_own_group(&it.group) => Some(it),
        Target::Resource(_) | Target::Group(_) => None,
    });
    let targets = Target::all_covering(named.unwrap_or(&parsed));
    let layers = Vec::from_iter(targets.iter().filter_map(|target| rules.overrides.get(target)));
    let directory = |layers: &[&Override]| Directory {
        prefix: layers.iter().find_map(|it| it.prefix.as_ref()).unwrap_or(&rules.default.prefix).value.clone(),
        resource_prefix: (layers.iter().find_map(|it| it.resource_prefix.as_ref()))
            .map_or(resource_prefix, |it| it.value.as_str())
            .to_owned(),
        stored_as: name.to_owned(),
    };
    let cluster = layers.iter().find_map(|it| it.cluster.as_ref()).unwrap_or(&rules.default.cluster);
    KeyspaceSpec {
        names: vec![name.to_owned()],
        earlier_name: None,
        cluster: cluster.value.clone(),
        directory: directory(&layers),
        former: (1..=layers.len()).map(|skipped| directory(&layers[skipped..])).collect(),
        is_namespaced: None,
        has_ttl: false,
        kube_apiserver: Some(KubeApiserverUse { directory: directory(&[]), is_built_in }),
        is_from_flag: cluster.source.contains(Flag::EtcdServersOverrides.name()),
    }
}

fn read_lease(entry: &Entry, codec: Option<&Codec>) -> LeaseState {
    let decoded = codec.and_then(|codec| codec.decode(&entry.key, &entry.value, ResourceVersion(0)).ok());
    let Some(lease) = decoded.and_then(|it| it.object.tree().ok()) else { return LeaseState::Unreadable };
    let text = |path: &[&str]| json::at(&lease, path).and_then(Value::as_str);
    if text(&["metadata", "labels", IDENTITY_LABEL]).is_none()
        && text(&["spec", "holderIdentity"]).is_some_and(|holder| !holder.starts_with("apiserver-"))
    {
        return LeaseState::OfAnotherProgram;
    }
    text(&["spec", "renewTime"])
        .and_then(|time| time.parse().ok())
        .map_or(LeaseState::Unreadable, LeaseState::RenewedAt)
}
