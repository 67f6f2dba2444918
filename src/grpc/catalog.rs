//! The Catalog service.

use std::sync::Arc;

use tonic::{Request, Response};

use super::api::catalog_server::Catalog;
use super::api::explain_response::Setting;
use super::api::{self, ExplainRequest, ExplainResponse};
use super::mappings;
use crate::catalog::{Lifecycle, Resource, Scope};
use crate::config::Snapshot;
use crate::control::Control;
use crate::object::name::api_version;
use crate::object::{GroupResource, Status};
use crate::store::{Extent, Keys, ObjectName, Segment};

pub struct CatalogService {
    pub control: Arc<Control>,
}

type Reply<T> = Result<Response<T>, tonic::Status>;

#[async_trait::async_trait]
impl Catalog for CatalogService {
    async fn list_resources(&self, request: Request<api::ListResourcesRequest>) -> Reply<api::ListResourcesResponse> {
        let (snapshot, incomplete) = match self.control.whole_snapshot().await {
            Ok(snapshot) => (snapshot, None),
            Err((snapshot, why)) => (snapshot, Some(why)),
        };
        let (catalog, name) = (&snapshot.catalog, request.into_inner().name);
        let found = if name.is_empty() { catalog.iter().collect() } else { catalog.find(&name) };
        if found.is_empty() && !name.is_empty() {
            let hint =
                catalog.nearest(&name).map(|nearest| format!("; did you mean {}?", nearest.name)).unwrap_or_default();
            let unknown = Status::unknown_resource(format_args!("no resource goes by the name {name:?}{hint}"));
            return Err(incomplete.unwrap_or(unknown).into());
        }
        Ok(api::ListResourcesResponse {
            resources: found.into_iter().map(|resource| describe(resource)).collect(),
            incomplete: incomplete.is_some(),
        }
        .into())
    }

    async fn register_resource(
        &self,
        _: Request<api::RegisterResourceRequest>,
    ) -> Reply<api::RegisterResourceResponse> {
        Err(tonic::Status::unimplemented("RegisterResource"))
    }

    async fn unregister_resource(
        &self,
        _: Request<api::UnregisterResourceRequest>,
    ) -> Reply<api::UnregisterResourceResponse> {
        Err(tonic::Status::unimplemented("UnregisterResource"))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let route = explain(&*self.control.snapshot_for(&request.get_ref().resource).await?, request.get_ref())?;
        Ok(ExplainResponse { reload_error: self.control.config_state().last_error.unwrap_or_default(), ..route }.into())
    }

    async fn list_backends(&self, _: Request<api::ListBackendsRequest>) -> Reply<api::ListBackendsResponse> {
        let backends = self.control.backends().await?.into_iter().map(|report| api::Backend {
            endpoint: report.endpoint,
            clusters: report.clusters,
            healthy: report.state.is_ok(),
            server_version: report.state.clone().unwrap_or_default(),
            error: report.state.err().unwrap_or_default(),
        });
        Ok(api::ListBackendsResponse { backends: backends.collect() }.into())
    }

    async fn list_service_mappings(
        &self,
        request: Request<api::ListServiceMappingsRequest>,
    ) -> Reply<api::ListServiceMappingsResponse> {
        Ok(mappings::list(&self.control.snapshot().mappings, request.into_inner())?.into())
    }

    async fn resolve_resource_config(
        &self,
        request: Request<api::ResolveResourceConfigRequest>,
    ) -> Reply<api::ResolveResourceConfigResponse> {
        Ok(mappings::resolve(&self.control.snapshot().mappings, request.into_inner())?.into())
    }
}

fn describe(resource: &Resource) -> api::Resource {
    let versions = resource.served_versions().map(|version| {
        let has_finalize = matches!(resource.lifecycle, Lifecycle::Terminating { .. });
        let subresources =
            [("finalize", has_finalize), ("scale", version.scale.is_some()), ("status", version.has_status)];
        let subresources = subresources.into_iter().filter(|(_, present)| *present).map(|(name, _)| name.to_owned());
        api::resource::Version { name: version.name.clone(), subresources: subresources.collect() }
    });
    api::Resource {
        resource: resource.name.to_string(),
        group: resource.name.group.clone(),
        plural: resource.name.plural.clone(),
        singular: resource.singular.clone(),
        kind: resource.kind.clone(),
        namespaced: resource.scope == Scope::Namespaced,
        short_names: resource.short_names.clone(),
        categories: resource.categories.clone(),
        versions: versions.collect(),
    }
}

/// Needs no running server, so that the command line gives the same answer.
pub fn explain(snapshot: &Snapshot, request: &ExplainRequest) -> Result<ExplainResponse, Status> {
    let route = snapshot.route(&GroupResource::parse(&request.resource)).map_err(Status::unknown_resource)?;
    let segment = |role, text: &str| (!text.is_empty()).then(|| Segment::new(role, text)).transpose();
    let (namespace, name) = (segment("namespace", &request.namespace)?, segment("name", &request.name)?);
    let keys = Keys::new(route.directory());
    let key = match (route.requested.scope, namespace, name) {
        (Scope::Cluster, Some(_), _) => {
            return Err(Status::bad_request("the resource is cluster-scoped: leave out the namespace"));
        }
        (Scope::Namespaced, None, Some(_)) => {
            return Err(Status::bad_request("the resource is namespaced: give a namespace"));
        }
        (_, namespace, Some(name)) => String::from_utf8_lossy(&keys.key(&ObjectName { namespace, name })).into_owned(),
        (_, namespace, None) => keys.directory(&namespace.map_or(Extent::All, Extent::Namespace)),
    };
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
        reload_error: String::new(),
    })
}
