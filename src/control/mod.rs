//! What lives while the server runs: the configuration in service, the definitions that are stored, and the stores.

mod active_config;
mod backoff;
mod backup;
mod config_maps;
mod crd_watch;
mod crd_writes;
mod definitions;
mod discovery;
mod encryption;
mod field_checks;
mod files;
mod health;
mod local_crds;
mod offline;
mod placements;
mod policy_file;
mod policy_record;
mod prefix_table;
mod registered;
mod registrations;
mod reload;
mod reload_checks;
mod rerouting;
mod rewrite;
mod running;
mod standalone;
mod stored;
mod stored_crds;
mod stores;
mod unserved;
mod usage;

pub use backup::{Backup, BackupPart, cluster_named};
pub use config_maps::ConfigMapMode;
pub use health::{Health, Verdict};
pub use offline::{forget_policy, forget_records, import, plan_leaving, restore};
pub use policy_record::{POLICY_IS_MISSING, PolicyRecord};
#[cfg(test)]
pub use prefix_table::Layout;
pub use rewrite::{Next, Pass, Progress};
pub use running::{Control, Options};
pub use usage::{Grouping, Question, Subject, Usage, UsageProgress};
