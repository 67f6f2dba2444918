//! The Admin service.

use std::sync::Arc;

use tonic::{Request, Response};

use super::api::admin_server::Admin;
use super::api::{CompactRequest, CompactResponse};
use super::deadline::Deadline;
use crate::control::Control;
use crate::object::{ResourceVersion, Status};

pub struct AdminService {
    pub control: Arc<Control>,
}

#[async_trait::async_trait]
impl Admin for AdminService {
    async fn compact(&self, request: Request<CompactRequest>) -> Result<Response<CompactResponse>, tonic::Status> {
        Ok(Deadline::of(&request).write(compact(&self.control, request.into_inner())).await?.into())
    }
}

async fn compact(control: &Control, request: CompactRequest) -> Result<CompactResponse, Status> {
    let version = ResourceVersion::parse(&request.resource_version)?
        .ok_or_else(|| Status::bad_request("give the `resource_version` to compact to"))?;
    control.registry(&request.resource).await?.store.compact(version).await?;
    Ok(CompactResponse {})
}
