//! The places where a call is stopped: before its first message reaches the handler, and while its answers stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use http::HeaderMap;
use http_body::{Body as _, Frame};
use tonic::body::Body;

use super::CallContext;
use super::audit::Entry;

const GLIMPSE_BYTES: usize = 64 << 10;
const GLIMPSE_TIME: Duration = Duration::from_secs(1);

type Polled = Poll<Option<Result<Frame<Bytes>, tonic::Status>>>;

/// Reads a little of a call that will be denied, so that the denial can name what was asked for.
pub async fn glimpse(mut body: Body, context: &CallContext) {
    let read = async {
        let mut bytes = 0;
        while !context.call.has_arrived() && bytes < GLIMPSE_BYTES {
            let Some(Ok(frame)) = std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await else { return };
            bytes += frame.data_ref().map_or(0, Bytes::len);
        }
    };
    let _ = tokio::time::timeout(GLIMPSE_TIME, read).await;
}

/// Withholds the end of the first message unless the call is allowed, so that no handler can read it.
pub fn gate(body: Body, context: Arc<CallContext>) -> Body {
    Body::new(Gate { body, context, is_open: false })
}

struct Gate {
    body: Body,
    context: Arc<CallContext>,
    is_open: bool,
}

impl http_body::Body for Gate {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if !self.is_open && self.context.call.has_arrived() {
            if let Some(denial) = self.context.authorize() {
                return Poll::Ready(Some(Err(denial.clone().into())));
            }
            self.is_open = true;
        }
        Poll::Ready(frame)
    }
}

/// Ends a stream as soon as the policy denies it.
pub fn supervise(body: Body, context: Arc<CallContext>, entry: Entry) -> Body {
    let (mut changes, watched) = (context.control.access_changes(), context.clone());
    // The context holds the sender, so waiting cannot fail.
    let reauthorize = async move { while watched.authorize().is_none() && changes.changed().await.is_ok() {} };
    Body::new(Supervised(Some(Open { body, context, entry, reauthorize: reauthorize.fuse().boxed() })))
}

/// `None` once the trailers are out.
struct Supervised(Option<Open>);

struct Open {
    body: Body,
    context: Arc<CallContext>,
    entry: Entry,
    reauthorize: BoxFuture<'static, ()>,
}

impl Open {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        let is_revoked = self.reauthorize.poll_unpin(cx).is_ready();
        let frame = if is_revoked { None } else { ready!(Pin::new(&mut self.body).poll_frame(cx)) };
        let Some(denial) = self.context.denial.get() else { return Poll::Ready(frame) };
        // A write may have been on its way to the backend.
        self.entry.is_uncertain = is_revoked && self.context.call.method().is_audited;
        let denial = denial.clone().with(|it| it.outcome_unknown = self.entry.is_uncertain);
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(tonic::Status::from(denial).add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}

impl http_body::Body for Supervised {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some(open) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(open.poll_frame(cx));
        if let Some(trailers) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.trailers_ref()) {
            open.entry.end_with(trailers);
            self.0 = None;
        }
        Poll::Ready(frame)
    }
}
