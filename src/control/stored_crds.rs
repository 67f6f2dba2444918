//! Keeps the catalog in step with the CRDs that are stored in the cluster, through one watch.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{Backoff, Control, LOAD_PATIENCE};
use crate::catalog::config_reader::Fault;
use crate::catalog::{KeptFields, Resource, Scope, crd};
use crate::codec::Form;
use crate::config::Snapshot;
use crate::object::json::{self, Value};
use crate::object::status::excerpt;
use crate::object::{Freshness, GroupResource, Object, ResourceVersion, Selector, Status, meta};
use crate::registry::Registry;
use crate::store::{Event, KeyScope, ListStart, PageLimit, Query, WatchStart};

pub const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub const ORIGIN: &str = "stored in the cluster";
const PAGE: PageLimit = PageLimit { items: None, bytes: 2 << 20 };

/// How far the catalog has followed the stored CRDs.
#[derive(Clone, Debug)]
pub enum Progress {
    Loading,
    /// They have never loaded, for this reason.
    Failing(String),
    Through(ResourceVersion),
}

#[derive(Clone, Default)]
pub struct StoredCrds(BTreeMap<String, Compiled>);

#[derive(Clone)]
struct Compiled {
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
        let usable = self.0.values().filter_map(|crd| Some((crd, crd.resource.as_ref().ok()?)));
        let others = usable.filter(|(_, resource)| proposed.is_none_or(|it| it.name != resource.name));
        // An age has whole seconds, so the version tells those of one second apart.
        let ranked = others.map(|(crd, resource)| ((standing(resource), crd.created.as_str(), crd.version), resource));
        let mut ranked: Vec<_> = ranked.chain(proposed.map(|it| ((Standing::Changed, "", None), it))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, resource)| resource.clone()).collect()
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
    resource.ok_or(findings.faults)
}

/// Straight from the stored form, which saves writing and parsing each CRD once more.
fn compile(crds: &Registry, object: &Object) -> (String, Compiled) {
    let served = || {
        let form = crds.endpoint("v1", None)?.form().clone();
        let converted = crds.store.codec().convert(object.tree()?, &form).now_or_never();
        converted.unwrap_or_else(|| Err(Status::internal("its conversion did not finish")))
    };
    let tree = served().map_err(Broken::unreadable);
    let created = tree.as_ref().map(|tree| json::text(meta::of(tree), "creationTimestamp").into()).unwrap_or_default();
    let scope = match tree.as_ref().ok().and_then(|tree| json::at(tree, &["spec", "scope"])?.as_str()) {
        Some("Namespaced") => Some(Scope::Namespaced),
        Some("Cluster") => Some(Scope::Cluster),
        _ => None,
    };
    let resource = tree.map(Value::from).and_then(|crd| {
        let broken = |faults: Vec<_>| Broken { why: describe(&faults), fields: KeptFields::declared_in(&crd) };
        read(&crd).map(Arc::new).map_err(broken)
    });
    (object.name().to_owned(), Compiled { version: object.version(), created, scope, resource })
}

fn describe(faults: &[Fault]) -> String {
    let faults: Vec<_> = faults.iter().take(3).map(|fault| format!("{}: {}", fault.field, fault.message)).collect();
    excerpt(&faults.join("; "), 1000)
}

fn compile_all(crds: &Arc<Registry>, objects: Vec<Object>) -> JoinHandle<Vec<(String, Compiled)>> {
    let crds = crds.clone();
    spawn_blocking(move || objects.iter().map(|object| compile(&crds, object)).collect())
}

impl Control {
    pub fn has_all_crds(&self) -> bool {
        matches!(*self.crds.borrow(), Progress::Through(_))
    }

    /// Waits a little, if this is their first try.
    pub(super) async fn await_crds(&self) -> Result<(), Status> {
        self.await_progress(|it| !matches!(it, Progress::Loading)).await;
        match &*self.crds.borrow() {
            Progress::Through(_) => Ok(()),
            Progress::Loading => Err(Status::unavailable("the stored CRDs have not loaded yet")),
            Progress::Failing(why) => Err(Status::unavailable(format_args!("the stored CRDs have not loaded: {why}"))),
        }
    }

    /// The write has been applied, so running out of patience is no error.
    pub(super) async fn await_crd_version(&self, version: ResourceVersion) {
        self.await_progress(|it| matches!(it, Progress::Through(through) if *through >= version)).await;
    }

    /// Waits a little, and not at all once the follower has stopped, as it has during a drain.
    async fn await_progress(&self, is_reached: impl FnMut(&Progress) -> bool) {
        let mut progress = self.crds.subscribe();
        let reached = self.crds_unfollowed.run_until_cancelled(progress.wait_for(is_reached));
        let _ = tokio::time::timeout(LOAD_PATIENCE, reached).await;
    }

    async fn update_crds(&self, through: ResourceVersion, change: impl FnOnce(&mut BTreeMap<String, Compiled>)) {
        let mut sources = self.sources.lock().await;
        let was_empty = sources.stored.crds.0.is_empty();
        change(&mut sources.stored.crds.0);
        if !(was_empty && sources.stored.crds.0.is_empty()) {
            self.publish(sources.stored.added_to(&sources.configured, &self.snapshot()));
        }
        if !matches!(self.crds.send_replace(Progress::Through(through)), Progress::Through(_)) {
            self.changes.send_replace(());
        }
    }
}

pub async fn follow(control: Arc<Control>) {
    let _following = control.crds_unfollowed.clone().drop_guard();
    let mut backoff = Backoff::new("the stored CRDs");
    loop {
        let Err(error) = follow_until_error(&control, &mut backoff).await;
        if !control.has_all_crds() {
            control.crds.send_replace(Progress::Failing(error.to_string()));
        }
        backoff.after(&error).await;
    }
}

async fn follow_until_error(control: &Control, backoff: &mut Backoff) -> Result<Infallible, Status> {
    let crds = control.registry(CRDS).await?;
    let form = Form::new(&crds.resource, &crds.resource.storage_version);
    let form = form.ok_or_else(|| Status::internal("CRDs have no storage version"))?;
    let query = Query { key_scope: KeyScope::All, selector: Selector::default(), form };
    let known = control.sources.lock().await.stored.crds.clone();
    let (version, all) = list(&crds, query.clone(), known).await?;
    control.update_crds(version, |stored| *stored = all).await;
    let mut watch = crds.store.watch(query, WatchStart::After(version), Default::default()).await?;
    loop {
        let batch = watch.next().await?;
        backoff.reset();
        let mut last_states = BTreeMap::new();
        for event in batch.events {
            match event {
                Event::Added(object) | Event::Modified(object, _) => {
                    last_states.insert(object.name().to_owned(), Some(object))
                }
                Event::Deleted(object) => last_states.insert(object.name().to_owned(), None),
                Event::Bookmark(_) | Event::InitialEventsEnd(_) => None,
            };
        }
        let compiled = compile_all(&crds, last_states.values().flatten().cloned().collect());
        let compiled = compiled.await.map_err(Status::internal)?;
        let change = |stored: &mut BTreeMap<_, _>| {
            last_states.keys().for_each(|name| drop(stored.remove(name)));
            stored.extend(compiled);
        };
        control.update_crds(batch.resume_after.unwrap_or(version), change).await;
    }
}

/// A page is compiled while the next is read. What is `known` at the same version is not compiled again.
async fn list(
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
