//! The one interface that reads go through. Objects come in the version that they were stored in.
//!
//! A value that cannot be read is handed on like any other: an error here is about the cluster, never about one key.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;

use super::Unreadable;
use super::filter_hint::FilterHint;
use super::place::Stored;
use crate::backend::{KeyRange, Revision};
use crate::budget::{Pool, Share};
use crate::object::{Freshness, Object, Status};

/// What one key holds.
pub type Held<T = Stored> = Result<T, Unreadable>;

#[async_trait]
pub trait Reader: Send + Sync {
    async fn get(&self, key: &Bytes, freshness: Freshness) -> Result<Option<Held>, Status>;

    /// `expected` is how many objects the caller will probably take.
    async fn scan(
        &self,
        range: KeyRange,
        freshness: Freshness,
        expected: Option<usize>,
        hint: &FilterHint,
    ) -> Result<Box<dyn Scan>, Status>;

    /// Follows the changes later than `after`, or from now. Gives the revision that it starts after.
    async fn follow(
        &self,
        range: KeyRange,
        after: Option<Revision>,
        hint: &FilterHint,
    ) -> Result<(Revision, Box<dyn Feed>), Status>;

    /// What a key probably holds, if that is known without asking.
    async fn guess(&self, _key: &Bytes) -> Option<Option<Held>> {
        None
    }

    /// This value is about to be written, and will read back as it is.
    fn announce(&self, _key: &Bytes, _value: &Bytes) {}

    /// No value is a deletion.
    fn note_commit(&self, _key: &Bytes, _value: Option<Bytes>, _revision: Revision) {}
}

/// Walks a range, in key order, as of one revision.
#[async_trait]
pub trait Scan: Send {
    fn revision(&self) -> Revision;

    /// The keys that have not been handed out yet.
    fn remaining(&self) -> u64;

    /// Safe to cancel. Only to be called while some remain.
    async fn next(&mut self) -> Result<Vec<Held>, Status>;
}

/// One change of one key. At least one side is there.
pub struct Transition {
    pub revision: Revision,
    pub before: Option<Held<Object>>,
    pub after: Option<Held<Object>>,
    pub forms: Forms,
    weight: usize,
    /// From when it is held for watchers alone.
    share: OnceLock<Share>,
}

/// The first watcher in each form converts for all. It is a list that only grows, so that it is read without a lock.
#[derive(Debug, Default)]
pub struct Forms(OnceLock<Box<(Box<str>, Sides, Forms)>>);

impl Forms {
    pub fn get(&self, api_version: &str) -> Option<&Sides> {
        let mut known = std::iter::successors(self.0.get(), |form| form.2.0.get());
        known.find(|form| *form.0 == *api_version).map(|form| &form.1)
    }

    /// If two add the same form, the first counts.
    pub fn add(&self, api_version: &str, sides: Sides) {
        let (mut rest, mut form) = (self, Box::new((api_version.into(), sides, Self::default())));
        while let Err(refused) = rest.0.set(form) {
            let Some(first) = rest.0.get().filter(|first| first.0 != refused.0) else { return };
            (rest, form) = (&first.2, refused);
        }
    }
}

/// The readable sides of a change, in one form.
#[derive(Debug)]
pub struct Sides {
    pub before: Option<Object>,
    pub after: Option<Object>,
    /// `before`, at the version of the change.
    pub gone: OnceLock<Object>,
}

impl Transition {
    pub fn new(revision: Revision, before: Option<Held<Object>>, after: Option<Held<Object>>) -> Self {
        let objects = [&before, &after].into_iter().flatten().flatten();
        let weight = size_of::<Self>() + objects.map(Object::weight).sum::<usize>();
        Self { revision, before, after, forms: Forms::default(), weight, share: OnceLock::new() }
    }

    /// Once, however many watchers hold it, and until the last has let go.
    pub fn count_in(&self, pool: &Arc<Pool>) {
        self.share.get_or_init(|| {
            let mut share = pool.empty_share();
            share.force_to(self.weight);
            share
        });
    }

    pub fn is_counted(&self) -> bool {
        self.share.get().is_some()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }
}

/// Whole revisions, in order. With no transitions it only reports progress.
pub struct FeedBatch {
    pub transitions: Vec<Arc<Transition>>,
    /// Nothing up to this revision is still to come.
    pub through: Revision,
}

#[async_trait]
pub trait Feed: Send {
    /// Safe to cancel. After an error the feed is over.
    async fn next(&mut self) -> Result<FeedBatch, Status>;

    /// Asks for a step even if nothing has changed. It may never come.
    fn request_progress(&self);

    /// How far it has got without a step, if no change is waiting.
    fn idle_through(&self) -> Option<Revision> {
        None
    }
}
