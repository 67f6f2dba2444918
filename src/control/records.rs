//! Our own records, in folders under `<default prefix>/_stowage/` of the default cluster, which every replica follows.
//!
//! They are few and small, so any change makes a replica read the whole folder again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use super::reload::Sources;
use super::{Backoff, Control, LOAD_PATIENCE, reload_checks};
use crate::backend::{self, Backend, Expect, KeyRange, Mutation, Read, Revision, Swap, Update, Write};
use crate::object::Status;
use crate::object::status::excerpt;
use crate::routing::{Cluster, Rules};
use crate::store::backend_status;

const PAGE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub revision: Revision,
    pub value: Bytes,
}

/// By the last part of the key.
pub type Records = BTreeMap<String, Record>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error("its record has format {0}, which this release does not know")]
    Format(u64),
    #[error("its record is damaged: {0}")]
    Damaged(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    content: T,
}

impl Record {
    pub fn encode(format: u64, content: &impl Serialize) -> Result<Bytes, Status> {
        serde_json::to_vec(&Versioned { format, content }).map(Bytes::from).map_err(Status::internal)
    }

    pub fn decode<T: DeserializeOwned>(&self, format: u64) -> Result<T, RecordError> {
        let damaged = |error: serde_json::Error| RecordError::Damaged(excerpt(&error.to_string(), 200));
        let record: Versioned<serde_json::Value> = serde_json::from_slice(&self.value).map_err(damaged)?;
        if record.format != format {
            return Err(RecordError::Format(record.format));
        }
        serde_json::from_value(record.content).map_err(damaged)
    }
}

/// Where the folders are.
#[derive(Clone, PartialEq)]
pub struct Home {
    cluster: Arc<Cluster>,
    directory: String,
}

impl Home {
    pub fn of(rules: &Rules) -> Self {
        Self { cluster: rules.default.cluster.value.clone(), directory: rules.reserved_directory() }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.directory == other.directory && self.cluster.has_any_of(&other.cluster.endpoints())
    }

    fn status(&self, error: backend::Error) -> Status {
        backend_status(&self.cluster.name, error)
    }

    fn place(&self) -> String {
        format!("{} at {}", self.directory, self.cluster.endpoints().join(","))
    }
}

/// The records of one kind.
pub struct Folder {
    name: &'static str,
    /// What they are, for people.
    what: &'static str,
    /// Takes in all of them, and says whether the snapshot changes.
    adopt: fn(&mut Sources, Records) -> bool,
    /// Held from a read until it is adopted, so that an older state never replaces a newer one.
    reading: tokio::sync::Mutex<()>,
    /// `None` during the first try. An error only if they have never loaded.
    loaded: watch::Sender<Option<Result<(), String>>>,
}

impl Folder {
    pub fn new(name: &'static str, what: &'static str, adopt: fn(&mut Sources, Records) -> bool) -> Self {
        Self { name, what, adopt, reading: Default::default(), loaded: watch::Sender::new(None) }
    }

    pub fn is_loaded(&self) -> bool {
        matches!(*self.loaded.borrow(), Some(Ok(())))
    }

    pub async fn until_loaded(&self) {
        let _ = self.loaded.subscribe().wait_for(|it| matches!(it, Some(Ok(())))).await;
    }

    pub async fn until_tried(&self) {
        let _ = self.loaded.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits a little, if this is their first try.
    pub async fn await_first_try(&self) -> Result<(), Status> {
        let _ = timeout(LOAD_PATIENCE, self.until_tried()).await;
        match &*self.loaded.borrow() {
            Some(Ok(())) => Ok(()),
            Some(Err(why)) => Err(Status::unavailable(format_args!("{} have not loaded: {why}", self.what))),
            None => Err(Status::unavailable(format_args!("{} have not loaded yet", self.what))),
        }
    }

    fn directory(&self, home: &Home) -> String {
        format!("{}{}/", home.directory, self.name)
    }
}

impl Control {
    fn backend_at(&self, home: &Home) -> Result<Arc<dyn Backend>, Status> {
        self.clusters.backend(&home.cluster).map_err(Status::unavailable)
    }

    async fn read_folder(&self, folder: &Folder, home: &Home) -> Result<(Revision, Records), Status> {
        read_folder(&*self.backend_at(home)?, &home.cluster, &folder.directory(home)).await
    }

