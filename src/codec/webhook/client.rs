//! POSTs JSON to one HTTPS address, on connections that are kept for the next call. No proxy, no redirects.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{Request, Response, Uri};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::net::tls;
use crate::object::status::excerpt;

const MAX_IDLE_CONNECTIONS: usize = 25;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug)]
pub struct Client {
    url: String,
    /// Empty for the system's roots.
    ca_certificates: Vec<CertificateDer<'static>>,
    tls: OnceCell<Arc<ClientConfig>>,
    idle: Mutex<Vec<SendRequest<String>>>,
}

impl Client {
    pub fn new(url: String, ca_certificates: Vec<CertificateDer<'static>>) -> Self {
        Self { url, ca_certificates, tls: OnceCell::new(), idle: Mutex::default() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The body of a successful answer, which may have `limit` bytes.
    pub async fn post(&self, body: String, limit: usize) -> Result<Vec<u8>, String> {
        self.exchange(body, limit).await.map_err(|error| match error.source() {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        })
    }

    async fn exchange(&self, body: String, limit: usize) -> Result<Vec<u8>, Failure> {
        let uri: Uri = self.url.parse()?;
        let request = Request::post(format!("{}?timeout={}s", uri.path(), TIMEOUT.as_secs()))
            .header(HOST, uri.authority().map_or("", |authority| authority.as_str()))
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json")
            .body(body)?;
        let (connection, response) = self.send(&uri, request).await?;
        let status = response.status();
        let answer = read(response.into_body(), limit).await?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        if !status.is_success() {
            return Err(format!("it answered {status}: {:?}", excerpt(&String::from_utf8_lossy(&answer), 200)).into());
        }
        Ok(answer)
    }

    /// A kept connection may have been closed meanwhile. Converting changes nothing, so it is safe to ask again.
    async fn send(
        &self,
        uri: &Uri,
        request: Request<String>,
    ) -> Result<(SendRequest<String>, Response<Incoming>), Failure> {
        let kept = self.idle.lock().pop();
        if let Some(mut connection) = kept
            && connection.ready().await.is_ok()
            && let Ok(response) = connection.send_request(request.clone()).await
        {
            return Ok((connection, response));
        }
        let mut connection = self.connect(uri).await?;
        let response = connection.send_request(request).await?;
        Ok((connection, response))
    }

    async fn connect(&self, uri: &Uri) -> Result<SendRequest<String>, Failure> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, uri.port_u16().unwrap_or(443))).await?;
        stream.set_nodelay(true)?;
        let settings = self.tls.get_or_try_init(|| self.tls_settings()).await?.clone();
        let stream = tls::connect(settings, ServerName::try_from(host.to_owned())?, stream).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        // It ends when the sender is dropped, and its errors reach the sender.
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn tls_settings(&self) -> Result<Arc<ClientConfig>, Failure> {
        let roots = self.ca_certificates.clone();
        Ok(Arc::new(tokio::task::spawn_blocking(|| tls::client_of(roots)).await??))
    }
}

async fn read(mut body: Incoming, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        let data = frame?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > limit {
            return Err(format!("its answer is larger than {limit} bytes").into());
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

/// As kube-apiserver. A caller's shorter deadline ends the call sooner.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
