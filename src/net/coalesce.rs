//! Gathers the frames of an HTTP/2 connection into few writes.
//!
//! h2 flushes after every DATA frame, and a system call costs more than all else in a small answer. So a flush here only
//! wakes the connection's task again, and the bytes go out when it next reads, which h2 does at every poll.
//!
//! grpc-go, and so etcd, pings after each message unless a ping is unanswered. So the answer to a ping is held a while.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// Past this, what is gathered goes out before more is taken.
pub const GATHERED_BYTES: usize = 128 << 10;
const CLIENT_PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
/// The head of a PING frame with the ACK flag.
const PONG: [u8; HEAD_BYTES] = [0, 0, 8, 6, 1, 0, 0, 0, 0];
const PONG_DELAY: Duration = Duration::from_millis(100);
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub struct Coalesced<S> {
    stream: S,
    gathered: Vec<u8>,
    written: usize,
    /// How much was last gathered, which is the best guess of the next.
    usual: usize,
    /// The connection's task has been woken for what is gathered.
    is_due: bool,
    /// Where in `gathered`, or beyond, the first frame that has not been looked at starts.
    next_frame: usize,
    /// No other frame may come between those of one header block.
    is_amid_headers: bool,
    held_pong: Option<(Vec<u8>, Pin<Box<Sleep>>)>,
}

impl<S: AsyncWrite + Unpin> Coalesced<S> {
    pub fn server(stream: S) -> Self {
        Self {
            stream,
            gathered: Vec::new(),
            written: 0,
            usual: 0,
            is_due: false,
            next_frame: 0,
            is_amid_headers: false,
            held_pong: None,
        }
    }

    pub fn client(stream: S) -> Self {
        Self { next_frame: CLIENT_PREFACE_BYTES, ..Self::server(stream) }
    }

    /// Writes all but the start of a frame whose head has yet to be completed.
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let end = self.gathered.len().min(self.next_frame);
        while self.written < end {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.gathered[self.written..end]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.gathered.drain(..end);
        (self.written, self.usual, self.is_due, self.next_frame) = (0, end, false, self.next_frame - end);
        Poll::Ready(Ok(()))
    }

    /// Walks the frames that have come, and takes out a pong unless one is held already.
    fn sift(&mut self) {
        while let Some(&head) = self.gathered.get(self.next_frame..).and_then(<[u8]>::first_chunk::<HEAD_BYTES>) {
            let [high, middle, low, kind, flags, ..] = head;
            let end = self.next_frame + HEAD_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize;
            if head == PONG && end <= self.gathered.len() && self.held_pong.is_none() {
                let pong = self.gathered.drain(self.next_frame..end).collect();
                self.held_pong = Some((pong, Box::pin(sleep(PONG_DELAY))));
            } else {
                self.next_frame = end;
                self.is_amid_headers = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
            }
        }
    }

    fn release_pong_if_due(&mut self, cx: &mut Context<'_>) {
        let has_place = self.next_frame == self.gathered.len() && !self.is_amid_headers;
        if let Some((pong, _)) = self.held_pong.take_if(|(_, delay)| delay.as_mut().poll(cx).is_ready() && has_place) {
            self.next_frame += pong.len();
            self.gathered.extend(pong);
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Coalesced<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.release_pong_if_due(cx);
        if !self.gathered.is_empty() && self.poll_drain(cx)?.is_ready() {
            // An idle connection keeps no buffer.
            self.gathered.shrink_to_fit();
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
        let (end, usual) = (self.gathered.len() + count, self.usual);
        let more = end.max(usual) - self.gathered.len();
        self.gathered.reserve(more);
        for slice in slices {
            let room = end - self.gathered.len();
            self.gathered.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        self.sift();
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.release_pong_if_due(cx);
        if !self.gathered.is_empty() && !self.is_due {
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pong_comes_late_and_all_else_in_order_however_it_is_cut() {
        let pong = [&PONG[..], b"12345678"].concat();
        let data_like_a_pong = [&[0, 0, 17, 0, 0, 0, 0, 0, 1][..], &pong].concat();
        for cut in 1..=data_like_a_pong.len() {
            let (near, mut far) = duplex(1024);
            let mut near = Coalesced::server(near);
            near.write_all(&pong).await.unwrap();
            for piece in data_like_a_pong.chunks(cut) {
                near.write_all(piece).await.unwrap();
                assert!(timeout(Duration::from_millis(1), near.read_u8()).await.is_err());
            }
            assert!(timeout(2 * PONG_DELAY, near.read_u8()).await.is_err());
            drop(near);
            let mut received = Vec::new();
            far.read_to_end(&mut received).await.unwrap();
            assert_eq!(received, [&data_like_a_pong[..], &pong].concat(), "{cut}");
        }
    }
}
