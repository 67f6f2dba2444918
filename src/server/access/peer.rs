//! The other end of a connection, and who calls through it.

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderMap;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio::net::unix::UCred;
use x509_parser::extensions::GeneralName;

use super::forwarded;
use crate::config::server::{Identity, ListenerSettings, ProxyKind};
use crate::object::{Reason, Status};
use crate::server::public_calls::OwnCalls;

/// In the extensions of each request of its connection.
#[derive(Default)]
pub struct Peer {
    /// For the audit log.
    pub(super) address: String,
    /// Whether its listener turns anonymous callers away, whatever the policy.
    pub(super) needs_identity: bool,
    pub(super) is_tcp: bool,
    /// Whether a browser on this host could be at the other end, under any name. A mesh passes on its caller's name.
    pub is_plain_loopback: bool,
    /// Set if it is served only under a policy, since it may be another user of this host.
    pub(super) other_user: Option<OtherUser>,
    identity: Arc<Identity>,
    /// Set if it is the declared proxy.
    proxy: Option<ProxyKind>,
    pub public_calls: OwnCalls,
}

/// With its uid, if the kernel tells that.
#[derive(Clone, Copy)]
pub struct OtherUser(Option<u32>);

impl OtherUser {
    /// `None` for our own user and root, and on a listener that says by itself whom it serves.
    #[cfg(target_os = "linux")]
    pub async fn behind(listener: &ListenerSettings, stream: &TcpStream) -> Option<Self> {
        if listener.admits_other_users() {
            return None;
        }
        let owner = super::socket_owner::of_peer(stream).await;
        let is_trusted = owner.is_some_and(|uid| uid == 0 || uid == rustix::process::geteuid().as_raw());
        (!is_trusted).then_some(Self(owner))
    }

    #[cfg(not(target_os = "linux"))]
    pub async fn behind(_: &ListenerSettings, _: &TcpStream) -> Option<Self> {
        None
    }

    pub(super) fn refusal(self) -> Status {
        let who =
            self.0.map_or("the kernel does not tell whose this call is".to_owned(), |it| format!("this is uid {it}"));
        let message = format!(
            "this listener serves only the server's own user and root, and {who}. To let others in, give the server a \
             Unix socket with a wider `mode`, a client CA, a mesh proxy, an AuthorizationPolicy, or --allow-unauthenticated"
        );
        Status::new(Reason::Unauthorized, message)
    }
}

impl Peer {
    /// `certificate` has been verified.
    pub fn of_tcp(
        listener: &ListenerSettings,
        from: SocketAddr,
        certificate: Option<&CertificateDer>,
        other_user: Option<OtherUser>,
    ) -> Self {
        let identity = certificate.and_then(|der| of_certificate(der)).unwrap_or_default();
        Self { other_user, ..Self::new(listener, from.to_string(), Some(from), identity) }
    }

    pub fn of_socket(listener: &ListenerSettings, credentials: UCred) -> Self {
        let address = credentials.pid().map_or_else(|| "unix".to_owned(), |pid| format!("pid:{pid}"));
        Self::new(listener, address, None, Identity::of_uid(credentials.uid()))
    }

    fn new(listener: &ListenerSettings, address: String, from: Option<SocketAddr>, identity: Identity) -> Self {
        let proxy = listener.proxy.as_ref();
        let header = proxy.filter(|proxy| proxy.is(from.map(|from| from.ip()), &identity)).map(|proxy| proxy.kind);
        let is_loopback = from.is_some_and(|from| from.ip().to_canonical().is_loopback());
        Self {
            address,
            needs_identity: proxy.is_some() && !listener.allows_unauthenticated,
            is_tcp: from.is_some(),
            other_user: None,
            is_plain_loopback: is_loopback && listener.tls.is_none() && header.is_none_or(|it| it == ProxyKind::Front),
            proxy: header,
            identity: identity.into(),
            public_calls: OwnCalls::default(),
        }
    }

    /// A proxy never calls as itself: what it passes on without a sound header is anonymous.
    pub(super) fn caller(&self, headers: &HeaderMap) -> Arc<Identity> {
        match self.proxy {
            None => self.identity.clone(),
            Some(kind) => forwarded::identity(kind, headers).unwrap_or_default().into(),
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
