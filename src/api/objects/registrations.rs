//! RegisterResource and UnregisterResource.

use tonic::Request;

use super::options;
use super::proto::{self, RegisterResourceRequest, RegisterResourceResponse};
use super::proto::{UnregisterResourceRequest, UnregisterResourceResponse};
use crate::catalog::{Registration, Scope};
use crate::control::Control;
use crate::object::Status;
use crate::server::deadline::Deadline;

pub async fn register(
    control: &Control,
    request: Request<RegisterResourceRequest>,
) -> Result<RegisterResourceResponse, Status> {
    let deadline = Deadline::of(&request);
    let RegisterResourceRequest { resource, kind, version, scope, prefix, resource_prefix } = request.into_inner();
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let registration = Registration {
        kind,
        version: given(version).unwrap_or_else(|| "v1".to_owned()),
        scope: match options::known(scope, "scope")? {
            proto::Scope::Unspecified => return Err(Status::bad_request("give a `scope`")),
            proto::Scope::Namespaced => Scope::Namespaced,
            proto::Scope::Cluster => Scope::Cluster,
            proto::Scope::Mixed => Scope::Mixed,
        },
        prefix: given(prefix),
        resource_prefix: given(resource_prefix),
    };
    Ok(RegisterResourceResponse { key_prefix: deadline.write(control.register(&resource, registration)).await? })
}

pub async fn unregister(
    control: &Control,
    request: Request<UnregisterResourceRequest>,
) -> Result<UnregisterResourceResponse, Status> {
    Deadline::of(&request).write(control.unregister(&request.get_ref().resource)).await?;
    Ok(UnregisterResourceResponse {})
}
