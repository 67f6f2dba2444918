//! What is stored about a keyspace's place.
//!
//! A member may be added only if a reader that ignores it stays right. Any other change needs a new [`FORMAT`].

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backend::{KeyRange, Revision};

/// The latest. A record that has nothing of format 2 is written as format 1, which the first release can read.
pub const FORMAT: u64 = 2;
/// A watch that is more moves behind than this has to list again.
const MAX_EARLIER: usize = 8;
/// Offsets are multiples of this, so that people can still read a version, and far apart, so that none is used twice.
const OFFSET_STEP: i64 = 1_000_000_000;
/// Above any revision that a cluster which cannot be asked may have reached, at a thousand writes a second for years.
pub const UNKNOWN_REVISION: Revision = Revision(100 * OFFSET_STEP);

/// The keys of a keyspace, in whichever cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Directory {
    pub prefix: String,
    pub resource_prefix: String,
    /// The cohabitant whose storage they are.
    pub stored_as: String,
}

impl Directory {
    /// What every key starts with. It ends in `/`.
    pub fn path(&self) -> String {
        format!("{}/{}/", self.prefix, self.resource_prefix)
    }

    /// Without the path itself, which is the key of a move's marker.
    pub fn range(&self) -> KeyRange {
        let path = self.path();
        KeyRange { start: KeyRange::single(path.as_bytes()).end, end: KeyRange::under(path.as_bytes()).end }
    }

    /// Whether one of the two lies inside the other.
    pub fn overlaps(&self, path: &str) -> bool {
        let own = self.path();
        own.starts_with(path) || path.starts_with(&own)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    pub cluster: String,
    pub endpoints: Vec<String>,
    /// In a placement, such a cluster is found whatever becomes of its name and addresses, since it holds the record.
    pub is_default_cluster: bool,
    #[serde(flatten)]
    pub directory: Directory,
}

impl Location {
    pub fn shares_cluster_with(&self, other: &Self) -> bool {
        (self.is_default_cluster && other.is_default_cluster)
            || self.endpoints.iter().any(|endpoint| other.endpoints.contains(endpoint))
    }

    /// Whether both have the same keys in the same cluster.
    pub fn is(&self, other: &Self) -> bool {
        self.shares_cluster_with(other) && self.directory.path() == other.directory.path()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in cluster {} ({})", self.directory.path(), self.cluster, self.endpoints.join(","))
    }
}

/// One epoch of a keyspace: the time for which it is in one place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Random, and the same through all moves.
    #[serde(rename = "lineage")]
    pub keyspace_id: String,
    /// One more after each move.
    pub epoch: u64,
    /// Added to the cluster's revisions to give those that are shown.
    pub offset: i64,
    /// The cluster's revision at which the keys had all arrived. Zero if they did not come by a move.
    #[serde(rename = "since")]
    pub first_revision: i64,
    pub location: Location,
    /// An operator chose this place, so the old copies may have what it lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settled: bool,
    /// How many chunks hold the versions of the keys that arrived. With none, those show the offset like all others.
    #[serde(rename = "origins", default, skip_serializing_if = "is_zero")]
    pub origin_chunks: u32,
    /// The epochs whose history this one continues, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<EndedEpoch>,
}

/// An epoch that was left by a move which kept every version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndedEpoch {
    pub offset: i64,
    #[serde(rename = "since")]
    pub first_revision: i64,
    /// The cluster's revision at which its fence was frozen for the last time.
    pub cut: i64,
    #[serde(rename = "origins")]
    pub origin_chunks: u32,
    pub location: Location,
}

