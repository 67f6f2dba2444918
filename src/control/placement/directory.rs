//! The placements of all resources, in the default cluster.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::records::{FORMAT, Home, Placement};
use super::shelf::{Seen, Shelf};
use crate::backend::{Entry, Revision};
use crate::control::records::{Record, read_folder};
use crate::object::{GroupResource, Status};

/// Those that can be read. A resource whose record cannot be read says so when it is used.
pub type Placements = BTreeMap<GroupResource, Placement>;

#[derive(Clone)]
pub struct Directory {
    pub shelf: Shelf,
    /// `<default prefix>/_stowage/`.
    pub root: String,
}

impl Directory {
    pub fn folder(&self) -> String {
        format!("{}placements/", self.root)
    }

    pub fn key(&self, name: &GroupResource) -> String {
        format!("{}{name}", self.folder())
    }

    pub fn name_at(&self, key: &[u8]) -> GroupResource {
        GroupResource::parse(&String::from_utf8_lossy(key.get(self.folder().len()..).unwrap_or_default()))
    }

    pub fn decode(Entry { value, modified, .. }: Entry) -> Option<Placement> {
        Record { revision: modified, value }.decode(FORMAT).ok()
    }

    pub async fn get(&self, name: &GroupResource) -> Result<Seen<Placement>, Status> {
        self.shelf.get(&self.key(name)).await
    }

    pub async fn get_each(&self, names: &[GroupResource]) -> Result<Vec<Seen<Placement>>, Status> {
        try_join_all(Vec::from_iter(names.iter().map(|name| self.get(name)))).await
    }

    pub async fn all(&self) -> Result<(Revision, Placements), Status> {
        let (revision, records) = read_folder(&*self.shelf.backend, &self.shelf.cluster, &self.folder()).await?;
        let decode =
            |(name, record): (String, Record)| Some((GroupResource::parse(&name), record.decode(FORMAT).ok()?));
        Ok((revision, records.into_iter().filter_map(decode).collect()))
    }

    /// Edits those of these records that are of one lineage, and gives the latest home among them.
    pub async fn amend(
        &self,
        names: &[GroupResource],
        lineage: &str,
        edit: &(dyn Fn(&mut Placement) + Sync),
    ) -> Result<Option<Home>, Status> {
        let mut latest: Option<Home> = None;
        for name in names {
            loop {
                let seen = self.get(name).await?;
                let Some(before) = seen.content.filter(|it| it.home.lineage == lineage) else { break };
                let mut after = before.clone();
                edit(&mut after);
                if after == before || self.shelf.put(&seen.guard, &after).await?.is_some() {
                    latest = latest.into_iter().chain([after.home]).max_by_key(|home| home.epoch);
                    break;
                }
            }
        }
        Ok(latest)
    }
}
