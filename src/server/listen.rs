//! Accepts connections and serves HTTP on them, until the server stops.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};

use super::access::{OtherUser, Peer};
use super::connections::{Admission, Connections};
use super::paced::Paced;
use super::pages::{Page, Pages};
use super::preface::{PATIENCE, Prefaced};
use super::stalls::Stalls;
use super::tls::Tls;
use crate::config::server::{Exposure, ListenAddress, ListenerApi, ListenerSettings};
use crate::control::Control;
use crate::net::coalesce::Coalesced;
use crate::offload;

/// Finds the connections of clients that vanished, and with them their watches.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const MIN_RESETS: usize = 10_000;
/// How long a connection for which there is no room has its calls refused, and then how long it has to close.
const TURNING_AWAY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
/// Longer than Go's clients keep an idle connection, so that none is closed under a request.
const HTTP1_IDLE: Duration = Duration::from_secs(120);
/// Also the most that a request's line and headers can have.
const HTTP1_BUFFER_BYTES: usize = 128 << 10;
/// How the preface of HTTP/2 starts, and no request of HTTP/1 does.
const PREFACE: &[u8] = b"PRI ";

pub type Layered<B> = BoxCloneSyncService<http::Request<B>, http::Response<Body>, Infallible>;

/// What a listener serves on each connection.
#[derive(Clone)]
pub struct Stack {
    service: Layered<Incoming>,
    /// Words the refusal of a connection for which there is no room.
    refuse: fn(tonic::Status) -> http::Response<Body>,
    speaks_http1: bool,
    pages: Option<Pages>,
    connections: Connections,
    max_streams: Option<u32>,
}

impl Stack {
    pub(super) fn of_grpc(service: Layered<Incoming>, control: &Control) -> Self {
        Self {
            service,
            refuse: tonic::Status::into_http,
            speaks_http1: false,
            pages: None,
            connections: Connections::new(control.memory(), control.limits()),
            max_streams: control.limits().streams_per_connection.try_into().ok(),
        }
    }

    /// For an API in either version of HTTP.
    pub fn of_http<S>(service: S, refuse: fn(tonic::Status) -> http::Response<Body>, control: &Control) -> Self
    where
        S: Service<http::Request<Incoming>, Response = http::Response<Body>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Self { refuse, speaks_http1: true, ..Self::of_grpc(BoxCloneSyncService::new(service), control) }
    }

    fn answer(
        &self,
        mut request: http::Request<Incoming>,
        peer: &Arc<Peer>,
    ) -> impl Future<Output = Result<http::Response<Body>, Infallible>> + use<> {
        match &self.pages {
            Some(pages) if request.method() != http::Method::POST || request.version() < http::Version::HTTP_2 => {
                pages.answer(&request).left_future()
            }
            _ => {
                request.extensions_mut().insert(peer.clone());
                self.service.clone().oneshot(request).right_future()
            }
        }
    }

    /// Also answers plain HTTP requests of either version, from anyone who can connect. `page` is given the path.
    pub fn with_pages(self, page: impl Fn(&str) -> Page + Send + Sync + 'static) -> Self {
        Self { pages: Some(Pages(Arc::new(page))), speaks_http1: true, ..self }
    }
}

/// A connection that has been accepted.
struct Accepted {
    stack: Stack,
    admission: Admission,
    stopping: CancellationToken,
}

impl Accepted {
    /// Serves it in a task, unless there is not even room to refuse its calls.
    fn spawn<F>(stack: &Stack, tasks: &TaskTracker, stopping: &CancellationToken, serve: impl FnOnce(Self) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Some(admission) = stack.connections.admit() else { return };
        let (mut stack, stopping) = (stack.clone(), stopping.child_token());
        let Some(full) = admission.refusal.clone() else {
            return drop(tasks.spawn(serve(Self { stack, admission, stopping })));
        };
        let word = stack.refuse;
        let refuse = move |_| std::future::ready(Ok(word(full.clone().into())));
        stack.service = BoxCloneSyncService::new(tower::service_fn(refuse));
        let mut served = Box::pin(serve(Self { stack, admission, stopping: stopping.clone() }));
        tasks.spawn(async move {
            if tokio::time::timeout(TURNING_AWAY, &mut served).await.is_err() {
                stopping.cancel();
                let _ = tokio::time::timeout(TURNING_AWAY, served).await;
            }
        });
    }
}

