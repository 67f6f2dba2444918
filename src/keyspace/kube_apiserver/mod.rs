//! Keeps stowage's own API from writing beside a kube-apiserver, unless the operator has agreed to that.
//!
//! We lack kube-apiserver's validation and allocators. One that comes through etcd's API of ours follows our placements.
//! A *direct* one writes to etcd itself and knows nothing of them, so it also stands in the way of records and moves.

mod detector;
mod leases;
mod notes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use self::detector::{Detector, Patience, Renewal};
use self::leases::Leases;
use self::notes::Note;
use super::cluster::{OpenCluster, Record};
use super::error::Error as KeyspaceError;
use super::records::{FORMAT, Fence};
use super::table::PrefixTable;
use crate::backend::{Backend, Cluster, Error, Gate, KeyRange, Read};

/// A lease in a second cluster is renewed even while the default cluster hangs.
const NOTE_TIMEOUT: Duration = Duration::from_secs(3);

/// An open cluster, behind any gate. Only an etcd can have a direct kube-apiserver, and so a detector.
struct Known {
    cluster: Arc<Cluster>,
    backend: Weak<dyn Backend>,
    direct: Weak<Detector>,
}

/// What is known of the kube-apiservers on the open clusters.
pub struct KubeApiservers {
    table: ArcSwap<PrefixTable>,
    clusters: Mutex<Vec<Known>>,
    through_us: OnceLock<Arc<Detector>>,
    /// Whether this process serves etcd's API.
    is_admitting: AtomicBool,
}

fn of(cluster: &Cluster) -> impl FnOnce(Error) -> KeyspaceError {
    |error| KeyspaceError::Backend { cluster: cluster.name.clone(), error }
}

fn refuse_write(sign: Option<String>) -> Result<(), Error> {
    let Some(sign) = sign else { return Ok(()) };
    Err(Error::Refused(format!(
        "a kube-apiserver uses it ({sign}), so nothing is written there. Stop that server and wait {} seconds, or start \
         stowage with --share-with-kube-apiserver",
        detector::SILENCE.as_secs()
    )))
}

impl KubeApiservers {
    pub fn new(table: Arc<PrefixTable>) -> Arc<Self> {
        let (clusters, through_us, is_admitting) = Default::default();
        Arc::new(Self { table: table.into(), clusters, through_us, is_admitting })
    }

    pub fn configure(&self, table: Arc<PrefixTable>) {
        self.table.store(table);
    }

    pub fn admit(&self) {
        self.is_admitting.store(true, Relaxed);
    }

    pub fn is_admitting(&self) -> bool {
        self.is_admitting.load(Relaxed)
    }

    /// For a cluster that has just been opened, and that no kube-apiserver can reach by itself.
    pub fn add_own(&self, cluster: &Arc<Cluster>, backend: Arc<dyn Backend>) {
        self.add(Known { cluster: cluster.clone(), backend: Arc::downgrade(&backend), direct: Weak::new() });
    }

    /// Gives the gate for an etcd that has just been opened. Its detector lives as long as the gate.
    pub fn add_etcd(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        etcd: Arc<dyn Backend>,
        is_shared: bool,
    ) -> Arc<EtcdGate> {
        let shared = Arc::new((self.clone(), etcd.clone(), Leases::default()));
        let detector = Detector::new(Box::new(move || {
            let shared = shared.clone();
            async move {
                let (all, etcd, leases) = &*shared;
                leases.read(&**etcd, &all.table.load_full(), all.read_notes()).await
            }
            .boxed()
        }));
        self.add(Known { cluster: cluster.clone(), backend: Arc::downgrade(&etcd), direct: Arc::downgrade(&detector) });
        let (all, cluster, (has_written, had_written)) = (self.clone(), cluster.clone(), Default::default());
        Arc::new(EtcdGate { all, cluster, etcd, is_shared, has_written, had_written, _detector: detector })
    }

    fn add(&self, new: Known) {
        let mut clusters = self.clusters.lock();
        clusters.retain(|it| it.backend.strong_count() > 0 && !it.cluster.has_backend_of(&new.cluster));
        clusters.push(new);
    }

