//! kube-apiserver at its best, and a client for it: HTTP/1.1 over TLS, kept alive and not compressed.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::client::{Client, Frontend, MANAGER, Write};
use crate::process::{CERTIFICATE, HOST, KEY, PUBLIC_KEY, Process, free_port};
use crate::workload::{CRD, GROUP, Object, PLURAL, RESOURCE};
use crate::{Args, Result};

pub const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";

pub struct Kube(SendRequest<String>);

impl Kube {
    /// The flags are those of `benches/cost/servers.py`, and `more`.
    pub fn spawn(args: &Args, etcd: &Process, more: &[&str]) -> Result<Process> {
        let port = free_port()?;
        let arguments: [&str; _] = [
            &format!("--etcd-servers={}", etcd.url("http")),
            &format!("--bind-address={HOST}"),
            &format!("--advertise-address={HOST}"),
            "--endpoint-reconciler-type=none",
            &format!("--secure-port={port}"),
            &format!("--tls-cert-file={CERTIFICATE}"),
            &format!("--tls-private-key-file={KEY}"),
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://example.com",
            &format!("--service-account-key-file={PUBLIC_KEY}"),
            &format!("--service-account-signing-key-file={KEY}"),
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=AlwaysAllow",
            "--enable-priority-and-fairness=false",
            "--request-timeout=10m",
            "--disable-admission-plugins=NamespaceLifecycle,ResourceQuota,LimitRanger,\
             MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ValidatingAdmissionPolicy",
        ];
        let tokens = ("tokens.csv", "bench,bench,bench,system:masters\n");
        Process::spawn(&args.kube_apiserver, port, &[&arguments, more].concat(), &[tokens])
    }

    async fn open(&mut self, method: &str, path: &str, media_type: &str, body: &str) -> Result<Response<Incoming>> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", HOST)
            .header("authorization", "Bearer bench")
            .header("content-type", media_type)
            .body(body.to_owned())?;
        self.0.ready().await?;
        Ok(self.0.send_request(request).await?)
    }

    pub async fn watch(mut self, path: &str) -> Result<Watch> {
        Ok(Watch(self.open("GET", path, JSON, "").await?.into_body()))
    }

    pub async fn send(&mut self, method: &str, path: &str, media_type: &str, body: &str) -> Result<String> {
        let (head, mut body) = self.open(method, path, media_type, body).await?.into_parts();
        let mut answer = Vec::new();
        while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            if let Some(data) = frame?.data_ref() {
                answer.extend_from_slice(data);
            }
        }
        let answer = String::from_utf8(answer)?;
        if head.status.is_success() { Ok(answer) } else { Err(format!("{method} {path}: {answer}").into()) }
    }

    pub async fn read(&mut self, path: &str) -> Result<String> {
        self.send("GET", path, JSON, "").await
    }

    async fn install_crd(&mut self) -> Result<()> {
        self.read("/readyz").await?;
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{RESOURCE}?fieldManager={MANAGER}");
        self.send("PATCH", &path, APPLY, CRD).await?;
        // This succeeds only once the watch cache is full.
        self.read(&format!("{}?resourceVersion=0", collection("none"))).await.map(drop)
    }
}

pub struct Watch(Incoming);

impl Watch {
    /// Reads to the end of an event that has this text.
    pub async fn until(&mut self, text: &str) -> Result<()> {
        let mut read = Vec::new();
        while let Some(frame) = poll_fn(|context| Pin::new(&mut self.0).poll_frame(context)).await {
            read.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
            if read.ends_with(b"\n") && memchr::memmem::find(&read, text.as_bytes()).is_some() {
                return Ok(());
            }
        }
        Err(format!("a watch ended before {text}: {}", String::from_utf8_lossy(&read)).into())
    }
}

impl Frontend for Kube {
    const NAME: &str = "kube-apiserver";

    async fn start(args: &Args, etcd: &Process) -> Result<Process> {
        let server = Self::spawn(args, etcd, &[])?;
        server.wait_until(async || Self::connect(&server).await?.install_crd().await).await?;
        Ok(server)
    }

    async fn connect(server: &Process) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(server.read(CERTIFICATE)?.as_bytes())?)?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let stream = TcpStream::connect((HOST, server.port)).await?;
        stream.set_nodelay(true)?;
        let stream = TlsConnector::from(Arc::new(tls)).connect(HOST.try_into()?, stream).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }
}

impl Client for Kube {
    async fn write(&mut self, write: Write, object: &Object) -> Result<Object> {
        let (method, path, media_type) = match write {
            Write::Create => ("POST", collection(&object.namespace), JSON),
            Write::Replace => ("PUT", path(object), JSON),
            Write::Apply => ("PATCH", path(object), APPLY),
        };
        let path = format!("{path}?fieldManager={MANAGER}");
        Ok(object.with_json(self.send(method, &path, media_type, &object.json).await?))
    }

    async fn get(&mut self, object: &Object) -> Result<Object> {
        Ok(object.with_json(self.read(&path(object)).await?))
    }

    async fn count(&mut self, namespace: &str) -> Result<usize> {
        // Parsing the list would charge the client's work to the server.
        let list = self.read(&collection(namespace)).await?;
        Ok(memchr::memmem::find_iter(list.as_bytes(), r#""kind":"Workload","#).count())
    }
}

fn collection(namespace: &str) -> String {
    match namespace {
        "" => format!("/apis/{GROUP}/v1/{PLURAL}"),
        _ => format!("/apis/{GROUP}/v1/namespaces/{namespace}/{PLURAL}"),
    }
}

fn path(object: &Object) -> String {
    format!("{}/{}", collection(&object.namespace), object.name)
}
