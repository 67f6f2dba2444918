//! The state of one validation of values.

use crate::object::Cause;

#[derive(Default)]
pub struct Checker {
    pub failures: usize,
    /// Empty unless it explains. Holds one more than `MAX_CAUSES` at most.
    pub causes: Vec<Cause>,
    pub explains: bool,
    /// How much of a schema a value met, counted as kube-apiserver does to pick the failed branch that it reports.
    pub score: usize,
    /// What the searches of long texts so far could have cost.
    pub pattern_steps: usize,
    /// The field of the causes that kube-apiserver gives no place: the top of what is being checked.
    pub(super) top: String,
}