    pub fn is_lease(&self, key: &[u8]) -> bool {
        leases::is_lease(&self.table.load(), key)
    }

    /// Records that this value of a lease is about to be written through us.
    pub async fn note(&self, default: &OpenCluster, lease: &[u8], value: &[u8]) -> Result<(), KeyspaceError> {
        let note = async {
            // A direct server with the same host name has the same lease, and this write would erase its last renewal.
            let _ = self.direct_sign(&default.settings, b"").await;
            notes::write(default, &self.table.load_full(), lease, value).await
        };
        timeout(NOTE_TIMEOUT, note).await.unwrap_or_else(|_| Err(KeyspaceError::silent(&default.settings.name)))
    }

    async fn read_notes(&self) -> Result<BTreeMap<Bytes, Note>, Error> {
        let table = self.table.load_full();
        let Some(default) = self.known(&table.default, |it| &it.backend) else { return Ok(BTreeMap::new()) };
        notes::read(&*default, &table).await
    }

    /// Whether a direct kube-apiserver is alive on the cluster, or has lately been.
    pub async fn may_return(&self, cluster: &Cluster) -> Result<bool, KeyspaceError> {
        let Some(detector) = self.known(cluster, |it| &it.direct) else { return Ok(false) };
        detector.live_lease(Patience::Brief).await.map_err(of(cluster))?;
        Ok(detector.may_return())
    }

    /// Why a live kube-apiserver of either kind is taken to use this key of the cluster, if one is.
    pub async fn sign(self: &Arc<Self>, cluster: &Cluster, key: &[u8]) -> Result<Option<String>, KeyspaceError> {
        let detector = self.through_us.get_or_init(|| {
            let this = Arc::downgrade(self);
            Detector::new(Box::new(move || {
                let this = this.upgrade();
                async move {
                    let notes = if let Some(this) = this { this.read_notes().await? } else { BTreeMap::new() };
                    Ok(notes.into_iter().map(|(key, note)| (key, Some(Renewal::At(note.renewed_at())))).collect())
                }
                .boxed()
            }))
        });
        // The other clusters are served while the default one is down.
        let patience =
            if self.table.load().default.has_backend_of(cluster) { Patience::Whole } else { Patience::Optional };
        match detector.live_lease(patience).await.map_err(of(cluster))? {
            Some(lease) => Ok(Some(format!("it renews {lease} through stowage"))),
            None => self.direct_sign(cluster, key).await,
        }
    }

    /// The same, of a direct one.
    pub async fn direct_sign(&self, cluster: &Cluster, key: &[u8]) -> Result<Option<String>, KeyspaceError> {
        self.sign_in(cluster, key).await.map_err(of(cluster))
    }

    /// Refuses a write of this key beside a kube-apiserver of either kind.
    pub async fn check_none(self: &Arc<Self>, cluster: &Cluster, key: &[u8]) -> Result<(), KeyspaceError> {
        refuse_write(self.sign(cluster, key).await?).map_err(of(cluster))
    }

    /// Refuses a write of this key beside a direct one.
    pub async fn check_no_direct(&self, cluster: &Cluster, key: &[u8]) -> Result<(), KeyspaceError> {
        refuse_write(Box::pin(self.direct_sign(cluster, key)).await?).map_err(of(cluster))
    }

    /// Refuses `what` if a direct kube-apiserver uses this key of the cluster. `harm` says what it would do.
    pub async fn check_absent(
        &self,
        cluster: &Cluster,
        key: &[u8],
        what: &str,
        harm: &str,
    ) -> Result<(), KeyspaceError> {
        let Some(sign) = self.direct_sign(cluster, key).await? else { return Ok(()) };
        let message = format!(
            "{what} is refused, since a kube-apiserver uses cluster {} directly ({sign}): {harm}. Stop it or point it at \
             stowage's --etcd-listen, and wait {} seconds; or consent with --despite-kube-apiserver on a server that runs \
             with --share-with-kube-apiserver",
            cluster.name,
            detector::SILENCE.as_secs()
        );
        Err(KeyspaceError::NotAllowed(message))
    }

