//! `stowage restore`: fills clusters from a backup, with no server.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::Error;
use super::backup::{as_json, describe, taken, verify};
use super::configuration::ConfigurationArgs;
use super::listing::ReportArgs;
use super::output::counted;
use super::progress::Progress;
use crate::backend::{BackupHeader, NotRestored, Restore, SnapshotFile};
use crate::config::{self, Snapshot};
use crate::control::{self, cluster_named};
use crate::keyspace::{Restored, Restoring};
use crate::routing::{Cluster, ClusterKind};

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `stowage backup` wrote
    file: PathBuf,
    /// The cluster to restore into [default: those with the names of the saved ones]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Replace the data file of one embedded cluster, or delete what an unfinished restore has left
    #[arg(long)]
    force: bool,
    /// Add just this to the backup's revision [default: enough to pass every version that clients may have seen]
    #[arg(long, value_name = "N")]
    bump_revision: Option<u64>,
    /// Only check the backup, and say what it holds
    #[arg(long, conflicts_with_all = ["cluster", "force", "bump_revision"])]
    verify_only: bool,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

pub async fn restore(args: RestoreArgs) -> Result<(), Error> {
    let name = args.file.display();
    let backup = File::open(&args.file).map_err(|error| Error::new(format_args!("cannot read {name}: {error}")))?;
    let header = verify(&backup, &name)?;
    if args.verify_only {
        args.report.say(format_args!("intact: {}, taken at {}", describe(&header), taken(&header)))?;
        return args.report.finish(&json!({"backup": as_json(&header)}));
    }
    let snapshot = config::load(&args.configuration.offline_inputs()).map_err(Error::new)?.snapshot;
    let advice = "Give the server's configuration with -c, or choose a cluster with --cluster";
    let named = args.cluster.as_ref().or(Some(&header.cluster)).filter(|it| !it.is_empty());
    let cluster = named
        .map(|it| cluster_named(&snapshot.rules, it))
        .transpose()
        .map_err(|why| Error::new(format_args!("{why}. {advice}")))?;
    match cluster.map(|it| (it, &it.kind)) {
        Some((cluster, ClusterKind::Embedded { path, .. })) if !header.is_of_installation() => {
            make_data_file(&args, &backup, &header, path)?;
            let mut others = snapshot.rules.clusters.iter().filter(|other| other.name != cluster.name);
            others.try_for_each(|other| {
                args.report.say(format_args!("cluster {} was not restored: {}", other.name, state_of(other)))
            })
        }
        _ => fill(&args, &snapshot, &header, cluster.cloned()).await,
    }
}

async fn fill(
    args: &RestoreArgs,
    snapshot: &Snapshot,
    header: &BackupHeader,
    cluster: Option<Arc<Cluster>>,
) -> Result<(), Error> {
    if args.bump_revision.is_some() {
        return Err(Error::usage(
            "--bump-revision is only for the backup of one embedded cluster, restored into another",
        ));
    }
    let (file, progress) = (SnapshotFile::open(&args.file).map_err(Error::new)?, Progress::new("keys restored"));
    let report = |done| progress.set(done, Some(header.keys));
    let restoring = Restoring { file: &file, header, cluster, starts_over: args.force, report: &report };
    let Restored { keys, offset } = control::restore(snapshot, restoring).await.map_err(Error::new)?;
    drop(progress);
    args.report.say(format_args!("restored {}; resource versions are now above {offset}", describe(header)))?;
    keys.iter().try_for_each(|(cluster, count)| {
        args.report.say(format_args!("cluster {cluster} has {}", counted(*count, "object")))
    })?;
    args.report.finish(&json!({"backup": as_json(header), "revision": offset, "objects": keys}))
}

/// Every object keeps its version.
fn make_data_file(args: &RestoreArgs, backup: &File, header: &BackupHeader, target: &Path) -> Result<(), Error> {
    let (name, restore) =
        (args.file.display(), Restore { backup, target, replace: args.force, bump: args.bump_revision });
    let progress = Progress::new("keys restored");
    let restored = restore.run(|done| progress.set(done, Some(header.keys)));
    drop(progress);
    let target = target.display();
    let revision = restored.map_err(|why| match why {
        NotRestored::Backup(why) => Error::new(format_args!("{name} {why}")),
        NotRestored::Exists => Error::new(format_args!("{target} exists: move it away, or replace it with --force")),
        why => Error::new(format_args!("{target} {why}")),
    })?;
    args.report.say(format_args!("restored {} to {target}, which is now at revision {revision}", describe(header)))?;
    args.report.finish(&json!({"backup": as_json(header), "revision": revision.0}))
}

fn state_of(cluster: &Cluster) -> String {
    match &cluster.kind {
        ClusterKind::Etcd { .. } | ClusterKind::Snapshot(_) => {
            "it is etcd, which `etcdutl snapshot restore` restores".to_owned()
        }
        ClusterKind::Postgres(_) => "it is PostgreSQL, which `pg_restore` restores".to_owned(),
        ClusterKind::Embedded { path, .. } if path.exists() => format!("{} is as it was", path.display()),
        ClusterKind::Embedded { path, .. } => {
            format!("{} does not exist, so restore its own backup before the server starts", path.display())
        }
    }
}
