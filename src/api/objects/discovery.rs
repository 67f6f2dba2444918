//! What a frontend answers API discovery with: resources, OpenAPI documents, and word of changes to either.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::proto::{self, GetOpenApiRequest, GetOpenApiResponse, WatchResourcesResponse};
use crate::catalog::{Catalog, Lifecycle, Resource, Scope, compare_versions, openapi, verbs};
use crate::control::Control;
use crate::object::Status;
use crate::server::deadline::Deadline;

pub type Changes = BoxStream<'static, Result<WatchResourcesResponse, tonic::Status>>;

/// Runs work that grows with the catalog off the async threads, one at a time, however many frontends ask.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await.map_err(Status::internal)?;
    spawn_blocking(move || {
        let _turn = turn;
        work()
    })
    .await
    .map_err(Status::internal)
}

pub fn describe(resource: &Resource, is_writable: bool) -> proto::Resource {
    let texts = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect();
    let versions = resource.served_versions().map(|version| {
        let served =
            verbs::subresources(resource, version, is_writable).into_iter().map(|it| proto::resource::Subresource {
                name: it.name.into(),
                group: it.group.into(),
                version: it.version.into(),
                kind: it.kind.into(),
                verbs: texts(it.verbs),
            });
        proto::resource::Version {
            name: version.name.clone(),
            subresources: texts(&verbs::declared_subresources(resource, version)),
            served_subresources: served.collect(),
            deprecation_warning: version.deprecation.clone().unwrap_or_default(),
        }
    });
    proto::Resource {
        resource: resource.name.to_string(),
        group: resource.name.group.clone(),
        plural: resource.name.plural.clone(),
        singular: resource.singular.clone(),
        kind: resource.kind.clone(),
        namespaced: resource.scope == Scope::Namespaced,
        short_names: resource.short_names.clone(),
        categories: resource.categories.clone(),
        versions: versions.collect(),
        verbs: texts(verbs::of_resource(resource, is_writable)),
        list_kind: resource.list_kind.clone(),
        passthrough: resource.lifecycle == Lifecycle::Passthrough,
        allows_unconditional_update: resource.allows_unconditional_update(),
        allows_create_on_update: resource.allows_create_on_update(),
    }
}

/// A built-in resource that is turned off is found only by its name, for those who move or rewrite it.
pub fn listed(catalog: &Catalog) -> impl Iterator<Item = &Arc<Resource>> {
    catalog.iter().filter(|resource| !resource.is_built_in() || resource.served_versions().next().is_some())
}

/// By group, and in each the preferred version first.
pub fn index(catalog: &Catalog, is_writable: bool) -> Vec<proto::GroupVersion> {
    let all = openapi::group_versions(catalog.iter(), is_writable).into_iter();
    let all = all.map(|((group, version), members)| proto::GroupVersion {
        group: group.into(),
        version: version.into(),
        path: openapi::path(group, version),
        hash: members.hash(),
    });
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| a.group.cmp(&b.group).then_with(|| compare_versions(&a.version, &b.version)));
    all
}

pub async fn open_api(control: &Control, request: GetOpenApiRequest) -> Result<GetOpenApiResponse, Status> {
    let GetOpenApiRequest { group, version } = request;
    if !version.is_empty() {
        let document = control.open_api(&group, &version).await?;
        let (incomplete, hash) = (document.hash.is_none(), document.hash.unwrap_or_default());
        return Ok(GetOpenApiResponse { json: document.json, hash, incomplete, group_versions: Vec::new() });
    }
    if !group.is_empty() {
        return Err(Status::bad_request("give a version with the group, or neither for the index"));
    }
    let incomplete = control.whole_snapshot().await.is_err();
    let (snapshot, is_writable) = (control.snapshot(), control.check_writable().is_ok());
    let group_versions = off_thread(move || index(&snapshot.catalog, is_writable)).await?;
    Ok(GetOpenApiResponse { group_versions, incomplete, ..Default::default() })
}

fn state(control: &Control) -> WatchResourcesResponse {
    // In this order, or CRDs that load in between would be reported as gone.
    let incomplete = !control.has_all_crds();
    let (snapshot, is_writable) = (control.snapshot(), control.check_writable().is_ok());
    WatchResourcesResponse {
        resources: listed(&snapshot.catalog).map(|resource| describe(resource, is_writable)).collect(),
        group_versions: index(&snapshot.catalog, is_writable),
        incomplete,
    }
}

/// A response is made when the caller has room for it, so a slow one skips states and nothing queues up.
pub async fn watch(control: Arc<Control>, deadline: Deadline, stopping: &CancellationToken) -> Changes {
    let _ = control.whole_snapshot().await;
    let start = (control.changes(), control, RandomState::new(), None);
    let states = stream::try_unfold(start, move |(mut changes, control, hasher, last)| async move {
        loop {
            let (source, by) = (control.clone(), hasher.clone());
            let build = move || {
                let now = state(&source);
                Some((by.hash_one(now.encode_to_vec()), now)).filter(|(hash, _)| last != Some(*hash))
            };
            if let Some((hash, now)) = off_thread(build).await? {
                return Ok(Some((now, (changes, control, hasher, Some(hash)))));
            }
            deadline.read(async { changes.changed().await.map_err(Status::internal) }).await?;
        }
    });
    let stopped = || Err(Status::unavailable("the server is stopping; watch again"));
    let states = states.take_until(stopping.clone().cancelled_owned()).chain(stream::repeat_with(stopped).take(1));
    states.map(|state| state.map_err(Status::into)).boxed()
}