/// Gives each call its task.
#[derive(Clone)]
struct Calls(Arc<Stalls>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        tokio::spawn(offload::movable(self.0.clone().watch(call)));
    }
}

pub struct Listener {
    socket: Socket,
    /// With the port that the system chose, if it was asked to.
    pub address: ListenAddress,
    pub settings: Arc<ListenerSettings>,
}

enum Socket {
    Tcp(TcpListener, Option<Arc<Tls>>),
    Unix(UnixListener),
}

impl Listener {
    /// Refuses to be reachable from other hosts by callers who could all do everything, unless `settings` allow that.
    pub async fn bind(settings: ListenerSettings, has_policy: bool) -> io::Result<Self> {
        let (address, socket) = match &settings.address {
            ListenAddress::Tcp(address) => {
                let tls = load_tls(&settings).map_err(io::Error::other)?;
                let resolved: Vec<_> = tokio::net::lookup_host(address).await?.collect();
                if let Some(Exposure { cause, remedy }) = settings.exposure(has_policy)
                    && resolved.iter().any(|it| !it.ip().to_canonical().is_loopback())
                {
                    return Err(io::Error::other(format!("it is not on loopback, and {cause}; {remedy}")));
                }
                let socket = TcpListener::bind(&resolved[..]).await?;
                (ListenAddress::Tcp(socket.local_addr()?.to_string()), Socket::Tcp(socket, tls.map(Arc::new)))
            }
            ListenAddress::Unix(path) => (settings.address.clone(), Socket::Unix(bind_unix(path, settings.mode)?)),
        };
        Ok(Self { socket, address, settings: settings.into() })
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.socket, Socket::Tcp(_, Some(_)))
    }

    /// Whether its TLS files would let it start.
    pub fn check(settings: &ListenerSettings) -> Result<(), String> {
        load_tls(settings).map(drop)
    }

    /// For the admin endpoints, which probes reach from anywhere.
    pub async fn bind_open(address: &ListenAddress) -> io::Result<Self> {
        let usual = ListenerSettings::at(ListenerApi::Objects, address.clone());
        Self::bind(ListenerSettings { allows_unauthenticated: true, ..usual }, false).await
    }

    pub async fn serve(self, stack: Stack, tasks: TaskTracker, stopping: CancellationToken) {
        if let Socket::Tcp(_, Some(tls)) = &self.socket {
            tasks.spawn(stopping.clone().run_until_cancelled_owned(tls.clone().follow()));
        }
        while let Some(accepted) = stopping.run_until_cancelled(self.accept(&stack, &tasks, &stopping)).await {
            if let Err(error) = accepted {
                tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
        self.remove_socket_file();
    }

    pub fn remove_socket_file(&self) {
        if let ListenAddress::Unix(path) = &self.address {
            let _ = std::fs::remove_file(path);
        }
    }

    /// For a caller that speaks another protocol.
    pub(super) async fn next_stream(&self) -> io::Result<Either<TcpStream, tokio::net::UnixStream>> {
        Ok(match &self.socket {
            Socket::Tcp(listener, _) => Either::Left(listener.accept().await?.0),
            Socket::Unix(listener) => Either::Right(listener.accept().await?.0),
        })
    }

    async fn accept(&self, stack: &Stack, tasks: &TaskTracker, stopping: &CancellationToken) -> io::Result<()> {
        match &self.socket {
            Socket::Tcp(listener, tls) => {
                let (stream, from) = listener.accept().await?;
                stream.set_nodelay(true)?;
                if self.settings.api == ListenerApi::Http {
                    // HTTP/1 has no pings.
                    sockopt::set_socket_keepalive(&stream, true)?;
                    sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
                }
                let serve = |accepted| greet(stream, from, tls.clone(), self.settings.clone(), accepted);
                Accepted::spawn(stack, tasks, stopping, serve);
            }
            Socket::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let peer = Peer::of_socket(&self.settings, stream.peer_cred()?);
                Accepted::spawn(stack, tasks, stopping, |accepted| converse(stream, peer, accepted));
            }
        }
        Ok(())
    }
}

