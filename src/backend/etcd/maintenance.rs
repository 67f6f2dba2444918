//! Gives a full etcd its space back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions};
use tokio::time::sleep;

use super::cluster::Cluster;
use super::failure::{Failure, cause};
use super::member::Member;
use crate::backend::{Error, Revision};

/// Longer than etcd takes from one step of a compaction to the next commit.
const SETTLING: Duration = Duration::from_millis(300);
const PATIENCE: usize = 100;

pub enum Maintenance {
    /// With its sizes before and after.
    Defragmented(String, u64, u64),
    AlarmCleared,
}

fn failed(member: &Member) -> impl Fn(etcd_client::Error) -> Error {
    |error| Error::Refused(format!("etcd at {}: {}", member.url, cause(&error)))
}

async fn status(member: &Member) -> Result<etcd_client::proto::PbStatusResponse, Error> {
    Ok(member.client().status().await.map_err(failed(member))?.0)
}

/// Returns once one member has freed the pages.
pub async fn compact_physically(cluster: &Cluster, revision: Revision) -> Result<(), Error> {
    let physical = || Some(CompactionOptions::new().with_physical());
    match cluster
        .once(|member| async move { member.kv().compact(revision.0, physical()).await })
        .await
        .map_err(Failure::of_read)
    {
        Ok(_) | Err(Error::Compacted) => Ok(()),
        Err(error) => Err(error),
    }
}

/// A member serves nothing meanwhile, so it has its turn only while all answer, and the leader's is the last.
pub async fn defragment(cluster: &Cluster, report: &(dyn Fn(Maintenance) + Sync)) -> Result<(), Error> {
    let mut turns = Vec::new();
    await_all(cluster).await?;
    for member in cluster.members() {
        let status = status(member).await?;
        let id = status.header.map_or(0, |header| header.member_id);
        turns.push((status.leader == id, id, member));
    }
    turns.sort_by_key(|&(is_leader, id, _)| (is_leader, id));
    turns.dedup_by_key(|(_, id, _)| *id);
    let mut with_room = BTreeSet::new();
    for (_, id, member) in turns {
        let before = after_compaction(member).await?;
        member.client().defragment().await.map_err(failed(member))?;
        await_all(cluster).await?;
        let after = status(member).await?;
        report(Maintenance::Defragmented(member.url.clone(), before, after.db_size.unsigned_abs()));
        let space = member.space(&after).await;
        with_room.extend(space.quota.is_none_or(|quota| space.size < quota).then_some(id));
    }
    clear_alarms(&cluster.members()[0], &with_room, report).await
}

async fn await_all(cluster: &Cluster) -> Result<(), Error> {
    for member in cluster.members() {
        let mut attempts = 0;
        while let Err(why) = member.report().await.state {
            attempts += 1;
            if attempts == 3 {
                return Err(Error::Refused(format!(
                    "etcd at {} is not healthy, so the cluster may not outlast the pause of another member: {why}. Bring it \
                     back, or defragment the others with etcdctl",
                    member.url
                )));
            }
            sleep(SETTLING).await;
        }
    }
    Ok(())
}

/// Its size, once it has stopped freeing pages.
async fn after_compaction(member: &Member) -> Result<u64, Error> {
    let mut last = status(member).await?;
    for _ in 0..PATIENCE {
        sleep(SETTLING).await;
        let before = std::mem::replace(&mut last, status(member).await?);
        if last.db_size_in_use >= before.db_size_in_use {
            break;
        }
    }
    Ok(last.db_size.unsigned_abs())
}

async fn clear_alarms(
    member: &Arc<Member>,
    with_room: &BTreeSet<u64>,
    report: &(dyn Fn(Maintenance) + Sync),
) -> Result<(), Error> {
    let mut client = member.client();
    let raised = client.alarm(AlarmAction::Get, AlarmType::Nospace, None).await.map_err(failed(member))?;
    let full =
        Vec::from_iter(raised.alarms().iter().filter(|it| it.alarm() == AlarmType::Nospace).map(|it| it.member_id()));
    if let Some(id) = full.iter().find(|id| !with_room.contains(id)) {
        return Err(Error::Refused(format!(
            "the NOSPACE alarm stays, since member {id:x} is still at its quota, or is not among the cluster's servers. Delete \
             what `stowage top` shows, or raise --quota-backend-bytes, and list every member"
        )));
    }
    for &id in &full {
        let mut options = AlarmOptions::new();
        options.with_member(id);
        client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await.map_err(failed(member))?;
    }
    if !full.is_empty() {
        report(Maintenance::AlarmCleared);
    }
    Ok(())
}
