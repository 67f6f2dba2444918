//! The limits that a call meets once it is read: its own size, and its share of what all calls hold.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use tonic::body::Body;

use crate::budget::Share;
use crate::control::Control;
use crate::object::json::Weight;
use crate::object::{Limits, Status};
use crate::registry::{Input, Registry};

/// A smaller tree costs little, so it is built even if the object seems too large: its schema may prune it.
const CHEAP_TREE_BYTES: usize = 16 << 20;

/// A request is in flight for its cluster until the share is dropped.
pub async fn admit(control: &Control, resource: &str) -> Result<(Arc<Registry>, Share), Status> {
    let registry = control.registry(resource).await?;
    let share = registry.store.quota().requests.take(1)?;
    Ok((registry, share))
}

pub fn check_selectors(limits: &Limits, labels: &str, fields: &str) -> Result<(), Status> {
    let (size, limit) = (labels.len() + fields.len(), limits.selector_bytes);
    if size <= limit {
        return Ok(());
    }
    let advice = "select by a label that the objects share, or make several calls";
    Err(Status::past_limit(format_args!("the selectors have {size} bytes"), "selectorBytes", limit, advice))
}

/// Refuses what is too large to be stored and dear to parse. `replaced` is the size of the object that is there.
pub fn check_dense(registry: &Registry, weight: Weight, replaced: usize) -> Result<(), Status> {
    if weight.tree <= CHEAP_TREE_BYTES {
        return Ok(());
    }
    let limit = registry.store.quota().limits.object_bytes;
    if weight.text <= (limit + replaced).max(if registry.store.is_binary() { 2 * limit } else { 0 }) {
        return Ok(());
    }
    let advice = "make it smaller, or split it into several";
    Err(Status::past_limit(format_args!("the object has at least {} bytes", weight.text), "objectBytes", limit, advice))
}

pub fn check_patch(limits: &Limits, patch: &Input) -> Result<(), Status> {
    let (count, limit) = (patch.value.as_array().map_or(0, Vec::len), limits.patch_operations);
    if count <= limit {
        return Ok(());
    }
    let advice = "split it, or send a merge patch or the whole object";
    Err(Status::past_limit(format_args!("the JSON patch has {count} operations"), "patchOperations", limit, advice))
}

/// An extension must be `Clone`.
#[derive(Clone)]
struct Unsent(Arc<Share>);

/// A response that keeps `share` until its bytes have left, however slowly the caller reads.
pub fn holding<T>(message: T, share: Share) -> tonic::Response<T> {
    let mut response = tonic::Response::new(message);
    if !share.is_empty() {
        response.extensions_mut().insert(Unsent(Arc::new(share)));
    }
    response
}

/// The other half of [`holding`].
pub fn hold_until_sent(mut response: http::Response<Body>) -> http::Response<Body> {
    match response.extensions_mut().remove() {
        Some(Unsent(share)) => hold(response, share),
        None => response,
    }
}

/// Marks a response whose bytes have a share already.
#[derive(Clone)]
pub(super) struct Held;

pub fn hold(mut response: http::Response<Body>, share: Arc<Share>) -> http::Response<Body> {
    response.extensions_mut().insert(Held);
    response.map(|inner| Body::new(HoldingBody { inner, share }))
}

struct HoldingBody {
    inner: Body,
    share: Arc<Share>,
}

/// HTTP/2 queues a frame and may drop the body long before it is sent, so the share goes with the bytes.
struct HoldingBytes {
    bytes: Bytes,
    _share: Arc<Share>,
}

impl AsRef<[u8]> for HoldingBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl http_body::Body for HoldingBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let polled = Pin::new(&mut self.inner).poll_frame(cx);
        let hold = |bytes| Bytes::from_owner(HoldingBytes { bytes, _share: self.share.clone() });
        polled.map_ok(|frame| frame.map_data(hold))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
