//! The gRPC health service: the server under `""` and its services' names, and each cluster as `cluster/<name>`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response};

use self::pb::health_check_response::ServingStatus;
use self::pb::{HealthCheckRequest, HealthCheckResponse, HealthListRequest, HealthListResponse, health_server};
use crate::control::{Health, Verdict};
use crate::object::Status;
use crate::server::methods::Api;

pub mod pb {
    tonic::include_proto!("grpc.health.v1");
}

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/health.binpb"));

/// How long an answer waits for the first probe to end, which takes 2 s where a member hangs.
const FIRST_VERDICT: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub struct HealthService {
    pub api: &'static Api,
    pub health: Arc<Health>,
    pub stopping: CancellationToken,
}

impl HealthService {
    /// `None` for an unknown name.
    fn verdict(&self, service: &str) -> Option<Verdict> {
        if service.is_empty() || self.api.services().any(|it| it == service) {
            return Some(self.health.server());
        }
        let verdict = self.health.clusters().remove(service.strip_prefix("cluster/")?)?;
        Some(Some(self.health.shutdown()).filter(|it| *it != Verdict::Up).unwrap_or(verdict))
    }

    async fn status(&self, service: &str) -> ServingStatus {
        let mut changes = self.health.changes();
        let decided =
            async { while self.verdict(service) == Some(Verdict::Pending) && changes.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(FIRST_VERDICT, decided).await;
        match self.verdict(service) {
            Some(Verdict::Up) => ServingStatus::Serving,
            Some(Verdict::Pending | Verdict::Down(_)) => ServingStatus::NotServing,
            None => ServingStatus::ServiceUnknown,
        }
    }

    /// The first status that is not `last`.
    async fn next(&self, service: &str, last: Option<ServingStatus>) -> Result<ServingStatus, Status> {
        let mut changes = self.health.changes();
        loop {
            // Read first, so that the status that goes with it is sent before the end.
            let is_stopping = self.stopping.is_cancelled();
            let status = self.status(service).await;
            if Some(status) != last {
                return Ok(status);
            }
            if is_stopping {
                return Err(Status::unavailable("the server is stopping"));
            }
            self.stopping.run_until_cancelled(changes.changed()).await;
        }
    }
}

#[async_trait::async_trait]
impl health_server::Health for HealthService {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, tonic::Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, tonic::Status> {
        match self.status(&request.get_ref().service).await {
            ServingStatus::ServiceUnknown => Err(tonic::Status::not_found(
                "no such service: give none for the server, or cluster/<name> for a cluster in use",
            )),
            status => Ok(HealthCheckResponse { status: status.into() }.into()),
        }
    }

    async fn list(&self, _: Request<HealthListRequest>) -> Result<Response<HealthListResponse>, tonic::Status> {
        let clusters = self.health.clusters().into_keys().map(|name| format!("cluster/{name}"));
        let names = BTreeSet::from_iter([""].into_iter().chain(self.api.services()).map(str::to_owned).chain(clusters));
        let status =
            async |name: String| (name.clone(), HealthCheckResponse { status: self.status(&name).await.into() });
        let statuses = join_all(Vec::from_iter(names.into_iter().map(status))).await;
        Ok(HealthListResponse { statuses: statuses.into_iter().collect() }.into())
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, tonic::Status> {
        let start = (self.clone(), request.into_inner().service, None);
        let statuses = stream::try_unfold(start, |(this, service, last)| async move {
            let status = this.next(&service, last).await?;
            Ok(Some((HealthCheckResponse { status: status.into() }, (this, service, Some(status)))))
        });
        Ok(Response::new(statuses.boxed()))
    }
}
