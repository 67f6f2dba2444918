//! What a member says of its raft log.

use etcd_client::GetOptions;

use super::member::Member;
use crate::backend::Revision;

/// What a member said in three calls: a linearizable read, its status, and another such read.
///
/// Each revision takes an entry of the raft log, so within one history the log's lead over the revision never falls.
/// A restore keeps the snapshot's revision and starts the log anew.
#[derive(Clone, Copy)]
pub struct HistorySample {
    pub cluster_id: u64,
    pub before: Revision,
    /// `None` if the member does not tell.
    pub raft_index: Option<i64>,
    pub after: Revision,
}

impl HistorySample {
    /// With the member's version. `key` is one that our user may read.
    pub(super) async fn of(member: &Member, key: &[u8]) -> Result<(Self, String), etcd_client::Error> {
        let head = || async {
            let response = member.kv().get(key, Some(GetOptions::new().with_count_only())).await?;
            Ok::<_, etcd_client::Error>(response.0.header.unwrap_or_default())
        };
        let (first, status, last) = (head().await?, member.status().await?.map(|status| status.0), head().await?);
        // A proxy may have asked another member, and an imitation of etcd has no raft log.
        let own = status.as_ref().filter(|it| it.header.as_ref().is_some_and(|it| it.member_id == first.member_id));
        let raft_index = own.and_then(|status| i64::try_from(status.raft_index).ok()).filter(|index| *index > 0);
        let (before, after) = (Revision(first.revision), Revision(last.revision));
        let version = status.map_or_else(|| "unknown".to_owned(), |status| status.version);
        Ok((Self { cluster_id: first.cluster_id, before, raft_index, after }, version))
    }

    /// The lead is at least this from now on.
    pub fn least_lead(&self) -> Option<i64> {
        self.raft_index.map(|index| index.saturating_sub(self.after.0))
    }

    /// Whether this cannot be the history in which an earlier sample had this cluster ID and least lead.
    pub fn contradicts(&self, cluster_id: u64, least_lead: Option<i64>) -> bool {
        let most_lead = self.raft_index.map(|index| index.saturating_sub(self.before.0));
        cluster_id != self.cluster_id || most_lead.is_some_and(|most| Some(most) < least_lead)
    }
}
