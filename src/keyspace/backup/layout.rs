//! Which keys and records a backup holds.

use crate::keyspace::cluster::Record;
use crate::keyspace::records::{Assignment, Fence, Placement};
use crate::keyspace::table::PrefixTable;

pub const ENCRYPTION: &str = "encryption/";

/// The other records speak of a cluster's own revisions or addresses, which no restore brings back.
pub const CARRIED: [&str; 4] = [ENCRYPTION, "resources/", "access/", "kube-apiservers/"];

/// Those of a keyspace that is served.
pub fn placement_records(
    table: &PrefixTable,
    names: &[String],
    assignment: &Assignment,
) -> Vec<(String, bytes::Bytes)> {
    let placement = Record::encode_own(&Placement { opened: Some(true), ..Placement::unopened(assignment.clone()) });
    Vec::from_iter(names.iter().map(|name| (table.placements() + name, placement.clone())))
}

pub fn fence_record(table: &PrefixTable, assignment: &Assignment) -> (String, bytes::Bytes) {
    (
        table.fence_key(&assignment.location.directory.path()),
        Record::encode_own(&Fence::Open { assignment: assignment.clone() }),
    )
}
