//! The connection to a server, shared by every command that calls one.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tonic::body::Body;
use tonic::transport::Endpoint;
use tonic::{Code, Response, Status};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::{Error, output};
use crate::api::ApiStatus;
use crate::api::admin_client::AdminClient;
use crate::api::catalog_client::CatalogClient;
use crate::api::storage_client::StorageClient;
use crate::config::server::DEFAULT_ADDRESS;
use crate::net::tls::{self, Tls};
use crate::object::json::{self, Value};
use crate::schema::formats::go_duration;
use crate::server::ListenAddress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SERVER_VARIABLE: &str = "STOWAGE_SERVER";

type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, BoxError>;

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The server to call: host:port or unix:PATH [default: $STOWAGE_SERVER, or 127.0.0.1:7379]
    #[arg(short, long, value_name = "ADDR", help_heading = HEADING)]
    server: Option<ListenAddress>,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

impl ClientArgs {
    pub fn address(&self) -> Result<ListenAddress, Error> {
        match &self.server {
            Some(address) => Ok(address.clone()),
            None => server_of_environment()?.map_or_else(|| DEFAULT_ADDRESS.parse().map_err(Error::new), Ok),
        }
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        self.connection.connect(self.address()?).await
    }
}

pub fn server_of_environment() -> Result<Option<ListenAddress>, Error> {
    let text = std::env::var_os(SERVER_VARIABLE).filter(|text| !text.is_empty());
    let address = text.map(|text| text.to_string_lossy().parse()).transpose();
    address.map_err(|why| Error::usage(format_args!("{SERVER_VARIABLE}: {why}")))
}

const HEADING: &str = "Connection";

#[derive(clap::Args)]
pub struct ConnectionArgs {
    /// How long to wait for each answer, such as 5s or 2m; 0 for ever
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration, help_heading = HEADING)]
    request_timeout: Duration,
    /// Call --server over TLS, and trust the CAs in this PEM file
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub certificate_authority: Option<PathBuf>,
    /// The PEM certificate to show to a server that asks for one
    #[arg(long, value_name = "FILE", help_heading = HEADING, requires_all = ["certificate_authority", "client_key"])]
    pub client_certificate: Option<PathBuf>,
    /// The PEM private key of --client-certificate
    #[arg(long, value_name = "FILE", help_heading = HEADING, requires = "client_certificate")]
    pub client_key: Option<PathBuf>,
}

/// A bare number is seconds, as for kubectl.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let nanos = go_duration(text).or_else(|| go_duration(&format!("{text}s")));
    nanos.and_then(|nanos| nanos.try_into().ok()).map(Duration::from_nanos).ok_or("expected a duration, such as 5s")
}

impl ConnectionArgs {
    fn tls(&self) -> Result<Option<rustls::ClientConfig>, Error> {
        let (cert_file, key_file) = (self.client_certificate.clone(), self.client_key.clone());
        let files =
            self.certificate_authority.clone().map(|ca_file| Tls { ca_file: Some(ca_file), cert_file, key_file });
        files.map(|it| it.load().map_err(Error::new)).transpose()
    }

    /// What to try when a server hangs up before its first answer. TLS 1.3 refuses a client only after the handshake.
    fn tls_advice(&self, address: &ListenAddress) -> Option<&'static str> {
        Some(match (address, &self.certificate_authority, &self.client_certificate) {
            (ListenAddress::Unix(_), ..) => return None,
            (_, None, _) => "If the server speaks TLS, give --certificate-authority",
            (_, Some(_), None) => "If the server wants a certificate, give --client-certificate and --client-key",
            (_, Some(_), Some(_)) => "The server may not trust --client-certificate; its log says why",
        })
    }

    fn handshake_advice(&self, address: &ListenAddress, why: &str) -> Option<&'static str> {
        match &self.certificate_authority {
            None => self.tls_advice(address),
            Some(_) if why.starts_with("the certificate of") => {
                Some("Its certificate must be from a CA in --certificate-authority, and for the host in --server")
            }
            Some(_) if why.contains("certificate") => self.tls_advice(address),
            Some(_) => Some("If the server speaks plain text, leave out --certificate-authority"),
        }
    }

    pub async fn connect(&self, address: ListenAddress) -> Result<Client, Error> {
        let (uri, tls) = match (&address, self.tls()?) {
            (ListenAddress::Tcp(address), tls) => (format!("http://{address}"), tls),
            (ListenAddress::Unix(_), None) => (address.to_string(), None),
            (ListenAddress::Unix(_), Some(_)) => {
                return Err(Error::new("a Unix socket has no TLS: leave out --certificate-authority"));
            }
        };
        let mut endpoint =
            Endpoint::from_shared(uri).map_err(|_| Error::new(format_args!("{address} is not an address")))?;
        let timeout = Some(self.request_timeout).filter(|timeout| !timeout.is_zero());
        if let Some(timeout) = timeout {
            // A stream may rightly be silent for long, so only pings tell that its server is frozen.
            endpoint = endpoint.http2_keep_alive_interval(timeout).keep_alive_timeout(timeout);
        }
        let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT);
        let connect = async {
            match tls {
                Some(config) => endpoint.connect_with_connector(tls::grpc_connector(config)).await,
                None => endpoint.connect().await,
            }
        };
        let why = match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), connect).await {
            Ok(Ok(channel)) => {
                let advice = Cell::new(self.tls_advice(&address));
                let (channel, address) = (Channel::new(channel.map_err(Into::into)), Some(address));
                return Ok(Client { channel, address, timeout, advice, is_lost: Cell::new(false) });
            }
            Ok(Err(error)) if has_connected(&error) => {
                let why = tls::describe(&error);
                let advice = self.handshake_advice(&address, &why);
                return Err(Error::new(connection_failure(&address, &why, advice)));
            }
            Ok(Err(error)) => tls::describe(&error),
            Err(_) => "--request-timeout has passed".to_owned(),
        };
        Err(Error::new(format_args!(
            "no server answers at {address}: {why}. Start one with `stowage serve --listen {address}`, or name another \
             with --server"
        )))
    }
}

