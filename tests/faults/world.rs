//! What is under test: clusters, replicas of stowage, and a link on every path to and between them.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error};
use stowage::api::storage_client::StorageClient;
use tokio::time::timeout;
use tonic::transport::Endpoint;

use crate::caller::{Caller, Way};
use crate::history::EVENT_TTL;
use crate::kube::Collection;
use crate::link::{Condition, Link};
use crate::support::etcd::Port;
use crate::support::kube::Kube;
use crate::support::*;

pub const REPLICAS: usize = 2;
const QUOTA_BYTES: usize = 8 << 20;
const BALLAST_KEY: &str = "/ballast";
/// AES-GCM authenticates the key of what it stores, so a Secret can be read only under the key that it was given.
const ENCRYPTION: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
    resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: test, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]";

#[derive(Clone, Copy)]
pub struct Plan {
    /// The first is the default cluster at the start.
    pub clusters: &'static [&'static str],
    /// Whether they are PostgreSQL, with one member each, or else etcd.
    pub is_postgres: bool,
    pub members: usize,
    /// Whether each replica has its watch cache.
    pub caches: [bool; REPLICAS],
    /// The cluster in which each replica's configuration wants widgets.
    pub homes: [usize; REPLICAS],
    /// What clients ask each replica for. The first is widgets, and another kind is their cohabitant.
    pub kinds: [Kind; REPLICAS],
    /// The interval of compaction.
    pub retention: Duration,
    pub quota_bytes: usize,
    /// Whether the replicas serve etcd's API. Secrets and Events are then wanted where widgets are.
    pub serves_etcd: bool,
}

impl Plan {
    pub const ONE_CLUSTER: Self = Self {
        clusters: &["main"],
        is_postgres: false,
        members: 1,
        caches: [true; REPLICAS],
        homes: [0; REPLICAS],
        kinds: [WIDGETS; REPLICAS],
        retention: Duration::from_secs(10),
        quota_bytes: QUOTA_BYTES,
        serves_etcd: false,
    };

    fn serve(&self, clusters: &[Cluster], default: usize, replica: usize, etcd_port: &Port) -> Server {
        let entries: Vec<_> = clusters.iter().map(|cluster| cluster.entry(replica, self.retention)).collect();
        let (default, home) = (self.clusters[default], self.clusters[self.homes[replica]]);
        let [first, second] = self.kinds.map(|kind| kind.resource());
        let (mut setup, mut routed) = (Setup::default(), vec![first.as_str()]);
        if self.serves_etcd {
            setup = setup.arg(format!("--etcd-listen=127.0.0.1:{}", etcd_port.number));
            routed.extend(["secrets", "events"]);
        }
        let overrides =
            Vec::from_iter(routed.iter().map(|resource| format!("{{resource: {resource}, cluster: {home}}}")));
        let mut rules = format!("default: {{cluster: {default}}}\noverrides: [{}]", overrides.join(", "));
        if first != second {
            rules += &format!("\ncohabitation: [[{first}, {second}]]");
        }
        let cache = format!("--watch-cache={}", self.caches[replica]);
        setup.config(&storage_configuration(&entries, &rules)).test_kinds().arg(cache).start()
    }
}

/// Where clients send their calls.
pub enum Entrance {
    /// Each replica's URL, through all its restarts.
    Replicas(Vec<String>),
    /// kube-apiserver chooses the replica.
    Kube(String),
}

impl Entrance {
    /// A new connection for each replica.
    pub fn connect(&self, kinds: [Kind; REPLICAS], namespace: &str) -> Vec<Caller> {
        let connect = |(replica, kind): (usize, Kind)| {
            let way = match self {
                Self::Replicas(urls) => {
                    let channel = Endpoint::from_shared(urls[replica].clone()).unwrap().connect_lazy();
                    Way::Own(Box::new(Objects::new(StorageClient::new(channel), kind).namespace(namespace)))
                }
                Self::Kube(address) => Way::Kube(Collection::new(address, kind, namespace)),
            };
            Caller { kind, namespace: namespace.to_owned(), way }
        };
        kinds.into_iter().enumerate().map(connect).collect()
    }
}

pub struct World {
    kube: Option<Kube>,
    pub replicas: Vec<Replica>,
    pub clusters: Vec<Cluster>,
    /// The index of the default cluster.
    pub default: usize,
    pub plan: Plan,
    /// After a restore, a move overwrites the old copy only with consent.
    pub was_restored: bool,
}

