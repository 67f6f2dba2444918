//! Where a kube-apiserver says that it is running, and how to read that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures::future::try_join_all;
use jiff::Timestamp;

use crate::backend::{Backend, Entry, Error, KeyRange, Read, Revision};
use crate::codec::Codec;
use crate::config::Snapshot;
use crate::object::json::{self, Value};
use crate::object::{GroupResource, ResourceVersion};
use crate::routing::Cluster;
use crate::store::codec_of;

const DEFAULT_PREFIX: &str = "/registry";
/// Below its prefix. The first is absent with `--endpoint-reconciler-type=none`.
const KEYS: [&str; 2] = ["masterleases/", "leases/kube-system/apiserver-"];
const IDENTITY_LABEL: &str = "apiserver.kubernetes.io/identity";
/// Far more than a control plane has servers, with the dead ones of the last hour.
const MAX_LEASES: usize = 1000;

/// What changes when a lease is renewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// By its holder's clock. A rewrite of the lease leaves this as it is.
    At(Timestamp),
    /// Of a lease that has no time, or that we cannot decrypt.
    Write(Revision),
}

/// The keys that the current configuration leads us to expect of a kube-apiserver.
#[derive(Default)]
pub struct Layout(ArcSwapOption<Configured>);

struct Configured {
    snapshot: Arc<Snapshot>,
    built_in_directories: OnceLock<Vec<String>>,
}

impl Layout {
    pub fn set(&self, snapshot: Arc<Snapshot>) {
        self.0.store(Some(Arc::new(Configured { snapshot, built_in_directories: OnceLock::new() })));
    }

    pub fn default_cluster(&self) -> Option<Arc<Cluster>> {
        Some(self.0.load().as_ref()?.snapshot.rules.default.cluster.value.clone())
    }

    pub fn fences(&self) -> String {
        self.0.load().as_ref().map(|it| it.snapshot.rules.reserved_directory()).unwrap_or_default() + "fences/"
    }

    /// Whether this is a key of a built-in resource as kube-apiserver would spell it, or the fence of those.
    pub fn is_built_in(&self, key: &[u8]) -> bool {
        let Some(configured) = self.0.load_full() else { return false };
        let Snapshot { catalog, rules, .. } = &*configured.snapshot;
        let directories = configured.built_in_directories.get_or_init(|| {
            let built_in = catalog.iter().filter(|it| it.is_built_in());
            built_in.map(|it| format!("{}/{}", rules.default.prefix.value, it.key_prefix)).collect()
        });
        let key = key.strip_prefix(self.fences().trim_end_matches('/').as_bytes()).unwrap_or(key);
        directories.iter().any(|it| matches!(key.strip_prefix(it.as_bytes()), Some([] | [b'/', ..])))
    }

    /// The leases of every kube-apiserver, live or dead, under any prefix that we use and under its default one.
    pub async fn read(&self, etcd: &dyn Backend) -> Result<BTreeMap<Bytes, Renewal>, Error> {
        let Some(configured) = self.0.load_full() else { return Ok(BTreeMap::new()) };
        let (snapshot, rules) = (&configured.snapshot, &configured.snapshot.rules);
        let ours = rules.overrides.values().filter_map(|rule| rule.prefix.as_ref()).chain([&rules.default.prefix]);
        let prefixes = BTreeSet::from_iter(ours.map(|it| it.value.as_str()).chain([DEFAULT_PREFIX]));
        let starts = prefixes.iter().flat_map(|prefix| KEYS.map(|keys| format!("{prefix}/{keys}")));
        let entries = try_join_all(Vec::from_iter(starts.map(|start| starting_with(etcd, start)))).await?.concat();
        let route = || snapshot.route(&GroupResource::new("coordination.k8s.io", "leases")).ok();
        let codec = entries.first().and_then(|_| codec_of(&route()?).ok());
        Ok(entries.into_iter().filter_map(|it| Some((it.key.clone(), renewal(&it, codec.as_ref())?))).collect())
    }
}

async fn starting_with(etcd: &dyn Backend, start: String) -> Result<Vec<Entry>, Error> {
    let range = KeyRange { end: format!("{start}\u{10ffff}").into(), start: start.into() };
    match etcd.read(Read { limit: Some(MAX_LEASES), ..Read::of(range.clone()) }).await {
        // etcd's administrator has confined our user to other keys than those of this prefix.
        Err(Error::Unavailable(why)) if why.ends_with("permission denied") => Ok(Vec::new()),
        outcome => Ok(outcome?.entries),
    }
}

/// `None` for the Lease of another program that has such a name.
fn renewal(entry: &Entry, codec: Option<&Codec>) -> Option<Renewal> {
    let decoded = codec.and_then(|codec| codec.decode(&entry.key, &entry.value, ResourceVersion(0)).ok());
    let Some(lease) = decoded.and_then(|it| it.object.tree().ok()) else { return Some(Renewal::Write(entry.modified)) };
    let text = |path: &[&str]| json::at(&lease, path).and_then(Value::as_str);
    let is_of_another = text(&["metadata", "labels", IDENTITY_LABEL]).is_none()
        && text(&["spec", "holderIdentity"]).is_some_and(|holder| !holder.starts_with("apiserver-"));
    let time = text(&["spec", "renewTime"]).and_then(|time| time.parse().ok());
    (!is_of_another).then(|| time.map_or(Renewal::Write(entry.modified), Renewal::At))
}
