//! How to reach an etcd cluster.

use super::login::EtcdLogin;
use crate::backend::Tls;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EtcdOptions {
    /// `http://` or `https://` URLs of one cluster's members.
    pub endpoints: Vec<String>,
    pub tls: Tls,
    pub login: Option<EtcdLogin>,
}