impl EndedEpoch {
    pub fn shown_cut(&self) -> Revision {
        Revision(self.cut.saturating_add(self.offset))
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// The earliest format whose readers understand this record.
pub fn format_of(record: &Value) -> u64 {
    let keeps_versions = |member| ["origins", "earlier"].iter().any(|name| !record[member][name].is_null());
    if record["marked"] == true || ["home", "from", "to"].into_iter().any(keeps_versions) { 2 } else { 1 }
}

impl Assignment {
    pub fn first(location: Location, offset: i64, first_revision: i64) -> Self {
        Self {
            keyspace_id: format!("{:032x}", rand::random::<u128>()),
            epoch: 1,
            offset,
            first_revision,
            location,
            settled: false,
            origin_chunks: 0,
            earlier: Vec::new(),
        }
    }

    /// `last` is this epoch's last revision.
    pub fn next(&self, last: Revision, location: Location, first: Revision) -> Self {
        let (keyspace_id, epoch) = (self.keyspace_id.clone(), self.epoch.saturating_add(1));
        Self { keyspace_id, epoch, ..Self::first(location, self.offset_beyond(last), first.0) }
    }

    /// As `next`, for a place that had at `first` just what this one had at `cut`.
    pub fn continued(&self, cut: Revision, location: Location, first: Revision, origin_chunks: u32) -> Self {
        let ended = EndedEpoch {
            offset: self.offset,
            first_revision: self.first_revision,
            cut: cut.0,
            origin_chunks: self.origin_chunks,
            // A later reader may have another default cluster.
            location: Location { is_default_cluster: false, ..self.location.clone() },
        };
        let kept = &self.earlier[(self.earlier.len() + 1).saturating_sub(MAX_EARLIER)..];
        Self { origin_chunks, earlier: [kept, &[ended]].concat(), ..self.next(cut, location, first) }
    }

    /// Gives every key a new version, and ends every watch.
    pub fn renumber(&mut self, offset: i64, first_revision: i64) {
        (self.offset, self.first_revision, self.origin_chunks, self.earlier) = (offset, first_revision, 0, Vec::new());
    }

    pub fn offset_beyond(&self, last: Revision) -> i64 {
        offset_above(self.offset.saturating_add(last.0))
    }

    /// For when nobody knows how far this epoch got.
    pub fn offset_beyond_all(&self) -> i64 {
        offset_above(self.offset.saturating_add(UNKNOWN_REVISION.0))
    }

    pub fn is_at_least(&self, other: &Self) -> bool {
        self.keyspace_id == other.keyspace_id && self.epoch >= other.epoch
    }

    pub fn stored_as(&self) -> &str {
        &self.location.directory.stored_as
    }
}

pub fn offset_above(version: i64) -> i64 {
    (version / OFFSET_STEP + 2).saturating_mul(OFFSET_STEP)
}

/// That a cluster's keys have come from another store, or are coming.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ImportRecord {
    /// While they are coming, what each starts with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
    /// Above every version that a source has shown. The default cluster has that of every import.
    pub offset: i64,
}

/// An offset above those of every history that a restore has undone, of which no record is left. Only the clock still
/// knows of them: no cluster takes a million writes a second.
pub fn offset_by_clock() -> i64 {
    jiff::Timestamp::now().as_second().saturating_add(1).saturating_mul(1_000_000)
}

/// A resource's record in the placement table. Cohabitants have one each, with the same assignment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    #[serde(rename = "home")]
    pub assignment: Assignment,
    /// Whether the assignment's fence has been opened. Release 0.1.0 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened: Option<bool>,
    /// Where there may be an old copy, or that of an interrupted move.
    #[serde(rename = "leftovers", default, skip_serializing_if = "Vec::is_empty")]
    pub old_copies: Vec<Location>,
    /// The IDs of the keyspaces that the resource has given up, and that may turn up again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<String>,
}

impl Placement {
    pub fn unopened(assignment: Assignment) -> Self {
        Self { assignment, opened: Some(false), old_copies: Vec::new(), abandoned: Vec::new() }
    }

    pub fn note_old_copy(&mut self, location: &Location) {
        if !self.old_copies.iter().any(|known| known.is(location)) {
            self.old_copies.push(location.clone());
        }
    }

    /// Takes in an assignment whose fence has been seen open, unless it is out of date.
    pub fn advance(&mut self, open: &Assignment) {
        if open.epoch > self.assignment.epoch {
            let left = std::mem::replace(&mut self.assignment, open.clone());
            self.note_old_copy(&left.location);
            self.old_copies.retain(|copy| !copy.is(&open.location));
        }
        if open.epoch == self.assignment.epoch {
            self.opened = Some(true);
            if open.offset > self.assignment.offset {
                self.assignment.renumber(open.offset, self.assignment.first_revision);
            }
        }
    }
}

/// The record beside the keys. Calls compare its revision, so any write to it makes every replica look again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Fence {
    Open {
        #[serde(rename = "home")]
        assignment: Assignment,
    },
    /// Reads go on, and writes wait. Anybody may open it again.
    Frozen {
        #[serde(rename = "home")]
        assignment: Assignment,
        /// A move has put its marker with it. Reads and watches then stop at this revision, which is the cut.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        marked: bool,
    },
    /// A move is copying here, or was.
    #[serde(rename = "filling")]
    Copying {
        from: Assignment,
        /// This place, as the mover calls it.
        to: Location,
        /// The mover writes the fence once more when the copy is whole, and that is the next epoch's first revision.
        #[serde(default)]
        exact: bool,
    },
    /// For good: whoever finds this completes the move.
    #[serde(rename = "left")]
    MovedTo {
        #[serde(rename = "lineage")]
        keyspace_id: String,
        to: Assignment,
        /// How many keys without a TTL stayed behind. Fewer mean that somebody has deleted some.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        keys: Option<u64>,
        /// The keyspace was empty, so its new place had no fence of this move.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        without_copy: bool,
    },
}

impl Fence {
    /// For keys that nobody needs to count any more.
    pub fn old_copy_of(to: &Assignment) -> Self {
        Self::MovedTo { keyspace_id: to.keyspace_id.clone(), to: to.clone(), keys: Some(0), without_copy: false }
    }

