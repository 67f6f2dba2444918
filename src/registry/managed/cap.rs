//! The limit on entries of updates: past it, the oldest of each version become one.

use std::collections::HashMap;

use super::entries::{Entries, Entry, Identity, Operation};
use crate::object::json;

const MAX_UPDATE_ENTRIES: usize = 10;
const MERGED_MANAGER: &str = "ancient-changes";

/// Where the old entries of one version go.
struct Bucket {
    oldest: usize,
    merged: Option<usize>,
}

pub fn merge_oldest_updates(entries: &mut Entries) {
    if entries.0.len() <= MAX_UPDATE_ENTRIES {
        return;
    }
    let mut updates: Vec<usize> =
        (0..entries.0.len()).filter(|&index| entries.0[index].identity().operation == Operation::Update).collect();
    updates.sort_by_key(|&index| (entries.0[index].time(), entries.0[index].identity().key()));
    let mut excess = updates.len().saturating_sub(MAX_UPDATE_ENTRIES);
    let mut buckets = HashMap::<String, Bucket>::new();
    for index in updates {
        if excess == 0 {
            break;
        }
        let api_version = entries.0[index].identity().api_version.to_owned();
        let identity = Identity {
            manager: MERGED_MANAGER,
            operation: Operation::Update,
            api_version: &api_version,
            subresource: "",
        };
        let Some(bucket) = buckets.get_mut(&api_version) else {
            let merged = entries.position(identity);
            buckets.insert(api_version, Bucket { oldest: index, merged });
            continue;
        };
        let merged = *bucket.merged.get_or_insert_with(|| {
            entries.0[bucket.oldest].header = Entry::new(identity).header;
            bucket.oldest
        });
        // Kubernetes loses the merged entry when its own turn comes. Here it takes in the oldest instead.
        let fields = entries.take_fields(if index == merged { bucket.oldest } else { index });
        let time = entries.0[index].header.clone();
        entries.0[merged].fields.add(fields);
        json::copy_member(&mut entries.0[merged].header, &time, "time");
        excess -= 1;
    }
    entries.drop_empty();
}
