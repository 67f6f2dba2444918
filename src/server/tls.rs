//! TLS for TCP listeners: the server's identity and whom it lets in, from files that may rotate.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use zeroize::Zeroizing;

use crate::config::server::{ListenerApi, TlsFiles};
use crate::net::coalesce::GATHERED_BYTES;
use crate::net::tls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Of every listener in the process.
static STANDINGS: Mutex<Vec<Weak<Mutex<Standing>>>> = Mutex::new(Vec::new());

/// What an operator must know before clients fail.
#[derive(Clone, Copy)]
pub struct Standing {
    /// Of the server's certificate that is in use.
    pub expiry: Timestamp,
    /// Whether the files hold something else, which cannot be used.
    pub is_stale: bool,
}

impl Standing {
    /// `None` if no listener has TLS.
    pub fn worst() -> Option<Self> {
        let worse = |a: Self, b: Self| Self { expiry: a.expiry.min(b.expiry), is_stale: a.is_stale || b.is_stale };
        STANDINGS.lock().iter().filter_map(|it| Some(*it.upgrade()?.lock())).reduce(worse)
    }

    fn active(self) -> Arc<Mutex<Self>> {
        let (standing, mut all) = (Arc::new(Mutex::new(self)), STANDINGS.lock());
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&standing));
        standing
    }
}

pub struct Tls {
    files: TlsFiles,
    api: ListenerApi,
    /// The last good one. Each has a session cache of its own, so no session outlives the CA that let it in.
    config: ArcSwap<ServerConfig>,
    standing: Arc<Mutex<Standing>>,
    at_start: Fingerprint,
}

/// Of the files' contents, which sees through any swap of symbolic links.
type Fingerprint = Vec<Option<Vec<u8>>>;

impl Tls {
    pub fn load(files: &TlsFiles, api: ListenerApi) -> Result<Self, String> {
        let (at_start, (config, expiry)) = (fingerprint(files), config(files, api)?);
        if let Err(why) = check_unexpired(&files.cert_file, expiry) {
            tracing::warn!("{why}");
        }
        let standing = Standing { expiry, is_stale: false }.active();
        Ok(Self { files: files.clone(), api, config: ArcSwap::from_pointee(config), standing, at_start })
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
        // Once the one in use has expired too, refusing would only hold back a change of the client CA.
        let has_expired = self.standing.lock().expiry < Timestamp::now();
        let next = config(&self.files, self.api).and_then(|(config, expiry)| {
            match check_unexpired(&self.files.cert_file, expiry) {
                Err(why) if !has_expired => Err(why),
                _ => Ok((config, expiry)),
            }
        });
        match next {
            Ok((config, expiry)) => {
                self.config.store(config.into());
                *self.standing.lock() = Standing { expiry, is_stale: false };
                tracing::info!("reloaded the TLS files of {}", self.files.cert_file.display());
            }
            Err(why) => {
                self.standing.lock().is_stale = true;
                tracing::error!("the last good TLS files stay in use: {why}");
            }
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

fn check_unexpired(cert_file: &Path, expiry: Timestamp) -> Result<(), String> {
    if expiry < Timestamp::now() { Err(format!("{} expired at {expiry}", cert_file.display())) } else { Ok(()) }
}

fn expiry_of(certificate: &CertificateDer) -> Option<Timestamp> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    // The date that stands for "never" is a day past the last timestamp.
    Some(Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX))
}

/// With the expiry of the server's certificate.
fn config(files: &TlsFiles, api: ListenerApi) -> Result<(ServerConfig, Timestamp), String> {
    let TlsFiles { cert_file, key_file, client_ca_file } = files;
    let (mut config, certificate) = tls::server(cert_file, key_file, client_ca_file.as_deref())?;
    let expiry = expiry_of(&certificate).unwrap_or(Timestamp::MAX);
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.alpn_protocols.extend((api != ListenerApi::Objects).then(|| b"http/1.1".to_vec()));
    Ok((config, expiry))
}
