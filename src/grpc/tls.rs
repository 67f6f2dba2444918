//! TLS for TCP listeners: the server's identity, and whom it lets in.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::coalesce::GATHERED_BYTES;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// With `client_ca_file`, every client must show a certificate that one of its CAs has signed.
    pub fn load(cert_file: &Path, key_file: &Path, client_ca_file: Option<&Path>) -> Result<Self, String> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match client_ca_file {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(file) => {
                let unfit = |error: &dyn std::error::Error| format!("cannot use {} as a CA: {error}", file.display());
                let mut roots = RootCertStore::empty();
                for certificate in certificates(file)? {
                    roots.add(certificate).map_err(|error| unfit(&error))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                verifier.build().map_err(|error| unfit(&error))?
            }
        };
        let chain = certificates(cert_file)?;
        let key = PrivateKeyDer::from_pem_file(key_file)
            .map_err(|error| format!("cannot read a private key from {}: {error}", key_file.display()))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|error| {
                format!("cannot use {} with the key {}: {error}", cert_file.display(), key_file.display())
            })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        // Room for all that is gathered, so that it takes one system call.
        let handshake = self.0.accept_with(stream, |session| session.set_buffer_limit(Some(2 * GATHERED_BYTES)));
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(format!("{} holds no PEM certificate", file.display())),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("cannot read certificates from {}: {error}", file.display())),
    }
}
