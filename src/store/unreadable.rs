//! Values that cannot be decrypted, decoded or converted: how they are reported, and the one way to remove them.

use bytes::Bytes;

use super::{BoundStore, ObjectName};
use crate::backend::{Expect, Mutation, Swap};
use crate::object::status::CauseReason;
use crate::object::{Cause, Freshness, Reason, ResourceVersion, Status};

/// The most keys that an error names. More would not fit its trailers.
pub(super) const MAX_NAMED: usize = 10;

/// What is known of a value that cannot be read.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub cluster: String,
    pub key: Bytes,
    pub version: ResourceVersion,
    /// Never quotes the value.
    pub why: String,
    /// We only lack its key, or do not know its format or version, so it is never removed unread.
    pub is_intact: bool,
}

impl Unreadable {
    pub fn key_text(&self) -> String {
        String::from_utf8_lossy(&self.key).into_owned()
    }

    fn cause(&self) -> Cause {
        Cause::new(CauseReason::UnexpectedServerResponse, self.key_text(), &self.why)
    }

    /// One error for `self` and the `others` that follow it.
    pub(super) fn among(self, others: &[Self]) -> Status {
        if others.is_empty() {
            return self.into();
        }
        let named = || std::iter::once(&self).chain(others).take(MAX_NAMED);
        let count =
            if others.len() < MAX_NAMED { (others.len() + 1).to_string() } else { format!("more than {MAX_NAMED}") };
        let keys = named().map(Self::key_text).collect::<Vec<_>>().join(", ");
        let message = format!(
            "{count} values in cluster {} cannot be read (a list with `skip_unreadable` reports all): {keys}",
            self.cluster
        );
        Status::new(Reason::StorageReadError, message).with(|it| it.causes = named().map(Self::cause).collect())
    }
}

impl From<Unreadable> for Status {
    fn from(value: Unreadable) -> Self {
        let message =
            format!("the value of {} in cluster {} cannot be read: {}", value.key_text(), value.cluster, value.why);
        Self::new(Reason::StorageReadError, message).with(|it| it.causes = vec![value.cause()])
    }
}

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
            if version.is_some_and(|version| version != value.version) {
                return Ok(Purge::OtherVersion(value.version));
            }
            if dry_run {
                return Ok(Purge::Removed(value));
            }
            let expect = Expect::Modified(place.revision(value.version));
            if let Swap::Committed(_) = place.swap(&key, expect, Mutation::Delete).await? {
                tracing::warn!("removed the unreadable value of {} in cluster {}", value.key_text(), value.cluster);
                return Ok(Purge::Removed(value));
            }
        }
    }
}
