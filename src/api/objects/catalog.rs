//! The Catalog service.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response};

use super::proto::catalog_server::Catalog;
use super::proto::explain_response::Setting;
use super::proto::{self, ExplainRequest, ExplainResponse};
use super::{discovery, mappings, moves};
use crate::backend::Space;
use crate::budget::Pool;
use crate::catalog::Scope;
use crate::config::Snapshot;
use crate::config::server::ListenerApi;
use crate::control::Control;
use crate::object::name::api_version;
use crate::object::{GroupResource, Status};
use crate::server::Listener;
use crate::server::deadline::Deadline;
use crate::server::limits;
use crate::store::{KeyScope, Keys, ObjectName, Segment};

pub struct CatalogService {
    control: Arc<Control>,
    stopping: CancellationToken,
    watchers: Arc<Pool>,
    listeners: Vec<proto::Listener>,
}

impl CatalogService {
    pub fn new(control: Arc<Control>, listeners: &[Listener], stopping: CancellationToken) -> Self {
        let watchers =
            Pool::new("the catalog has too many watchers", "catalogWatchers", control.limits().catalog_watchers);
        let describe = |listener: &Listener| {
            let api = match listener.settings.api {
                ListenerApi::Objects => proto::listener::Api::Grpc,
                ListenerApi::Etcd => proto::listener::Api::Etcd,
                ListenerApi::Http => proto::listener::Api::Http,
            };
            proto::Listener { api: api.into(), address: listener.address.to_string(), tls: listener.has_tls() }
        };
        Self { control, stopping, watchers, listeners: listeners.iter().map(describe).collect() }
    }
}

type Reply<T> = Result<Response<T>, tonic::Status>;

#[async_trait::async_trait]
impl Catalog for CatalogService {
    async fn list_resources(
        &self,
        request: Request<proto::ListResourcesRequest>,
    ) -> Reply<proto::ListResourcesResponse> {
        let (snapshot, incomplete) = match self.control.whole_snapshot().await {
            Ok(snapshot) => (snapshot, None),
            Err((snapshot, why)) => (snapshot, Some(why)),
        };
        let (name, is_writable) = (request.into_inner().name, self.control.check_writable().is_ok());
        let list = move || {
            let catalog = &snapshot.catalog;
            let found = if name.is_empty() { discovery::listed(catalog).collect() } else { catalog.find(&name) };
            if found.is_empty() && !name.is_empty() {
                let hint = catalog
                    .nearest(&name)
                    .map(|nearest| format!("; did you mean {}?", nearest.name))
                    .unwrap_or_default();
                let unknown = Status::unknown_resource(format_args!("no resource goes by the name {name:?}{hint}"));
                return Err(incomplete.unwrap_or(unknown));
            }
            Ok(proto::ListResourcesResponse {
                resources: found.into_iter().map(|resource| discovery::describe(resource, is_writable)).collect(),
                incomplete: incomplete.is_some(),
            })
        };
        Ok(discovery::off_thread(list).await??.into())
    }

    async fn get_discovery(&self, request: Request<proto::GetDiscoveryRequest>) -> Reply<proto::GetDiscoveryResponse> {
        Ok(Deadline::of(&request)
            .read(super::discovery_documents::get(&self.control, request.into_inner()))
            .await?
            .into())
    }

    async fn list_listeners(&self, _: Request<proto::ListListenersRequest>) -> Reply<proto::ListListenersResponse> {
        Ok(proto::ListListenersResponse { listeners: self.listeners.clone() }.into())
    }

    async fn register_resource(
        &self,
        request: Request<proto::RegisterResourceRequest>,
    ) -> Reply<proto::RegisterResourceResponse> {
        Ok(super::registrations::register(&self.control, request).await?.into())
    }

    async fn unregister_resource(
        &self,
        request: Request<proto::UnregisterResourceRequest>,
    ) -> Reply<proto::UnregisterResourceResponse> {
        Ok(super::registrations::unregister(&self.control, request).await?.into())
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let snapshot = self.control.snapshot_for(&request.get_ref().resource).await?;
        let route = explain(&snapshot, request.get_ref())?;
        let mut response =
            ExplainResponse { reload_error: self.control.config_state().last_error.unwrap_or_default(), ..route };
        match self.control.placements.locate(&request.get_ref().resource).await {
            Ok((location, is_move_pending)) => {
                response.placement_key = key_in(location.directory.path(), request.get_ref())?;
                (response.placement, response.move_pending) = (Some(moves::place(location)), is_move_pending)
            }
            Err(error) => response.placement_error = error.to_string(),
        }
        Ok(response.into())
    }

