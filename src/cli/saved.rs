//! The stored values of a type in a snapshot or a backup, for a server to decode.

use std::path::Path;

use super::Error;
use super::progress::during;
use crate::api::undelete_request::Value;
use crate::api::{ExplainResponse, UndeleteRequest};
use crate::backend::{self, Backend, KeyRange, Pages, Read, Revision, SnapshotFile};
use crate::keyspace::Saved;

pub struct SavedFile {
    file: SnapshotFile,
    saved: Saved,
    /// The resource version at which it is read. `None` is its end.
    version: Option<i64>,
}

pub struct Values<'a> {
    file: &'a SnapshotFile,
    directory: String,
    pages: Pages,
    at: Option<Revision>,
}

impl SavedFile {
    pub async fn open(path: &Path, version: Option<i64>) -> Result<Self, Error> {
        let owned = path.to_owned();
        let opened = during("reading the file", tokio::task::spawn_blocking(move || SnapshotFile::open(&owned))).await;
        let file = opened.map_err(Error::new)?.map_err(Error::new)?;
        let saved =
            Saved::read(&file, None).await.map_err(|why| Error::new(format_args!("{}: {why}", path.display())))?;
        Ok(Self { file, saved, version })
    }

    /// Fails if it has nothing under that prefix.
    pub fn custom_resources(&self, prefix: &str) -> Result<impl Iterator<Item = String>, Error> {
        match self.file.has_any(&KeyRange::under(prefix.as_bytes())) {
            true => Ok(self.saved.custom_resources(&self.file, prefix).into_iter()),
            false => {
                Err(Error::new(format_args!("the file has no key under {prefix}/, where the server keeps its own")))
            }
        }
    }

    /// Where the file has the keys of the type that is placed so.
    pub fn directory_of(&self, route: &ExplainResponse) -> Result<String, Error> {
        let stored_as = route.stored_as.as_ref().map_or("", |it| &it.value);
        let found = self.saved.directory_of(&self.file, stored_as, &route.placement_key);
        found.ok_or_else(|| Error::new("not in this file, since another cluster had it"))
    }

    /// With `looks_back`, an object that the file's own history shows as deleted is read as it last was.
    pub fn values(&self, directory: &str, request: &UndeleteRequest, looks_back: bool) -> Values<'_> {
        let UndeleteRequest { namespace, name, .. } = request;
        let start = if namespace.is_empty() { directory.to_owned() } else { format!("{directory}{namespace}/") };
        let key = format!("{start}{name}");
        let range = if name.is_empty() { KeyRange::under(start.as_bytes()) } else { KeyRange::single(key.as_bytes()) };
        let at = match self.version {
            Some(version) => Some(Revision(version.saturating_sub(self.saved.offset_of(directory)))),
            None => self.file.before_deletion(key.as_bytes()).filter(|_| looks_back),
        };
        Values { file: &self.file, directory: directory.to_owned(), pages: Pages::over(range), at }
    }
}

impl Values<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Value>>, Error> {
        let Some(read) = self.pages.read() else { return Ok(None) };
        let page = self.file.read(Read { at: self.at, ..read }).await.map_err(|error| match error {
            backend::Error::Compacted | backend::Error::FutureRevision => {
                Error::new("the file does not have that version: `stowage history --snapshot` lists those that it has")
            }
            error => Error::new(error),
        })?;
        self.pages.advance(&page);
        // The directory's own key is the marker of a move.
        let values = page.entries.into_iter().filter(|it| it.key.len() > self.directory.len()).map(|entry| {
            let rest = String::from_utf8_lossy(&entry.key[self.directory.len()..]);
            let (namespace, name) = rest.split_once('/').unwrap_or(("", &rest));
            Value { namespace: namespace.into(), name: name.into(), key: entry.key.to_vec(), value: entry.value.into() }
        });
        Ok(Some(values.collect()))
    }
}
