//! How to reach an etcd cluster.

use std::path::PathBuf;

use super::login::EtcdLogin;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EtcdOptions {
    /// `http://` or `https://` URLs of one cluster's members.
    pub endpoints: Vec<String>,
    pub tls: EtcdTls,
    pub login: Option<EtcdLogin>,
}

/// PEM files for the `https` endpoints. They are read again for each connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EtcdTls {
    /// `None` trusts the system's roots.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}