    async fn sign_in(&self, cluster: &Cluster, key: &[u8]) -> Result<Option<String>, Error> {
        let Some(own) = self.known(cluster, |it| &it.direct) else { return Ok(None) };
        if let Some(lease) = own.live_lease(Patience::Whole).await? {
            return Ok(Some(format!("it renews {lease}")));
        }
        // kube-apiserver leaves no lease in the clusters of its --etcd-servers-overrides.
        let default = self.table.load().default.clone();
        if default.has_backend_of(cluster) || !is_built_in(&self.table.load(), key) {
            return Ok(None);
        }
        let Some(main) = self.known(&default, |it| &it.direct) else { return Ok(None) };
        let name = &default.name;
        let unknown =
            |why| Error::Unavailable(format!("cluster {name} must tell whether a kube-apiserver runs: {why}"));
        let lease = main.live_lease(Patience::Brief).await.map_err(unknown)?;
        Ok(lease.map(|lease| format!("it renews {lease} in cluster {name}, and may keep a built-in resource here")))
    }

    fn known<T: ?Sized>(&self, cluster: &Cluster, part: impl Fn(&Known) -> &Weak<T>) -> Option<Arc<T>> {
        part(self.clusters.lock().iter().find(|it| it.cluster.has_backend_of(cluster))?).upgrade()
    }
}

/// Whether this is a key of a built-in resource as kube-apiserver would spell it, or the fence of those.
fn is_built_in(table: &PrefixTable, key: &[u8]) -> bool {
    let key = key.strip_prefix(table.root.as_bytes()).and_then(|it| it.strip_prefix(b"fences")).unwrap_or(key);
    table.built_in.iter().any(|path| matches!(key.strip_prefix(path.as_bytes()), Some([] | [b'/', ..])))
}

/// Lets nothing pass beside a direct kube-apiserver. A process that serves etcd's API must write beside one, for as long
/// as its servers are switched over one by one, so there each other kind of write has a check of its own.
pub struct EtcdGate {
    all: Arc<KubeApiservers>,
    cluster: Arc<Cluster>,
    etcd: Arc<dyn Backend>,
    is_shared: bool,
    /// Whether this process has written an object there, and whether an earlier one had.
    has_written: AtomicBool,
    had_written: OnceCell<bool>,
    _detector: Arc<Detector>,
}

impl EtcdGate {
    async fn check_no_direct(&self, key: &[u8]) -> Result<(), Error> {
        if self.is_shared { Ok(()) } else { refuse_write(self.all.sign_in(&self.cluster, key).await?) }
    }

    /// A fence alone does not tell, since a start adopts whatever it finds.
    async fn find_written_key(&self) -> Result<bool, Error> {
        let fences = KeyRange::under(self.all.table.load().fences().as_bytes());
        for entry in self.etcd.read(Read::of(fences)).await?.entries {
            let Ok(Fence::Open { assignment }) =
                (Record { revision: entry.modified, value: entry.value }).decode(FORMAT)
            else {
                continue;
            };
            let newer = Read {
                keys_only: true,
                limit: Some(1),
                modified_after: Some(entry.modified),
                ..Read::of(assignment.location.directory.range())
            };
            if assignment.epoch > 1 || !self.etcd.read(newer).await?.entries.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[async_trait]
impl Gate for EtcdGate {
    async fn check_write(&self, key: &[u8]) -> Result<(), Error> {
        if !self.all.is_admitting() {
            self.check_no_direct(key).await?;
        }
        if !self.has_written.load(Relaxed) && !key.is_empty() && !key.starts_with(self.all.table.load().root.as_bytes())
        {
            self.has_written.store(true, Relaxed);
        }
        Ok(())
    }

    /// A compaction erases the history of every tenant.
    async fn check_periodic_compaction(&self) -> Result<(), Error> {
        self.check_no_direct(b"").await?;
        if self.has_written.load(Relaxed) || *self.had_written.get_or_try_init(|| self.find_written_key()).await? {
            return Ok(());
        }
        Err(Error::Refused("this installation has written no objects there".to_owned()))
    }
}
