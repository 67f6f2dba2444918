//! All that one cluster holds, whoever wrote it, and which resource each key is of.

use std::collections::HashMap;
use std::sync::Arc;

use super::cluster::OpenCluster;
use super::error::Error;
use super::placement::Resolver;
use super::records::{FORMAT, Fence};
use super::spelling;
use super::table::PrefixTable;
use crate::backend::{KeyRange, Replay, Revision};

pub struct Contents {
    pub cluster: OpenCluster,
    /// As much as our user may read.
    pub range: KeyRange,
    /// In that range.
    pub keys: u64,
    table: Arc<PrefixTable>,
    /// By path: the stored resource, and whether the keys are only a copy of it.
    directories: HashMap<Vec<u8>, (String, bool)>,
}

pub enum Owner<'k> {
    /// `rest` is the object's name, after any namespace.
    Resource {
        name: String,
        is_copy: bool,
        rest: &'k [u8],
    },
    Records,
    Nobody,
}

impl Contents {
    pub(super) async fn of(resolver: &Resolver, cluster: OpenCluster) -> Result<Self, Error> {
        let table = resolver.table.clone();
        let (range, keys) = readable(&cluster, &table, KeyRange::all()).await?;
        let former = table.all_specs().flat_map(|spec| &spec.former);
        let configured = former.chain(table.all_specs().map(|spec| &spec.directory));
        let mut directories =
            HashMap::from_iter(configured.map(|it| (it.path().into_bytes(), (it.stored_as.clone(), false))));
        for (path, record) in cluster.list(&table.fences()).await?.1 {
            let Ok(fence) = record.decode::<Fence>(FORMAT) else { continue };
            directories
                .insert(format!("/{path}/").into(), (fence.assignment().stored_as().to_owned(), !fence.is_serving()));
        }
        Ok(Self { cluster, range, keys, table, directories })
    }

    pub fn owner<'k>(&self, key: &'k [u8]) -> Owner<'k> {
        if key.starts_with(self.table.root.as_bytes()) {
            return Owner::Records;
        }
        let known =
            memchr::memrchr_iter(b'/', key).find_map(|at| Some((self.directories.get(&key[..=at])?.clone(), at + 1)));
        let spelt = || {
            let start = self.table.default_prefix.len() + 1;
            let directory =
                spelling::resource_prefix(key.strip_prefix(self.table.default_prefix.as_bytes())?.strip_prefix(b"/")?)?;
            Some(((spelling::name_of(directory), false), key.len().min(start + directory.len() + 1)))
        };
        match known.or_else(spelt) {
            // The marker of a move.
            Some((_, end)) if end == key.len() => Owner::Records,
            Some(((name, is_copy), end)) => Owner::Resource { name, is_copy, rest: &key[end..] },
            None => Owner::Nobody,
        }
    }

    pub async fn latest(&self) -> Result<Revision, Error> {
        Ok(self.cluster.count(KeyRange::single(self.table.root.as_bytes())).await?.latest)
    }

    /// The oldest revision that can be read, and the latest.
    pub async fn retained(&self) -> Result<(Revision, Revision), Error> {
        self.cluster.retained(self.table.root.as_bytes()).await
    }

    /// A process that has seen the cluster restored follows nothing from before this revision.
    pub async fn last_restore(&self) -> Result<Option<Revision>, Error> {
        Ok(self.cluster.last_restore(&self.table.root, false).await?.map(|it| Revision(it.revision)))
    }

    pub async fn replay(&self, after: Revision, through: Revision) -> Result<Replay, Error> {
        Replay::open(&*self.cluster.backend, self.range.clone(), after, through)
            .await
            .map_err(|error| self.cluster.error(error))
    }
}

/// `wanted`, or the default prefix for a user who is confined to that, and how many keys it has.
pub async fn readable(cluster: &OpenCluster, table: &PrefixTable, wanted: KeyRange) -> Result<(KeyRange, u64), Error> {
    let own = KeyRange::under(format!("{}/", table.default_prefix).as_bytes());
    match cluster.count(wanted.clone()).await {
        Err(error) if error.of_backend().is_some_and(|it| it.is_denial()) => {
            Ok((own.clone(), cluster.count(own).await?.count))
        }
        page => Ok((wanted, page?.count)),
    }
}
