//! What is stored about a resource's place. Any change to these, or to their meaning, needs a new [`FORMAT`].

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::routing::{Cluster, Route, Rules};

pub const FORMAT: u64 = 1;
/// Offsets are multiples of this, so that people can still read a version, and far apart, so that none is used twice.
const OFFSET_STEP: i64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    pub cluster: String,
    pub endpoints: Vec<String>,
    /// In the directory, such a cluster is found whatever becomes of its name and addresses, since it holds the record.
    pub is_default_cluster: bool,
    pub prefix: String,
    pub resource_prefix: String,
    pub stored_as: String,
}

impl Location {
    pub fn of(route: &Route, rules: &Rules) -> Self {
        let (prefix, resource_prefix) = (route.prefix.value.clone(), route.resource_prefix.value.clone());
        Self::new(&route.cluster.value, rules, (prefix, resource_prefix), route.stored_as.value.name.to_string())
    }

    pub fn new(
        cluster: &Cluster,
        rules: &Rules,
        (prefix, resource_prefix): (String, String),
        stored_as: String,
    ) -> Self {
        let endpoints = cluster.endpoints();
        let is_default_cluster = rules.default.cluster.value.has_any_of(&endpoints);
        Self { cluster: cluster.name.clone(), endpoints, is_default_cluster, prefix, resource_prefix, stored_as }
    }

    pub fn directory(&self) -> String {
        format!("{}/{}/", self.prefix, self.resource_prefix)
    }

    pub fn shares_cluster_with(&self, other: &Self) -> bool {
        (self.is_default_cluster && other.is_default_cluster)
            || self.endpoints.iter().any(|endpoint| other.endpoints.contains(endpoint))
    }

    /// Whether both have the same keys in the same cluster.
    pub fn is(&self, other: &Self) -> bool {
        self.shares_cluster_with(other) && self.directory() == other.directory()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in cluster {} ({})", self.directory(), self.cluster, self.endpoints.join(","))
    }
}

/// One stay of a resource's objects in one place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    /// Random, and the same through all moves.
    pub lineage: String,
    /// One more after each move.
    pub epoch: u64,
    /// Added to a revision to give a resource version.
    pub offset: i64,
    /// The revision at which the objects had all arrived. Zero if they did not come by a move, or a restore undid that.
    pub since: i64,
    pub location: Location,
}

impl Home {
    pub fn first(location: Location, offset: i64) -> Self {
        Self { lineage: format!("{:032x}", rand::random::<u128>()), epoch: 1, offset, since: 0, location }
    }

    /// `latest` is this home's last revision.
    pub fn next(&self, latest: i64, location: Location, since: i64) -> Self {
        let (lineage, epoch) = (self.lineage.clone(), self.epoch.saturating_add(1));
        Self { lineage, epoch, offset: self.offset_beyond(latest), since, location }
    }

    pub fn offset_beyond(&self, latest: i64) -> i64 {
        (self.offset.saturating_add(latest) / OFFSET_STEP + 2).saturating_mul(OFFSET_STEP)
    }

    /// Whether its cluster has gone back to a time before the objects had all arrived.
    pub fn has_forgotten_arrival(&self) -> bool {
        self.epoch > 1 && self.since == 0
    }

    pub fn is_at_least(&self, other: &Self) -> bool {
        self.lineage == other.lineage && self.epoch >= other.epoch
    }
}

/// A resource's record in the directory. Cohabitants have one each, with the same home.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub home: Home,
    /// Where there may be an old copy, or that of an interrupted move.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Location>,
}

impl Placement {
    pub fn at(home: Home) -> Self {
        Self { home, leftovers: Vec::new() }
    }

    pub fn note_leftover(&mut self, location: &Location) {
        if !self.leftovers.iter().any(|known| known.is(location)) {
            self.leftovers.push(location.clone());
        }
    }

    /// Does nothing unless `home` is later.
    pub fn advance(&mut self, home: &Home) {
        if home.epoch > self.home.epoch {
            let left = std::mem::replace(&mut self.home, home.clone());
            self.note_leftover(&left.location);
            self.leftovers.retain(|leftover| !leftover.is(&home.location));
        }
    }
}

/// The record beside the data. Calls compare its revision, so any write to it makes every replica look again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Fence {
    Open {
        home: Home,
    },
    /// Reads go on, and writes wait. Anybody may open it again.
    Frozen {
        home: Home,
    },
    /// A move is copying here, or was.
    Filling {
        from: Home,
        /// This place, as the mover calls it. A replica that has other names for its cluster knows it by that.
        to: Location,
    },
    /// For good: whoever finds this completes the move.
    Left {
        lineage: String,
        to: Home,
        /// How many keys without a TTL stayed behind. Fewer mean that somebody has deleted some.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        keys: Option<u64>,
    },
}

impl Fence {
    /// Where it says that the objects are.
    pub fn home(&self) -> &Home {
        match self {
            Self::Open { home }
            | Self::Frozen { home }
            | Self::Filling { from: home, .. }
            | Self::Left { to: home, .. } => home,
        }
    }

    /// Its home, as one to look for. The writer may have had another default cluster than the reader has.
    pub fn pointer(&self) -> Home {
        let mut home = self.home().clone();
        home.location.is_default_cluster = false;
        home
    }

    /// Whose keys are behind it.
    pub fn lineage(&self) -> &str {
        if let Self::Left { lineage, .. } = self { lineage } else { &self.home().lineage }
    }

    pub fn is_serving(&self) -> bool {
        matches!(self, Self::Open { .. } | Self::Frozen { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Revision;
    use crate::control::records::Record;

    const HOME: &str = r#"{"lineage":"ab","epoch":2,"offset":2000000000,"since":7,"location":{"cluster":"b",
        "endpoints":["http://b:2379"],"isDefaultCluster":false,"prefix":"/registry","resourcePrefix":"a.io/zones",
        "storedAs":"zones.a.io"}}"#;

    fn decode<T: serde::de::DeserializeOwned>(members: &str) -> T {
        let value = format!(r#"{{"format":1,{}}}"#, members.replace("HOME", HOME)).into();
        Record { revision: Revision(1), value }.decode(FORMAT).unwrap()
    }

    #[test]
    fn format_1_is_read() {
        let Placement { home, leftovers } = decode(r#""home":HOME"#);
        assert_eq!(
            (&*home.location.directory(), home.offset, leftovers),
            ("/registry/a.io/zones/", 2_000_000_000, vec![])
        );
        let location = HOME.split_once(r#""location":"#).unwrap().1.strip_suffix('}').unwrap();
        let filling = format!(r#""state":"filling","from":HOME,"to":{location}"#);
        for (members, expected) in [
            (r#""state":"open","home":HOME"#, Fence::Open { home: home.clone() }),
            (r#""state":"frozen","home":HOME"#, Fence::Frozen { home: home.clone() }),
            (&filling, Fence::Filling { from: home.clone(), to: home.location.clone() }),
            (
                r#""state":"left","lineage":"cd","to":HOME"#,
                Fence::Left { lineage: "cd".into(), to: home.clone(), keys: None },
            ),
        ] {
            assert_eq!(decode::<Fence>(members), expected);
        }
    }

    #[test]
    fn the_next_offset_is_far_above_every_version_so_far() {
        let Placement { home, .. } = decode(r#""home":HOME"#);
        for latest in [0, 1, OFFSET_STEP - 1, OFFSET_STEP, 1 << 50] {
            assert!(home.offset_beyond(latest) > home.offset + latest + OFFSET_STEP, "{latest}");
        }
    }
}
