//! Accepts connections and serves HTTP/2 on them, until the server stops.

use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{ListenAddress, Stack, Tls};
use crate::coalesce::Coalesced;

/// Finds the connections of clients that vanished, and with them their watches.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Socket,
    /// With the port that the system chose, if it was asked to.
    pub address: ListenAddress,
}

enum Socket {
    Tcp(TcpListener, Option<Tls>),
    Unix(UnixListener),
}

impl Listener {
    /// `tls` is for TCP alone: a Unix socket is guarded by its permissions.
    pub async fn bind(address: &ListenAddress, tls: Option<Tls>) -> io::Result<Self> {
        match address {
            ListenAddress::Tcp(address) => {
                let socket = TcpListener::bind(address).await?;
                Ok(Self {
                    address: ListenAddress::Tcp(socket.local_addr()?.to_string()),
                    socket: Socket::Tcp(socket, tls),
                })
            }
            ListenAddress::Unix(path) => Ok(Self { socket: Socket::Unix(bind_unix(path)?), address: address.clone() }),
        }
    }

    pub async fn serve(self, stack: Stack, tasks: TaskTracker, stopping: CancellationToken) {
        while let Some(accepted) = stopping.run_until_cancelled(self.accept(&stack, &tasks, &stopping)).await {
            if let Err(error) = accepted {
                tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
        self.remove_socket_file();
    }

    pub(super) fn remove_socket_file(&self) {
        if let ListenAddress::Unix(path) = &self.address {
            let _ = std::fs::remove_file(path);
        }
    }

    /// For a caller that speaks another protocol.
    pub(super) async fn next_stream(&self) -> io::Result<Either<tokio::net::TcpStream, tokio::net::UnixStream>> {
        Ok(match &self.socket {
            Socket::Tcp(listener, _) => Either::Left(listener.accept().await?.0),
            Socket::Unix(listener) => Either::Right(listener.accept().await?.0),
        })
    }

    async fn accept(&self, stack: &Stack, tasks: &TaskTracker, stopping: &CancellationToken) -> io::Result<()> {
        match &self.socket {
            Socket::Tcp(listener, tls) => {
                let (stream, peer) = listener.accept().await?;
                stream.set_nodelay(true)?;
                let (stack, stopping) = (stack.clone(), stopping.child_token());
                match tls.clone() {
                    None => tasks.spawn(converse(stream, stack, stopping)),
                    Some(tls) => tasks.spawn(async move {
                        match stopping.run_until_cancelled(tls.accept(stream)).await {
                            Some(Ok(stream)) => converse(stream, stack, stopping).await,
                            // A probe of the port hangs up at once.
                            Some(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                                tracing::info!("no TLS handshake with {peer}: {error}");
                            }
                            Some(Err(_)) | None => {}
                        }
                    }),
                };
            }
            Socket::Unix(listener) => {
                tasks.spawn(converse(listener.accept().await?.0, stack.clone(), stopping.child_token()));
            }
        }
        Ok(())
    }
}

/// Takes over the socket of a server that has died, and lets only the owner connect.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && std::os::unix::net::UnixStream::connect(path).is_err_and(|e| e.kind() == io::ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Before it listens, so that nobody gets in between.
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))?;
    socket.listen(1024)
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    stack: Stack,
    stopping: CancellationToken,
) {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).max_concurrent_streams(None).auto_date_header(false);
    let stream = TokioIo::new(Coalesced::server(stream));
    let mut connection = std::pin::pin!(http.serve_connection(stream, TowerToHyperService::new(stack)));
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
