//! Values that cannot be decrypted, decoded or converted: how they are reported, and the one way to remove them.

use bytes::Bytes;

use crate::object::status::CauseReason;
use crate::object::{Cause, Reason, ResourceVersion, Status};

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
