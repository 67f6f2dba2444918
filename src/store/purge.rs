//! Removes a value that cannot be read, and only if no other key or release could read it.

use super::bound_store::BoundStore;
use super::encryption_guard::doubtful_key;
use super::{ObjectName, Unreadable};
use crate::backend::{Expect, Mutation, Swap};
use crate::object::{Freshness, ResourceVersion, Status};

/// What came of an attempt to remove an unreadable value.
pub enum Purge {
    Removed(Unreadable),
    Absent,
    Readable,
    Intact(Unreadable),
    OtherVersion(ResourceVersion),
}

impl BoundStore {
    /// Converts nothing, so an object whose webhook is down counts as readable.
    pub async fn purge(
        &self,
        name: &ObjectName,
        version: Option<ResourceVersion>,
        dry_run: bool,
    ) -> Result<Purge, Status> {
        let (place, key) = (&self.place, self.place.keys.key(name));
        loop {
            let value = match self.reader.get(&key, Freshness::Latest).await? {
                None => return Ok(Purge::Absent),
                Some(Ok(_)) => return Ok(Purge::Readable),
                Some(Err(value)) if value.is_intact => return Ok(Purge::Intact(value)),
                Some(Err(value)) => value,
            };
            if let Some(doubtful) = doubtful_key(place, &key).await? {
                let why =
                    format!("it is encrypted with the key {doubtful}, and this server's secret for that may be wrong");
                return Ok(Purge::Intact(Unreadable { why, is_intact: true, ..value }));
            }
            if version.is_some_and(|version| version != value.version) {
                return Ok(Purge::OtherVersion(value.version));
            }
            if dry_run {
                return Ok(Purge::Removed(value));
            }
            let expect = Expect::Modified(place.revision(value.version));
            if let Swap::Committed(_) = self.swap_key(&key, expect, Mutation::Delete, None).await? {
                tracing::warn!("removed the unreadable value of {} in cluster {}", value.key_text(), value.cluster);
                return Ok(Purge::Removed(value));
            }
        }
    }
}
