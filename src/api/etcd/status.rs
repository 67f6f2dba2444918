//! What this server says of itself as an etcd: Maintenance.Status, `/version` and `/health`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::errors;
use super::router::Router;
use super::wire::{StatusResponse, header};
use crate::backend::{Cluster, ClusterKind, KeyRange, Revision};
use crate::control::{Health, Verdict};

/// The release of etcd whose watches those of the embedded file and of PostgreSQL behave like.
const OWN: Version = [3, 6, 0];
/// For an etcd that does not tell its version, and so is trusted with nothing.
const UNKNOWN: Version = [0; 3];
/// Less than kube-apiserver waits, so that a second cluster that is silent does not fail the call.
const PATIENCE: Duration = Duration::from_secs(1);
/// Anyone may ask for `/version`, so the clusters are asked at most this often.
const FRESH: Duration = Duration::from_secs(1);

type Version = [u32; 3];

/// Of all declared clusters.
#[derive(Clone)]
struct Survey {
    /// The lowest. `None` if no cluster has answered.
    version: Option<Version>,
    /// The largest.
    size: u64,
    errors: Vec<String>,
}

pub struct Reporter {
    router: Arc<Router>,
    health: Arc<Health>,
    last: Mutex<Option<(Instant, Survey)>>,
}

impl Reporter {
    pub fn new(router: Arc<Router>, health: Arc<Health>) -> Self {
        Self { router, health, last: Mutex::default() }
    }

    pub async fn status(&self) -> Result<StatusResponse, Status> {
        let latest = self.latest().await?;
        let Survey { version, size, errors } = self.survey().await;
        let [major, minor, patch] = version.ok_or_else(|| Status::unavailable(errors.join("; ")))?;
        let version = format!("{major}.{minor}.{patch}");
        Ok(StatusResponse { header: header(latest), version, db_size: size, db_size_in_use: size, errors })
    }

    /// Anyone who can connect may ask, so no answer names a cluster.
    pub async fn page(&self, path: &str) -> (StatusCode, Value) {
        match path {
            "/version" => match self.survey().await.version {
                Some([major, minor, patch]) => {
                    let (server, cluster) = (format!("{major}.{minor}.{patch}"), format!("{major}.{minor}.0"));
                    (StatusCode::OK, json!({"etcdserver": server, "etcdcluster": cluster}))
                }
                None => (StatusCode::SERVICE_UNAVAILABLE, json!({"error": "no cluster answers"})),
            },
            "/health" => match self.ailment().await {
                None => (StatusCode::OK, json!({"health": "true", "reason": ""})),
                Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, json!({"health": "false", "reason": reason})),
            },
            _ => (StatusCode::NOT_FOUND, json!({"error": "there are /version and /health; --admin-listen has more"})),
        }
    }

    async fn ailment(&self) -> Option<String> {
        if !matches!(timeout(PATIENCE, self.latest()).await, Ok(Ok(_))) {
            return Some("the default cluster does not answer".to_owned());
        }
        [self.health.shutdown(), self.health.policy()].into_iter().find_map(|verdict| match verdict {
            Verdict::Up => None,
            Verdict::Pending => Some("the server is starting".to_owned()),
            Verdict::Down(why) => Some(why),
        })
    }

    /// Of the default cluster.
    async fn latest(&self) -> Result<Revision, Status> {
        let probe = KeyRange::single(self.router.control.snapshot().rules.reserved_directory().as_bytes());
        Ok(self.router.default_cluster()?.count(probe).await.map_err(errors::of_keyspace)?.latest)
    }

    async fn survey(&self) -> Survey {
        let mut last = self.last.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(when, _)| when.elapsed() < FRESH) {
            return survey.clone();
        }
        let snapshot = self.router.control.snapshot();
        let ask = async |cluster: &Arc<Cluster>| {
            self.ask(cluster).await.ok_or_else(|| format!("cluster {} does not answer", cluster.name))
        };
        let answers = join_all(Vec::from_iter(snapshot.rules.clusters.iter().map(ask))).await;
        let survey = Survey {
            version: answers.iter().flatten().map(|(version, _)| *version).min(),
            size: answers.iter().flatten().map(|(_, size)| *size).max().unwrap_or(0),
            errors: answers.into_iter().filter_map(Result::err).collect(),
        };
        last.insert((Instant::now(), survey)).1.clone()
    }

    async fn ask(&self, cluster: &Arc<Cluster>) -> Option<(Version, u64)> {
        // Not by opening it, which would create a file that nothing uses yet.
        if let ClusterKind::Embedded { path, .. } = &cluster.kind {
            return Some((OWN, tokio::fs::metadata(path).await.map_or(0, |file| file.len())));
        }
        let open = self.router.control.keyspaces().pool().open(cluster).ok()?;
        if let Some(postgres) = open.postgres() {
            return Some((OWN, timeout(PATIENCE, postgres.status()).await.ok()?.ok()?.1));
        }
        let members = open.members(PATIENCE).await;
        let version = members.iter().map(|(version, _)| parse(version).unwrap_or(UNKNOWN)).min()?;
        Some((version, members.iter().map(|(_, size)| *size).max()?))
    }
}

fn parse(version: &str) -> Option<Version> {
    let mut parts = version.split(['.', '-', '+']).map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}
