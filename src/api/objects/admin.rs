//! The Admin service.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response};

use super::proto::admin_server::Admin;
use super::proto::rewrite_response::Left;
use super::proto::{
    BackupRequest, BackupResponse, CompactClusterRequest, CompactClusterResponse, CompactRequest, CompactResponse,
    HistoryRequest, HistoryResponse, ListPlacementsRequest, ListPlacementsResponse, MoveRequest, RewriteRequest,
    RewriteResponse, SettlePlacementRequest, SettlePlacementResponse, UndeleteRequest, UndeleteResponse, UsageRequest,
    UsageResponse,
};
use super::streamed::{Responses, streamed};
use super::{clusters, moves, past, placements};
use crate::control::{Control, Next, Pass, Progress};
use crate::object::{ResourceVersion, Status};
use crate::registry::Pruning;
use crate::server::deadline::Deadline;

pub struct AdminService {
    pub control: Arc<Control>,
    pub stopping: CancellationToken,
}

type Reports = BoxStream<'static, Result<RewriteResponse, tonic::Status>>;

#[async_trait::async_trait]
impl Admin for AdminService {
    type BackupStream = Responses<BackupResponse>;
    type CompactClusterStream = Responses<CompactClusterResponse>;
    type HistoryStream = Responses<HistoryResponse>;
    type UndeleteStream = Responses<UndeleteResponse>;
    type UsageStream = Responses<UsageResponse>;
    type MoveStream = moves::Responses;
    type RewriteStream = Reports;

    async fn r#move(&self, request: Request<MoveRequest>) -> Result<Response<moves::Responses>, tonic::Status> {
        let deadline = Deadline::of(&request);
        Ok(moves::start(&self.control, request.into_inner(), deadline, self.stopping.clone()).await?.into())
    }

    async fn list_placements(
        &self,
        request: Request<ListPlacementsRequest>,
    ) -> Result<Response<ListPlacementsResponse>, tonic::Status> {
        Ok(Deadline::of(&request).read(placements::list(&self.control, request.into_inner())).await?.into())
    }

    async fn settle_placement(
        &self,
        request: Request<SettlePlacementRequest>,
    ) -> Result<Response<SettlePlacementResponse>, tonic::Status> {
        Ok(Deadline::of(&request).write(placements::settle(&self.control, request.into_inner())).await?.into())
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Result<Response<Self::BackupStream>, tonic::Status> {
        let deadline = Deadline::of(&request);
        let backup = deadline.read(self.control.backup(&request.into_inner().cluster)).await?;
        Ok(streamed(&self.stopping, |out| deadline.read(clusters::backup(backup, out))).into())
    }

    async fn usage(&self, request: Request<UsageRequest>) -> Result<Response<Self::UsageStream>, tonic::Status> {
        let (deadline, control) = (Deadline::of(&request), self.control.clone());
        Ok(streamed(&self.stopping, |out| deadline.read(clusters::usage(control, request.into_inner(), out))).into())
    }

    async fn compact_cluster(
        &self,
        request: Request<CompactClusterRequest>,
    ) -> Result<Response<Self::CompactClusterStream>, tonic::Status> {
        let (deadline, control) = (Deadline::of(&request), self.control.clone());
        Ok(streamed(&self.stopping, |out| deadline.write(clusters::compact(control, request.into_inner(), out))).into())
    }

    async fn history(&self, request: Request<HistoryRequest>) -> Result<Response<Self::HistoryStream>, tonic::Status> {
        let (deadline, control) = (Deadline::of(&request), self.control.clone());
        Ok(streamed(&self.stopping, |out| deadline.read(past::history(control, request.into_inner(), out))).into())
    }

    async fn undelete(
        &self,
        request: Request<UndeleteRequest>,
    ) -> Result<Response<Self::UndeleteStream>, tonic::Status> {
        let (deadline, control) = (Deadline::of(&request), self.control.clone());
        Ok(streamed(&self.stopping, |out| deadline.write(past::undelete(control, request.into_inner(), out))).into())
    }

    async fn rewrite(&self, request: Request<RewriteRequest>) -> Result<Response<Reports>, tonic::Status> {
        let deadline = Deadline::of(&request);
        let RewriteRequest { resource, dry_run, resume_token, despite_kube_apiserver, prune, forget_key } =
            request.into_inner();
        if despite_kube_apiserver && !dry_run {
            deadline.read(async { self.control.registry(&resource).await?.store.consent_to_key().await }).await?;
        }
        if !forget_key.is_empty() && !dry_run {
            self.control.check_writable()?;
            deadline
                .write(async { self.control.registry(&resource).await?.store.forget_key(&forget_key).await })
                .await?;
        }
        let mut pass = deadline.read(self.control.rewrite(&resource, &resume_token, dry_run)).await?;
        pass.prunes = prune;
        Ok(reports(pass, deadline, self.stopping.clone()).into())
    }

    async fn compact(&self, request: Request<CompactRequest>) -> Result<Response<CompactResponse>, tonic::Status> {
        Ok(Deadline::of(&request).write(compact(&self.control, request.into_inner())).await?.into())
    }
}

async fn compact(control: &Control, request: CompactRequest) -> Result<CompactResponse, Status> {
    control.check_writable()?;
    let version = ResourceVersion::parse(&request.resource_version)?
        .ok_or_else(|| Status::bad_request("give the `resource_version` to compact to"))?;
    control.registry(&request.resource).await?.store.compact(version).await?;
    Ok(CompactResponse {})
}

/// The pass runs inside the response stream, so that a cancelled call stops it.
fn reports(pass: Pass, deadline: Deadline, stopping: CancellationToken) -> Reports {
    let reports = stream::try_unfold(Some((pass, stopping)), move |state| async move {
        let Some((mut pass, stopping)) = state else { return Ok(None) };
        let progress = match stopping.is_cancelled() {
            true => Err(Status::unavailable("the server is stopping")),
            false => deadline.read(pass.advance()).await,
        };
        let response = report(progress.map_err(|error| pass.interrupted(error))?);
        let rest = (!response.done).then_some((pass, stopping));
        Ok(Some((response, rest)))
    });
    reports.boxed()
}

fn report(Progress { tally, remaining, left, next }: Progress) -> RewriteResponse {
    let mut response = RewriteResponse {
        done: matches!(next, Next::Done(_)),
        examined: tally.examined,
        remaining,
        rewritten: tally.rewritten,
        unreadable: tally.unreadable,
        failed: tally.failed,
        old_version: tally.old_version,
        old_media_type: tally.old_media_type,
        old_encryption: tally.old_encryption,
        old_managed_fields: tally.old_managed_fields,
        found_by_version: tally.by_version.into_iter().collect(),
        found_by_key: tally.by_key.into_iter().collect(),
        left: left.into_iter().map(|it| Left { key: it.key, reason: it.why, unreadable: it.is_unreadable }).collect(),
        ..Default::default()
    };
    match next {
        Next::Resume(token) => response.resume_token = token,
        Next::Done(Pruning::Needless) => {}
        Next::Done(Pruning::Removed(versions)) => response.pruned_stored_versions = versions,
        Next::Done(Pruning::Kept { why }) => response.stored_versions_kept_because = why,
    }
    response
}
