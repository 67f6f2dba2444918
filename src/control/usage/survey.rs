//! Reads one cluster for a tally: its history through one watch, and its keys one page at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::tally::{Grouping, Subject, Tally};
use crate::backend::{self, Change, Entry, Pages, Revision};
use crate::codec::Codec;
use crate::codec::encryption::{Cipher, key_name};
use crate::config::Snapshot;
use crate::keyspace::{self, Contents, Owner};
use crate::object::status::excerpt;
use crate::object::{GroupResource, Object, ResourceVersion, meta};
use crate::offload::{self, Work};
use crate::store::codec_of;

const RECORDS: &str = "(stowage's records)";
const OTHERS: &str = "(other keys)";
const MAX_NAME_BYTES: usize = 253;
const MAX_CODECS: usize = 1000;

pub struct Question {
    pub by: Grouping,
    /// The stored resource and the namespace. Empty is all.
    pub resource: String,
    pub namespace: String,
    /// For how long writes are counted, at least.
    pub window: Duration,
}

pub struct Survey<'a> {
    pub question: &'a Question,
    pub snapshot: &'a Snapshot,
    pub contents: &'a Contents,
    /// Is told of so many more keys or revisions that are done.
    pub advance: &'a (dyn Fn(u64) + Sync),
    pub codecs: HashMap<String, Option<Arc<Codec>>>,
    pub tally: Tally,
}

