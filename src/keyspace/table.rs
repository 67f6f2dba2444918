//! What one configuration wants of the keyspaces.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use parking_lot::RwLock;

use super::records::{Directory, Location};
use super::spelling;
use crate::backend::{Cluster, Entry};

/// Beyond so many directories, a table forgets which it has been asked for.
const MAX_REMEMBERED: usize = 10_000;

/// One keyspace: the resources that share it, and where it should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyspaceSpec {
    /// Never empty. The stored resource is first.
    pub names: Vec<String>,
    /// What it was called if it was placed before the catalog had it, where that is none of its names.
    pub earlier_name: Option<String>,
    pub cluster: Arc<Cluster>,
    pub directory: Directory,
    /// Where its keys were before each override was written, or under another cohabitant.
    pub former: Vec<Directory>,
    /// Whether its keys have a namespace. `None` if some do, or if that is not known.
    pub is_namespaced: Option<bool>,
    pub has_ttl: bool,
    pub kube_apiserver: Option<KubeApiserverUse>,
    /// Whether its cluster comes from `--etcd-servers-overrides`, which may have been copied from a kube-apiserver.
    pub is_from_flag: bool,
}

/// For a resource that a kube-apiserver on the same clusters would serve too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeApiserverUse {
    /// Where it keeps the resource in the default cluster.
    pub directory: Directory,
    /// Only these can have an entry in its `--etcd-servers-overrides`.
    pub is_built_in: bool,
}

impl KeyspaceSpec {
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// The record that is claimed first. Replicas agree on it, whichever cohabitant each would store.
    pub fn first_claimed(&self) -> &str {
        self.names.iter().min().map_or(self.name(), String::as_str)
    }

    pub fn owns(&self, stored_as: &str) -> bool {
        self.names.iter().chain(&self.earlier_name).any(|name| name == stored_as)
    }

    /// What the catalog has may lag behind kube-apiserver, and must not stop it.
    pub(super) fn for_etcd_api(&self) -> Self {
        let theirs = || KubeApiserverUse { directory: self.directory.clone(), is_built_in: false };
        Self {
            is_namespaced: None,
            kube_apiserver: Some(self.kube_apiserver.clone().unwrap_or_else(theirs)),
            ..self.clone()
        }
    }

    /// The configured one first.
    pub fn directories(&self) -> impl Iterator<Item = &Directory> {
        [&self.directory].into_iter().chain(&self.former)
    }
}

/// What a Lease with the name of a kube-apiserver's says.
pub enum LeaseState {
    RenewedAt(Timestamp),
    OfAnotherProgram,
    Unreadable,
}

pub type LeaseReader = Box<dyn Fn(&Entry) -> LeaseState + Send + Sync>;
/// Given the name and the resource prefix of a directory that no resource of the catalog has.
pub type UnlistedSpec = Box<dyn Fn(&str, &str) -> KeyspaceSpec + Send + Sync>;

/// Keyspaces by each of their names. A clone copies one pointer for each name, since every change of a CRD takes one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Specs(Vec<NamedSpec>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct NamedSpec {
    spec: Arc<KeyspaceSpec>,
    /// Among the spec's names.
    index: usize,
}

impl NamedSpec {
    fn name(&self) -> &str {
        &self.spec.names[self.index]
    }
}

impl Specs {
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|it| it.name().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&Arc<KeyspaceSpec>> {
        self.position(name).ok().map(|at| &self.0[at].spec)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.position(name).is_ok()
    }

    /// For a keyspace with this one name. `None` removes it.
    pub fn set(&mut self, name: &str, spec: Option<Arc<KeyspaceSpec>>) {
        let place = self.position(name).map_or_else(|at| at..at, |at| at..at + 1);
        self.0.splice(place, spec.map(|spec| NamedSpec { spec, index: 0 }));
    }

    /// The names whose specs have been set since `earlier` was cloned. `None` if that may be all of them.
    pub(super) fn set_since(&self, earlier: &Self) -> Option<BTreeSet<String>> {
        let (mut ours, mut theirs) = (self.0.iter().peekable(), earlier.0.iter().peekable());
        let (mut changed, mut shares_any) = (BTreeSet::new(), false);
        loop {
            let next = match (ours.peek(), theirs.peek()) {
                (Some(a), Some(b)) if Arc::ptr_eq(&a.spec, &b.spec) => {
                    (_, _, shares_any) = (ours.next(), theirs.next(), true);
                    continue;
                }
                (Some(a), Some(b)) if a.name() <= b.name() => ours.next(),
                _ => theirs.next().or_else(|| ours.next()),
            };
            let Some(next) = next else { return shares_any.then_some(changed) };
            changed.insert(next.name().to_owned());
        }
    }
}

/// Of two that have one name, the later keeps it.
impl FromIterator<Arc<KeyspaceSpec>> for Specs {
    fn from_iter<I: IntoIterator<Item = Arc<KeyspaceSpec>>>(specs: I) -> Self {
        let named = specs.into_iter().flat_map(|spec| {
            (0..spec.names.len()).map(move |index| (spec.names[index].clone(), NamedSpec { spec: spec.clone(), index }))
        });
        Self(BTreeMap::from_iter(named).into_values().collect())
    }
}

