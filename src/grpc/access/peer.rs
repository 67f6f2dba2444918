//! The other end of a connection, and who calls through it.

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderMap;
use rustls::pki_types::CertificateDer;
use tokio::net::unix::UCred;
use x509_parser::extensions::GeneralName;

use super::forwarded;
use crate::config::server::{Identity, ListenerSettings, Mesh};
use crate::grpc::public::OwnCalls;

/// In the extensions of each request of its connection.
#[derive(Default)]
pub struct Peer {
    /// For the audit log.
    pub(super) address: String,
    /// Whether its listener turns anonymous callers away, whatever the policy.
    pub(super) needs_identity: bool,
    identity: Arc<Identity>,
    /// Set if it is the declared proxy.
    mesh: Option<Mesh>,
    pub public_calls: OwnCalls,
}

impl Peer {
    /// `certificate` has been verified.
    pub fn of_tcp(listener: &ListenerSettings, from: SocketAddr, certificate: Option<&CertificateDer>) -> Self {
        let identity = certificate.and_then(|der| of_certificate(der)).unwrap_or_default();
        Self::new(listener, from.to_string(), Some(from), identity)
    }

    pub fn of_socket(listener: &ListenerSettings, credentials: UCred) -> Self {
        let address = credentials.pid().map_or_else(|| "unix".to_owned(), |pid| format!("pid:{pid}"));
        Self::new(listener, address, None, Identity::of_uid(credentials.uid()))
    }

    fn new(listener: &ListenerSettings, address: String, from: Option<SocketAddr>, identity: Identity) -> Self {
        let proxy = listener.proxy.as_ref();
        Self {
            address,
            needs_identity: proxy.is_some() && !listener.allows_unauthenticated,
            mesh: proxy.filter(|proxy| proxy.is(from.map(|from| from.ip()), &identity)).map(|proxy| proxy.mesh),
            identity: identity.into(),
            public_calls: OwnCalls::default(),
        }
    }

    /// A proxy never calls as itself: what it passes on without a sound header is anonymous.
    pub(super) fn caller(&self, headers: &HeaderMap) -> Arc<Identity> {
        match self.mesh {
            None => self.identity.clone(),
            Some(mesh) => forwarded::identity(mesh, headers).unwrap_or_default().into(),
        }
    }
}

/// A SPIFFE ID is the whole identity. Without one, the common name and each DNS name count.
fn of_certificate(der: &[u8]) -> Option<Identity> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let alternatives = certificate.subject_alternative_name().ok()?;
    let alternatives = || alternatives.iter().flat_map(|extension| &extension.value.general_names);
    let uris = alternatives().filter_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None });
    let hosts = alternatives().filter_map(|name| if let GeneralName::DNSName(it) = name { Some(*it) } else { None });
    let common_name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    Some(Identity::of_uris(uris).unwrap_or_else(|| Identity::of_names(common_name.into_iter().chain(hosts))))
}
