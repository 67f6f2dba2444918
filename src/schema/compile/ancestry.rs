//! What a node's position in a schema allows.

/// What a node's ancestors mean for it.
#[derive(Clone, Copy, Default)]
pub(super) struct Ancestry {
    pub(super) depth: usize,
    /// Below `allOf`, `anyOf`, `oneOf` or `not`.
    pub(super) in_branch: bool,
    /// The node's `anyOf` may say "integer or string", the only use of `type` in a branch.
    pub(super) may_list_types: bool,
    /// Below a list whose items have no keys, and so no old selves.
    pub(super) is_uncorrelated: bool,
    /// Below `additionalProperties`.
    pub(super) in_map: bool,
    /// In or below a resource's `apiVersion`, `kind` or `metadata`.
    pub(super) in_resource_member: bool,
    pub(super) forbids_defaults: bool,
}

impl Ancestry {
    pub(super) fn below(self) -> Self {
        Self { depth: self.depth + 1, may_list_types: false, ..self }
    }
}
