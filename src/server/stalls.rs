//! Ends a call whose caller has stopped reading, so that it gives back what it holds.
//!
//! hyper does not poll a response's body while the caller's window is shut, so only the call's task can tell. Dropping
//! that resets the stream, which is all that can reach such a caller.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::budget::Memory;

/// The timeout while memory is short, unless the configured one is less.
const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Piece {
    Taken,
    Offered,
    UnreadSince(Instant),
}

tokio::task_local! {
    static PIECE: Cell<Piece>;
}

/// Whether this is the task of a call to the server.
pub fn is_in_call() -> bool {
    PIECE.try_with(|_| ()).is_ok()
}

/// The response's body has given HTTP/2 a piece.
pub fn note_offered() {
    let _ = PIECE.try_with(|piece| piece.set(Piece::Offered));
}

/// HTTP/2 has come back for more.
pub fn note_taken() {
    let _ = PIECE.try_with(|piece| piece.set(Piece::Taken));
}

pub struct Stalls {
    pub memory: Arc<Memory>,
    pub timeout: Duration,
}

impl Stalls {
    /// Runs a call's task to its end, or until its caller has stalled.
    pub fn watch<F: Future<Output = ()>>(self: Arc<Self>, call: F) -> impl Future<Output = ()> {
        let (mut call, mut timer) = (Box::pin(call), None);
        let watched = poll_fn(move |cx| match call.as_mut().poll(cx) {
            Poll::Pending => self.poll_stalled(&mut timer, cx),
            done => done,
        });
        PIECE.scope(Cell::new(Piece::Taken), watched)
    }

    fn poll_stalled(&self, timer: &mut Option<Pin<Box<Sleep>>>, cx: &mut Context<'_>) -> Poll<()> {
        let since = match PIECE.with(Cell::get) {
            Piece::Taken => {
                *timer = None;
                return Poll::Pending;
            }
            Piece::Offered => Instant::now(),
            Piece::UnreadSince(since) => since,
        };
        PIECE.with(|piece| piece.set(Piece::UnreadSince(since)));
        loop {
            ready!(timer.get_or_insert_with(|| Box::pin(sleep(CHECK_INTERVAL.min(self.timeout)))).as_mut().poll(cx));
            *timer = None;
            let waited = since.elapsed();
            if waited >= self.timeout || waited >= SHORT_TIMEOUT && self.memory.is_short() {
                tracing::debug!("ended a call whose caller had read nothing for {waited:?}");
                return Poll::Ready(());
            }
        }
    }
}
