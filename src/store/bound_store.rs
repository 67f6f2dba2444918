//! One resource in one place, for as long as it stays there. The modules beside this one add its verbs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::bookmarks::BookmarkGroup;
use super::cache::Cache;
use super::direct::Direct;
use super::encryption_guard::EncryptionGuard;
use super::place::Place;
use super::queue::Queues;
use super::reader::Reader;
use super::shared_key::SharedKeyGuard;
use super::stats::{Sizes, Stats};
use super::{ClusterQuota, KeyScope, ObjectName, WriteGate};
use crate::backend::{Expect, Mutation, Read, Swap};
use crate::budget::Pool;
use crate::codec::Form;
use crate::keyspace::SeenFence;
use crate::object::{Freshness, Object, Reason, ResourceVersion, Status};

pub struct BoundStore {
    pub(super) quota: Arc<ClusterQuota>,
    pub(super) place: Arc<Place>,
    pub(super) reader: Arc<dyn Reader>,
    pub(super) ttl: Option<Duration>,
    pub(super) write_gate: WriteGate,
    pub(super) queues: Queues,
    encryption_guard: EncryptionGuard,
    pub(super) shared_key: SharedKeyGuard,
    sizes: Sizes,
}

impl BoundStore {
    pub fn open(
        place: Arc<Place>,
        quota: Arc<ClusterQuota>,
        write_gate: WriteGate,
        budget: Option<Arc<Pool>>,
        before: Option<&Self>,
    ) -> Self {
        // A cache follows a move that keeps the versions, with its watchers.
        let before = before.filter(|it| it.place.binding.shares_history_with(&place.binding));
        let reader: Arc<dyn Reader> = match (before, budget) {
            (Some(before), _) => before.reader.clone(),
            (None, Some(budget)) => Arc::new(Cache::new(place.clone(), budget)),
            (None, None) => Arc::new(Direct(place.clone())),
        };
        let (ttl, queues, encryption_guard, shared_key) =
            (place.route.ttl.value, Default::default(), Default::default(), Default::default());
        Self { quota, reader, queues, encryption_guard, shared_key, place, ttl, write_gate, sizes: Sizes::default() }
    }

    /// Whether a call failed only because the objects are elsewhere now. It has then written nothing.
    pub fn was_left(&self, error: &Status) -> bool {
        error.reason == Reason::Expired && self.place.has_moved()
    }

    pub async fn get(&self, name: &ObjectName, freshness: Freshness, form: &Form) -> Result<Option<Object>, Status> {
        match self.reader.get(&self.place.keys.key(name), freshness).await?.transpose()? {
            Some(stored) => self.place.codec.present_one(stored.decoded.object, form).await.map(Some),
            None => Ok(None),
        }
    }

    /// Every write of an object's key.
    pub(super) async fn swap_key(
        &self,
        key: &Bytes,
        expect: Expect,
        mutation: Mutation,
        behind: Option<&SeenFence>,
    ) -> Result<Swap, Status> {
        if let Mutation::Put { value, .. } | Mutation::Replace(value) = &mutation {
            self.shared_key.admit(&self.place, value).await?;
            self.encryption_guard.admit(&self.place).await?;
        }
        Ok(match behind {
            Some(fence) => Box::pin(self.place.binding.swap_behind(fence, key, expect, mutation)).await?,
            None => self.place.binding.swap(key, expect, mutation).await?,
        })
    }

    /// Gives how many watches were asked.
    pub async fn request_bookmark(&self, group: &BookmarkGroup) -> Result<usize, Status> {
        Ok(self.write_gate.bookmark_groups().request(group, self.place.latest().await?))
    }

    pub async fn latest(&self) -> Result<ResourceVersion, Status> {
        Ok(self.place.version(self.place.latest().await?))
    }

    pub async fn count(&self) -> Result<u64, Status> {
        Ok(self.place.read(Read { limit: Some(0), ..Read::of(self.place.keys.range(&KeyScope::All)) }).await?.count)
    }

    pub async fn names(&self) -> Result<Vec<ObjectName>, Status> {
        let keys = &self.place.keys;
        let page = self.place.read(Read { keys_only: true, ..Read::of(keys.range(&KeyScope::All)) }).await?;
        Ok(page.entries.iter().filter_map(|entry| keys.name_of(&entry.key).ok()).collect())
    }

    pub async fn stats(&self) -> Result<Stats, Status> {
        self.sizes.stats(&self.place).await
    }

    pub async fn compact(&self, version: ResourceVersion) -> Result<(), Status> {
        let (place, latest) = (&self.place, self.place.version(self.place.latest().await?));
        if version > latest {
            return Err(Status::bad_request(format_args!(
                "version {version} is not reached yet; the latest is {latest}"
            )));
        }
        Ok(place.binding.compact(place.revision(version)).await?)
    }
}
