//! Revisioned keys and bytes: ranges, guarded compare-and-swap, watches and expiry. Knows no objects.
//!
//! Every future here may be dropped at any `.await`. A dropped write may still be applied.

mod cluster;
#[cfg(test)]
mod contract;
mod credentials;
mod embedded;
mod etcd;
mod gated;
mod interface;
mod observed;
mod pages;
mod postgres;
mod postgres_url;
mod replay;
mod shared_watch;
mod snapshot;
mod tail;
mod tail_watch;
#[cfg(test)]
#[path = "../../tests/support/etcd.rs"]
pub(crate) mod test_etcd;
#[cfg(test)]
#[path = "../../tests/support/postgres.rs"]
mod test_postgres;
#[cfg(test)]
#[path = "../../tests/support/proxy.rs"]
mod test_proxy;

pub use self::cluster::{Cluster, ClusterKind, PostgresSettings};
pub use self::credentials::{Login, Tls};
pub use self::embedded::{
    AtomicFile, Backup, BackupEncoder, BackupHeader, BackupRecord, Embedded, EmbeddedOptions, NotRestored,
    PAGE_CACHE_BYTES, Restore, check_succession, looks_like_backup, salvage, verify_backup,
};
pub use self::etcd::{Etcd, EtcdOptions, EtcdSource, EtcdVersion, HistorySample, Maintenance, Scan};
pub use self::gated::{Gate, Gated, ReadOnly};
pub use self::interface::{
    Backend, BatchWrite, Change, DAMAGED_VALUE, EndpointHealth, Entry, Error, Expect, Guard, KeyRange, Mutation, Page,
    Read, Revision, Space, Swap, Update, ValueWithTtl, Watch, Write,
};
pub use self::observed::{Latencies, Meters, latencies};
pub use self::pages::Pages;
pub use self::postgres::Postgres;
pub use self::postgres_url::PostgresUrl;
pub use self::replay::{Replay, retained};
pub use self::snapshot::SnapshotFile;
#[cfg(any(test, fuzzing))]
pub use self::snapshot::{Source, index_etcd_file, value_of_etcd_record};
#[cfg(test)]
use self::test_etcd::Port;
