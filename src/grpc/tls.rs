//! TLS for TCP listeners: the server's identity and whom it lets in, from files that may rotate.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ring::digest::{SHA256, digest};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use zeroize::Zeroizing;

use crate::coalesce::GATHERED_BYTES;
use crate::config::server::TlsFiles;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Tls {
    files: TlsFiles,
    /// The last good one. Each has a session cache of its own, so no session outlives the CA that let it in.
    config: ArcSwap<ServerConfig>,
    at_start: Fingerprint,
}

/// Of the files' contents, which sees through any swap of symbolic links.
type Fingerprint = Vec<Option<Vec<u8>>>;

impl Tls {
    pub fn load(files: &TlsFiles) -> Result<Self, String> {
        Ok(Self { at_start: fingerprint(files), config: ArcSwap::from_pointee(config(files)?), files: files.clone() })
    }

    /// A change counts once it has stood for one interval, since half of a chain or of a bundle may look whole.
    pub async fn follow(self: Arc<Self>) {
        let (mut tried, mut last_seen) = (self.at_start.clone(), self.at_start.clone());
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let tls = self.clone();
            let look = move || {
                let seen = fingerprint(&tls.files);
                if seen != tried && seen == last_seen {
                    tls.reload();
                    tried.clone_from(&seen);
                }
                (tried, seen)
            };
            let Ok(after) = tokio::task::spawn_blocking(look).await else { return };
            (tried, last_seen) = after;
        }
    }

    fn reload(&self) {
        match config(&self.files) {
            Ok(config) => {
                self.config.store(config.into());
                tracing::info!("reloaded the TLS files of {}", self.files.cert_file.display());
            }
            Err(why) => tracing::error!("the last good TLS files stay in use: {why}"),
        }
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        // Room for all that is gathered, so that it takes one system call.
        let acceptor = TlsAcceptor::from(self.config.load_full());
        let handshake = acceptor.accept_with(stream, |session| session.set_buffer_limit(Some(2 * GATHERED_BYTES)));
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }
}

fn fingerprint(files: &TlsFiles) -> Fingerprint {
    let paths = [&files.cert_file, &files.key_file].into_iter().chain(&files.client_ca_file);
    // A pipe can be read only once.
    let read = |path: &Path| path.is_file().then(|| std::fs::read(path).ok().map(Zeroizing::new))?;
    paths.map(|path| Some(digest(&SHA256, &read(path)?).as_ref().to_vec())).collect()
}

fn config(TlsFiles { cert_file, key_file, client_ca_file }: &TlsFiles) -> Result<ServerConfig, String> {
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
        .map_err(|error| format!("cannot use {} with the key {}: {error}", cert_file.display(), key_file.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(format!("{} holds no PEM certificate", file.display())),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("cannot read certificates from {}: {error}", file.display())),
    }
}
