//! What a caller or a start asks of the keyspaces, in terms of resources.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::definitions::Definitions;
use crate::catalog::builtin;
use crate::keyspace::{
    self, KeyspaceSpec, Location, MoveRequest, PlacementStatus, Reports, Settlement, Transcoder, Transcoders,
};
use crate::object::{GroupResource, Status};
use crate::store::ObjectTranscoder;

const LOCATE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub struct Placements(pub Arc<Definitions>);

impl Placements {
    async fn spec(&self, resource: &str) -> Result<Arc<KeyspaceSpec>, Status> {
        let (active, route) = self.0.route(resource).await?;
        self.0.stores.spec(&active, &route).await
    }

    /// kube-apiserver also stores resources that the catalog lacks. A built-in one of those goes by its plural alone.
    async fn spec_or_unlisted(&self, resource: &str) -> Result<Arc<KeyspaceSpec>, Status> {
        let error = match self.spec(resource).await {
            Ok(spec) => return Ok(spec),
            Err(error) => error,
        };
        let GroupResource { group, plural } = GroupResource::parse(resource);
        let short = (!group.is_empty() && builtin::may_be_own_group(&group)).then_some(plural.as_str());
        for name in [resource].into_iter().chain(short).filter(|it| !it.is_empty()) {
            if let Ok(Ok(Some(spec))) = timeout(LOCATE_TIMEOUT, self.0.stores.keyspaces.unlisted_spec(name)).await {
                return Ok(spec);
            }
        }
        Err(error)
    }

    /// Any other resource that is no longer defined may still have a record.
    async fn spec_or_record(&self, resource: &str) -> Result<Arc<KeyspaceSpec>, Status> {
        self.spec_or_unlisted(resource)
            .await
            .or_else(|error| self.0.stores.keyspaces.spec_of_record(resource).ok_or(error))
    }

    /// Where the resource is served from, and whether its move is pending.
    pub async fn locate(&self, resource: &str) -> Result<(Location, bool), Status> {
        let answer = timeout(LOCATE_TIMEOUT, self.locate_patiently(resource)).await;
        answer.map_err(|_| Status::unavailable("a cluster does not answer"))?
    }

    pub(super) async fn locate_patiently(&self, resource: &str) -> Result<(Location, bool), Status> {
        Ok(self.0.stores.keyspaces.locate(&*self.spec(resource).await?).await?)
    }

    pub async fn list(&self, resource: Option<&str>) -> Result<Vec<PlacementStatus>, Status> {
        let only = match resource {
            Some(resource) => Some(self.spec_or_record(resource).await?),
            // The CRDs themselves may be what is blocked.
            None => self.0.whole_snapshot().await.ok().and(None),
        };
        Ok(self.0.stores.keyspaces.statuses(only).await?)
    }

    pub async fn settle(&self, resource: &str, how: Settlement) -> Result<(Location, u64), Status> {
        Ok(self.0.stores.keyspaces.settle(&*self.spec_or_record(resource).await?, how).await?)
    }

    /// False if no placement table was missing.
    pub async fn accept_table(&self) -> Result<bool, Status> {
        Ok(self.0.stores.keyspaces.accept_table().await?)
    }

    /// `None` is every resource that needs it. Dropping the reports cancels the work, but never while it holds writes.
    pub async fn relocate(
        &self,
        resource: Option<&str>,
        request: MoveRequest,
        stopping: CancellationToken,
    ) -> Result<Reports, Status> {
        let stores = &self.0.stores;
        if !request.dry_run {
            stores.check_writable()?;
        }
        let only = match resource {
            Some(resource) if request.cleanup => Some(self.spec_or_record(resource).await?),
            Some(resource) => Some(self.spec_or_unlisted(resource).await?),
            None => self.0.whole_snapshot().await.map(|_| None).map_err(|(_, error)| error)?,
        };
        let layout = stores.active.load().layout.clone();
        let transcoders: Transcoders = Arc::new(move |spec, cluster, source| {
            let undefined = |error: &dyn std::fmt::Display| keyspace::Error::Undefined(error.to_string());
            let to =
                Arc::new(layout.snapshot.route(&GroupResource::parse(spec.name())).map_err(|error| undefined(&error))?);
            let transcoder = ObjectTranscoder::new(&layout.route_at(&to, cluster, source), &to);
            Ok(Box::new(transcoder.map_err(|error| undefined(&error))?) as Box<dyn Transcoder>)
        });
        Ok(stores.keyspaces.relocate(only, request, transcoders, stopping).await?)
    }

    /// Applies `--abandon`, and gives a fault for each resource that is left without its cluster. It waits for as long
    /// as it takes the clusters to answer.
    pub async fn check_clusters(&self, abandoned: &[String]) -> Vec<String> {
        let keyspaces = &self.0.stores.keyspaces;
        let check = async || {
            if keyspaces.lost(abandoned).await?.is_empty() {
                return keyspaces.abandon(Vec::new(), abandoned).await;
            }
            // The definitions tell which of them are still needed, and may themselves be what is lost.
            let _ = self.0.whole_snapshot().await;
            keyspaces.abandon(keyspaces.lost(abandoned).await?, abandoned).await
        };
        loop {
            match check().await {
                Ok(faults) => return faults,
                Err(error) => tracing::debug!("cannot check the placements yet: {error}"),
            }
            sleep(RETRY).await;
        }
    }
}
