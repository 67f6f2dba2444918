//! One resource in one place: its keys, the update loop, pages and watches. Cohabiting resources share a store.

mod allowance;
mod bookmarks;
mod bounds;
mod cache;
mod damage;
mod direct;
mod interest;
mod keys;
mod list;
mod place;
mod queue;
mod reader;
mod rewrite;
mod tenure;
mod token;
mod update;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use crate::codec::Content;
pub use allowance::{Allowance, Pool, Share};
pub use bookmarks::BookmarkPlan;
pub use cache::Budget;
pub use damage::{Purge, Unreadable};
pub use keys::{Extent, Keys, ObjectName, Segment};
pub use list::{ListStart, Listing, Page, PageLimit, Skipped};
pub use place::backend_status;
pub use rewrite::{Fate, Rewrite, RewrittenPage, Visit};
pub use tenure::{Hold, Tenure};
pub use token::Token;
pub use update::{Action, Current, Decider, Outcome, Start, Ttl};
pub use watch::{Batch, Event, Watch, WatchExtras, WatchStart};

use crate::backend::{Backend, Read};
use crate::codec::encryption::Cipher;
use crate::codec::{Codec, Form};
use crate::object::{Freshness, Object, ResourceVersion, Selector, Status};
use crate::routing::Route;
use cache::Cache;
use direct::Direct;
use place::Place;
use queue::Queues;
use reader::Reader;

/// How many values the average size is estimated from.
const SIZE_SAMPLE: usize = 64;

pub struct Store {
    pub allowance: Arc<Allowance>,
    place: Arc<Place>,
    reader: Box<dyn Reader>,
    ttl: Option<Duration>,
    tenure: Tenure,
    queues: Queues,
}

/// What a list or a watch is after.
#[derive(Clone)]
pub struct Query {
    pub extent: Extent,
    /// Applies to objects in `form`.
    pub selector: Selector,
    pub form: Form,
}

pub struct Stats {
    pub count: u64,
    pub average_bytes: usize,
    pub version: ResourceVersion,
    pub compacted: Option<ResourceVersion>,
}

impl Store {
    /// Does no I/O. Without a budget there is no cache.
    pub fn open(
        route: &Route,
        backend: Arc<dyn Backend>,
        tenure: Tenure,
        budget: Option<Arc<Budget>>,
        allowance: Arc<Allowance>,
    ) -> Result<Self, Status> {
        let version = &route.storage_version.value;
        let storage = Form::new(&route.stored_as.value, version)
            .ok_or_else(|| Status::internal(format_args!("the storage version {version} does not exist")))?;
        let place = Arc::new(Place {
            cluster: route.cluster.value.name.clone(),
            backend,
            keys: Keys::new(route.directory()),
            codec: Codec::new(
                storage,
                route.cohabitants.clone(),
                &route.conversions,
                route.media_type.value,
                Cipher::new(&route.encryption.value),
            ),
            offset: 0,
            fence: None,
            converting: Default::default(),
        });
        let reader: Box<dyn Reader> = match budget {
            Some(budget) => Box::new(Cache::new(place.clone(), budget)),
            None => Box::new(Direct(place.clone())),
        };
        Ok(Self { allowance, reader, queues: Queues::default(), place, ttl: route.ttl.value, tenure })
    }

    pub fn tenure(&self) -> &Tenure {
        &self.tenure
    }

    pub async fn count(&self) -> Result<u64, Status> {
        Ok(self.place.read(Read { limit: Some(0), ..Read::of(self.place.keys.range(&Extent::All)) }).await?.count)
    }

    pub fn codec(&self) -> &Codec {
        &self.place.codec
    }

    pub async fn get(&self, name: &ObjectName, freshness: Freshness, form: &Form) -> Result<Option<Object>, Status> {
        match self.reader.get(&self.place.keys.key(name), freshness).await?.transpose()? {
            Some(stored) => self.place.codec.present_one(stored.decoded.object, form).await.map(Some),
            None => Ok(None),
        }
    }

    /// Compacts the whole cluster, not only this resource.
    pub async fn compact(&self, version: ResourceVersion) -> Result<(), Status> {
        let (place, latest) = (&self.place, self.place.version(self.place.latest().await?));
        if version > latest {
            return Err(Status::bad_request(format_args!(
                "version {version} is not reached yet; the latest is {latest}"
            )));
        }
        place.backend.compact(place.revision(version)).await.map_err(|error| place.status(error))
    }

    pub async fn stats(&self) -> Result<Stats, Status> {
        let place = &self.place;
        let sample = place.read(Read { limit: Some(SIZE_SAMPLE), ..Read::of(place.keys.range(&Extent::All)) }).await?;
        let compacted = place.backend.compacted().await.map_err(|error| place.status(error))?;
        let sampled_bytes: usize = sample.entries.iter().map(|entry| entry.value.len()).sum();
        Ok(Stats {
            count: sample.count,
            average_bytes: sampled_bytes / sample.entries.len().max(1),
            version: place.version(sample.latest),
            compacted: compacted.map(|revision| place.version(revision)),
        })
    }
}
