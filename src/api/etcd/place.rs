//! Where a request's keys are: in a resource's keyspace, with its revisions, or in the default cluster as they are.

use std::sync::Arc;

use bytes::Bytes;

use crate::backend::{self, Expect, KeyRange, Mutation, Page, Read, Revision, Swap, Watch, Write};
use crate::keyspace::{self, Binding, Error, Keyspace, KeyspaceSpec, OpenCluster};
use crate::store::ClusterQuota;

pub struct Resource {
    pub spec: Arc<KeyspaceSpec>,
    pub keyspace: Arc<Keyspace>,
    pub directory: KeyRange,
    pub quota: Arc<ClusterQuota>,
}

#[derive(Clone)]
pub enum Place {
    Resource(Arc<Resource>),
    Default(OpenCluster, Arc<ClusterQuota>),
}

/// A watch, and the revision that was the latest when it began.
pub struct Started {
    pub latest: Revision,
    /// `None` if its history is gone.
    pub watch: Option<Box<dyn Watch>>,
}

impl Resource {
    /// Runs `call` again whenever the keyspace has moved under it, which has written nothing.
    async fn bound<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn(Binding) -> F) -> Result<T, Error> {
        loop {
            let binding = Binding::of(&self.keyspace).await?;
            if !self.is_spelled_as(&binding) {
                return Err(Error::NotAllowed(format!(
                    "{} is stored at {}, and etcd's API serves a key only as it is stored; finish its `stowage move`",
                    self.spec.name(),
                    binding.location()
                )));
            }
            match call(binding).await {
                Err(Error::Moved) => {}
                outcome => return outcome,
            }
        }
    }

    fn is_spelled_as(&self, binding: &Binding) -> bool {
        let (stored, asked) = (&binding.location().directory, &self.spec.directory);
        (&stored.prefix, &stored.resource_prefix) == (&asked.prefix, &asked.resource_prefix)
            || stored.path() == asked.path()
    }
}

impl Place {
    /// Empty for the keys of no resource.
    pub fn resource_name(&self) -> &str {
        if let Self::Resource(resource) = self { resource.spec.name() } else { "" }
    }

    pub fn quota(&self) -> &ClusterQuota {
        match self {
            Self::Resource(resource) => &resource.quota,
            Self::Default(_, quota) => quota,
        }
    }

    pub async fn read(&self, read: Read) -> Result<Page, Error> {
        let (resource, read) = match self {
            Self::Resource(resource) => (resource, &read),
            Self::Default(cluster, _) => return cluster.read(read).await,
        };
        let read = |binding: Binding| async move {
            if read.range.start >= resource.directory.start {
                return binding.read(read.clone()).await;
            }
            // The directory without its slash, by which kube-apiserver asks for the latest revision.
            Ok(Page { entries: Vec::new(), ttls: Vec::new(), count: 0, latest: binding.latest(read.at).await? })
        };
        resource.bound(read).await
    }

    pub async fn swap(&self, key: &Bytes, expect: Expect, mutation: &Mutation) -> Result<Swap, Error> {
        match self {
            Self::Resource(resource) => {
                resource.bound(|binding| async move { binding.swap(key, expect, mutation.clone()).await }).await
            }
            Self::Default(cluster, _) => {
                let write = Write { key: key.clone(), expect, mutation: mutation.clone(), guard: None };
                cluster.backend.swap(write).await.map_err(|error| cluster.error(error))
            }
        }
    }

    /// Follows the changes later than `after`, or than the latest revision if that is earlier or there is no `after`.
    pub async fn watch(&self, range: &KeyRange, after: Option<Revision>) -> Result<Started, Error> {
        let from = |latest: Revision| after.map_or(latest, |after| after.min(latest));
        let started = |latest, watch: Result<_, Error>| match watch {
            Err(error) if error.of_backend().is_some_and(ends_history) => Ok(Started { latest, watch: None }),
            watch => Ok(Started { latest, watch: Some(watch?) }),
        };
        match self {
            Self::Resource(resource) => {
                let start = |binding: Binding| async move {
                    let latest = binding.latest(None).await?;
                    started(latest, keyspace::watch(&binding, range.clone(), from(latest)).await)
                };
                resource.bound(start).await
            }
            Self::Default(cluster, _) => {
                let latest = cluster.count(KeyRange::single(&range.start)).await?.latest;
                let watch = cluster.backend.watch(range.clone(), from(latest)).await;
                started(latest, watch.map_err(|error| cluster.error(error)))
            }
        }
    }

    /// The revision of the last compaction, as far as it is known.
    pub async fn compacted(&self) -> Option<Revision> {
        match self {
            Self::Resource(resource) => {
                resource.bound(|binding| async move { binding.compacted().await }).await.ok()?
            }
            Self::Default(cluster, _) => cluster.backend.compacted().await.ok()?,
        }
    }
}

/// Whether no replica could go on with a watch that has failed so, and its client has to list again.
pub fn ends_history(error: &backend::Error) -> bool {
    matches!(error, backend::Error::Compacted | backend::Error::Fenced | backend::Error::Restored(_))
}