fn load_tls(settings: &ListenerSettings) -> Result<Option<Tls>, String> {
    settings.tls.as_ref().map(|files| Tls::load(files, settings.api)).transpose()
}

/// Takes over the socket of a server that has died, and lets in only those whom `mode` allows to write.
fn bind_unix(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && std::os::unix::net::UnixStream::connect(path).is_err_and(|e| e.kind() == io::ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(path)?;
    }
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Before it listens, so that nobody gets in between.
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
    socket.listen(1024)
}

/// Learns who is at the other end, and serves them.
async fn greet(
    stream: TcpStream,
    from: SocketAddr,
    tls: Option<Arc<Tls>>,
    settings: Arc<ListenerSettings>,
    accepted: Accepted,
) {
    let other_user = OtherUser::behind(&settings, &stream).await;
    let Some(tls) = tls else {
        return converse(stream, Peer::of_tcp(&settings, from, None, other_user), accepted).await;
    };
    let handshake = accepted.stopping.run_until_cancelled(Box::pin(tls.accept(stream))).await;
    match handshake {
        Some(Ok(stream)) => {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let peer = Peer::of_tcp(&settings, from, certificate, other_user);
            // Boxed, so that a plain connection does not carry the room for TLS.
            Box::pin(converse(stream, peer, accepted)).await;
        }
        // A probe of the port hangs up at once.
        Some(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
            tracing::info!("no TLS handshake with {from}: {}", crate::net::tls::describe(&error));
        }
        Some(Err(_)) | None => {}
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer, accepted: Accepted) {
    if !accepted.stack.speaks_http1 {
        return converse_in_http2(stream, peer, accepted).await;
    }
    // Larger reads pass this buffer by, once it is empty.
    let mut stream = BufReader::with_capacity(PREFACE.len(), stream);
    let start = accepted.stopping.run_until_cancelled(tokio::time::timeout(PATIENCE, stream.fill_buf())).await;
    match start.and_then(|start| Some(PREFACE.starts_with(start.ok()?.ok()?))) {
        Some(true) => Box::pin(converse_in_http2(stream, peer, accepted)).await,
        Some(false) => {
            // The connection's task is that of each of its calls.
            let stalls = accepted.stack.connections.stalls.clone();
            offload::movable(stalls.watch(converse_in_http1(stream, peer, accepted))).await;
        }
        None => {}
    }
}

async fn converse_in_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    Accepted { stack, admission: _admission, stopping }: Accepted,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HTTP1_IDLE).max_buf_size(HTTP1_BUFFER_BYTES);
    let peer = Arc::new(peer);
    let service = service_fn(move |request| stack.answer(request, &peer));
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(Paced::new(stream)), service));
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn converse_in_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    Accepted { stack, admission, stopping }: Accepted,
) {
    let mut http = http2::Builder::new(Calls(stack.connections.stalls.clone()));
    http.initial_stream_window_size(admission.window);
    http.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).auto_date_header(false);
    http.max_concurrent_streams(stack.max_streams);
    // h2 would end the connection at 20 calls that were cancelled before it was read, as in any pause of ours, or at
    // 1,024 late frames in all its life. A reset stream costs no more than the open one that a client may have instead.
    let resets = stack.max_streams.map_or(usize::MAX, |streams| streams as usize).max(MIN_RESETS);
    http.max_pending_accept_reset_streams(resets).max_local_error_reset_streams(resets);
    let peer = Arc::new(peer);
    let service = service_fn(move |request| stack.answer(request, &peer));
    let stream = TokioIo::new(Coalesced::server(Prefaced::new(Paced::new(stream), stopping.clone())));
    let mut connection = std::pin::pin!(http.serve_connection(stream, service));
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
