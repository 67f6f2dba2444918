//! What the layers know of a call: its method at once, and its target when the first message has passed.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::Frame;
use tonic::body::Body;

use super::frames::HEADER_BYTES;
use super::methods::{Api, Method};
use super::target::{Change, Layout, ObjectName, Target};
use crate::config::server::Verb;

/// Smaller chunks are joined, so that a message in tiny frames takes no more memory than another.
const SMALL_CHUNK_BYTES: usize = 1024;

/// A slot in a request's extensions, which all layers share.
#[derive(Clone)]
pub struct Call(Arc<Slot>);

struct Slot {
    method: &'static Method,
    /// `None` inside if the message is compressed or malformed.
    target: OnceLock<Option<Target>>,
    /// The message of a Create that leaves its namespace or its name to its object, and its length.
    unnamed: OnceLock<(Chunks, u32)>,
    object_name: OnceLock<Option<ObjectName>>,
}

impl Call {
    /// The request's slot, which is inserted if no outer layer has. `None` if the method is not one of the API's.
    pub fn of(api: &'static Api, request: &mut http::Request<Body>) -> Option<Self> {
        if let Some(call) = request.extensions().get::<Self>() {
            return Some(call.clone());
        }
        let method = api.method(request.uri().path())?;
        let call = Self(Arc::new(Slot {
            method,
            target: OnceLock::new(),
            unnamed: OnceLock::new(),
            object_name: OnceLock::new(),
        }));
        request.extensions_mut().insert(call.clone());
        if let Some(layout) = &method.layout {
            let (body, seen) = (std::mem::take(request.body_mut()), Chunks::default());
            *request.body_mut() = Body::new(PeekBody { body, call: call.clone(), layout, seen, length: None });
        }
        Some(call)
    }

    /// For the handler of a method without a layout.
    pub fn set_target(&self, target: Target) {
        let _ = self.0.target.set(Some(target));
    }

    pub fn method(&self) -> &'static Method {
        self.0.method
    }

    /// True before the last byte of the first message reaches an inner layer or the handler.
    pub fn has_arrived(&self) -> bool {
        self.0.target.get().is_some()
    }

    /// `None` until the first message has arrived, and for good if that cannot be read.
    pub fn target(&self) -> Option<&Target> {
        self.0.target.get()?.as_ref()
    }

    /// For a Create that leaves a part of it out. Costly: this decodes the object, just as the handler does.
    pub fn name_in_object(&self) -> Option<&ObjectName> {
        self.0.object_name.get_or_init(|| self.decode_name()).as_ref()
    }

    /// `name_in_object`, if some layer has paid for it.
    pub fn known_name(&self) -> Option<&ObjectName> {
        self.0.object_name.get()?.as_ref()
    }

    fn decode_name(&self) -> Option<ObjectName> {
        let (chunks, length) = self.0.unnamed.get()?;
        self.method().decode_name?(&mut chunks.clone().take(*length as usize))
    }

    /// The method's, but `patch` for an update that patches or applies.
    pub fn verb(&self) -> Verb {
        match self.target().map(|target| target.change) {
            Some(Change::Patch | Change::Apply) => Verb::Patch,
            Some(Change::Replace) | None => self.method().verb,
        }
    }
}

/// Hands a body on unchanged, and shares the chunks of its first message until that is whole.
struct PeekBody {
    body: Body,
    call: Call,
    layout: &'static Layout,
    seen: Chunks,
    length: Option<u32>,
}

impl PeekBody {
    fn see(&mut self, chunk: &Bytes) {
        self.seen.push(chunk);
        if self.length.is_none() && self.seen.remaining() >= HEADER_BYTES {
            if self.seen.get_u8() != 0 {
                return self.fill(None);
            }
            self.length = Some(self.seen.get_u32());
        }
        if let Some(length) = self.length.filter(|length| self.seen.remaining() >= *length as usize) {
            let (mut target, whole) =
                (Target::default(), self.call.method().decode_name.is_some().then(|| self.seen.clone()));
            let read = self.layout.read(&mut self.seen, length.into(), &mut target);
            if let Some(whole) = whole.filter(|_| target.namespace.is_empty() || target.name.is_empty()) {
                let _ = self.call.0.unnamed.set((whole, length));
            }
            self.fill(read.map(|()| target));
        }
    }

    fn fill(&mut self, target: Option<Target>) {
        self.seen = Chunks::default();
        let _ = self.call.0.target.set(target);
    }
}

impl http_body::Body for PeekBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Ok(frame)) = &frame
            && let Some(chunk) = frame.data_ref().filter(|_| !self.call.has_arrived())
        {
            self.see(chunk);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// None of them is empty.
#[derive(Clone, Default)]
struct Chunks {
    chunks: VecDeque<Bytes>,
    bytes: usize,
}

impl Chunks {
    fn push(&mut self, chunk: &Bytes) {
        self.bytes += chunk.len();
        match self.chunks.back_mut() {
            _ if chunk.is_empty() => {}
            Some(last) if last.len() + chunk.len() <= SMALL_CHUNK_BYTES => {
                *last = [&last[..], &chunk[..]].concat().into()
            }
            _ => self.chunks.push_back(chunk.clone()),
        }
    }
}

impl Buf for Chunks {
    fn remaining(&self) -> usize {
        self.bytes
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |chunk| chunk)
    }

    fn advance(&mut self, mut count: usize) {
        self.bytes -= count;
        while let Some(first) = self.chunks.front_mut() {
            if count < first.len() {
                return first.advance(count);
            }
            count -= first.len();
            self.chunks.pop_front();
        }
    }
}
