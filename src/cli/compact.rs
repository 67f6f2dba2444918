//! `stowage compact`: says what history will go, and then forgets it.

use std::io::{self, IsTerminal};

use indicatif::BinaryBytes;
use serde_json::json;

use super::client::{ClientArgs, refused};
use super::listing::ReportArgs;
use super::progress::during;
use super::{Error, output};
use crate::api::compact_cluster_response::Step;
use crate::api::{CompactClusterRequest, CompactClusterResponse, ListBackendsRequest};

#[derive(clap::Args)]
pub struct CompactArgs {
    /// The cluster to compact. Needed if the server has several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Then have one etcd member after the other return its free space, and clear the NOSPACE alarm
    #[arg(long, alias = "defrag")]
    defragment: bool,
    /// Only say what history would go
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even on a terminal
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn compact(args: CompactArgs) -> Result<(), Error> {
    let (client, report) = (args.client.connect().await?, &args.report);
    let request = CompactClusterRequest {
        cluster: args.cluster.unwrap_or_default(),
        revision: 0,
        defragment: args.defragment,
        dry_run: true,
    };
    let mut plans = client.call(client.admin().compact_cluster(request.clone())).await.map_err(refused)?;
    let plan = client.in_time(plans.message()).await.map_err(refused)?.unwrap_or_default();
    let announcement = announce(&plan, args.defragment);
    if report.is_json() {
        announcement.lines().for_each(output::note)
    } else {
        report.say(&announcement)?
    }
    let mut document = json!({
        "cluster": plan.cluster, "oldestRevision": plan.oldest_revision, "revision": plan.revision, "compacted": false,
        "alarmCleared": false,
    });
    if args.dry_run {
        return report.finish(&document);
    }
    if !args.yes && io::stdin().is_terminal() {
        output::note("Go on? [y/N]");
        let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
            return Err(Error::new("nothing was compacted"));
        }
    }
    let request = CompactClusterRequest { revision: plan.revision, dry_run: false, ..request };
    let (mut steps, mut members) =
        (client.call(client.admin().compact_cluster(request)).await.map_err(refused)?, Vec::new());
    while let Some(done) =
        during("compacting", steps.message()).await.map_err(|error| refused(client.explain(error)))?
    {
        let CompactClusterResponse { cluster, revision, endpoint, size_before, size_after, .. } = &done;
        match done.step() {
            Step::Unspecified | Step::Planned => {}
            Step::Defragmented => {
                members.push(json!({"endpoint": endpoint, "bytesBefore": size_before, "bytesAfter": size_after}));
                report.say(format_args!(
                    "defragmented {endpoint} from {} to {}",
                    BinaryBytes(*size_before),
                    BinaryBytes(*size_after)
                ))?;
            }
            Step::AlarmCleared => {
                document["alarmCleared"] = true.into();
                report.say("cleared the NOSPACE alarm")?;
            }
            Step::Done => {
                document["compacted"] = true.into();
                report.say(format_args!("compacted cluster {cluster} to revision {revision}"))?;
            }
        }
    }
    document["defragmented"] = members.into();
    report.finish(&document)?;
    if !args.defragment
        && let Ok(all) = client.call(client.catalog().list_backends(ListBackendsRequest::default())).await
        && all.backends.iter().any(|it| it.clusters.contains(&plan.cluster) && !it.alarms.is_empty())
    {
        output::warn(["the cluster still has its alarm: etcd returns the space only with --defragment"]);
    }
    Ok(())
}

fn announce(
    CompactClusterResponse { cluster, oldest_revision, revision, defragments, .. }: &CompactClusterResponse,
    is_asked: bool,
) -> String {
    let history = match revision - oldest_revision {
        ..=0 => format!("Cluster {cluster} has no history left to forget."),
        count => format!(
            "Cluster {cluster} will forget its history of {count} revisions, from {oldest_revision} to {revision}.\n\
             `history`, `get --at` and `undelete` will no longer reach it, and watches that are behind will list again."
        ),
    };
    match (is_asked, defragments) {
        (true, true) => history + "\nEach member will then be defragmented in turn, and serves nothing meanwhile.",
        (true, false) => history + "\nIt is no etcd, and reuses the space without a defragmentation.",
        (false, _) => history,
    }
}
