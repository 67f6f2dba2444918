//! The CRDs that are stored in the cluster, compiled.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::catalog::config_reader::Fault;
use crate::catalog::{KeptFields, Resource, Scope, crd};
use crate::config::Snapshot;
use crate::object::json::Value;
use crate::object::status::excerpt;
use crate::object::{Freshness, GroupResource, Object, ResourceVersion, Status};
use crate::registry::Registry;
use crate::store::{ListStart, PageLimit, Query};

pub const ORIGIN: &str = "stored in the cluster";
const PAGE: PageLimit = PageLimit { items: None, bytes: 2 << 20 };

/// How far the catalog has followed the stored CRDs.
#[derive(Clone, Debug)]
pub enum CrdProgress {
    Loading,
    /// They have never loaded, for this reason.
    Failing(String),
    Through(ResourceVersion),
}

#[derive(Clone, Default)]
pub struct StoredCrds(pub BTreeMap<String, Compiled>);

#[derive(Clone)]
pub struct Compiled {
    version: Option<ResourceVersion>,
    created: String,
    /// Known of most that cannot be used, too.
    scope: Option<Scope>,
    resource: Result<Arc<Resource>, Broken>,
}

#[derive(Clone)]
pub struct Broken {
    pub why: String,
    /// Its objects may have these all the same.
    pub fields: KeptFields,
}

impl Broken {
    fn unreadable(error: Status) -> Self {
        Self { why: error.to_string(), fields: KeptFields::all() }
    }
}

impl Compiled {
    pub fn of(crd: Result<Value, Status>, version: Option<ResourceVersion>) -> Self {
        let text = |pointer| crd.as_ref().ok()?.pointer(pointer)?.as_str();
        let created = text("/metadata/creationTimestamp").unwrap_or_default().to_owned();
        let scope = match text("/spec/scope") {
            Some("Namespaced") => Some(Scope::Namespaced),
            Some("Cluster") => Some(Scope::Cluster),
            _ => None,
        };
        let resource = crd.map_err(Broken::unreadable).and_then(|crd| {
            let broken = |faults: Vec<_>| Broken { why: describe(&faults), fields: KeptFields::declared_in(&crd) };
            read(&crd).map(Arc::new).map_err(broken)
        });
        Self { version, created, scope, resource }
    }

    pub fn usable(&self) -> Option<&Arc<Resource>> {
        self.resource.as_ref().ok()
    }
}

impl StoredCrds {
    pub fn broken(&self) -> impl Iterator<Item = (GroupResource, &Broken)> {
        self.0.iter().filter_map(|(name, crd)| Some((GroupResource::parse(name), crd.resource.as_ref().err()?)))
    }

    pub fn has(&self, name: &GroupResource) -> bool {
        self.0.contains_key(&name.to_string())
    }

    /// Of two that want one name, the one that is served `now` keeps it. Otherwise the older gets it.
    /// `proposed` replaces the one of its name, and can take a name only from those that are not served.
    pub fn by_priority(&self, now: &Snapshot, proposed: Option<&Arc<Resource>>) -> Vec<Arc<Resource>> {
        let standing = |resource: &Resource| match now.catalog.get(&resource.name) {
            Some(served) if served.fingerprint == resource.fingerprint => Standing::Served,
            Some(served) if !served.is_placeholder => Standing::Changed,
            _ => Standing::Waiting,
        };
        let usable = self.0.values().filter_map(|crd| Some((crd, crd.usable()?)));
        let others = usable.filter(|(_, resource)| proposed.is_none_or(|it| it.name != resource.name));
        // An age has whole seconds, so the version tells those of one second apart.
        let ranked = others.map(|(crd, resource)| ((standing(resource), crd.created.as_str(), crd.version), resource));
        let mut ranked: Vec<_> = ranked.chain(proposed.map(|it| ((Standing::Changed, "", None), it))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, resource)| resource.clone()).collect()
    }

    /// Whether the snapshot serves the stored CRD of this name as it is, or neither has the name.
    pub fn agrees_with(&self, snapshot: &Snapshot, name: &GroupResource) -> bool {
        match (self.0.get(&name.to_string()), snapshot.catalog.get(name)) {
            (Some(crd), Some(served)) => crd.usable().is_some_and(|stored| Arc::ptr_eq(stored, served)),
            (crd, served) => crd.is_none() && served.is_none(),
        }
    }

    pub fn scope_of(&self, name: &GroupResource) -> Option<Scope> {
        self.0.get(&name.to_string())?.scope
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Served,
    /// Served, by an earlier definition.
    Changed,
    Waiting,
}

pub fn read(crd: &Value) -> Result<Resource, Vec<Fault>> {
    let (resource, findings) = crd::read(crd, ORIGIN);
    for Fault { field, message, .. } in findings.warnings {
        tracing::warn!("the CRD {}: {field}: {message}", crd["metadata"]["name"]);
    }
    resource.ok_or(findings.faults)
}

/// Straight from the stored form, which saves writing and parsing each CRD once more.
fn compile(crds: &Registry, object: &Object) -> (String, Compiled) {
    let served = || {
        let form = crds.endpoint_in("v1")?.form().clone();
        let converted = crds.store.codec().convert(object.tree()?, &form).now_or_never();
        converted.unwrap_or_else(|| Err(Status::internal("its conversion did not finish")))
    };
    (object.name().to_owned(), Compiled::of(served().map(Value::from), object.version()))
}

fn describe(faults: &[Fault]) -> String {
    let faults: Vec<_> = faults.iter().take(3).map(|fault| format!("{}: {}", fault.field, fault.message)).collect();
    excerpt(&faults.join("; "), 1000)
}

pub fn compile_all(crds: &Arc<Registry>, objects: Vec<Object>) -> JoinHandle<Vec<(String, Compiled)>> {
    let crds = crds.clone();
    spawn_blocking(move || objects.iter().map(|object| compile(&crds, object)).collect())
}

/// A page is compiled while the next is read. What is `known` at the same version is not compiled again.
pub async fn list(
    crds: &Arc<Registry>,
    query: Query,
    mut known: StoredCrds,
) -> Result<(ResourceVersion, BTreeMap<String, Compiled>), Status> {
    let mut listing = crds.store.list(query, ListStart::At(Freshness::Latest), None).await?;
    listing.skip_unreadable();
    let (mut all, mut under_way) = (BTreeMap::new(), None);
    loop {
        let mut page = listing.next_page(PAGE, |object| Ok((object.clone(), object.json().len()))).await?;
        for skipped in page.skipped {
            let resource = Err(Broken::unreadable(skipped.value.into()));
            let crd = Compiled { version: None, created: String::new(), scope: None, resource };
            all.extend(skipped.name.map(|name| (name.name.as_str().to_owned(), crd)));
        }
        page.items.retain(|object| {
            let same = known.0.remove_entry(object.name()).filter(|(_, crd)| crd.version == object.version());
            same.map(|(name, crd)| all.insert(name, crd)).is_none()
        });
        let earlier = under_way.replace(compile_all(crds, page.items));
        let is_last = page.continue_token.is_none();
        for compiled in earlier.into_iter().chain(under_way.take_if(|_| is_last)) {
            all.extend(compiled.await.map_err(Status::internal)?);
        }
        if is_last {
            return Ok((page.version, all));
        }
    }
}
