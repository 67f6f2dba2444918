//! Gathers the frames of an HTTP/2 connection into few writes.
//!
//! h2 flushes after every DATA frame, and a system call costs more than all else in a small answer. So a flush here only
//! wakes the connection's task again, and the bytes go out when it next reads, which h2 does at every poll.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// Past this, what is gathered goes out before more is taken.
pub const GATHERED_BYTES: usize = 128 << 10;
/// The head of a PING frame with the ACK flag. Eight bytes follow.
const PONG: [u8; 9] = [0, 0, 8, 6, 1, 0, 0, 0, 0];
/// grpc-go pings after each message unless a ping is unanswered, so an answer waits this long for company.
const PONG_DELAY: Duration = Duration::from_millis(20);

pub struct Coalesced<S> {
    stream: S,
    gathered: Vec<u8>,
    written: usize,
    /// The connection's task has been woken for what is gathered.
    is_due: bool,
    lone_pong: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncWrite + Unpin> Coalesced<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, gathered: Vec::new(), written: 0, is_due: false, lone_pong: None }
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.gathered.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.gathered[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.gathered.clear();
        (self.written, self.is_due, self.lone_pong) = (0, false, None);
        Poll::Ready(Ok(()))
    }

    fn holds_back_pong(&mut self, cx: &mut Context<'_>) -> bool {
        self.gathered.len() == PONG.len() + 8
            && self.gathered.starts_with(&PONG)
            && self.lone_pong.get_or_insert_with(|| Box::pin(sleep(PONG_DELAY))).as_mut().poll(cx).is_pending()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Coalesced<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.gathered.is_empty() && !self.holds_back_pong(cx) && self.poll_drain(cx)?.is_ready() {
            // An idle connection keeps no buffer.
            self.gathered = Vec::new();
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Coalesced<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.gathered.len() >= GATHERED_BYTES {
            ready!(self.poll_drain(cx))?;
        }
        let count = slices.iter().map(|slice| slice.len()).sum::<usize>().min(GATHERED_BYTES);
        self.gathered.reserve(count + 64);
        let end = self.gathered.len() + count;
        for slice in slices {
            let room = end - self.gathered.len();
            self.gathered.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.gathered.is_empty() && !self.is_due && !self.holds_back_pong(cx) {
            self.is_due = true;
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
