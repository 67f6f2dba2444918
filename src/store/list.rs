//! Cuts one snapshot of a collection into pages.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::bound_store::BoundStore;
use super::filter_hint::FilterHint;
use super::place::Place;
use super::reader::{Held, Scan};
use super::token::Token;
use super::unreadable::MAX_NAMED;
use super::{ObjectName, Query, Unreadable};
use crate::backend::Revision;
use crate::object::{Freshness, Object, Reason, ResourceVersion, Status};
use crate::offload::{self, Work};

/// The most that tags, lengths and a version add to the report of a skipped value.
const SKIPPED_OVERHEAD: usize = 48;

#[derive(Clone)]
pub enum ListStart {
    At(Freshness),
    Continue(Token),
}

#[derive(Clone, Copy)]
pub struct PageLimit {
    pub items: Option<usize>,
    /// A page has at least one item, however large.
    pub bytes: usize,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub version: ResourceVersion,
    /// `None` on the last page.
    pub continue_token: Option<String>,
    /// Known where more follow and nothing is filtered.
    pub remaining: Option<u64>,
    pub skipped: Vec<Skipped>,
}

pub struct Skipped {
    pub value: Unreadable,
    /// `None` if no object can have its key.
    pub name: Option<ObjectName>,
}

pub struct Listing {
    place: Arc<Place>,
    query: Query,
    scan: Box<dyn Scan>,
    directory: String,
    /// Read and converted, but not yet tested against the selector.
    ahead: VecDeque<Held<(Bytes, Object)>>,
    skips_unreadable: bool,
    /// The first key that no page has covered yet, relative to `directory`.
    resume_at: Option<String>,
}

impl BoundStore {
    pub async fn list(&self, query: Query, start: ListStart, expected: Option<usize>) -> Result<Listing, Status> {
        let directory = self.place.keys.directory(&query.key_scope);
        let mut range = self.place.keys.range(&query.key_scope);
        let (freshness, resume_at) = match start {
            ListStart::At(freshness) => (freshness, None),
            ListStart::Continue(token) => {
                range.start = Bytes::from(format!("{directory}{}", token.start)).clamp(range.start, range.end.clone());
                (token.version.map_or(Freshness::Latest, Freshness::Exactly), Some(token.start))
            }
        };
        if let Freshness::Exactly(version) = freshness {
            self.place.revision_here(version).map_err(|error| resumable(error, &resume_at))?;
        }
        let hint = FilterHint { is_paged: expected.is_some(), ..FilterHint::of(&query, &self.place.codec) };
        let expected = expected.filter(|_| query.selector.is_empty());

        let scan =
            self.reader.scan(range, freshness, expected, &hint).await.map_err(|error| resumable(error, &resume_at))?;
        Ok(Listing {
            place: self.place.clone(),
            query,
            scan,
            directory,
            ahead: VecDeque::new(),
            skips_unreadable: false,
            resume_at,
        })
    }
}

/// Lets a list whose snapshot is gone go on from the same key, at the latest version.
fn resumable(error: Status, resume_at: &Option<String>) -> Status {
    match resume_at {
        Some(start) if error.reason == Reason::Expired => error.with(|it| {
            it.message = "the continue token is too old for a consistent list: start again without it, or go on with \
                          the token in this error, at the latest version"
                .into();
            it.continue_token = Some(Token { version: None, start: start.clone() }.encode());
        }),
        _ => error,
    }
}

impl Listing {
    pub(super) fn revision(&self) -> Revision {
        self.scan.revision()
    }

    /// Pages will report the values that cannot be read, and not fail on them.
    pub fn skip_unreadable(&mut self) {
        self.skips_unreadable = true;
    }

    /// `render` gives an item as it will be sent, and its size.
    pub async fn next_page<T>(
        &mut self,
        limit: PageLimit,
        mut render: impl FnMut(&Object) -> Result<(T, usize), Status>,
    ) -> Result<Page<T>, Status> {
        self.next_keyed_page(limit, |_, object| render(object)).await
    }

    /// Names come from the keys, which a Passthrough object's own metadata need not match.
    pub async fn next_names(&mut self, limit: PageLimit) -> Result<Page<ObjectName>, Status> {
        let place = self.place.clone();
        self.next_keyed_page(limit, |key, _| Ok((place.keys.name_of(key)?, 0))).await
    }

    async fn next_keyed_page<T>(
        &mut self,
        limit: PageLimit,
        mut render: impl FnMut(&[u8], &Object) -> Result<(T, usize), Status>,
    ) -> Result<Page<T>, Status> {
        let (mut items, mut skipped, mut bytes, mut last_key) = (Vec::new(), Vec::new(), 0, None);
        while limit.items != Some(items.len()) && self.remaining() > 0 {
            let next = self.ahead.front().and_then(|held| held.as_ref().ok());
            offload::checkpoint(Work::Read(next.map_or(0, |(_, object)| object.json().len()))).await;
            let is_empty = items.is_empty() && skipped.is_empty();
            let mut fits = |size: usize| {
                bytes += size;
                bytes <= limit.bytes || is_empty
            };
            match self.ahead.front() {
                None => {
                    self.read_ahead().await.map_err(|error| resumable(error, &self.resume_at))?;
                    continue;
                }
                Some(Ok((key, object))) if self.query.selector.matches(object) => {
                    let (item, size) = render(key, object)?;
                    if !fits(size) {
                        break;
                    }
                    items.push(item);
                }
                Some(Ok(_)) => {}
                Some(Err(value)) if self.skips_unreadable => {
                    if !fits(2 * value.key.len() + value.why.len() + SKIPPED_OVERHEAD) {
                        break;
                    }
                    skipped.push(Skipped { value: value.clone(), name: self.place.keys.name_of(&value.key).ok() });
                }
                Some(Err(value)) => {
                    let first = value.clone();
                    return Err(first.among(&self.further_unreadable().await));
                }
            }
            last_key = self.ahead.pop_front().map(|held| held.map_or_else(|value| value.key, |(key, _)| key));
        }
        if let Some(key) = last_key {
            self.resume_at = Some(format!("{}\0", String::from_utf8_lossy(&key[self.directory.len()..])));
        }
        let version = self.place.version(self.revision());
        let start = self.resume_at.clone().filter(|_| self.remaining() > 0);
        Ok(Page {
            items,
            skipped,
            version,
            remaining: Some(self.remaining()).filter(|&count| count > 0 && self.query.selector.is_empty()),
            continue_token: start.map(|start| Token { version: Some(version), start }.encode()),
        })
    }

    pub(super) fn remaining(&self) -> u64 {
        self.ahead.len() as u64 + self.scan.remaining()
    }

    /// Those after the front of `ahead`, to the end of the list or until there are more than an error names.
    async fn further_unreadable(&mut self) -> Vec<Unreadable> {
        let mut found: Vec<_> = self.ahead.drain(..).skip(1).filter_map(Result::err).collect();
        while found.len() < MAX_NAMED
            && self.scan.remaining() > 0
            && let Ok(batch) = self.scan.next().await
        {
            found.extend(batch.into_iter().filter_map(Result::err));
        }
        found
    }

    async fn read_ahead(&mut self) -> Result<(), Status> {
        let batch = self.scan.next().await?.into_iter();
        let mut batch: Vec<_> = batch.map(|held| held.map(|stored| (stored.key, stored.decoded.object))).collect();
        let mut objects: Vec<_> = batch.iter_mut().flatten().map(|(_, object)| object).collect();
        self.place.codec.present(&mut objects, &self.query.form).await?;
        self.ahead = batch.into();
        Ok(())
    }
}
