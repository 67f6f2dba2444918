//! The work on one keyspace: what was asked, and what is reported.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::checks::Consent;
use super::transcoder::Transcoder;
use crate::backend::Cluster;
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;
use crate::keyspace::placement::Resolver;
use crate::keyspace::records::Location;
use crate::keyspace::table::KeyspaceSpec;

#[derive(Clone, Copy)]
pub struct MoveRequest {
    pub dry_run: bool,
    pub cleanup: bool,
    pub consent: Consent,
}

/// Gives the transcoder that takes a keyspace from this place in this cluster to its configured one.
pub type Transcoders =
    Arc<dyn Fn(&KeyspaceSpec, &Arc<Cluster>, &Location) -> Result<Box<dyn Transcoder>, Error> + Send + Sync>;

pub struct Report {
    pub name: String,
    pub step: MoveStep,
    pub from: Option<Location>,
    pub to: Option<Location>,
    pub warnings: Vec<String>,
}

pub enum MoveStep {
    Needless,
    Planned { keys: u64 },
    Copying { done: u64, keys: u64 },
    Verifying { done: u64, keys: u64 },
    Switching,
    Moved { keys: u64, write_pause: Duration },
    Cleaned { keys: u64 },
    Failed(Error),
}

/// There is a report for each page of keys, so a caller who reads none costs little. An error is the last.
pub type Reports = mpsc::UnboundedReceiver<Result<Report, Error>>;

pub struct Mover {
    pub resolver: Resolver,
    pub spec: Arc<KeyspaceSpec>,
    pub request: MoveRequest,
    pub transcoders: Transcoders,
    pub source: Mutex<Option<Location>>,
    pub reports: mpsc::UnboundedSender<Result<Report, Error>>,
    pub stopping: CancellationToken,
}

impl Mover {
    pub fn transcoder(&self, source: &OpenLocation, stored_as: &Location) -> Result<Box<dyn Transcoder>, Error> {
        (self.transcoders)(&self.spec, &source.cluster.settings, stored_as)
    }

    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.reports.closed() => Err(Error::Unavailable("the call was cancelled".to_owned())),
            () = self.stopping.cancelled() => Err(Error::Unavailable("the server is stopping".to_owned())),
            outcome = work => outcome,
        }
    }

    pub fn blank(&self, step: MoveStep) -> Report {
        let (from, to) = (self.source.lock().clone(), Some(self.resolver.table.configured(&self.spec)));
        Report { name: self.spec.name().to_owned(), step, from, to, warnings: Vec::new() }
    }

    pub fn report(&self, step: MoveStep) {
        self.send(self.blank(step));
    }

    pub fn send(&self, report: Report) {
        let _ = self.reports.send(Ok(report));
    }
}
