//! Has a server go through the objects of a type that are in its history or in a file, and compare them or bring them back.

use std::collections::BTreeMap;
use std::path::Path;

use tonic::{Code, Status};

use super::client::{Client, refused};
use super::names::{Names, Type};
use super::progress::during;
use super::selection::SelectionArgs;
use super::{Error, output};
use crate::api::undelete_request::Value;
use crate::api::undelete_response::Outcome;
use crate::api::{ExplainRequest, ExplainResponse, UndeleteRequest, UndeleteResponse};
use crate::backend::{Backend, KeyRange, Pages, SnapshotFile};
use crate::keyspace::Saved;
use crate::object::CRDS;

/// With the largest value after them, they still fit a request.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_VALUES: usize = 500;

pub struct File {
    file: SnapshotFile,
    saved: Saved,
}

impl File {
    pub async fn open(path: &Path) -> Result<Self, Error> {
        let owned = path.to_owned();
        let opened = during("reading the file", tokio::task::spawn_blocking(move || SnapshotFile::open(&owned))).await;
        let file = opened.map_err(Error::new)?.map_err(Error::new)?;
        let saved =
            Saved::read(&file, None).await.map_err(|why| Error::new(format_args!("{}: {why}", path.display())))?;
        Ok(Self { file, saved })
    }
}

/// The objects of one type that a command is about.
pub struct Group {
    pub of: Type,
    pub request: UndeleteRequest,
}

#[derive(Clone, Copy)]
enum Asked {
    Outright,
    /// The user has not named it: the object of the namespace in `-n`, or the CRDs.
    InPassing,
}

impl Asked {
    /// What nobody named need not have been deleted, and the caller may have rights only inside its namespace.
    fn judge(self, status: Status) -> Result<(), Error> {
        match (self, status.code()) {
            (Self::InPassing, Code::NotFound | Code::AlreadyExists | Code::PermissionDenied) => Ok(()),
            _ => Err(refused(status)),
        }
    }
}

pub struct Scope<'a> {
    pub client: &'a Client,
    pub names: &'a Names,
    pub file: Option<&'a File>,
    pub selection: &'a SelectionArgs,
}