    type WatchResourcesStream = discovery::Changes;

    async fn watch_resources(&self, request: Request<proto::WatchResourcesRequest>) -> Reply<discovery::Changes> {
        let share = self.watchers.take(1)?;
        let changes = discovery::watch(self.control.clone(), Deadline::of(&request), &self.stopping).await;
        Ok(limits::holding(changes, share))
    }

    async fn get_open_api(&self, request: Request<proto::GetOpenApiRequest>) -> Reply<proto::GetOpenApiResponse> {
        Ok(Deadline::of(&request).read(discovery::open_api(&self.control, request.into_inner())).await?.into())
    }

    async fn list_backends(&self, _: Request<proto::ListBackendsRequest>) -> Reply<proto::ListBackendsResponse> {
        let backends = self.control.backends().await?.into_iter().map(|report| {
            let (size_bytes, Space { in_use, quota, alarms, .. }) =
                (report.space.as_ref().map(|it| it.size), report.space.unwrap_or_default());
            let alarm = alarms.first().map(|alarm| match alarm.as_str() {
                Space::FULL => {
                    "it is full, and takes no writes: see `stowage top` and `stowage compact --defragment`".to_owned()
                }
                other => format!("it has the alarm {other}"),
            });
            let error = report.state.clone().err().or(alarm);
            proto::Backend {
                endpoint: report.endpoint,
                clusters: report.clusters,
                healthy: error.is_none(),
                server_version: report.state.unwrap_or_default(),
                error: error.unwrap_or_default(),
                size_bytes,
                in_use_bytes: in_use,
                quota_bytes: quota,
                alarms,
            }
        });
        Ok(proto::ListBackendsResponse { backends: backends.collect() }.into())
    }

    async fn list_service_mappings(
        &self,
        request: Request<proto::ListServiceMappingsRequest>,
    ) -> Reply<proto::ListServiceMappingsResponse> {
        Ok(mappings::list(&self.control.snapshot().mappings, request.into_inner())?.into())
    }

    async fn resolve_resource_config(
        &self,
        request: Request<proto::ResolveResourceConfigRequest>,
    ) -> Reply<proto::ResolveResourceConfigResponse> {
        Ok(mappings::resolve(&self.control.snapshot().mappings, request.into_inner())?.into())
    }
}

/// Needs no running server, so that the command line gives the same answer.
pub fn explain(snapshot: &Snapshot, request: &ExplainRequest) -> Result<ExplainResponse, Status> {
    let route = snapshot.route(&GroupResource::parse(&request.resource)).map_err(Status::unknown_resource)?;
    match (route.requested.scope, &*request.namespace, &*request.name) {
        (Scope::Cluster, namespace, _) if !namespace.is_empty() => {
            return Err(Status::bad_request("the resource is cluster-scoped: leave out the namespace"));
        }
        (Scope::Namespaced, "", name) if !name.is_empty() => {
            return Err(Status::bad_request("the resource is namespaced: give a namespace"));
        }
        _ => {}
    }
    let key = key_in(route.directory(), request)?;
    let setting = |value: String, source: &String| Some(Setting { value, source: source.clone() });
    let stored = &route.stored_as.value.name;
    Ok(ExplainResponse {
        stored_as: setting(stored.to_string(), &route.stored_as.source),
        cluster: setting(route.cluster.value.name.clone(), &route.cluster.source),
        prefix: setting(route.prefix.value.clone(), &route.prefix.source),
        media_type: setting(route.media_type.value.as_str().into(), &route.media_type.source),
        storage_version: setting(
            api_version(&stored.group, &route.storage_version.value),
            &route.storage_version.source,
        ),
        encryption: setting(route.encryption.value.first.to_string(), &route.encryption.source),
        endpoints: route.cluster.value.endpoints(),
        key,
        ..Default::default()
    })
}

/// The key of the object that the request names, or else the prefix of those that it covers.
fn key_in(directory: String, request: &ExplainRequest) -> Result<String, Status> {
    let segment = |role, text: &str| (!text.is_empty()).then(|| Segment::new(role, text)).transpose();
    let (keys, namespace) = (Keys::new(directory), segment("namespace", &request.namespace)?);
    Ok(match segment("name", &request.name)? {
        Some(name) => String::from_utf8_lossy(&keys.key(&ObjectName { namespace, name })).into_owned(),
        None => keys.directory(&namespace.map_or(KeyScope::All, KeyScope::Namespace)),
    })
}
