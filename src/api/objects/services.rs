//! Puts the three services together.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::admin::AdminService;
use super::catalog::CatalogService;
use super::methods::API;
use super::proto::admin_server::AdminServer;
use super::proto::catalog_server::CatalogServer;
use super::proto::storage_server::StorageServer;
use super::storage::StorageService;
use crate::budget::Pool;
use crate::control::Control;
use crate::server::{self, Listener, Services, Telemetry};

/// Every service, without the layers.
pub fn services(
    control: &Arc<Control>,
    listeners: &[Listener],
    telemetry: &Telemetry,
    stopping: &CancellationToken,
) -> impl Services + use<> {
    let request_bytes = control.limits().request_bytes;
    let idle = "too many update streams are waiting for their callers";
    let idle_streams = Pool::new(idle, "idleUpdateStreams", control.limits().idle_update_streams);
    let storage =
        StorageService { control: control.clone(), stopping: stopping.clone(), encoded: Arc::default(), idle_streams };
    let catalog = CatalogService::new(control.clone(), listeners, stopping.clone());
    let admin = AdminService { control: control.clone(), stopping: stopping.clone() };
    let storage = StorageServer::new(storage).max_decoding_message_size(request_bytes);
    let routes = Routes::new(CatalogServer::new(catalog).max_decoding_message_size(request_bytes))
        .add_service(AdminServer::new(admin).max_decoding_message_size(request_bytes));
    server::routed(&API, storage, routes, telemetry, stopping)
}
