//! How to reach an etcd cluster.

use crate::backend::{Login, Tls};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EtcdOptions {
    /// `http://`, `https://`, `unix://` or `unixs://` URLs of one cluster's members.
    pub endpoints: Vec<String>,
    pub tls: Tls,
    pub login: Option<Login>,
}
