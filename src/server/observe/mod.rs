//! What an operator sees of a server: health, metrics and traces.

mod collector;
mod endpoints;
mod health;
mod layer;
mod metrics;
pub mod probes;
mod process;
mod requests;
mod traces;
mod waiting;

use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::Listener;
use super::methods::Api;
use crate::control::{Control, Health};
use endpoints::Endpoints;
pub(super) use health::DESCRIPTORS as HEALTH_DESCRIPTORS;
use health::HealthService;
use health::pb::health_server::HealthServer;
use layer::Observer;
pub use requests::Requests;
use traces::Traces;

/// Outlasts the calls, so that probes and scrapes are answered during a drain. Dropping it stops it, without waiting.
pub struct Telemetry {
    pub health: Arc<Health>,
    control: Arc<Control>,
    pub requests: Arc<Requests>,
    is_scraped: bool,
    traces: Option<Traces>,
    tasks: TaskTracker,
    stop: DropGuard,
}

impl Telemetry {
    /// Calls are measured only if there will be someone to read the metrics.
    pub fn start(control: &Arc<Control>, apis: Vec<&'static Api>, is_scraped: bool) -> Result<Self, String> {
        let traces = Traces::start(&control.snapshot().server.operations.tracing)?;
        let (health, requests) = (control.health(), Requests::new(control.clone(), apis));
        let (tasks, stopped) = (TaskTracker::new(), CancellationToken::new());
        tasks.spawn(stopped.clone().run_until_cancelled_owned(health.clone().follow()));
        if let Some(traces) = traces.clone() {
            tasks.spawn(traces.flush_after(stopped.clone()));
        }
        Ok(Self { health, control: control.clone(), requests, is_scraped, traces, tasks, stop: stopped.drop_guard() })
    }

    pub fn serve_endpoints(&self, listener: Listener) {
        let endpoints =
            Endpoints { control: self.control.clone(), health: self.health.clone(), requests: self.requests.clone() };
        self.tasks.spawn(endpoints.serve(listener, self.stop.token().clone()));
    }

    pub(super) fn layer(&self, api: &'static Api) -> Observer {
        Observer::new(api, self.requests.clone(), self.is_scraped, self.traces.clone())
    }

    pub(super) fn health_service(
        &self,
        api: &'static Api,
        stopping: &CancellationToken,
    ) -> HealthServer<HealthService> {
        HealthServer::new(HealthService { api, health: self.health.clone(), stopping: stopping.clone() })
    }

    /// Returns once the last spans are sent.
    pub async fn close(self) {
        drop(self.stop);
        self.tasks.close();
        self.tasks.wait().await;
    }
}