impl World {
    pub fn start(plan: &Plan) -> Self {
        let clusters: Vec<_> = plan.clusters.iter().map(|name| Cluster::start(name, plan)).collect();
        let replica = |index: usize| {
            let etcd_port = Port::claim();
            let server = plan.serve(&clusters, 0, index, &etcd_port);
            Replica { link: Link::to(server.address()), server: Some(server), etcd_port }
        };
        let replicas = (0..REPLICAS).map(replica).collect();
        Self { kube: None, replicas, clusters, default: 0, plan: *plan, was_restored: false }
    }

    /// From now on clients call a kube-apiserver that has both replicas as its etcd. `None` if there is no such program.
    ///
    /// It has a watch cache for widgets. It has none for Secrets and Events, whose every read and watch reaches a replica.
    pub async fn start_kube_apiserver(&mut self) -> Option<()> {
        let encryption = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&encryption, ENCRYPTION).unwrap();
        let flags = [
            format!("--encryption-provider-config={}", encryption.path().display()),
            format!("--event-ttl={}s", EVENT_TTL.as_secs()),
            format!("--etcd-compaction-interval={}s", self.plan.retention.as_secs()),
            "--watch-cache-sizes=secrets#0".to_owned(),
            "--enable-priority-and-fairness=false".to_owned(),
        ];
        let urls = Vec::from_iter(self.replicas.iter().map(|replica| replica.etcd_port.url("http")));
        let kube = Kube::stock(&urls, &flags).await?;
        kube.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &WIDGETS.crd());
        let widgets = Collection::new(kube.proxy_address(), WIDGETS, "default");
        eventually("kube-apiserver serves widgets", async || widgets.watch(0).await.ok()).await;
        self.kube = Some(kube);
        Some(())
    }

    /// Makes the next cluster the default. Every replica must have been killed.
    pub fn restart_with_next_default(&mut self) {
        self.default = (self.default + 1) % self.clusters.len();
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            replica.server = Some(self.plan.serve(&self.clusters, self.default, index, &replica.etcd_port));
            replica.reconnect();
        }
    }

    /// With SIGTERM, as in a rolling update.
    pub fn replace(&mut self, index: usize) {
        let replica = &mut self.replicas[index];
        replica.server.take().expect("a server").stop("TERM").success();
        replica.server = Some(self.plan.serve(&self.clusters, self.default, index, &replica.etcd_port));
        replica.reconnect();
    }

    pub fn entrance(&self) -> Entrance {
        self.kube.as_ref().map_or_else(|| self.own_entrance(), |kube| Entrance::Kube(kube.proxy_address().to_owned()))
    }

    pub fn own_entrance(&self) -> Entrance {
        Entrance::Replicas(self.replicas.iter().map(|replica| replica.link.url()).collect())
    }
}

pub struct Replica {
    /// From the clients.
    pub link: Link,
    server: Option<Server>,
    etcd_port: Port,
}

impl Replica {
    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("a server, except amid a restart")
    }

    pub fn kill(&self) {
        self.server().signal("KILL");
        self.link.set(Condition::Cut);
    }

    pub fn restart(&mut self) {
        self.server = self.server.take().map(Server::crash_and_restart);
        self.reconnect();
    }

    fn reconnect(&self) {
        self.link.redirect(self.server().address());
        self.link.set(Condition::Sound);
    }
}

pub struct Cluster {
    pub name: &'static str,
    backend: Backend,
    /// From each replica to each member.
    pub links: Vec<Vec<Link>>,
}

impl Cluster {
    fn start(name: &'static str, plan: &Plan) -> Self {
        let links = |urls: Vec<String>| (0..REPLICAS).map(|_| urls.iter().map(|url| Link::to(url)).collect()).collect();
        if plan.is_postgres {
            let postgres = Postgres::start();
            return Self { name, links: links(vec![postgres.address()]), backend: Backend::Postgres(postgres) };
        }
        let etcd = Etcd::builder()
            .members(plan.members)
            .flag("--heartbeat-interval=50")
            .flag("--election-timeout=300")
            .flag("--snapshot-count=1000")
            .flag(format!("--quota-backend-bytes={}", plan.quota_bytes))
            .start();
        Self { name, links: links(etcd.urls()), backend: Backend::Etcd(etcd) }
    }

    fn entry(&self, replica: usize, retention: Duration) -> String {
        let urls: Vec<_> = self.links[replica].iter().map(Link::url).collect();
        let place = match self.backend {
            Backend::Postgres(_) => format!("postgres: {{url: {:?}", Postgres::url_at(&urls[0])),
            _ => format!("etcd: {{servers: {urls:?}"),
        };
        format!("{{name: {}, {place}, compactionInterval: {}s}}}}", self.name, retention.as_secs())
    }

