//! Has a server go through the objects of a type that are in its history or in a file, and compare them or bring them back.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tonic::{Code, Status};

use super::Error;
use super::client::{Client, refused};
use super::names::{Names, Type};
use super::output::{self, Failures};
use super::saved::SavedFile;
use super::selection::SelectionArgs;
use crate::api::undelete_response::Outcome;
use crate::api::{ExplainRequest, ExplainResponse, UndeleteRequest, UndeleteResponse};
use crate::object::CRDS;

/// With the largest value after them, they still fit a request.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_VALUES: usize = 500;
const ROUTES_AT_ONCE: usize = 32;

/// The objects of one type that a command is about.
pub struct Group {
    pub of: Type,
    pub request: UndeleteRequest,
    /// Where they are now. `None` if the caller may not know.
    pub cluster: Option<String>,
    /// Of their keys in the file, if there is one.
    directory: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Compare,
    DryRun,
    Restore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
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
    pub file: Option<&'a SavedFile>,
    pub selection: &'a SelectionArgs,
}

impl Scope<'_> {
    /// Reports the types that cannot be searched, each cause once. Of cohabitants, only the stored one stays.
    pub async fn groups(&self, failures: &mut Failures) -> Result<Vec<Group>, Error> {
        let located = stream::iter(self.requests()?).map(|(of, request)| self.locate(of, request));
        let (mut by_store, mut by_fault) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for outcome in located.buffered(ROUTES_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok((stored_as, group)) => {
                    let key = (stored_as, group.request.name.clone());
                    if key.0 == group.of.resource || !by_store.contains_key(&key) {
                        by_store.insert(key, group);
                    }
                }
                Err((resource, why)) => by_fault.entry(why.to_string()).or_default().push(resource),
            }
        }
        for (why, mut resources) in by_fault {
            resources.dedup();
            failures.report(Error::new(match &resources[..] {
                [a, b, c, _, ..] => format!("{} types, such as {a}, {b} and {c}: {why}", resources.len()),
                few => format!("{}: {why}", few.join(", ")),
            }));
        }
        Ok(by_store.into_values().collect())
    }

    /// With the resource that it is stored as.
    async fn locate(&self, of: Type, request: UndeleteRequest) -> Result<(String, Group), (String, Error)> {
        let failed = |why| (of.resource.clone(), why);
        let route = match self.explain(&of.resource).await {
            // Then the objects of cohabitants are only looked at twice.
            Err(status) if status.code() == Code::PermissionDenied && self.file.is_none() => {
                return Ok((of.resource.clone(), Group { of, request, cluster: None, directory: String::new() }));
            }
            route => route.map_err(refused).map_err(failed)?,
        };
        let Some(place) = &route.placement else {
            return Err(failed(Error::new(output::inline(&route.placement_error))));
        };
        let directory = self.file.map(|it| it.directory_of(&route)).transpose().map_err(failed)?.unwrap_or_default();
        let cluster = Some(place.cluster.clone());
        Ok((route.stored_as.unwrap_or_default().value, Group { of, request, cluster, directory }))
    }

    /// Without a type, it is every type, and a namespace then includes its own object.
    fn requests(&self) -> Result<Vec<(Type, UndeleteRequest)>, Error> {
        let selection = self.selection;
        let group = |of: Type, namespace, name: Option<String>| {
            let [label_selector, field_selector] =
                [&selection.selector, &selection.field_selector].map(|it| it.clone().unwrap_or_default());
            let (resource, name) = (of.resource.clone(), name.unwrap_or_default());
            (of, UndeleteRequest { resource, namespace, name, label_selector, field_selector, ..Default::default() })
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
        let Some(file) = self.file else {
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
        let unknown = file.custom_resources(&prefix)?.filter(|name| self.names.all().all(|it| it.resource != *name));
        unknown.for_each(|name| warn(&name));
        Ok(())
    }

    /// Calls `each` for every object.
    pub async fn run(
        &self,
        Group { request, directory, .. }: &Group,
        mode: Mode,
        each: &mut impl FnMut(UndeleteResponse) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let request = UndeleteRequest { dry_run: mode != Mode::Restore, ..request.clone() };
        let has_name = !request.name.is_empty();
        let asked = if has_name && self.selection.words.is_empty() { Asked::InPassing } else { Asked::Outright };
        let Some(file) = self.file else { return self.call(request, asked, each).await };
        let is_named = has_name && asked == Asked::Outright;
        let mut pages = file.values(directory, &request, is_named && mode != Mode::Compare);
        let (mut values, mut bytes, mut has_any) = (Vec::new(), 0, false);
        while let Some(page) = pages.next().await? {
            for value in page {
                (bytes, has_any) = (bytes + value.value.len(), true);
                values.push(value);
                if bytes >= BATCH_BYTES || values.len() == BATCH_VALUES {
                    bytes = 0;
                    let values = std::mem::take(&mut values);
                    self.call(UndeleteRequest { values, ..request.clone() }, asked, each).await?;
                }
            }
        }
        if is_named && !has_any {
            return Err(Error::new(format_args!("the file has no {} {:?}", request.resource, request.name)));
        }
        if values.is_empty() { Ok(()) } else { self.call(UndeleteRequest { values, ..request }, asked, each).await }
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
}