pub struct PrefixTable {
    /// All that are declared.
    pub clusters: Vec<Arc<Cluster>>,
    pub default: Arc<Cluster>,
    pub default_prefix: String,
    /// The default prefix, and those of the overrides.
    pub prefixes: BTreeSet<String>,
    /// Where our own records are, in every cluster. It ends in `/_stowage/`.
    pub root: String,
    /// The paths of the built-in resources under the default prefix, without their last slash.
    pub built_in: LazyLock<Vec<String>, Box<dyn FnOnce() -> Vec<String> + Send>>,
    pub read_lease: LeaseReader,
    pub specs: Specs,
    pub unlisted: UnlistedSpec,
    /// The answers so far, by the resource prefix that was asked for.
    pub by_directory: RwLock<HashMap<String, Arc<KeyspaceSpec>>>,
}

impl PrefixTable {
    /// Each keyspace once.
    pub fn all_specs(&self) -> impl Iterator<Item = &Arc<KeyspaceSpec>> {
        self.specs.0.iter().filter(|it| it.index == 0).map(|it| &it.spec)
    }

    /// By the key's spelling alone. `None` for a key that is in no resource's directory below the default prefix.
    pub fn spec_of_key(&self, key: &[u8]) -> Option<Arc<KeyspaceSpec>> {
        let below = key.strip_prefix(self.default_prefix.as_bytes())?.strip_prefix(b"/")?;
        Some(self.spec_of_directory(spelling::resource_prefix(below)?))
    }

    /// The keyspace that kube-apiserver means by this directory, even if an override gives it other keys.
    fn spec_of_directory(&self, resource_prefix: &str) -> Arc<KeyspaceSpec> {
        if let Some(spec) = self.by_directory.read().get(resource_prefix) {
            return spec.clone();
        }
        let name = spelling::name_of(resource_prefix);
        let is_it = |it: &Directory| it.resource_prefix == resource_prefix && it.prefix == self.default_prefix;
        let listed =
            (self.all_specs().find(|spec| spec.kube_apiserver.as_ref().is_some_and(|it| is_it(&it.directory))))
                .or_else(|| self.specs.get(&name))
                .or_else(|| self.all_specs().find(|spec| is_it(&spec.directory)));
        let spec = listed.cloned().unwrap_or_else(|| Arc::new((self.unlisted)(&name, resource_prefix)));
        let mut known = self.by_directory.write();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.entry(resource_prefix.to_owned()).or_insert(spec).clone()
    }

    /// Of a resource that the catalog lacks, and whose keys are where kube-apiserver would have them. The overrides apply.
    pub fn unlisted_spec(&self, name: &str, keys: &Directory) -> Option<Arc<KeyspaceSpec>> {
        if self.specs.contains_key(name) {
            return None;
        }
        let resource_prefix = spelling::resource_prefix_of(name)?;
        let (spec, path) =
            (self.spec_of_directory(&resource_prefix), format!("{}/{resource_prefix}/", self.default_prefix));
        (spec.owns(name) && keys.path() == path && spec.directory.path() == path).then_some(spec)
    }

    /// Also for any other resource that has left a record. That belongs in the default cluster.
    pub fn spec_of(&self, name: &str, recorded: &Location) -> Arc<KeyspaceSpec> {
        self.specs.get(name).cloned().or_else(|| self.unlisted_spec(name, &recorded.directory)).unwrap_or_else(|| {
            Arc::new(KeyspaceSpec {
                names: vec![name.to_owned()],
                earlier_name: None,
                cluster: self.default.clone(),
                directory: Directory { stored_as: name.to_owned(), ..recorded.directory.clone() },
                former: Vec::new(),
                is_namespaced: None,
                has_ttl: false,
                kube_apiserver: None,
                is_from_flag: false,
            })
        })
    }

    /// Whether these keys are those of a resource that the configuration no longer has as a cohabitant.
    pub fn is_anothers(&self, spec: &KeyspaceSpec, stored_as: &str) -> bool {
        !spec.owns(stored_as) && self.specs.contains_key(stored_as)
    }

    pub fn location(&self, cluster: &Cluster, directory: &Directory) -> Location {
        let endpoints = cluster.endpoints();
        let is_default_cluster = self.default.has_any_of(&endpoints);
        Location { cluster: cluster.name.clone(), endpoints, is_default_cluster, directory: directory.clone() }
    }

    pub fn configured(&self, spec: &KeyspaceSpec) -> Location {
        self.location(&spec.cluster, &spec.directory)
    }

    /// The declared cluster at a recorded address. Only its fences prove that it is the same.
    pub fn cluster_of(&self, location: &Location) -> Option<&Arc<Cluster>> {
        if location.is_default_cluster {
            return Some(&self.default);
        }
        let sharing = self.clusters.iter().filter(|cluster| cluster.has_any_of(&location.endpoints));
        sharing.max_by_key(|cluster| cluster.name == location.cluster)
    }

    pub fn fences(&self) -> String {
        format!("{}fences/", self.root)
    }

    pub fn fence_key(&self, path: &str) -> String {
        self.fences() + path.trim_matches('/')
    }

    pub fn import_key(&self) -> String {
        format!("{}import", self.root)
    }

    pub fn placements(&self) -> String {
        format!("{}placements/", self.root)
    }
}
