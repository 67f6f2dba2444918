//! Opens connections to one endpoint. TLS files are read for each connection, so that they can be rotated.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use crate::backend::Tls;
use crate::net::coalesce::Coalesced;
use crate::net::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// As kube-apiserver, for the connection that no probe tests. etcd drops a client that pings often, or with no call open.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// What etcd may send to a stream of watches that is not being read.
const WATCH_WINDOW: u32 = 1 << 20;
/// More than the windows of all those streams, so that one that waits holds up no other.
const WATCH_CONNECTION_WINDOW: u32 = 64 * WATCH_WINDOW;
const MAX_METRICS_BYTES: u64 = 16 << 20;

type Socket = Either<TcpStream, UnixStream>;
type Stream = Either<Socket, tokio_rustls::client::TlsStream<Socket>>;

enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

pub struct Connector {
    endpoint: Endpoint,
    address: Address,
    tls: Option<(ServerName<'static>, Tls)>,
    /// How many connections it has made for calls.
    pub connections: AtomicU64,
}

impl Connector {
    pub fn new(url: &str, tls: &Tls) -> Result<Self, String> {
        let invalid = || format!("the etcd endpoint {url:?} is not of the form http[s]://HOST:PORT or unix[s]://PATH");
        let (scheme, rest) = url.split_once("://").ok_or_else(invalid)?;
        let has_tls = scheme.ends_with('s');
        let (address, authority, name) = match scheme {
            "http" | "https" => {
                let uri: Uri = url.parse().map_err(|_| invalid())?;
                let authority = uri.authority().ok_or_else(invalid)?;
                let host = authority.host().trim_matches(['[', ']']);
                let port = authority.port_u16().unwrap_or(if has_tls { 443 } else { 80 });
                (Address::Tcp(host.to_owned(), port), authority.to_string(), host.to_owned())
            }
            "unix" | "unixs" => {
                // As for etcd's client, the certificate must have the socket's file name, without a port.
                let file = rest.rsplit('/').next().unwrap_or(rest);
                let name = file.rsplit_once(':').map_or(file, |(host, _)| host);
                (Address::Unix(rest.into()), "localhost".to_owned(), name.to_owned())
            }
            _ => return Err(invalid()),
        };
        let name = has_tls.then(|| ServerName::try_from(name)).transpose().map_err(|_| invalid())?;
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
        Ok(Self { endpoint, address, tls: name.map(|name| (name, tls.clone())), connections: 0.into() })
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
        let stream = match &self.address {
            Address::Tcp(host, port) => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                Either::Left(stream)
            }
            Address::Unix(path) => Either::Right(UnixStream::connect(path).await?),
        };
        let Some((name, files)) = self.tls.clone() else { return Ok(Either::Left(stream)) };
        let mut config = tokio::task::spawn_blocking(move || files.load()).await?.map_err(io::Error::other)?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Either::Right(tls::connect(Arc::new(config), name, stream).await?))
    }
}
