//! One resource config of a service mapping.

use crate::catalog::config_reader::suggest;
use crate::object::json::Value;

/// One of `spec.resources`.
#[derive(Debug, PartialEq)]
pub struct Config {
    /// Its Terraform type.
    pub name: String,
    pub kind: String,
    /// As declared, with each field's name in the format's own letter case.
    pub document: Value,
    pub(super) version: Option<String>,
    pub(super) locationality: Option<Locationality>,
    pub(super) is_generated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Locationality {
    Global,
    Regional,
    Zonal,
}

impl Locationality {
    const ALL: [Self; 3] = [Self::Global, Self::Regional, Self::Zonal];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Regional => "regional",
            Self::Zonal => "zonal",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|known| known.name() == name);
        found.ok_or_else(|| format!("{name:?} is not supported; {}", suggest(name, &Self::ALL.map(Self::name))))
    }

    pub(super) fn of(location: &str) -> Option<Self> {
        match location.matches('-').count() {
            0 => (location == "global").then_some(Self::Global),
            1 => Some(Self::Regional),
            _ if location.ends_with(|last: char| last.is_ascii_digit()) => Some(Self::Regional),
            _ => Some(Self::Zonal),
        }
    }
}
