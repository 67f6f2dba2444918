//! Who may call, what they may do, and what is logged of it.

mod credentials;
mod documents;
mod etcd_api;
mod identities;
#[cfg(target_os = "linux")]
mod local_users;
mod moves;
mod policy;
mod policy_record;
mod rotation;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::pin::Pin;

use http_body::Body as _;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use stowage::api::storage_client::StorageClient;
use tempfile::TempDir;
use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::ServiceExt;

use crate::support::*;

const SERVER: &str = "apiVersion: server.stowage.dev/v1\nkind: ServerConfiguration\n";
const EVERYTHING: &str = "verbs: ['*'], resources: ['*'], namespaces: ['*']";

fn policy(rules: &str) -> String {
    format!(
        "apiVersion: server.stowage.dev/v1\nkind: AuthorizationPolicy\nmetadata: {{name: test}}\nrules: [{rules}]\n"
    )
}

/// A server with a Unix socket, through which the test calls as its own uid.
struct Guarded {
    server: Server,
    directory: TempDir,
}

impl Guarded {
    /// Each rule is given without its braces and its identities. `None` starts without a policy.
    fn start(rules: Option<&[&str]>) -> Self {
        let directory = TempDir::new().unwrap();
        if let Some(rules) = rules {
            Self::write_policy(&directory, rules);
        }
        let storage = "apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration
cohabitation: [[widgets.example.com, widgets.legacy.example.com]]";
        let setup = Setup::default().test_kinds().config(storage).arg("-c").arg(directory.path());
        Self { server: setup.arg(format!("--listen=unix:{}/socket", directory.path().display())).start(), directory }
    }

    fn write_policy(directory: &TempDir, rules: &[&str]) {
        let uid = directory.path().metadata().unwrap().uid();
        let rules: Vec<_> = rules.iter().map(|rule| format!("{{identities: ['uid:{uid}'], {rule}}}")).collect();
        fs::write(directory.path().join("policy.yaml"), policy(&rules.join(", "))).unwrap();
    }

    fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("unix:{}/socket", self.directory.path().display())).unwrap().connect_lazy()
    }

    fn objects(&self, kind: Kind) -> Objects {
        Objects::new(StorageClient::new(self.channel()), kind)
    }
}

async fn logged(server: &Server, text: &str, times: usize) {
    eventually(text, async || (server.log().matches(text).count() >= times).then_some(())).await;
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
}

/// Sends these bytes, which must be ASCII, and waits for an error or for the first answer.
async fn raw(channel: Channel, path: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Result<(), Status> {
    let request = http::Request::post(path).header("content-type", "application/grpc");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request.body(tonic::body::Body::new(String::from_utf8(body).unwrap())).unwrap();
    let (head, mut body) =
        channel.oneshot(request).await.map_err(|it| Status::unavailable(it.to_string()))?.into_parts();
    let status = match Status::from_header_map(&head.headers) {
        None => {
            let frame = std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await.unwrap()?;
            frame.trailers_ref().and_then(Status::from_header_map)
        }
        status => status,
    };
    status.filter(|status| status.code() != Code::Ok).map_or(Ok(()), Err)
}

async fn discover(channel: Channel, headers: &[(&str, &str)]) -> Result<(), Status> {
    raw(channel, "/stowage.v1.Catalog/ListServiceMappings", headers, framed(&[])).await
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM.
struct Pair {
    certificate: String,
    key: String,
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Each of `names` is a URI, an address or a DNS name.
    fn issue(&self, common_name: &str, names: &[&str]) -> Pair {
        let (uris, hosts): (Vec<_>, Vec<_>) = names.iter().map(|it| it.to_string()).partition(|it| it.contains("://"));
        let (mut params, key) = (CertificateParams::new(hosts).unwrap(), KeyPair::generate().unwrap());
        params.subject_alt_names.extend(uris.into_iter().map(|uri| SanType::URI(uri.try_into().unwrap())));
        params.distinguished_name.push(DnType::CommonName, common_name);
        Pair { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A new connection that trusts this authority.
    fn channel(&self, server: &Server, client: &Pair) -> Channel {
        self.channel_to(server.address(), client)
    }

    fn channel_to(&self, address: &str, client: &Pair) -> Channel {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.0.pem()));
        let tls = tls.identity(Identity::from_pem(&client.certificate, &client.key));
        Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap().connect_lazy()
    }
}

/// `tls.crt`, `tls.key` and `ca.crt`, laid out as the kubelet mounts a Secret.
struct Mount(TempDir);

impl Mount {
    fn of(authority: &Authority) -> Self {
        let mount = Self(TempDir::new().unwrap());
        mount.swap_to(authority);
        for name in ["tls.crt", "tls.key", "ca.crt"] {
            std::os::unix::fs::symlink(format!("..data/{name}"), mount.path(name)).unwrap();
        }
        mount
    }

    fn swap_to(&self, authority: &Authority) {
        let (version, pair) = (TempDir::new_in(&self.0).unwrap().keep(), authority.issue("leaf", &["127.0.0.1"]));
        for (name, pem) in [("tls.crt", pair.certificate), ("tls.key", pair.key), ("ca.crt", authority.0.pem())] {
            fs::write(version.join(name), pem).unwrap();
        }
        std::os::unix::fs::symlink(version, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A server that takes its TLS from a ServerConfiguration beside the files. `more` is for its listener.
    fn setup(&self, more: &str) -> Setup {
        let tls = "tls: {certFile: tls.crt, keyFile: tls.key, clientCAFile: ca.crt}";
        let text = format!("{SERVER}listeners: [{{address: '127.0.0.1:0', {tls}, {more}}}]");
        fs::write(self.path("server.yaml"), text).unwrap();
        Setup::default().arg("-c").arg(self.path("server.yaml"))
    }
}