/// It connects again by itself when the connection has broken.
pub struct Client {
    channel: Channel,
    /// `None` if the server is in this process, and serves a file.
    address: Option<ListenAddress>,
    timeout: Option<Duration>,
    /// Until the server has answered once, a broken connection may mean that the two disagree about TLS.
    advice: Cell<Option<&'static str>>,
    is_lost: Cell<bool>,
}

impl Client {
    pub fn in_process(channel: Channel) -> Self {
        Self { channel, address: None, timeout: None, advice: Cell::new(None), is_lost: Cell::new(false) }
    }

    pub fn storage(&self) -> StorageClient<Channel> {
        StorageClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn catalog(&self) -> CatalogClient<Channel> {
        CatalogClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    /// Waits for a call's answer, or for the start of its stream.
    pub async fn call<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
        self.in_time(call).await.map(Response::into_inner)
    }

    pub async fn in_time<T>(&self, answer: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let Ok(result) = tokio::time::timeout(timeout, answer).await else {
            self.is_lost.set(true);
            let address = self.peer();
            return Err(Status::deadline_exceeded(format!(
                "{address} did not answer in {timeout:?} (--request-timeout)"
            )));
        };
        result.inspect(|_| self.advice.set(None)).map_err(|status| self.explain(status))
    }

    /// Gives an error of the transport its cause, and the code Unavailable.
    pub fn explain(&self, status: Status) -> Status {
        let is_broken = matches!(status.code(), Code::Unknown | Code::Internal | Code::Cancelled | Code::Unavailable);
        if !is_broken || ApiStatus::of(&status).is_some() {
            self.advice.set(None);
            return status;
        }
        self.is_lost.set(true);
        let why = std::error::Error::source(&status).map_or(status.message().to_owned(), tls::describe);
        Status::unavailable(connection_failure(&self.peer(), &why, self.advice.get()))
    }

    pub fn is_of_file(&self) -> bool {
        self.address.is_none()
    }

    fn peer(&self) -> String {
        self.address.as_ref().map_or_else(|| "the file".to_owned(), ToString::to_string)
    }

    /// A call has gone unanswered, so that a command with many more to make had better stop.
    pub fn is_lost(&self) -> bool {
        self.is_lost.get()
    }
}

fn connection_failure(address: &impl std::fmt::Display, why: &str, advice: Option<&str>) -> String {
    format!("the connection to {address} failed: {why}{}", advice.map(|it| format!(". {it}")).unwrap_or_default())
}

/// Whether something took the connection before it failed.
fn has_connected(error: &tonic::transport::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData, UnexpectedEof};
    io_cause(error).is_some_and(|it| matches!(it.kind(), BrokenPipe | ConnectionReset | InvalidData | UnexpectedEof))
}

fn io_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |&error| error.source()).filter_map(|error| error.downcast_ref()).last()
}

pub fn refused(status: Status) -> Error {
    match status.message() {
        "" if status.code() == Code::Unimplemented => {
            Error::new("the server lacks this call: it is older than this command")
        }
        "" => Error::new(status.code()),
        message => Error::new(output::inline(message)),
    }
}

/// The object is not there, though its resource is.
pub fn is_missing(status: &Status) -> bool {
    status.code() == Code::NotFound && ApiStatus::of(status).is_some_and(|detail| !detail.unknown_resource)
}

/// The server has not reached the version that was asked for.
pub fn is_ahead(status: &Status) -> bool {
    causes(status).iter().any(|cause| cause["reason"] == "ResourceVersionTooLarge")
}

/// The `details.causes` of the Kubernetes Status.
pub fn causes(status: &Status) -> Vec<Value> {
    let whole = ApiStatus::of(status).and_then(|detail| json::parse(detail.json.as_bytes()).ok()).unwrap_or_default();
    whole["details"]["causes"].as_array().cloned().unwrap_or_default()
}
