//! Opens connections to one endpoint. TLS files are read for each connection, so that they can be rotated.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use crate::backend::Tls;
use crate::net::coalesce::Coalesced;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// As kube-apiserver, for the connection that no probe tests. etcd drops a client that pings often, or with no call open.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// What etcd may send to a stream of watches that is not being read.
const WATCH_WINDOW: u32 = 1 << 20;
/// More than the windows of all those streams, so that one that waits holds up no other.
const WATCH_CONNECTION_WINDOW: u32 = 64 * WATCH_WINDOW;
const MAX_METRICS_BYTES: u64 = 16 << 20;

type Stream = Either<TcpStream, tokio_rustls::client::TlsStream<TcpStream>>;

pub struct Connector {
    endpoint: Endpoint,
    host: String,
    port: u16,
    tls: Option<(ServerName<'static>, Tls)>,
    /// How many connections it has made for calls.
    pub connections: AtomicU64,
}

impl Connector {
    pub fn new(url: &str, tls: &Tls) -> Result<Self, String> {
        let invalid = || format!("the etcd endpoint {url:?} is not of the form http://HOST:PORT or https://HOST:PORT");
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let authority = uri.authority().ok_or_else(invalid)?;
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let (default_port, tls) = match uri.scheme_str() {
            Some("http") => (80, None),
            Some("https") => (443, Some((ServerName::try_from(host.clone()).map_err(|_| invalid())?, tls.clone()))),
            _ => return Err(invalid()),
        };
        // tonic refuses an `https` URI unless it does the handshake itself.
        let endpoint = Endpoint::from_shared(format!("http://{authority}"))
            .map_err(|_| invalid())?
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            .keep_alive_while_idle(false)
            .initial_stream_window_size(WATCH_WINDOW)
            .initial_connection_window_size(WATCH_CONNECTION_WINDOW)
            // Late events of a closed stream count as errors, and 1,024 would end the connection.
            .http2_max_local_error_reset_streams(None);
        Ok(Self { endpoint, host, port: authority.port_u16().unwrap_or(default_port), tls, connections: 0.into() })
    }

    /// Where a call with this path goes.
    pub fn uri(&self, path: Uri) -> Uri {
        let mut parts = self.endpoint.uri().clone().into_parts();
        parts.path_and_query = path.into_parts().path_and_query.or(parts.path_and_query);
        Uri::from_parts(parts).expect("a valid URI stays so with another's path")
    }

    pub async fn connect_for_calls(&self) -> io::Result<Coalesced<Stream>> {
        self.connect_for_grpc().await.inspect(|_| _ = self.connections.fetch_add(1, Relaxed))
    }

    /// Another connection, so that no backlog of events delays a call, and no burst of calls takes the streams of watches.
    /// It is made for the first watch.
    pub fn channel_for_watches(self: &Arc<Self>) -> Channel {
        let connector = self.clone();
        self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_: Uri| {
            let connector = connector.clone();
            async move { connector.connect_for_grpc().await.map(TokioIo::new) }
        }))
    }

    async fn connect_for_grpc(&self) -> io::Result<Coalesced<Stream>> {
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, self.connect(b"h2")).await;
        stream.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map(Coalesced::client)
    }

    /// The value of one of etcd's metrics, which it serves on the same port.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        let (mut stream, mut text) = (self.connect(b"http/1.1").await.ok()?, Vec::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.ok()?;
        // Go may close a TLS connection without a word, after the whole answer.
        let _ = stream.take(MAX_METRICS_BYTES).read_to_end(&mut text).await;
        String::from_utf8_lossy(&text).lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }

    async fn connect(&self, protocol: &[u8]) -> io::Result<Stream> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        let Some((name, files)) = self.tls.clone() else { return Ok(Either::Left(stream)) };
        let mut config = tokio::task::spawn_blocking(move || files.load()).await?.map_err(io::Error::other)?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Either::Right(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }
}
