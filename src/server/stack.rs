//! Puts an API's services behind the layers, with health and reflection beside them.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder};

use super::listen::{Layered, Stack};
use super::methods::Api;
use super::observe::{HEALTH_DESCRIPTORS, Telemetry};
use super::requests::Requests;
use super::{access, body_timeout, errors, frames, gzip, limits, public};
use crate::control::Control;

/// What answers the calls of an API.
pub trait Services:
    Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Services for S where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// `busiest` and `routes` are the services that `api` describes. The first is spared the router's time.
pub fn routed<S: Services + NamedService>(
    api: &'static Api,
    busiest: S,
    routes: Routes,
    telemetry: &Telemetry,
    stopping: &CancellationToken,
) -> impl Services + use<S> {
    let routes = routes
        .add_service(telemetry.health_service(api, stopping).max_decoding_message_size(public::MESSAGE_BYTES))
        .prepare();
    // Most servers are never asked for reflection, and its index would be a tenth of their start.
    let services = Arc::new((busiest, routes, LazyLock::new(move || reflection(api))));
    let route = move |request: http::Request<Body>| match request.uri().path().split('/').nth(1) {
        Some(name) if name == S::NAME => services.0.clone().call(request).left_future(),
        Some(name) if name.starts_with("grpc.reflection.") => services.2.clone().call(request).right_future(),
        _ => services.1.clone().call(request).right_future(),
    };
    ServiceBuilder::new()
        .map_response(limits::hold_until_sent)
        .map_response(errors::complete)
        .map_response(frames::install)
        .service_fn(route)
}

fn reflection(api: &Api) -> Routes {
    // grpcurl needs google.rpc's types to print the details of an error.
    let builder = || {
        [api.descriptors, HEALTH_DESCRIPTORS, tonic_types::pb::FILE_DESCRIPTOR_SET]
            .into_iter()
            .fold(tonic_reflection::server::Builder::configure(), |all, set| {
                all.register_encoded_file_descriptor_set(set)
            })
    };
    let v1 = builder().build_v1().expect("the descriptors are built in");
    let v1alpha = builder().build_v1alpha().expect("the descriptors are built in");
    Routes::new(v1.max_decoding_message_size(public::MESSAGE_BYTES))
        .add_service(v1alpha.max_decoding_message_size(public::MESSAGE_BYTES))
        .prepare()
}

/// What a listener of this gRPC API serves.
pub fn layered(api: &'static Api, services: impl Services, control: &Arc<Control>, telemetry: &Telemetry) -> Stack {
    Stack::of_grpc(layers(api, services, control, telemetry), control)
}

pub fn layers<B>(api: &'static Api, service: impl Services, control: &Arc<Control>, telemetry: &Telemetry) -> Layered<B>
where
    B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Unpin + Send + 'static,
{
    let (timeout, requests) = (control.limits().request_body_timeout, Requests::new(api, control));
    let inflating = control.clone();
    BoxCloneSyncService::new(
        ServiceBuilder::new()
            // Outermost, because other layers wait for the body too.
            .map_request(move |request: http::Request<B>| body_timeout::bound(api, timeout, request))
            .map_request(move |request: http::Request<_>| gzip::inflate(&inflating, request.map(Body::new)))
            .layer(telemetry.layer(api))
            // Before access, which takes the peer out of the request.
            .layer(public::PublicLayer::new(control.limits()))
            .layer(access::AccessLayer { api, control: control.clone() })
            // After access, so that a caller without rights takes no part of the budget.
            .layer_fn(|inner| requests.counting(inner))
            .service(service),
    )
}
