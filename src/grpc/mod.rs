//! The wire: protobuf types to domain types and back, and the layers that every call passes.

mod access;
mod admin;
pub mod api;
mod backup;
mod body_limits;
mod call;
mod catalog;
mod deadline;
mod discovery;
mod documents;
mod encoded;
mod errors;
mod frames;
mod limits;
mod listen;
mod lists;
pub mod mappings;
mod methods;
mod moves;
mod observe;
mod options;
mod preface;
mod public;
mod registrations;
mod storage;
mod target;
mod tls;
pub mod tls_faults;
mod updates;
mod watches;
pub mod wire;

use std::convert::Infallible;
use std::sync::Arc;

pub use catalog::explain;
pub use listen::Listener;
pub use observe::Telemetry;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;

pub use crate::config::server::ListenAddress;
use crate::control::Control;
use admin::AdminService;
use api::admin_server::AdminServer;
use api::catalog_server::CatalogServer;
use api::storage_server::StorageServer;
use catalog::CatalogService;
use storage::StorageService;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stowage.binpb"));

/// What a listener serves on each connection.
#[derive(Clone)]
pub struct Stack {
    service: BoxCloneSyncService<http::Request<hyper::body::Incoming>, http::Response<tonic::body::Body>, Infallible>,
    max_streams: Option<u32>,
}

/// Every service, behind every layer.
pub fn stack(control: &Arc<Control>, telemetry: &Telemetry, stopping: &CancellationToken) -> Stack {
    // grpcurl needs google.rpc's types to print the details of an error.
    let reflection = || {
        [DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, tonic_types::pb::FILE_DESCRIPTOR_SET]
            .into_iter()
            .fold(tonic_reflection::server::Builder::configure(), |all, set| {
                all.register_encoded_file_descriptor_set(set)
            })
    };
    let reflection_v1 = reflection().build_v1().expect("the descriptors are built in");
    let reflection_v1alpha = reflection().build_v1alpha().expect("the descriptors are built in");
    let (pools, request_bytes) = (limits::Pools::new(control.limits()), control.limits().request_bytes);
    let storage =
        StorageService { control: control.clone(), stopping: stopping.clone(), encoded: Arc::default(), pools };
    let catalog = CatalogService::new(control.clone(), stopping.clone());
    let admin = AdminService { control: control.clone(), stopping: stopping.clone() };
    let routes = Routes::new(StorageServer::new(storage).max_decoding_message_size(request_bytes))
        .add_service(CatalogServer::new(catalog).max_decoding_message_size(request_bytes))
        .add_service(AdminServer::new(admin).max_decoding_message_size(request_bytes))
        .add_service(telemetry.health_service(stopping).max_decoding_message_size(public::MESSAGE_BYTES))
        .add_service(reflection_v1.max_decoding_message_size(public::MESSAGE_BYTES))
        .add_service(reflection_v1alpha.max_decoding_message_size(public::MESSAGE_BYTES))
        .prepare();
    let body_limits = body_limits::BodyLimits::new(control.limits());
    let service = BoxCloneSyncService::new(
        ServiceBuilder::new()
            // Outermost, because other layers wait for the body too.
            .map_request(move |request: http::Request<hyper::body::Incoming>| body_limits.bound(request))
            .map_request(|request: http::Request<_>| request.map(tonic::body::Body::new))
            .layer(telemetry.layer())
            // Before access, which takes the peer out of the request.
            .layer(public::PublicLayer::new(control.limits()))
            .layer(access::AccessLayer(control.clone()))
            .map_response(limits::hold_until_sent)
            .map_response(errors::complete)
            .map_response(frames::install)
            .service(routes),
    );
    Stack { service, max_streams: control.limits().streams_per_connection.try_into().ok() }
}
