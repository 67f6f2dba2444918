//! Writes outdated values again, a page at a time, and changes nothing that a caller can see but their version.
//!
//! Each page is read at the latest revision, so no compaction can end a pass. What is written behind a pass is up to
//! date already.

use futures::{StreamExt, stream};

use super::bound_store::BoundStore;
use super::place::{Stored, before_decoding};
use super::{KeyScope, Unreadable};
use crate::backend::{Expect, Mutation, Read, Swap};
use crate::codec::encryption::key_name;
use crate::codec::{Content, Form, Staleness};
use crate::object::json::Map;
use crate::object::{Object, Reason, Status};

const PAGE_KEYS: usize = 100;
const CONCURRENT_WRITES: usize = 16;
/// Only a writer with another configuration can make an object outdated again and again.
const ATTEMPTS: usize = 8;

pub struct Rewrite<'a> {
    pub storage: &'a Form,
    /// Edits an object, and says whether it did.
    pub tidy: &'a (dyn Fn(&mut Map) -> bool + Sync),
    /// The text is not to be touched: only its encoding and encryption are.
    pub is_verbatim: bool,
    pub dry_run: bool,
    /// The operator accepts the loss of the stored fields that the storage version does not keep.
    pub prunes: bool,
}

pub struct RewrittenPage {
    pub visits: Vec<RewrittenKey>,
    /// Where the next page starts, relative to the resource's directory. `None` on the last page.
    pub next: Option<Vec<u8>>,
    pub remaining: u64,
    /// The encryption key that each value was found under.
    pub key_names: Vec<String>,
}

/// What became of one key.
pub enum RewrittenKey {
    Read { found: Finding, fate: Fate },
    Unreadable(Unreadable),
}

pub struct Finding {
    pub key: String,
    pub api_version: String,
    pub staleness: Staleness,
    pub is_untidy: bool,
}

pub enum Fate {
    /// It was up to date, or another writer made it so or deleted it.
    Untouched,
    Rewritten,
    Failed(String),
}

impl Finding {
    fn is_outdated(&self) -> bool {
        self.staleness.version || self.staleness.media_type || self.staleness.encryption || self.is_untidy
    }
}

impl Rewrite<'_> {
    fn examine(&self, stored: &Stored) -> Result<Finding, Status> {
        let object = &stored.decoded.object;
        Ok(Finding {
            key: String::from_utf8_lossy(&stored.key).into_owned(),
            api_version: object.api_version().to_owned(),
            staleness: stored.decoded.staleness(),
            is_untidy: !self.is_verbatim && (self.tidy)(&mut object.tree()?),
        })
    }

    fn content(&self, object: &Object) -> Result<Content, Status> {
        if self.is_verbatim {
            return Ok(Content::Verbatim(object.content()));
        }
        let mut tree = object.tree()?;
        (self.tidy)(&mut tree);
        Ok(Content::Tree(tree))
    }
}

impl BoundStore {
    /// An error is the cluster's. What is wrong with one object is in its visit.
    pub async fn rewrite_page(&self, start: &[u8], how: &Rewrite<'_>) -> Result<RewrittenPage, Status> {
        // A key ID that is only seconds out of date would pass every object for current.
        if let Some(kms) = self.place.codec.cipher().kms() {
            kms.health_now().await.map_err(|why| Status::unavailable(kms.failure(why)))?;
        }
        let directory = self.place.keys.directory(&KeyScope::All);
        let mut range = self.place.keys.range(&KeyScope::All);
        range.start = [directory.as_bytes(), start].concat().into();
        let page = self.place.read(Read { limit: Some(PAGE_KEYS), ..Read::of(range) }).await?;
        let remaining = page.count.saturating_sub(page.entries.len() as u64);
        let last = page.entries.last().filter(|_| remaining > 0);
        let next = last.map(|last| [&last.key[directory.len()..], b"\0"].concat());

        let key_names = Vec::from_iter(page.entries.iter().map(|entry| key_name(&entry.value)));
        let (mut visits, mut readable) = (Vec::new(), Vec::new());
        for entry in page.entries {
            match self.place.decode(entry) {
                Ok(stored) => readable.push(stored),
                Err(value) => visits.push(RewrittenKey::Unreadable(value)),
            }
        }
        let objects = self.convert_together(&readable, how.storage).await;
        let visit = |(stored, object)| self.rewrite_one(stored, object, how);
        let pending: Vec<_> = readable.into_iter().zip(objects).map(visit).collect();
        for visit in stream::iter(pending).buffered(CONCURRENT_WRITES).collect::<Vec<_>>().await {
            visits.push(visit?);
        }
        Ok(RewrittenPage { visits, next, remaining, key_names })
    }

    /// One call of a webhook for the page. If that fails, each object is converted by itself when it is drafted.
    async fn convert_together(&self, page: &[Stored], storage: &Form) -> Vec<Object> {
        let as_stored = || page.iter().map(|stored| stored.decoded.object.clone()).collect::<Vec<_>>();
        let mut objects = as_stored();
        let outcome = self.place.codec.present(&mut objects.iter_mut().collect::<Vec<_>>(), storage).await;
        if outcome.is_ok() { objects } else { as_stored() }
    }

    async fn rewrite_one(
        &self,
        mut stored: Stored,
        mut object: Object,
        how: &Rewrite<'_>,
    ) -> Result<RewrittenKey, Status> {
        let (place, found) = (&self.place, how.examine(&stored)?);
        if !how.dry_run {
            self.shared_key.admit_rewrite(place, found.staleness).await?;
        }
        let mut is_outdated = found.is_outdated();
        let mut attempts = 0;
        let fate = loop {
            if !is_outdated {
                break Fate::Untouched;
            }
            if attempts == ATTEMPTS {
                break Fate::Failed("another writer keeps storing it in an outdated form".into());
            }
            match place.codec.loss_in_rewriting(&stored.decoded).await {
                Ok(Some(loss)) if !how.prunes => {
                    break Fate::Failed(format!("{loss}, or accept the loss with `stowage rewrite --prune`"));
                }
                Ok(_) => {}
                Err(error) => break Fate::Failed(error.to_string()),
            }
            attempts += 1;
            let value = match self.encode_again(&stored, how.content(&object)?).await {
                Ok(_) if how.dry_run => break Fate::Rewritten,
                Ok(value) => value,
                Err(error) => break Fate::Failed(error.to_string()),
            };
            let pass = self.write_gate.admit_write().await?;
            let swap =
                self.swap_key(&stored.key, Expect::Modified(stored.revision), Mutation::Replace(value), None).await;
            drop(pass);
            stored = match swap {
                Ok(Swap::Committed(_)) => break Fate::Rewritten,
                Ok(Swap::Lost { current: None, .. }) => break Fate::Untouched,
                Ok(Swap::Lost { current: Some(entry), .. }) => {
                    before_decoding(&place.codec, std::slice::from_ref(&entry)).await?;
                    match place.decode(entry) {
                        Ok(latest) => latest,
                        Err(value) => return Ok(RewrittenKey::Unreadable(value)),
                    }
                }
                Err(error) if error.reason == Reason::RequestEntityTooLarge => break Fate::Failed(error.to_string()),
                Err(error) => return Err(error),
            };
            (object, is_outdated) = (stored.decoded.object.clone(), how.examine(&stored)?.is_outdated());
        };
        Ok(RewrittenKey::Read { found, fate })
    }

    async fn encode_again(&self, stored: &Stored, content: Content) -> Result<bytes::Bytes, Status> {
        let draft = self.place.codec.draft(content, Some(&stored.decoded)).await?;
        self.place.codec.encode(&stored.key, &draft)
    }
}
