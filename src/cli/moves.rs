//! `stowage move`: progress and warnings on standard error, and a line for each outcome on standard output.

use super::client::{ClientArgs, refused};
use super::output::{self, inline};
use super::progress::Progress;
use super::{Error, names, print};
use crate::api::{MoveRequest, MoveResponse, MoveStep, Place};

#[derive(clap::Args)]
pub struct MoveArgs {
    /// <plural>.<group>, or any other name that fits one resource
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    resource: Option<String>,
    /// Every resource whose move is pending, or with --cleanup that has an old copy
    #[arg(long)]
    all: bool,
    /// Report what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Move nothing, but delete the old copies that moves have left
    #[arg(long)]
    cleanup: bool,
    /// Go on although a kube-apiserver uses one of the clusters. It knows nothing of the move, and keeps to the old copy
    #[arg(long)]
    despite_kube_apiserver: bool,
    /// Replace or delete an old copy although objects have been written or deleted there since the resource left
    #[arg(long)]
    discard_changes: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn relocate(args: MoveArgs) -> Result<(), Error> {
    let client = args.client.connect().await?;
    let MoveArgs { all, dry_run, cleanup, despite_kube_apiserver, discard_changes, .. } = args;
    let resource = match &args.resource {
        Some(given) => names::whole(&client, given).await?,
        None => String::new(),
    };
    let request = MoveRequest { resource, all, dry_run, cleanup, despite_kube_apiserver, discard_changes };
    let mut responses = client.call(client.admin().r#move(request.clone())).await.map_err(refused)?;
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let (mut progress, mut is_idle) = (None::<(MoveStep, Progress)>, true);
    let mut failed = Vec::new();
    loop {
        let response = tokio::select! {
            _ = &mut interrupt => return Err(Error::new("interrupted; it is safe to run again")),
            response = responses.message() => response.map_err(|error| client.explain(error)),
        };
        // The call ends with the first failure, which has been shown.
        let response = response.map_err(|error| match failed.is_empty() || client.is_lost() {
            true => refused(error),
            false => Error::new(format_args!("it failed for {}", failed.join(", "))),
        })?;
        let Some(response) = response else { break };
        let step = response.step();
        is_idle = false;
        progress.take_if(|(shown, _)| *shown != step);
        output::warn(&response.warnings);
        match step {
            MoveStep::Copying | MoveStep::Verifying => {
                let what = if step == MoveStep::Copying { "copied" } else { "verified" };
                let (_, bar) = progress.get_or_insert_with(|| (step, Progress::new(what)));
                bar.set(response.done, Some(response.objects));
            }
            MoveStep::Failed => {
                let MoveResponse { resource, error, .. } = &response;
                let label = if error.starts_with(resource) { String::new() } else { format!("{resource}: ") };
                output::note(inline(&format!("{label}{error}")));
                failed.push(resource.clone());
            }
            _ => {}
        }
        if let Some(outcome) = outcome(&response, &request) {
            // Were a closed pipe to end the command, it would cancel the move.
            let _ = print(&format!("{}\n", inline(&format!("{}: {outcome}", response.resource))));
        }
    }
    match is_idle {
        true => print(if cleanup { "there is no old copy\n" } else { "no move is pending\n" }),
        false => Ok(()),
    }
}

fn outcome(response: &MoveResponse, request: &MoveRequest) -> Option<String> {
    let describe = |place: &Option<Place>| place.as_ref().map(describe).unwrap_or_default();
    let (from, to) = (describe(&response.from), describe(&response.to));
    let objects = format!("{} object{}", response.objects, if response.objects == 1 { "" } else { "s" });
    Some(match response.step() {
        MoveStep::Needless if request.cleanup => "there is no old copy".to_owned(),
        MoveStep::Needless => format!("no move is pending; it is at {to}"),
        MoveStep::Planned if request.cleanup => format!("would delete {objects} at {from}"),
        MoveStep::Planned if request.dry_run => format!("would move {objects} from {from} to {to}"),
        MoveStep::Cleaned => format!("deleted {objects} at {from}"),
        MoveStep::Moved => {
            let pause = response.write_pause.and_then(|it| std::time::Duration::try_from(it).ok()).unwrap_or_default();
            let advice = if response.objects > 0 { "; the old copy stays until --cleanup" } else { "" };
            format!("moved {objects} from {from} to {to}, and held writes for {} ms{advice}", pause.as_millis())
        }
        _ => return None,
    })
}

fn describe(place: &Place) -> String {
    format!("{} in cluster {}", place.key_prefix, place.cluster)
}