    pub fn etcd(&self) -> &Etcd {
        let Backend::Etcd(etcd) = &self.backend else { panic!("cluster {} is no etcd", self.name) };
        etcd
    }

    fn etcd_mut(&mut self) -> &mut Etcd {
        let Backend::Etcd(etcd) = &mut self.backend else { panic!("cluster {} is no etcd", self.name) };
        etcd
    }

    pub fn freeze(&self, member: usize) {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.freeze(),
            _ => self.etcd().freeze(member),
        }
    }

    pub fn thaw(&self, member: usize) {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.thaw(),
            _ => self.etcd().thaw(member),
        }
    }

    pub fn members(&self) -> usize {
        self.links[0].len()
    }

    /// Its links refuse connections too, as its own port does.
    pub fn kill(&mut self, member: usize) {
        match &mut self.backend {
            Backend::Postgres(postgres) => postgres.kill(),
            _ => self.etcd_mut().kill(member),
        }
        self.links.iter().for_each(|links| links[member].set(Condition::Cut));
    }

    pub fn restart(&mut self, member: usize) {
        self.links.iter().for_each(|links| links[member].set(Condition::Sound));
        match &mut self.backend {
            Backend::Postgres(postgres) => postgres.restart(),
            _ => self.etcd_mut().restart(member),
        }
    }

    pub async fn leader(&self) -> usize {
        if let Backend::Postgres(_) = self.backend {
            return 0;
        }
        self.insist("etcd has a leader", async |members| {
            for (index, member) in members.iter_mut().enumerate() {
                let status = member.status().await?;
                if status.header().is_some_and(|header| header.member_id() == status.leader()) {
                    return Ok(Some(index));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Of a cluster with one member.
    pub fn restore(&mut self, snapshot: &EtcdSnapshot) {
        self.kill(0);
        snapshot.restore(self.etcd_mut());
        self.links.iter().for_each(|links| links[0].set(Condition::Sound));
    }

    /// Drops all history, behind the replicas' backs.
    pub async fn compact(&self) {
        if let Backend::Postgres(postgres) = &self.backend {
            return drop(postgres.sql("UPDATE stowage.state SET compacted = (SELECT max(revision) FROM stowage.log)"));
        }
        self.insist("etcd is compacted", async |members| compact(&mut members[0]).await.map(Some)).await;
    }

    pub async fn fill_quota(&self) {
        self.insist("etcd's quota is spent", async |members| {
            loop {
                match members[0].put(BALLAST_KEY, vec![0; 512 << 10], None).await {
                    Err(error) if error.to_string().contains("database space exceeded") => return Ok(Some(())),
                    outcome => drop(outcome?),
                }
            }
        })
        .await;
    }

    /// What an operator does: delete, compact, defragment each member, and disarm the alarms.
    pub async fn free_quota(&self) {
        self.insist("etcd has space again", async |members| {
            members[0].delete(BALLAST_KEY, None).await?;
            compact(&mut members[0]).await?;
            for member in members.iter_mut() {
                member.defragment().await?;
                if member.status().await?.db_size() > QUOTA_BYTES as i64 / 2 {
                    return Ok(None);
                }
            }
            for alarm in members[0].alarm(AlarmAction::Get, AlarmType::None, None).await?.alarms() {
                let mut options = AlarmOptions::new();
                options.with_member(alarm.member_id());
                members[0].alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await?;
            }
            members[0].put(BALLAST_KEY, "", None).await.map(|_| Some(()))
        })
        .await;
    }

    /// Repeats a procedure, with a direct client of each member, until it gives a value. An election may get in its way.
    async fn insist<T>(&self, what: &str, procedure: impl AsyncFn(&mut [Client]) -> Result<Option<T>, Error>) -> T {
        eventually(what, async || {
            let mut members = Vec::new();
            for url in self.etcd().urls() {
                members.push(Client::connect([url], None).await.ok()?);
            }
            let outcome = timeout(Duration::from_secs(20), procedure(&mut members)).await.ok()?;
            outcome.inspect_err(|error| println!("waiting until {what}: {error}")).ok()?
        })
        .await
    }
}

async fn compact(member: &mut Client) -> Result<(), Error> {
    let revision = member.get(BALLAST_KEY, None).await?.header().map_or(0, |header| header.revision());
    match member.compact(revision, Some(CompactionOptions::new().with_physical())).await {
        Err(error) if !error.to_string().contains("has been compacted") => Err(error),
        _ => Ok(()),
    }
}
