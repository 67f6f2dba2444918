//! Revisioned keys and bytes: ranges, guarded compare-and-swap, watches and expiry. Knows no objects.
//!
//! Every future here may be dropped at any `.await`. A dropped write may still be applied.

mod cluster;
#[cfg(test)]
mod contract;
mod embedded;
mod etcd;
mod gated;
mod interface;
mod observed;
mod shared_watch;
#[cfg(test)]
#[path = "../../tests/support/etcd.rs"]
pub(crate) mod test_etcd;
#[cfg(test)]
#[path = "../../tests/support/proxy.rs"]
mod test_proxy;

pub use self::cluster::{Cluster, ClusterKind, Login, Tls};
pub use self::embedded::{
    AtomicFile, Backup, BackupHeader, Embedded, EmbeddedOptions, NotRestored, PAGE_CACHE_BYTES, Restore,
    check_succession, looks_like_backup, salvage, verify_backup,
};
pub use self::etcd::{Etcd, EtcdLogin, EtcdOptions, EtcdTls, EtcdVersion, Space};
pub use self::gated::{Gate, Gated, ReadOnly};
pub use self::interface::{
    Backend, BatchWrite, Change, DAMAGED_VALUE, EndpointHealth, Entry, Error, Expect, Guard, KeyRange, Mutation, Page,
    Read, Revision, Swap, Update, ValueWithTtl, Watch, Write,
};
pub use self::observed::{Latencies, Meters, latencies};