    /// Where it says that the keyspace is.
    pub fn assignment(&self) -> &Assignment {
        match self {
            Self::Open { assignment }
            | Self::Frozen { assignment, .. }
            | Self::Copying { from: assignment, .. }
            | Self::MovedTo { to: assignment, .. } => assignment,
        }
    }

    /// Its assignment, as one to look for. The writer may have had another default cluster than the reader has.
    pub fn pointer(&self) -> Assignment {
        let mut assignment = self.assignment().clone();
        assignment.location.is_default_cluster = false;
        assignment
    }

    /// Whose keys are behind it.
    pub fn keyspace_id(&self) -> &str {
        if let Self::MovedTo { keyspace_id, .. } = self { keyspace_id } else { &self.assignment().keyspace_id }
    }

    pub fn is_serving(&self) -> bool {
        matches!(self, Self::Open { .. } | Self::Frozen { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOME: &str = r#"{"lineage":"ab","epoch":2,"offset":2000000000,"since":7,"location":{"cluster":"b",
        "endpoints":["http://b:2379"],"isDefaultCluster":false,"prefix":"/registry","resourcePrefix":"a.io/zones",
        "storedAs":"zones.a.io"}}"#;

    /// Also checks that writing it again keeps every member that the first release needs.
    fn decode<T: serde::de::DeserializeOwned + Serialize>(members: &str) -> T {
        let json: serde_json::Value = serde_json::from_str(&format!("{{{}}}", members.replace("HOME", HOME))).unwrap();
        let record = serde_json::from_value(json.clone()).unwrap();
        let written = serde_json::to_value(&record).unwrap();
        assert!(json.as_object().unwrap().iter().all(|(name, value)| written[name] == *value), "{written}");
        record
    }

    #[test]
    fn the_records_of_the_first_release_are_read_and_written() {
        let Placement { assignment, old_copies, opened, .. } = decode(r#""home":HOME"#);
        assert_eq!(
            (&*assignment.location.directory.path(), assignment.offset, assignment.first_revision, old_copies, opened),
            ("/registry/a.io/zones/", 2_000_000_000, 7, vec![], None)
        );
        let location = HOME.split_once(r#""location":"#).unwrap().1.strip_suffix('}').unwrap();
        let (filling, it) = (format!(r#""state":"filling","from":HOME,"to":{location}"#), || assignment.clone());
        let left = Fence::MovedTo { keyspace_id: "cd".into(), to: it(), keys: None, without_copy: false };
        for (members, expected) in [
            (r#""state":"open","home":HOME"#, Fence::Open { assignment: it() }),
            (r#""state":"frozen","home":HOME"#, Fence::Frozen { assignment: it(), marked: false }),
            (&filling, Fence::Copying { from: it(), to: it().location, exact: false }),
            (r#""state":"left","lineage":"cd","to":HOME"#, left),
        ] {
            assert_eq!(decode::<Fence>(members), expected);
        }
    }

    #[test]
    fn the_first_release_is_turned_away_from_just_what_it_would_misread() {
        let Placement { assignment: plain, .. } = decode(r#""home":HOME"#);
        let format = |fence: Fence| format_of(&serde_json::to_value(fence).unwrap());
        let moved = plain.continued(Revision(9), plain.location.clone(), Revision(3), 0);
        for (assignment, expected) in [(plain.clone(), 1), (moved, 2), (Assignment { origin_chunks: 1, ..plain }, 2)] {
            let it = || assignment.clone();
            assert_eq!(format_of(&serde_json::to_value(Placement::unopened(it())).unwrap()), expected);
            assert_eq!(format(Fence::Frozen { assignment: it(), marked: false }), expected);
            assert_eq!(format(Fence::Copying { from: it(), to: it().location, exact: true }), expected);
            assert_eq!(format(Fence::old_copy_of(&assignment)), expected);
            assert_eq!(format(Fence::Frozen { assignment: it(), marked: true }), 2);
        }
    }

    #[test]
    fn only_the_latest_epochs_are_remembered() {
        let Placement { mut assignment, .. } = decode(r#""home":HOME"#);
        for cut in 1..=20 {
            assignment = assignment.continued(Revision(cut), assignment.location.clone(), Revision(1), 1);
        }
        assert_eq!(Vec::from_iter(assignment.earlier.iter().map(|it| it.cut)), Vec::from_iter(13..=20));
    }

    #[test]
    fn the_next_offset_is_far_above_every_version_so_far() {
        let Placement { assignment, .. } = decode(r#""home":HOME"#);
        for last in [0, 1, OFFSET_STEP - 1, OFFSET_STEP, 1 << 50] {
            assert!(assignment.offset_beyond(Revision(last)) > assignment.offset + last + OFFSET_STEP, "{last}");
        }
    }
}