impl Scope<'_> {
    /// Without a type, it is every type, and a namespace then includes its own object.
    pub fn groups(&self) -> Result<Vec<Group>, Error> {
        let selection = self.selection;
        let group = |of: Type, namespace, name: Option<String>| {
            let [label_selector, field_selector] =
                [&selection.selector, &selection.field_selector].map(|it| it.clone().unwrap_or_default());
            let (resource, name) = (of.resource.clone(), name.unwrap_or_default());
            Group {
                of,
                request: UndeleteRequest {
                    resource,
                    namespace,
                    name,
                    label_selector,
                    field_selector,
                    ..Default::default()
                },
            }
        };
        if !selection.words.is_empty() {
            let advise = |error: Error| match error.message.contains("has no resource type") {
                true => {
                    Error::new(format_args!("{error}. If its CRD was deleted, `stowage undelete crd NAME` comes first"))
                }
                false => error,
            };
            let targets = selection.targets(&selection.wanted()?, self.names).map_err(advise)?.into_iter();
            return Ok(targets.map(|it| group(it.of.clone(), selection.namespace_of(&it.of), it.name)).collect());
        }
        if self.names.incomplete {
            return Err(Error::new(
                "the server has not loaded its stored CRDs, so not every type is known: name the types",
            ));
        }
        // Events come and go by themselves.
        let types = self.names.all().filter(|it| it.kind != "Event" || !["", "events.k8s.io"].contains(&&*it.group));
        let one = |of: Type| match selection.namespace.clone().filter(|_| !selection.all_namespaces) {
            None => Some(group(of, String::new(), None)),
            Some(namespace) if of.resource == "namespaces" => Some(group(of, String::new(), Some(namespace))),
            Some(namespace) => of.namespaced.then(|| group(of, namespace, None)),
        };
        Ok(types.filter_map(one).collect())
    }

    async fn explain(&self, resource: &str) -> Result<ExplainResponse, Status> {
        let request = ExplainRequest { resource: resource.to_owned(), ..Default::default() };
        self.client.call(self.client.catalog().explain(request)).await
    }

    /// Says which custom resources the server no longer has, since those are passed over.
    pub async fn warn_of_unknown_types(&self) -> Result<(), Error> {
        let warn = |name: &str| {
            let advice = format!("`stowage undelete crd {name}` may bring it back, and then run this again");
            output::warn([format_args!("{name} is passed over, since the server lacks its CRD: {advice}")]);
        };
        let Some(File { file, saved }) = self.file else {
            let request = UndeleteRequest { resource: CRDS.to_owned(), dry_run: true, ..Default::default() };
            let mut note = |it: UndeleteResponse| {
                if it.outcome() == Outcome::Restored {
                    warn(&it.name);
                }
                Ok(())
            };
            return self.call(request, Asked::InPassing, &mut note).await;
        };
        let prefix = self.explain("namespaces").await.map_err(refused)?.prefix.unwrap_or_default().value;
        if !file.keys().any(|key| key.starts_with(format!("{prefix}/").as_bytes())) {
            return Err(Error::new(format_args!(
                "the file has no key under {prefix}/, where the server keeps its own"
            )));
        }
        let unknown = saved
            .custom_resources(file, &prefix)
            .into_iter()
            .filter(|name| self.names.all().all(|it| it.resource != *name));
        unknown.for_each(|name| warn(&name));
        Ok(())
    }

    /// Calls `each` for every object.
    pub async fn run(
        &self,
        request: &UndeleteRequest,
        each: &mut impl FnMut(UndeleteResponse) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let is_implied = self.selection.words.is_empty() && !request.name.is_empty();
        let asked = if is_implied { Asked::InPassing } else { Asked::Outright };
        let Some(File { file, saved }) = self.file else { return self.call(request.clone(), asked, each).await };
        let ExplainResponse { stored_as, placement_key, key, .. } =
            self.explain(&request.resource).await.map_err(refused)?;
        let (stored_as, usual) =
            (stored_as.unwrap_or_default().value, if placement_key.is_empty() { key } else { placement_key });
        let elsewhere = || Error::new(format_args!("{stored_as} is not in this file, since another cluster had it"));
        let directory = saved.directory_of(&stored_as, &usual).ok_or_else(elsewhere)?;
        let start =
            if request.namespace.is_empty() { directory.clone() } else { format!("{directory}{}/", request.namespace) };
        let range = if request.name.is_empty() {
            KeyRange::under(start.as_bytes())
        } else {
            KeyRange::single((start + &request.name).as_bytes())
        };
        let (mut pages, mut values, mut bytes, mut found) = (Pages::over(range), Vec::new(), 0, 0);
        while let Some(read) = pages.read() {
            let page = file.read(read).await.map_err(Error::new)?;
            pages.advance(&page);
            // The directory's own key is the marker of a move.
            for entry in page.entries.into_iter().filter(|it| it.key.len() > directory.len()) {
                let rest = String::from_utf8_lossy(&entry.key[directory.len()..]);
                let (namespace, name) = rest.split_once('/').unwrap_or(("", &rest));
                (bytes, found) = (bytes + entry.value.len(), found + 1);
                values.push(Value {
                    namespace: namespace.into(),
                    name: name.into(),
                    key: entry.key.to_vec(),
                    value: entry.value.into(),
                });
                if bytes >= BATCH_BYTES || values.len() == BATCH_VALUES {
                    bytes = 0;
                    self.call(UndeleteRequest { values: std::mem::take(&mut values), ..request.clone() }, asked, each)
                        .await?;
                }
            }
        }
        match (found, values.is_empty()) {
            (0, _) if !request.name.is_empty() && !is_implied => {
                Err(Error::new(format_args!("the file has no {} {:?}", request.resource, request.name)))
            }
            (_, true) => Ok(()),
            (_, false) => self.call(UndeleteRequest { values, ..request.clone() }, asked, each).await,
        }
    }

    async fn call(
        &self,
        request: UndeleteRequest,
        asked: Asked,
        each: &mut impl FnMut(UndeleteResponse) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut responses = match self.client.call(self.client.admin().undelete(request)).await {
            Ok(responses) => responses,
            Err(status) => return asked.judge(status),
        };
        loop {
            // Reading the history may rightly take long.
            match responses.message().await {
                Ok(Some(response)) => each(response)?,
                Ok(None) => return Ok(()),
                Err(status) => return asked.judge(self.client.explain(status)),
            }
        }
    }

    /// Cohabitants share their objects, so of those only the stored one stays.
    pub async fn without_cohabitants(&self, groups: Vec<Group>) -> Result<Vec<Group>, Error> {
        let mut by_store = BTreeMap::new();
        for group in groups {
            let stored_as = match self.explain(&group.of.resource).await {
                // Then their objects are only looked at twice.
                Err(status) if status.code() == Code::PermissionDenied => group.of.resource.clone(),
                route => route.map_err(refused)?.stored_as.unwrap_or_default().value,
            };
            let key = (stored_as.clone(), group.request.name.clone());
            if stored_as == group.of.resource || !by_store.contains_key(&key) {
                by_store.insert(key, group);
            }
        }
        Ok(by_store.into_values().collect())
    }
}
