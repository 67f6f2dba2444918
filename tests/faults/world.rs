//! What is under test: etcd clusters, replicas of stowage, and a link on every path to and between them.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error};
use tokio::time::timeout;

use crate::link::{Condition, Link};
use crate::support::*;

pub const REPLICAS: usize = 2;
const QUOTA_BYTES: usize = 8 << 20;
const BALLAST_KEY: &str = "/ballast";

#[derive(Clone, Copy)]
pub struct Plan {
    /// The first is the default cluster at the start.
    pub clusters: &'static [&'static str],
    pub members: usize,
    /// Whether each replica has its watch cache.
    pub caches: [bool; REPLICAS],
    /// The cluster in which each replica's configuration wants widgets.
    pub homes: [usize; REPLICAS],
    /// What clients ask each replica for. The first is widgets, and another kind is their cohabitant.
    pub kinds: [Kind; REPLICAS],
}

impl Plan {
    fn serve(&self, clusters: &[Cluster], default: usize, replica: usize) -> Server {
        let entries: Vec<_> = clusters.iter().map(|cluster| cluster.entry(replica)).collect();
        let (default, home) = (self.clusters[default], self.clusters[self.homes[replica]]);
        let [first, second] = self.kinds.map(|kind| kind.resource());
        let mut rules = format!("default: {{cluster: {default}}}\noverrides: [{{resource: {first}, cluster: {home}}}]");
        if first != second {
            rules += &format!("\ncohabitation: [[{first}, {second}]]");
        }
        let cache = format!("--watch-cache={}", self.caches[replica]);
        Setup::default().config(&storage_configuration(&entries, &rules)).test_kinds().arg(cache).start()
    }
}

pub struct World {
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
        let clusters: Vec<_> = plan.clusters.iter().map(|name| Cluster::start(name, plan.members)).collect();
        let replica = |index: usize| {
            let server = plan.serve(&clusters, 0, index);
            Replica { link: Link::to(server.address()), server: Some(server) }
        };
        Self { replicas: (0..REPLICAS).map(replica).collect(), clusters, default: 0, plan: *plan, was_restored: false }
    }

    /// Makes the next cluster the default. Every replica must have been killed.
    pub fn restart_with_next_default(&mut self) {
        self.default = (self.default + 1) % self.clusters.len();
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            replica.server = Some(self.plan.serve(&self.clusters, self.default, index));
            replica.reconnect();
        }
    }

    /// Where clients reach each replica, through all its restarts.
    pub fn urls(&self) -> Vec<String> {
        self.replicas.iter().map(|replica| replica.link.url()).collect()
    }
}

pub struct Replica {
    /// From the clients.
    pub link: Link,
    server: Option<Server>,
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
    pub etcd: Etcd,
    /// From each replica to each member.
    pub links: Vec<Vec<Link>>,
}

impl Cluster {
    fn start(name: &'static str, members: usize) -> Self {
        let etcd = Etcd::builder()
            .members(members)
            .flag("--heartbeat-interval=50")
            .flag("--election-timeout=300")
            .flag("--snapshot-count=1000")
            .flag(format!("--quota-backend-bytes={QUOTA_BYTES}"))
            .start();
        let links = (0..REPLICAS).map(|_| etcd.urls().iter().map(|url| Link::to(url)).collect()).collect();
        Self { name, etcd, links }
    }

    fn entry(&self, replica: usize) -> String {
        let urls: Vec<_> = self.links[replica].iter().map(Link::url).collect();
        format!("{{name: {}, etcd: {{servers: {urls:?}, compactionInterval: 10s}}}}", self.name)
    }

    pub fn members(&self) -> usize {
        self.links[0].len()
    }

    /// Its links refuse connections too, as its own port does.
    pub fn kill(&mut self, member: usize) {
        self.etcd.kill(member);
        self.links.iter().for_each(|links| links[member].set(Condition::Cut));
    }

    pub fn restart(&mut self, member: usize) {
        self.links.iter().for_each(|links| links[member].set(Condition::Sound));
        self.etcd.restart(member);
    }

    pub async fn leader(&self) -> usize {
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
        snapshot.restore(&mut self.etcd);
        self.links.iter().for_each(|links| links[0].set(Condition::Sound));
    }

    /// Drops all history, behind the replicas' backs.
    pub async fn compact(&self) {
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
            for url in self.etcd.urls() {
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
