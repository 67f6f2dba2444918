//! Hands each call to its handler, behind the server's layers.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;

use super::grpc::{self, Messages, Response};
use super::methods::{API, Rpc};
use super::place::Place;
use super::router::Router;
use super::status::Reporter;
use super::wire::{CompactionRequest, DeleteRangeRequest, PutRequest, RangeRequest, TxnRequest};
use super::writes::{self, Change, Txn};
use super::{compaction, errors, leases, ranges, watch_stream};
use crate::backend::{KeyRange, Mutation, Revision};
use crate::control::Control;
use crate::server::access::LostSwap;
use crate::server::target::Target;
use crate::server::{self, Call, Requests, Stack, Telemetry};

struct Service {
    router: Arc<Router>,
    reporter: Reporter,
    metrics: Arc<Requests>,
    stopping: CancellationToken,
}

pub fn stack(control: &Arc<Control>, telemetry: &Telemetry, stopping: &CancellationToken) -> Stack {
    control.keyspaces().admit_kube_apiservers();
    let router = Arc::new(Router::new(control.clone()));
    let service = Arc::new(Service {
        reporter: Reporter::new(router.clone(), telemetry.health.clone()),
        router,
        metrics: telemetry.requests.clone(),
        stopping: stopping.clone(),
    });
    let for_pages = service.clone();
    let page = move |path: &str| {
        let (service, path) = (for_pages.clone(), path.to_owned());
        async move { service.reporter.page(&path).await }.boxed()
    };
    let calls = tower::service_fn(move |request| {
        service.clone().answer(request).map(|answer| Ok::<_, Infallible>(answer.unwrap_or_else(Status::into_http)))
    });
    server::layered(&API, calls, control, telemetry).with_pages(page)
}

impl Service {
    /// Each call has a future of its own size, since that is copied as it passes the layers.
    fn answer(self: Arc<Self>, mut request: http::Request<Body>) -> BoxFuture<'static, Result<Response, Status>> {
        let call = request.extensions_mut().remove::<Call>();
        let (head, body) = request.into_parts();
        let messages = Messages::new(body, self.router.control.limits().request_bytes);
        match Rpc::at(head.uri.path()) {
            Rpc::Txn => async move {
                let txn = Txn::try_from(messages.only::<TxnRequest>().await?)?;
                let place = self.place_of_write(&txn.change, call).await?;
                let answer = writes::txn(&self.router, &place, txn).await?;
                let mut response = grpc::unary(&answer)?;
                if !answer.succeeded {
                    response.extensions_mut().insert(LostSwap);
                }
                Ok(response)
            }
            .boxed(),
            Rpc::Put => async move {
                let change = Change::try_from(messages.only::<PutRequest>().await?)?;
                grpc::unary(&writes::put(&self.router, &self.place_of_write(&change, call).await?, change).await?)
            }
            .boxed(),
            Rpc::DeleteRange => async move {
                let change = Change::try_from(messages.only::<DeleteRangeRequest>().await?)?;
                grpc::unary(&writes::delete(&self.router, &self.place_of_write(&change, call).await?, change).await?)
            }
            .boxed(),
            Rpc::Range => async move {
                let request = messages.only().await?;
                let (place, range) = self.place_of_range(&request, call).await?;
                ranges::range(place, range, &request).await
            }
            .boxed(),
            Rpc::RangeStream => async move {
                let request = messages.only().await?;
                let (place, range) = self.place_of_range(&request, call).await?;
                ranges::range_stream(place, range, &request)
            }
            .boxed(),
            Rpc::Watch => async move {
                Ok(watch_stream::serve(
                    self.router.clone(),
                    self.metrics.clone(),
                    messages,
                    self.stopping.child_token(),
                ))
            }
            .boxed(),
            Rpc::Compact => async move {
                let CompactionRequest { revision } = messages.only().await?;
                self.router.control.check_writable()?;
                grpc::unary(&compaction::compact(&self.router.default_cluster()?, Revision(revision)).await?)
            }
            .boxed(),
            Rpc::LeaseGrant => async move { grpc::unary(&leases::grant(&messages.only().await?)?) }.boxed(),
            Rpc::Status => async move {
                messages.only::<()>().await?;
                grpc::unary(&self.reporter.status().await?)
            }
            .boxed(),
            Rpc::Unserved(why) => {
                let method = head.uri.path().rsplit('.').next().unwrap_or_default();
                std::future::ready(Err(errors::unserved(errors::shown(method.as_bytes()), why))).boxed()
            }
        }
    }

    /// There is a `call` only if a layer wants to know what it is about.
    async fn place_of_range(&self, request: &RangeRequest, call: Option<Call>) -> Result<(Place, KeyRange), Status> {
        let (place, range) = self.router.for_range(&request.key, &request.range_end).await?;
        if let Some(call) = call {
            call.set_target(Target { resource: place.resource_name().to_owned(), ..Target::default() });
        }
        Ok((place, range))
    }

    async fn place_of_write(&self, change: &Change, call: Option<Call>) -> Result<Place, Status> {
        let place = self.router.for_write(&change.key).await;
        if let Some(call) = call {
            let (operation, ttl) = match change.mutation {
                Mutation::Put { ttl, .. } => ("put", ttl),
                Mutation::Replace(_) => ("put", None),
                Mutation::Delete => ("delete", None),
            };
            call.set_target(Target {
                resource: place.as_ref().map_or("", Place::resource_name).to_owned(),
                key: String::from_utf8_lossy(&change.key).into_owned(),
                operation,
                ttl: ttl.and_then(|ttl| ttl.try_into().ok()).unwrap_or_default(),
                ..Target::default()
            });
        }
        place
    }
}
