//! Where the server listens, and how each listener learns who calls.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use serde_json::json;

use super::identities::{Identity, IdentityPattern};
use crate::catalog::config_reader::{Field, suggest};
use crate::object::json::Value;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7379";
const OWNER_ONLY: u32 = 0o600;

/// Makes a path of the document absolute.
pub type Resolve<'a> = &'a dyn Fn(&str) -> Result<PathBuf, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(String),
    Unix(PathBuf),
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.strip_prefix("unix:"), text.rsplit_once(':')) {
            (Some(path), _) if !path.is_empty() => Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into())),
            (None, Some((host, port))) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(text.into()))
            }
            _ => Err("expected host:port, such as 127.0.0.1:7379, or unix:PATH"),
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => f.write_str(address),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// What a listener serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerApi {
    Objects,
    Etcd,
    /// Kubernetes' own.
    Http,
}

impl ListenerApi {
    pub const ALL: [Self; 3] = [Self::Objects, Self::Etcd, Self::Http];

    /// The member of a ServerConfiguration that has its listeners.
    pub(super) fn member(self) -> &'static str {
        match self {
            Self::Objects => "listeners",
            Self::Etcd => "etcdListeners",
            Self::Http => "httpListeners",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerSettings {
    pub api: ListenerApi,
    pub address: ListenAddress,
    /// For TCP alone.
    pub tls: Option<TlsFiles>,
    /// For a Unix socket alone.
    pub mode: u32,
    pub allows_unauthenticated: bool,
    pub proxy: Option<Proxy>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsFiles {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// With it, every client must show a certificate that one of its CAs has signed.
    pub client_ca_file: Option<PathBuf>,
}

/// Whose identity header is believed.
#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub kind: ProxyKind,
    /// Each with its spelling.
    peers: Vec<(ProxyPeer, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyKind {
    Istio,
    Linkerd,
    /// A frontend that names its users in Kubernetes' request headers.
    Front,
}

#[derive(Clone, Debug, PartialEq)]
enum ProxyPeer {
    Network { address: IpAddr, prefix_bits: u32 },
    Identity(IdentityPattern),
}

/// Why a listener must stay on loopback, and what would let it leave.
pub struct Exposure {
    pub cause: &'static str,
    pub remedy: &'static str,
}

impl ListenerSettings {
    pub fn at(api: ListenerApi, address: ListenAddress) -> Self {
        Self { api, address, tls: None, mode: OWNER_ONLY, allows_unauthenticated: false, proxy: None }
    }

    /// Whether it authenticates its clients, or the operator has said that it need not.
    fn says_whom_it_serves(&self) -> bool {
        self.has_client_ca() || self.proxy.is_some() || self.allows_unauthenticated
    }

    /// Of this host, and with no policy. Any of them could send a front proxy's headers from its address.
    pub fn admits_other_users(&self) -> bool {
        let has_mesh = self.proxy.as_ref().is_some_and(|it| it.kind != ProxyKind::Front);
        self.has_client_ca() || has_mesh || self.allows_unauthenticated
    }

    fn has_client_ca(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some())
    }

    /// `None` if it is fit to be reached from other hosts.
    pub fn exposure(&self, has_policy: bool) -> Option<Exposure> {
        if self.api == ListenerApi::Etcd && !self.has_client_ca() {
            return Some(Exposure {
                cause: "serves etcd's API, which shows everything, without client certificates",
                remedy: "give it TLS with a client CA (tls.clientCAFile or --client-ca-file)",
            });
        }
        if !self.says_whom_it_serves() {
            return Some(Exposure {
                cause: "authenticates no client",
                remedy: "give a client CA (tls.clientCAFile or --client-ca-file), declare a proxy, or say \
                         allowUnauthenticated or --allow-unauthenticated",
            });
        }
        (!has_policy && !self.allows_unauthenticated).then_some(Exposure {
            cause: "without an AuthorizationPolicy everyone whom its client CA or its mesh knows could do everything",
            remedy: match self.api {
                ListenerApi::Objects | ListenerApi::Http => {
                    "give a policy. To allow just that, write the rule \
                     {identities: ['*'], verbs: ['*'], resources: ['*'], namespaces: ['*']}"
                }
                ListenerApi::Etcd => {
                    "give a policy, with a rule such as {identities: ['name:kube-apiserver-etcd-client'], verbs: [etcd]}"
                }
            },
        })
    }

    /// How it keeps calls private and tells callers apart, for the log.
    pub fn security(&self) -> String {
        let transport = match (&self.address, &self.tls) {
            (ListenAddress::Unix(_), _) => "user IDs",
            (_, Some(TlsFiles { client_ca_file: Some(_), .. })) => "mutual TLS",
            (_, Some(_)) if self.proxy.is_some() => "TLS",
            (_, Some(_)) => "TLS, no authentication",
            (_, None) if self.proxy.is_some() => "plain text",
            (_, None) => "plain text, no authentication",
        };
        let header = self.proxy.as_ref().map(|proxy| format!(", {} header", proxy.kind.as_str()));
        format!("{transport}{}", header.unwrap_or_default())
    }

    /// As far as can be told without resolving a name.
    pub(super) fn seems_off_loopback(&self) -> bool {
        let ListenAddress::Tcp(address) = &self.address else { return false };
        let is_loopback = |it: SocketAddr| it.ip().to_canonical().is_loopback();
        !address.parse().map_or_else(|_| address.starts_with("localhost:"), is_loopback)
    }

    fn read(api: ListenerApi, field: &Field, resolve: Resolve) -> Option<Self> {
        field.expect_members(&["address", "tls", "mode", "allowUnauthenticated", "proxy", "frontProxy"]);
        refuse_empty(field, &["tls", "proxy", "frontProxy"]);
        let (address, tls, mode) = (address(field.get("address").required()), field.get("tls"), field.get("mode"));
        match address {
            Some(ListenAddress::Tcp(_)) if mode.is_given() => mode.fault("is only for a Unix socket"),
            Some(ListenAddress::Unix(_)) if tls.is_given() => tls.fault("is not for a Unix socket"),
            _ => {}
        }
        let tls = tls.is_given().then(|| TlsFiles::read(&tls, resolve)).flatten();
        let mode = mode.parsed(permissions).unwrap_or(OWNER_ONLY);
        let allows_unauthenticated = field.get("allowUnauthenticated").flag();
        let proxy = Proxy::read(&field.get("proxy"), &field.get("frontProxy"));
        Some(Self { api, address: address?, tls, mode, allows_unauthenticated, proxy })
    }

    pub(super) fn to_json(&self) -> Value {
        let mut listener = json!({"address": self.address.to_string()});
        let is_socket = matches!(self.address, ListenAddress::Unix(_));
        if is_socket {
            listener["mode"] = format!("{:04o}", self.mode).into();
        }
        // On a socket, only a proxy can pass on a caller without an identity.
        if !is_socket || self.proxy.is_some() {
            listener["allowUnauthenticated"] = self.allows_unauthenticated.into();
        }
        if let Some(TlsFiles { cert_file, key_file, client_ca_file }) = &self.tls {
            listener["tls"] = json!({"certFile": cert_file.to_string_lossy(), "keyFile": key_file.to_string_lossy()});
            if let Some(file) = client_ca_file {
                listener["tls"]["clientCAFile"] = file.to_string_lossy().into();
            }
        }
        if let Some(Proxy { kind, peers }) = &self.proxy {
            let peers: Vec<_> = peers.iter().map(|(_, spelling)| spelling).collect();
            match kind {
                ProxyKind::Front => listener["frontProxy"] = json!({"peers": peers}),
                mesh => listener["proxy"] = json!({"mesh": mesh.as_str(), "peers": peers}),
            }
        }
        listener
    }
}

pub fn read(api: ListenerApi, root: &Field, resolve: Resolve) -> Vec<ListenerSettings> {
    let field = root.get(api.member());
    match (field.is_given(), api) {
        (true, _) => field.required_items().iter().filter_map(|it| ListenerSettings::read(api, it, resolve)).collect(),
        (false, ListenerApi::Objects) => vec![ListenerSettings::at(api, ListenAddress::Tcp(DEFAULT_ADDRESS.into()))],
        (false, ListenerApi::Etcd | ListenerApi::Http) => Vec::new(),
    }
}

pub fn address(field: &Field) -> Option<ListenAddress> {
    field.parsed(|text| text.parse().map_err(str::to_owned))
}

/// Elsewhere an empty field counts as left out. For these, an unset variable of a template would open the listener.
fn refuse_empty(parent: &Field, names: &[&str]) {
    let written = names.iter().filter(|name| parent.value().get(**name).is_some());
    for field in written.map(|name| parent.get(name)).filter(|field| !field.is_given()) {
        field.fault_with("is empty", "give it a value, or remove it to serve without");
    }
}

fn permissions(text: &str) -> Result<u32, String> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
    mode.ok_or_else(|| r#"expected permissions in octal, such as "0660""#.to_owned())
}

impl TlsFiles {
    fn read(field: &Field, resolve: Resolve) -> Option<Self> {
        field.expect_members(&["certFile", "keyFile", "clientCAFile"]);
        refuse_empty(field, &["clientCAFile"]);
        let [cert_file, key_file] = ["certFile", "keyFile"].map(|name| field.get(name).required().parsed(resolve));
        let client_ca_file = field.get("clientCAFile").parsed(resolve);
        Some(Self { cert_file: cert_file?, key_file: key_file?, client_ca_file })
    }
}

impl ProxyKind {
    const MESHES: [Self; 2] = [Self::Istio, Self::Linkerd];

    fn as_str(self) -> &'static str {
        match self {
            Self::Istio => "istio",
            Self::Linkerd => "linkerd",
            Self::Front => "front proxy",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let found = Self::MESHES.into_iter().find(|mesh| mesh.as_str() == text);
        found.ok_or_else(|| format!("{text:?} is not a mesh; {}", suggest(text, &Self::MESHES.map(Self::as_str))))
    }
}

impl Proxy {
    fn read(mesh: &Field, front: &Field) -> Option<Self> {
        mesh.expect_members(&["mesh", "peers"]);
        front.expect_members(&["peers"]);
        if mesh.is_given() && front.is_given() {
            front.fault_with("cannot go with `proxy`", "give each a listener of its own");
        }
        let (field, kind) = match mesh.is_given() {
            true => (mesh, mesh.get("mesh").required().parsed(ProxyKind::parse)),
            false => (Some(front).filter(|front| front.is_given())?, Some(ProxyKind::Front)),
        };
        let peer = |item: &Field| item.required().parsed(|text| Ok((ProxyPeer::parse(text)?, text.to_owned())));
        let peers = field.get("peers").required_items().iter().filter_map(peer).collect();
        Some(Self { kind: kind?, peers })
    }

    /// Whether the other end of a connection is the proxy.
    pub fn is(&self, from: Option<IpAddr>, identity: &Identity) -> bool {
        self.peers.iter().any(|(peer, _)| match (peer, from.map(|from| from.to_canonical())) {
            (ProxyPeer::Identity(pattern), _) => pattern.matches(identity),
            (ProxyPeer::Network { address: IpAddr::V4(network), prefix_bits }, Some(IpAddr::V4(from))) => {
                (network.to_bits() ^ from.to_bits()).leading_zeros() >= *prefix_bits
            }
            (ProxyPeer::Network { address: IpAddr::V6(network), prefix_bits }, Some(IpAddr::V6(from))) => {
                (network.to_bits() ^ from.to_bits()).leading_zeros() >= *prefix_bits
            }
            (ProxyPeer::Network { .. }, _) => false,
        })
    }
}

impl ProxyPeer {
    fn parse(text: &str) -> Result<Self, String> {
        let (host, bits) = text.split_once('/').map_or((text, None), |(host, bits)| (host, Some(bits)));
        let Ok(address) = host.parse::<IpAddr>() else {
            return match IdentityPattern::parse(text) {
                Ok(pattern @ (IdentityPattern::Exact(_) | IdentityPattern::Below(_))) => Ok(Self::Identity(pattern)),
                _ => Err(format!("{text:?} is not an address, a network such as 127.0.0.6/32, or an identity")),
            };
        };
        let all = if address.is_ipv4() { 32 } else { 128 };
        let prefix_bits = bits.map_or(Some(all), |bits| bits.parse().ok()).filter(|bits| (1..=all).contains(bits));
        Ok(Self::Network { address, prefix_bits: prefix_bits.ok_or(format!("the prefix must have 1 to {all} bits"))? })
    }
}
