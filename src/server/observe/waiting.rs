//! Measures how long a call waits for its caller's messages, which is no time of the server's.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http_body::Frame;
use parking_lot::Mutex;
use tonic::body::Body;

#[derive(Clone, Default)]
pub struct Waiting(Arc<Mutex<Waits>>);

#[derive(Default)]
struct Waits {
    ended: Duration,
    since: Option<Instant>,
}

impl Waiting {
    /// A handler asks for the body only when it has nothing else to do.
    pub fn on(body: &mut Body) -> Self {
        let waiting = Self::default();
        *body = Body::new(Awaited { body: std::mem::take(body), waiting: waiting.clone() });
        waiting
    }

    pub fn total(&self) -> Duration {
        let waits = self.0.lock();
        waits.ended + waits.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Whether the last wait has had no answer.
    pub fn is_unanswered(&self) -> bool {
        self.0.lock().since.is_some()
    }
}

struct Awaited {
    body: Body,
    waiting: Waiting,
}

impl http_body::Body for Awaited {
    type Data = bytes::Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let mut waits = self.waiting.0.lock();
        match (&polled, waits.since) {
            (Poll::Pending, None) => waits.since = Some(Instant::now()),
            // An error is no answer: it is how `requestBodyTimeout` ends a wait.
            (Poll::Ready(None | Some(Ok(_))), Some(since)) => {
                *waits = Waits { ended: waits.ended + since.elapsed(), since: None };
            }
            _ => {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
