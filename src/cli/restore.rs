//! `stowage restore`: makes an embedded cluster's file from a backup, with no server.

use std::fs::File;
use std::path::PathBuf;

use super::backup::{describe, verify};
use super::configuration::ConfigurationArgs;
use super::progress::Progress;
use super::{Error, print};
use crate::backend::{NotRestored, Restore};
use crate::config;
use crate::control::embedded_cluster;
use crate::routing::{Cluster, ClusterKind};

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `stowage backup` wrote
    file: PathBuf,
    /// The embedded cluster to restore into [default: the one that was saved]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Replace the cluster's data file if there is one
    #[arg(long)]
    force: bool,
    /// Add just this to the backup's revision [default: enough to pass every version that clients may have seen]
    #[arg(long, value_name = "N")]
    bump_revision: Option<u64>,
    /// Only check the backup, and say what it holds
    #[arg(long, conflicts_with_all = ["cluster", "force", "bump_revision"])]
    verify_only: bool,
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

pub fn restore(args: RestoreArgs) -> Result<(), Error> {
    let name = args.file.display();
    let backup = File::open(&args.file).map_err(|error| Error::new(format_args!("cannot read {name}: {error}")))?;
    let header = verify(&backup, &name)?;
    if args.verify_only {
        let taken = i64::try_from(header.taken / 1000).ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
        let taken = taken.map_or("an unknown time".to_owned(), |taken| taken.to_string());
        return print(&format!("intact: {}, taken at {taken}\n", describe(&header)));
    }
    let loaded = config::load(&args.configuration.offline_inputs()).map_err(Error::new)?;
    let advice = "Give the server's configuration with -c, or choose a cluster with --cluster";
    let (cluster, target) = embedded_cluster(&loaded.snapshot.rules, args.cluster.as_ref().unwrap_or(&header.cluster))
        .map_err(|why| Error::new(format_args!("{why}. {advice}")))?;

    let restore = Restore { backup: &backup, target: &target, replace: args.force, bump: args.bump_revision };
    let progress = Progress::new("keys restored");
    let restored = restore.run(|done| progress.set(done, Some(header.keys)));
    drop(progress);
    let target = target.display();
    let revision = restored.map_err(|why| match why {
        NotRestored::Backup(why) => Error::new(format_args!("{name} {why}")),
        NotRestored::Exists => Error::new(format_args!("{target} exists: move it away, or replace it with --force")),
        why => Error::new(format_args!("{target} {why}")),
    })?;
    print(&format!("restored {} to {target}, which is now at revision {revision}\n", describe(&header)))?;
    let mut others = loaded.snapshot.rules.clusters.iter().filter(|other| other.name != cluster.name);
    others.try_for_each(|other| print(&format!("cluster {} was not restored: {}\n", other.name, state_of(other))))
}

fn state_of(cluster: &Cluster) -> String {
    match &cluster.kind {
        ClusterKind::Etcd { .. } => "it is etcd, which `etcdutl snapshot restore` restores".to_owned(),
        ClusterKind::Postgres(_) => "it is PostgreSQL, which `pg_restore` restores".to_owned(),
        ClusterKind::Embedded { path, .. } if path.exists() => format!("{} is as it was", path.display()),
        ClusterKind::Embedded { path, .. } => {
            format!("{} does not exist, so restore its own backup before the server starts", path.display())
        }
    }
}
