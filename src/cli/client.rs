//! The connection to a server, shared by every command that calls one.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::Error;
use super::server::DEFAULT_ADDRESS;
use crate::grpc::ListenAddress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The server to call: host:port or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    server: ListenAddress,
    #[command(flatten)]
    tls: ClientTlsArgs,
}

impl ClientArgs {
    pub async fn connect(&self) -> Result<Channel, Error> {
        connect(&self.server, &self.tls).await
    }
}

#[derive(clap::Args)]
pub struct ClientTlsArgs {
    /// Call --server over TLS, and trust the CAs in this PEM file
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The PEM certificate to show to a server that asks for one
    #[arg(long, value_name = "FILE", requires_all = ["certificate_authority", "client_key"])]
    client_certificate: Option<PathBuf>,
    /// The PEM private key of --client-certificate
    #[arg(long, value_name = "FILE", requires = "client_certificate")]
    client_key: Option<PathBuf>,
}

impl ClientTlsArgs {
    fn load(&self) -> Result<Option<ClientTlsConfig>, Error> {
        let read = |file: &Path| {
            std::fs::read(file).map_err(|error| Error::new(format_args!("cannot read {}: {error}", file.display())))
        };
        let Some(ca_file) = &self.certificate_authority else { return Ok(None) };
        let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca_file)?));
        Ok(Some(match (&self.client_certificate, &self.client_key) {
            (Some(cert_file), Some(key_file)) => config.identity(Identity::from_pem(read(cert_file)?, read(key_file)?)),
            _ => config,
        }))
    }
}

pub async fn connect(address: &ListenAddress, tls: &ClientTlsArgs) -> Result<Channel, Error> {
    let (uri, tls) = match (address, tls.load()?) {
        (ListenAddress::Tcp(address), None) => (format!("http://{address}"), None),
        (ListenAddress::Tcp(address), tls) => (format!("https://{address}"), tls),
        (ListenAddress::Unix(_), None) => (address.to_string(), None),
        (ListenAddress::Unix(_), Some(_)) => {
            return Err(Error::new("a Unix socket has no TLS: leave out --certificate-authority"));
        }
    };
    let mut endpoint =
        Endpoint::from_shared(uri).map_err(|_| Error::new(format_args!("{address} is not an address")))?;
    if let Some(tls) = tls {
        let unfit = |error| Error::new(format_args!("cannot use the TLS files: {}", cause(&error)));
        endpoint = endpoint.tls_config(tls).map_err(unfit)?;
    }
    endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
        Error::new(format_args!(
            "no server answers at {address}: {}. Start one with `stowage serve --listen {address}`, or name another \
             with --server",
            cause(&error)
        ))
    })
}

fn cause(error: &tonic::transport::Error) -> &dyn std::error::Error {
    std::iter::successors(error.source(), |&error| error.source()).last().unwrap_or(error)
}
