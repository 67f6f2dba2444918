//! The flags that say where to listen, and how they beat a ServerConfiguration.

use std::path::PathBuf;
use std::sync::Arc;

use super::Error;
use crate::backend::Cluster;
use crate::config::server::{ListenAddress, ListenerApi, ListenerSettings, ServerConfiguration, TlsFiles};

#[derive(clap::Args)]
pub struct ListenerArgs {
    /// Where to serve gRPC: host:port or unix:PATH. May be repeated [default: 127.0.0.1:7379]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<ListenAddress>,
    /// Where to serve etcd's v3 API, for a kube-apiserver: host:port or unix:PATH. May be repeated
    #[arg(long, value_name = "ADDR")]
    pub etcd_listen: Vec<ListenAddress>,
    /// Where to serve Kubernetes' HTTP API, for kubectl and client-go: host:port or unix:PATH. May be repeated
    #[arg(long, value_name = "ADDR")]
    http_listen: Vec<ListenAddress>,
    /// Serve TLS on every host:port, with the certificate and its chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The PEM private key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// Let in only clients with a certificate from a CA in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    client_ca_file: Option<PathBuf>,
    /// Serve callers without an identity, also other users of this host, off loopback, or behind a proxy
    #[arg(long)]
    allow_unauthenticated: bool,
}

impl ListenerArgs {
    /// An address that is configured too keeps its settings, and a client CA stays unless a flag gives another.
    pub fn over(&self, configured: &ServerConfiguration) -> Result<Vec<ListenerSettings>, Error> {
        let mut listeners = chosen(ListenerApi::Objects, "--listen", &self.listen, configured);
        listeners.extend(chosen(ListenerApi::Etcd, "--etcd-listen", &self.etcd_listen, configured));
        listeners.extend(chosen(ListenerApi::Http, "--http-listen", &self.http_listen, configured));
        if self.tls_cert_file.is_some() && listeners.iter().all(|it| matches!(it.address, ListenAddress::Unix(_))) {
            return Err(Error::usage("--tls-cert-file needs a listener at host:port, since a Unix socket has no TLS"));
        }
        for listener in &mut listeners {
            listener.allows_unauthenticated |= self.allow_unauthenticated;
            if let Some((cert_file, key_file)) = self.tls_cert_file.clone().zip(self.tls_private_key_file.clone()) {
                let client_ca_file = self.client_ca_file.clone().or_else(|| listener.tls.take()?.client_ca_file);
                listener.tls = Some(TlsFiles { cert_file, key_file, client_ca_file });
            }
        }
        Ok(listeners)
    }
}

/// A server whose cluster is its own listener would wait for itself, and say only that the cluster does not answer.
pub fn check_no_loop(listeners: &[ListenerSettings], clusters: &[Arc<Cluster>]) -> Result<(), Error> {
    let spelled = |address: &str| address.replace("localhost:", "127.0.0.1:").replace("0.0.0.0:", "127.0.0.1:");
    for listener in listeners.iter().filter(|it| it.api == ListenerApi::Etcd) {
        let own = spelled(&listener.address.to_string());
        let is_own = |url: &String| url.split_once("://").is_some_and(|(_, address)| spelled(address) == own);
        if let Some(cluster) = clusters.iter().find(|cluster| cluster.endpoints().iter().any(is_own)) {
            return Err(Error::new(format_args!(
                "cluster {} is at {}, where this server is to serve etcd's API; give one of them another port",
                cluster.name, listener.address
            )));
        }
    }
    Ok(())
}

fn chosen(
    api: ListenerApi,
    flag: &str,
    given: &[ListenAddress],
    server: &ServerConfiguration,
) -> Vec<ListenerSettings> {
    let configured = || server.listeners_of(api);
    if given.is_empty() {
        return configured().cloned().collect();
    }
    for dropped in configured().filter(|it| !given.contains(&it.address) && (it.tls.is_some() || it.proxy.is_some())) {
        tracing::warn!(
            "{flag} drops the configured listener {} ({}); only an address that is spelled the same keeps its settings",
            dropped.address,
            dropped.security()
        );
    }
    let at = |address: &ListenAddress| {
        let same = configured().find(|listener| listener.address == *address);
        same.cloned().unwrap_or_else(|| ListenerSettings::at(api, address.clone()))
    };
    given.iter().map(at).collect()
}
