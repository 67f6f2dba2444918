//! The group or the resource that a rule is for.

use std::fmt;

use crate::object::GroupResource;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Group(String),
    Resource(GroupResource),
}

impl Target {
    /// The targets that cover a resource, the one that wins first.
    pub fn all_covering(name: &GroupResource) -> [Self; 2] {
        [Self::Resource(name.clone()), Self::Group(name.group.clone())]
    }

    pub fn covers(&self, name: &GroupResource) -> bool {
        match self {
            Self::Group(group) => *group == name.group,
            Self::Resource(resource) => resource == name,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(group) => write!(f, "*.{group}"),
            Self::Resource(name) => name.fmt(f),
        }
    }
}
