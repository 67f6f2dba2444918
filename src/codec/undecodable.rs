//! Why a stored value cannot be served. Only what no other key or release could read is called damaged.

#[derive(Debug)]
pub struct Undecodable {
    /// Quotes nothing of the value but its type.
    pub why: String,
    /// Nothing is known to be wrong with the value: we lack its key, or do not know its format or version.
    pub is_intact: bool,
}

impl Undecodable {
    pub(super) fn damaged(why: impl Into<String>) -> Self {
        Self { why: why.into(), is_intact: false }
    }

    pub(super) fn intact(why: impl Into<String>) -> Self {
        Self { why: why.into(), is_intact: true }
    }
}
