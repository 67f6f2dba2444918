//! TLS settings for every client and listener. They take the certificates that Go takes, since Kubernetes' tools made them.

mod ecdsa;
mod faults;
mod files;
mod provider;
mod trust;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub use self::faults::describe;
use self::provider::PROVIDER;
use self::trust::Trust;

/// A client's files, in PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// `None` trusts the system's roots.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Tls {
    pub fn load(&self) -> Result<ClientConfig, String> {
        let builder = client(self.ca_file.as_deref().map_or_else(|| Ok(Trust::of_system()), trust_in)?);
        match (&self.cert_file, &self.key_file) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(cert_file), Some(key_file)) => Ok(builder
                .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(files::identity(cert_file, key_file)?)))),
            (Some(file), None) => Err(format!("the client certificate {} needs a key file", file.display())),
            (None, Some(file)) => Err(format!("the client key {} needs a certificate file", file.display())),
        }
    }
}

fn trust_in(file: &Path) -> Result<Trust, String> {
    Trust::new(files::certificates(file)?).map_err(|why| format!("cannot use {} as a CA: {why}", file.display()))
}

fn client(trust: Trust) -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    builder.expect("ring has both versions").dangerous().with_custom_certificate_verifier(Arc::new(trust))
}

/// Without a certificate of its own. With no `roots`, it trusts the system's, and reads files.
pub fn client_of(roots: Vec<CertificateDer<'static>>) -> Result<ClientConfig, String> {
    Ok(client(if roots.is_empty() { Trust::of_system() } else { Trust::new(roots)? }).with_no_client_auth())
}

/// With the server's own certificate. Under a client CA, it serves nobody without a certificate.
pub fn server(
    cert_file: &Path,
    key_file: &Path,
    client_ca_file: Option<&Path>,
) -> Result<(ServerConfig, CertificateDer<'static>), String> {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has both versions");
    let builder = match client_ca_file {
        None => builder.with_no_client_auth(),
        Some(file) => builder.with_client_cert_verifier(Arc::new(trust_in(file)?)),
    };
    let identity = files::identity(cert_file, key_file)?;
    let certificate = identity.cert[0].clone();
    Ok((builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity))), certificate))
}

/// The error says in plain words why a certificate is refused.
pub async fn connect<S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin>(
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    stream: S,
) -> io::Result<tokio_rustls::client::TlsStream<S>> {
    TlsConnector::from(config)
        .connect(name, stream)
        .await
        .map_err(|error| io::Error::new(error.kind(), describe(&error)))
}

/// A connector for tonic. The URI must say `http`, or tonic refuses it.
pub fn grpc_connector(
    mut config: ClientConfig,
) -> impl tower::Service<
    Uri,
    Response = TokioIo<tokio_rustls::client::TlsStream<TcpStream>>,
    Error = io::Error,
    Future: Send,
> + Send {
    config.alpn_protocols = vec![b"h2".to_vec()];
    let config = Arc::new(config);
    tower::service_fn(move |uri: Uri| {
        let (config, host) = (config.clone(), uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned());
        async move {
            let stream = TcpStream::connect((&*host, uri.port_u16().unwrap_or(443))).await?;
            stream.set_nodelay(true)?;
            connect(config, host.try_into().map_err(io::Error::other)?, stream).await.map(TokioIo::new)
        }
    })
}