    /// Once this returns, the snapshot has every record that was written before it was called.
    pub(super) async fn refresh(&self, folder: &Folder) -> Result<Revision, Status> {
        let _reading = folder.reading.lock().await;
        loop {
            let home = self.home.borrow().clone();
            let (revision, records) = self.read_folder(folder, &home).await?;
            let mut sources = self.sources.lock().await;
            if home != *self.home.borrow() {
                continue;
            }
            if (folder.adopt)(&mut sources, records) {
                self.publish(sources.stored.added_to(&sources.configured, &self.snapshot()));
            }
            folder.loaded.send_replace(Some(Ok(())));
            return Ok(revision);
        }
    }

    /// No value removes the record. Gives `None` if it was no longer at revision `seen`.
    pub(super) async fn swap_record(
        &self,
        folder: &Folder,
        name: &str,
        seen: Option<Revision>,
        value: Option<Bytes>,
    ) -> Result<Option<Revision>, Status> {
        let home = self.home.borrow().clone();
        let write = Write {
            key: (folder.directory(&home) + name).into(),
            expect: seen.map_or(Expect::Absent, Expect::Modified),
            mutation: value.map_or(Mutation::Delete, |value| Mutation::Put { value, ttl: None }),
            guard: None,
        };
        Ok(match self.backend_at(&home)?.swap(write).await.map_err(|error| home.status(error))? {
            Swap::Committed(revision) => Some(revision),
            Swap::Lost { .. } => None,
        })
    }

    /// Fails if the rules of a reload would look for the folder where its records are not.
    pub(super) async fn check_folder_stays(&self, folder: &Folder, next: &Rules) -> Result<(), String> {
        let (from, to) = (self.home.borrow().clone(), Home::of(next));
        if from.is(&to) {
            return Ok(());
        }
        let read = async |home: &Home| match timeout(reload_checks::PATIENCE, self.read_folder(folder, home)).await {
            Ok(read) => read.map(|(_, records)| records).map_err(|error| error.to_string()),
            Err(_) => Err(format!("cluster {} does not answer", home.cluster.name)),
        };
        let change = format!("{} would be looked for in {}, not in {}", folder.what, to.place(), from.place());
        let records = read(&from).await.map_err(|why| format!("{change}, which may have some: {why}"))?;
        // Other addresses may lead to the same cluster.
        if records.is_empty() || read(&to).await.is_ok_and(|there| there == records) {
            return Ok(());
        }
        Err(format!("{change}, which has {}", records.len()))
    }
}

/// All records under `directory`, at one revision.
pub async fn read_folder(
    backend: &dyn Backend,
    cluster: &Cluster,
    directory: &str,
) -> Result<(Revision, Records), Status> {
    let (mut rest, mut at, mut records) = (KeyRange::under(directory.as_bytes()), None, Records::new());
    loop {
        let page = backend.read(Read { at, limit: Some(PAGE), ..Read::of(rest.clone()) }).await;
        let page = page.map_err(|error| backend_status(&cluster.name, error))?;
        let revision = *at.get_or_insert(page.latest);
        let is_last = page.entries.is_empty() || page.count <= page.entries.len() as u64;
        for entry in page.entries {
            rest.start = KeyRange::single(&entry.key).end;
            let name = String::from_utf8_lossy(entry.key.get(directory.len()..).unwrap_or_default()).into_owned();
            records.insert(name, Record { revision: entry.modified, value: entry.value });
        }
        if is_last {
            return Ok((revision, records));
        }
    }
}

pub async fn follow(control: Arc<Control>, folder: fn(&Control) -> &Folder) {
    let (folder, mut moves) = (folder(&control), control.home.subscribe());
    let mut backoff = Backoff::new(folder.what);
    loop {
        let home = moves.borrow_and_update().clone();
        let Err(error) = tokio::select! {
            biased;
            _ = moves.changed() => continue,
            ended = follow_until_error(&control, folder, &home, &mut backoff) => ended,
        };
        folder.loaded.send_modify(|loaded| {
            if *loaded != Some(Ok(())) {
                *loaded = Some(Err(error.to_string()));
            }
        });
        backoff.after(&error).await;
    }
}

async fn follow_until_error(
    control: &Control,
    folder: &Folder,
    home: &Home,
    backoff: &mut Backoff,
) -> Result<Infallible, Status> {
    let mut through = control.refresh(folder).await?;
    let range = KeyRange::under(folder.directory(home).as_bytes());
    let mut watch = control.backend_at(home)?.watch(range, through).await.map_err(|error| home.status(error))?;
    loop {
        let update = watch.next().await.map_err(|error| home.status(error))?;
        backoff.reset();
        if matches!(update, Update::Changes(changes) if changes.iter().any(|change| change.revision > through)) {
            through = control.refresh(folder).await?;
        }
    }
}
