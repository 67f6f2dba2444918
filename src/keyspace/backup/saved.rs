//! What the records in a snapshot or a backup say of its keys.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;

use crate::backend::{Backend, KeyRange, Read, SnapshotFile};
use crate::keyspace::cluster::{OpenCluster, Record};
use crate::keyspace::error::Error;
use crate::keyspace::records::{Assignment, FORMAT, Fence, Placement};
use crate::keyspace::spelling;
use crate::keyspace::table::PrefixTable;

const RESERVED: &[u8] = b"/_stowage/";

#[derive(Default)]
pub struct Saved {
    /// Every record under the root that was asked for, by what follows that.
    pub(super) records: BTreeMap<String, Record>,
    /// By the path of their keys.
    pub(super) fences: BTreeMap<String, Fence>,
    pub(super) placements: BTreeMap<String, Placement>,
}

impl Saved {
    /// `None` for `root` takes the first that the file has.
    pub async fn read(file: &SnapshotFile, root: Option<&str>) -> Result<Self, String> {
        let found =
            file.keys().find_map(|key| str::from_utf8(&key[..memmem::find(key, RESERVED)? + RESERVED.len()]).ok());
        let (Some(root), mut saved) = (root.or(found), Self::default()) else { return Ok(Self::default()) };
        for entry in file.read(Read::of(KeyRange::under(root.as_bytes()))).await.map_err(|it| it.to_string())?.entries {
            let name = String::from_utf8_lossy(&entry.key[root.len()..]).into_owned();
            let (record, unreadable) =
                (Record { revision: entry.modified, value: entry.value }, |why| format!("{name}: {why}"));
            if let Some(path) = name.strip_prefix("fences") {
                saved.fences.insert(format!("{path}/"), record.decode(FORMAT).map_err(unreadable)?);
            } else if let Some(resource) = name.strip_prefix("placements/") {
                saved.placements.insert(resource.to_owned(), record.decode(FORMAT).map_err(unreadable)?);
            }
            saved.records.insert(name, record);
        }
        match found.filter(|_| saved.records.is_empty()) {
            Some(other) => Err(format!(
                "it is of an installation with the prefix {:?}: give that as --etcd-prefix",
                &other[..other.len() - RESERVED.len()]
            )),
            None => Ok(saved),
        }
    }

    /// The path of a resource's keys, which is `usual` unless a record says otherwise. `None` if another cluster had them.
    pub fn directory_of(&self, file: &SnapshotFile, stored_as: &str, usual: &str) -> Option<String> {
        let id =
            self.placements.get(stored_as).filter(|it| it.opened != Some(false)).map(|it| &it.assignment.keyspace_id);
        let is_ours =
            |fence: &Fence| id.map_or(fence.assignment().stored_as() == stored_as, |id| fence.keyspace_id() == id);
        match self.fences.iter().find(|(_, fence)| fence.is_serving() && is_ours(fence)) {
            Some((path, _)) => Some(path.clone()),
            None if id.is_some() || self.fences.contains_key(usual) => None,
            None if self.stray().is_some() && !file.has_any(&KeyRange::under(usual.as_bytes())) => None,
            None => Some(usual.to_owned()),
        }
    }

    /// A keyspace which shows that the file is not of the default cluster, and so cannot tell what the others had.
    pub(super) fn stray(&self) -> Option<&Assignment> {
        let mut serving = self.fences.values().filter(|it| it.is_serving()).map(Fence::assignment);
        serving.find(|it| self.placements.is_empty() && !it.location.is_default_cluster)
    }

    /// What the resource versions under this path add to the file's revisions.
    pub fn offset_of(&self, path: &str) -> i64 {
        self.fences.get(path).map_or(0, |it| it.assignment().offset)
    }

    /// By the spelling of the file's keys under `prefix`, without those that are only a copy.
    pub fn custom_resources(&self, file: &SnapshotFile, prefix: &str) -> BTreeSet<String> {
        let below = file.keys().filter_map(|key| key.strip_prefix(prefix.as_bytes())?.strip_prefix(b"/"));
        let directories =
            BTreeSet::from_iter(below.filter_map(spelling::resource_prefix).filter(|it| it.contains('.')));
        let is_served =
            |directory: &&str| self.fences.get(&format!("{prefix}/{directory}/")).is_none_or(Fence::is_serving);
        directories.into_iter().filter(is_served).map(spelling::name_of).collect()
    }
}

/// With another prefix than that of a file's keys, every resource would read as empty.
pub async fn check_prefix(file: &OpenCluster, table: &PrefixTable) -> Result<(), Error> {
    let prefix = &table.default_prefix;
    if file.first_key(KeyRange::under(format!("{prefix}/").as_bytes())).await?.is_some() {
        return Ok(());
    }
    match file.first_key(KeyRange::under(b"/")).await? {
        Some(other) => Err(Error::Conflict(format!(
            "the file has no key under {prefix}/, but such as {}: give its kube-apiserver's --etcd-prefix",
            other.escape_ascii()
        ))),
        None => Ok(()),
    }
}