impl Survey<'_> {
    pub async fn run(mut self, oldest: Revision) -> Result<Tally, keyspace::Error> {
        let (began, latest) = (Instant::now(), self.contents.latest().await?);
        self.replay(oldest, latest, None).await?;
        let mut pages = Pages::over(self.contents.range.clone());
        while let Some(read) = pages.read() {
            let page = self.contents.cluster.read(read).await?;
            pages.advance(&page);
            for entry in &page.entries {
                self.count_live(entry).await;
            }
            (self.advance)(page.entries.len() as u64);
        }
        if self.question.by != Grouping::EncryptionKey
            && !self.question.window.is_zero()
            && !self.contents.cluster.settings.is_snapshot()
        {
            sleep_until(began + self.question.window).await;
        }
        let (end, rate) = (self.contents.latest().await?, began.elapsed().as_secs_f64().recip());
        self.replay(latest, end, Some(rate)).await?;
        Ok(self.tally)
    }

    /// Each change adds `rate` to the writes a second.
    async fn replay(
        &mut self,
        mut after: Revision,
        through: Revision,
        rate: Option<f64>,
    ) -> Result<(), keyspace::Error> {
        let mut replay = self.contents.replay(after, through).await?;
        while let Some(changes) = replay.next().await.map_err(|error| self.contents.cluster.error(error))? {
            for change in &changes {
                self.count_change(change, rate).await;
            }
            let reached = changes.last().map_or(after, |it| it.revision);
            (self.advance)(reached.0.abs_diff(std::mem::replace(&mut after, reached).0) * u64::from(rate.is_none()));
        }
        Ok(())
    }

    async fn count_live(&mut self, entry: &Entry) {
        let Some((resource, mut subject)) = self.subject(&entry.key) else { return };
        match self.question.by {
            Grouping::Manager => subject.name = self.manager(&resource, &entry.key, &entry.value, None).await,
            Grouping::EncryptionKey => self.name_key(&resource, entry, &mut subject).await,
            Grouping::Resource | Grouping::Namespace | Grouping::Object => {}
        }
        let usage = self.tally.of(subject);
        (usage.objects, usage.live_bytes) = (usage.objects + 1, usage.live_bytes + bytes_of(entry));
    }

    /// What it has replaced counts for its own writer, who has made that history.
    async fn count_change(&mut self, Change { key, value, previous, .. }: &Change, rate: Option<f64>) {
        let by = self.question.by;
        let is_wanted = previous.is_some() || (rate.is_some() && by != Grouping::EncryptionKey);
        let Some((resource, mut subject)) = self.subject(key).filter(|_| is_wanted) else { return };
        let manager = match (value, previous) {
            (_, Some(previous)) if by == Grouping::EncryptionKey => {
                self.name_key(&resource, previous, &mut subject).await;
                String::new()
            }
            (Some(value), _) => self.manager(&resource, key, value, previous.as_ref()).await,
            (None, Some(previous)) => self.manager(&resource, key, &previous.value, None).await,
            (None, None) => return,
        };
        if by == Grouping::Manager {
            subject.name.clone_from(&manager);
        }
        let (usage, bytes) = (self.tally.of(subject), previous.as_ref().map_or(0, bytes_of));
        (usage.old_values, usage.history_bytes) =
            (usage.old_values + u64::from(previous.is_some()), usage.history_bytes + bytes);
        usage.writes_per_second += rate.unwrap_or_default();
        usage.note_writer(manager, bytes);
    }

    /// With the resource. `None` if the question leaves the key out.
    fn subject(&self, key: &[u8]) -> Option<(String, Subject)> {
        let Question { by, resource: wanted, namespace: wanted_namespace, .. } = self.question;
        let (resource, is_copy, namespace, name) = match self.contents.owner(key) {
            Owner::Resource { name, is_copy, rest } => match memchr::memchr(b'/', rest) {
                Some(slash) => (name, is_copy, &rest[..slash], &rest[slash + 1..]),
                None => (name, is_copy, &[][..], rest),
            },
            _ if *by == Grouping::EncryptionKey => return None,
            Owner::Records => (RECORDS.to_owned(), false, &[][..], key),
            Owner::Nobody => (OTHERS.to_owned(), false, &[][..], key),
        };
        if !(wanted.is_empty() || *wanted == resource)
            || !(wanted_namespace.is_empty() || wanted_namespace.as_bytes() == namespace)
        {
            return None;
        }
        let text = |bytes| excerpt(&String::from_utf8_lossy(bytes), MAX_NAME_BYTES);
        let of_resource = || Subject {
            cluster: self.contents.cluster.settings.name.clone(),
            resource: resource.clone(),
            is_copy,
            ..Subject::default()
        };
        let subject = match by {
            Grouping::Resource | Grouping::EncryptionKey => of_resource(),
            Grouping::Object => Subject { namespace: text(namespace), name: text(name), ..of_resource() },
            Grouping::Namespace => Subject { namespace: text(namespace), ..Subject::default() },
            Grouping::Manager => Subject::default(),
        };
        Some((resource, subject))
    }

    /// `None` for a resource that the catalog lacks.
    fn codec(&mut self, resource: &str) -> Option<Arc<Codec>> {
        if let Some(known) = self.codecs.get(resource) {
            return known.clone();
        }
        let codec = self.snapshot.route(&GroupResource::parse(resource)).ok().and_then(|route| codec_of(&route).ok());
        if self.codecs.len() >= MAX_CODECS {
            self.codecs.clear();
        }
        self.codecs.entry(resource.to_owned()).or_insert(codec.map(Arc::new)).clone()
    }

    /// Empty if the value cannot be read.
    async fn manager(&mut self, resource: &str, key: &[u8], value: &bytes::Bytes, previous: Option<&Entry>) -> String {
        let Some(codec) = self.codec(resource) else { return String::new() };
        let _ = codec.cipher().before_read(key, value).await;
        offload::checkpoint(Work::Read(value.len())).await;
        let decode = |value| -> Option<Object> { Some(codec.decode(key, value, ResourceVersion(0)).ok()?.object) };
        let manager = decode(value).map(|object| meta::last_manager(&object, || decode(&previous?.value)));
        excerpt(&manager.unwrap_or_default(), MAX_NAME_BYTES)
    }

    /// By decrypting, since two keys may have one name. One that cannot be decrypted is under an old key.
    async fn name_key(&mut self, resource: &str, Entry { key, value, .. }: &Entry, subject: &mut Subject) {
        let (codec, unlisted) = (self.codec(resource), || {
            Cipher::new(&self.snapshot.rules.encryption.of(&GroupResource::parse(resource)).value)
        });
        let own;
        let cipher = match &codec {
            Some(codec) => codec.cipher(),
            None => {
                own = unlisted();
                &own
            }
        };
        let _ = cipher.before_read(key, value).await;
        offload::checkpoint(Work::Read(value.len())).await;
        let is_current = value != backend::DAMAGED_VALUE && cipher.open(key, value).is_ok_and(|it| it.is_current);
        (subject.name, subject.is_old_key) = (key_name(value), !is_current);
    }
}

fn bytes_of(entry: &Entry) -> u64 {
    (entry.key.len() + entry.value.len()) as u64
}
