//! The faults. Each is inflicted, held and repaired before the next begins.

use std::time::Duration;

use rand::prelude::*;
use tokio::time::sleep;

use crate::link::{Condition, Link};
use crate::world::{REPLICAS, World};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillReplica,
    FreezeReplica,
    Kill(Member),
    Freeze(Member),
    /// Freezes the others, so that this one answers and has no quorum.
    Strand(Member),
    KillCluster,
    Disturb(Path, Condition),
    /// Requests arrive, and then the connections are cut before any answer does.
    LoseAnswers(Path),
    /// While one replica is cut off, so that its cache and its watches are behind the compaction.
    Compact,
    FillQuota,
}

#[derive(Clone, Copy, Debug)]
pub enum Member {
    Leader,
    Follower,
}

#[derive(Clone, Copy, Debug)]
pub enum Path {
    ClientsToReplica,
    ReplicaToCluster,
}

const SLOW: Condition = Condition::Slow(Duration::from_millis(120));

pub const ALL: &[Fault] = &[
    Fault::KillReplica,
    Fault::FreezeReplica,
    Fault::Kill(Member::Leader),
    Fault::Kill(Member::Follower),
    Fault::Freeze(Member::Leader),
    Fault::Freeze(Member::Follower),
    Fault::Strand(Member::Leader),
    Fault::Strand(Member::Follower),
    Fault::KillCluster,
    Fault::Disturb(Path::ClientsToReplica, Condition::Cut),
    Fault::Disturb(Path::ClientsToReplica, SLOW),
    Fault::Disturb(Path::ReplicaToCluster, Condition::Cut),
    Fault::Disturb(Path::ReplicaToCluster, SLOW),
    Fault::Disturb(Path::ReplicaToCluster, Condition::Stalled),
    Fault::LoseAnswers(Path::ClientsToReplica),
    Fault::LoseAnswers(Path::ReplicaToCluster),
    Fault::Compact,
    Fault::FillQuota,
];

impl Fault {
    /// One server has no follower, and no quota.
    pub fn befalls_postgres(&self) -> bool {
        !matches!(self, Self::Kill(_) | Self::Freeze(Member::Follower) | Self::Strand(_) | Self::FillQuota)
    }

    pub async fn inflict(self, world: &mut World, random: &mut StdRng) {
        let hold = hold(random);
        let (replica_index, cluster_index) =
            (random.random_range(0..REPLICAS), random.random_range(0..world.clusters.len()));
        let (replica, cluster) = (&mut world.replicas[replica_index], &mut world.clusters[cluster_index]);
        let (members, offset) = (cluster.members(), random.random_range(1..cluster.members().max(2)));
        let choose = |member, leader: usize| match member {
            Member::Leader => leader,
            Member::Follower => (leader + offset) % members,
        };
        let links = |path| match path {
            Path::ClientsToReplica => std::slice::from_ref(&replica.link),
            Path::ReplicaToCluster => &cluster.links[replica_index][..],
        };
        match self {
            Self::KillReplica => {
                replica.kill();
                sleep(hold).await;
                replica.restart();
            }
            Self::FreezeReplica => {
                replica.server().signal("STOP");
                sleep(hold).await;
                replica.server().signal("CONT");
            }
            Self::Kill(member) => {
                let member = choose(member, cluster.leader().await);
                cluster.kill(member);
                sleep(hold).await;
                cluster.restart(member);
            }
            Self::Freeze(member) => {
                let member = choose(member, cluster.leader().await);
                cluster.freeze(member);
                sleep(hold).await;
                cluster.thaw(member);
            }
            Self::Strand(member) => {
                let member = choose(member, cluster.leader().await);
                let others = || (0..members).filter(|&other| other != member);
                others().for_each(|other| cluster.freeze(other));
                sleep(hold).await;
                others().for_each(|other| cluster.thaw(other));
            }
            Self::KillCluster => {
                (0..members).for_each(|member| cluster.kill(member));
                sleep(hold).await;
                (0..members).for_each(|member| cluster.restart(member));
            }
            Self::Disturb(path, condition) => during(links(path), condition, sleep(hold)).await,
            Self::LoseAnswers(path) => {
                let then_cut = async {
                    sleep(hold).await;
                    during(links(path), Condition::Cut, sleep(Duration::from_millis(100))).await;
                };
                during(links(path), Condition::OneWay, then_cut).await;
            }
            Self::Compact => {
                let compact = async {
                    sleep(hold).await;
                    cluster.compact().await;
                };
                during(links(Path::ReplicaToCluster), Condition::Cut, compact).await;
            }
            Self::FillQuota => {
                cluster.fill_quota().await;
                sleep(hold).await;
                cluster.free_quota().await;
            }
        }
    }
}

/// How long a fault lasts. One in six outlasts the 2 s after which stowage gives up on a member.
pub fn hold(random: &mut StdRng) -> Duration {
    let millis = if random.random_ratio(1, 6) { 2200..3000 } else { 300..1000 };
    Duration::from_millis(random.random_range(millis))
}

async fn during(links: &[Link], condition: Condition, period: impl Future<Output = ()>) {
    links.iter().for_each(|link| link.set(condition));
    period.await;
    links.iter().for_each(|link| link.set(Condition::Sound));
}
