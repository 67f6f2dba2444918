//! Gives up on a connection that does not begin HTTP/2. Until it has, no ping finds it, and no GOAWAY ends it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

use super::authority::{Opening, PREFACE_BYTES};

pub const PATIENCE: Duration = Duration::from_secs(10);

/// A stream whose reads fail if the client's preface is late, or has not come when the server stops.
pub struct Prefaced<S> {
    stream: S,
    /// How many bytes are missing, and the end of the wait for them.
    awaited: Option<(usize, BoxFuture<'static, ()>)>,
    opening: Option<Opening>,
}

impl<S> Prefaced<S> {
    pub fn new(stream: S, stopping: CancellationToken) -> Self {
        let end = tokio::time::timeout(PATIENCE, stopping.cancelled_owned()).map(drop).fuse();
        Self { stream, awaited: Some((PREFACE_BYTES, end.boxed())), opening: Some(Opening::default()) }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Prefaced<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (Self { stream, awaited, opening }, before) = (self.get_mut(), buffer.filled().len());
        let read = Pin::new(stream).poll_read(cx, buffer);
        opening.take_if(|opening| !opening.mend(&mut buffer.filled_mut()[before..]));
        let Some((missing, end)) = awaited else { return read };
        if read.is_pending() {
            return end.poll_unpin(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        *missing = missing.saturating_sub(buffer.filled().len() - before);
        awaited.take_if(|(missing, _)| *missing == 0);
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Prefaced<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_whole_preface_earns_the_right_to_be_silent() {
        for (sent, is_given_up) in [(0, true), (PREFACE_BYTES - 1, true), (PREFACE_BYTES, false)] {
            let (mut client, server) = duplex(64);
            client.write_all(&vec![0; sent]).await.unwrap();
            let (mut server, mut received) = (Prefaced::new(server, CancellationToken::new()), Vec::new());
            let read = tokio::time::timeout(2 * PATIENCE, server.read_to_end(&mut received)).await;
            assert_eq!(matches!(read, Ok(Err(_))), is_given_up, "{sent} bytes");
        }
    }
}
