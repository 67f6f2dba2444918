//! `stowage placement`: where each resource is, and the commands that settle a blocked one.

use serde_json::{Value, json};

use super::catalog::CommonArgs;
use super::client::{ClientArgs, refused};
use super::configuration::ConfigurationArgs;
use super::error::Error;
use super::listing::Entry;
use super::names;
use super::output::{self, inline, print};
use super::server::SharingArgs;
use crate::api::{ListPlacementsRequest, Place, Placement, PlacementState, SettlePlacementRequest, Settlement};
use crate::{config, control};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct PlacementArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this one: <plural>.<group>, or any other name that fits one resource
    resource: Option<String>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve a blocked resource from its recorded place, with whatever that has now
    Accept {
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        resource: Option<String>,
        /// Go on without the records of a default cluster that is lost. Resources that were only there are empty
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Serve a blocked resource from its latest old copy. What was written since that move is given up
    Revert(SettleArgs),
    /// Serve a blocked resource from the second store that its refusal names, or else from its configured place
    Adopt(SettleArgs),
    /// Delete stowage's own records from a cluster, and no object. Needs no server; stop them all first
    Forget(Box<ForgetArgs>),
}

#[derive(clap::Args)]
struct SettleArgs {
    resource: String,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
struct ForgetArgs {
    /// Its name under `clusters`, or `default`
    cluster: String,
    /// List the records, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// Also if they are all that tells where objects are, or that they need a key or a policy
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    configuration: ConfigurationArgs,
    #[command(flatten)]
    sharing: SharingArgs,
}

pub async fn run(args: PlacementArgs) -> Result<(), Error> {
    match args.command {
        None => list(args.resource, args.common).await,
        Some(Command::Accept { resource, client, .. }) => settle(resource, Settlement::Accept, client).await,
        Some(Command::Revert(args)) => settle(Some(args.resource), Settlement::Revert, args.client).await,
        Some(Command::Adopt(args)) => settle(Some(args.resource), Settlement::Adopt, args.client).await,
        Some(Command::Forget(args)) => forget(*args).await,
    }
}

async fn list(resource: Option<String>, args: CommonArgs) -> Result<(), Error> {
    let client = args.client.connect().await?;
    let resource = match resource {
        // The catalog may be what is blocked.
        Some(given) => names::whole(&client, &given).await.unwrap_or(given),
        None => String::new(),
    };
    let placements = client
        .call(client.admin().list_placements(ListPlacementsRequest { resource }))
        .await
        .map_err(refused)?
        .placements;
    args.listing.show(&["RESOURCE", "CLUSTER", "KEYS", "STATE", "OLD COPIES"], placements.iter().map(entry))?;
    let mut reasons = placements.iter().map(|it| &it.reason).filter(|reason| !reason.is_empty());
    match args.listing.is_table() {
        true => reasons.try_for_each(|reason| print(&format!("\n{}\n", inline(reason)))),
        false => Ok(()),
    }
}

fn entry(placement: &Placement) -> Entry {
    let Placement { resource, place, configured, old_copies, reason, .. } = placement;
    let state = match placement.state() {
        PlacementState::Serving => "Serving",
        PlacementState::MovePending => "MovePending",
        PlacementState::Frozen => "Frozen",
        PlacementState::Blocked => "Blocked",
        PlacementState::Unavailable | PlacementState::Unspecified => "Unavailable",
    };
    let as_json = |it: &Place| json!({"cluster": it.cluster, "endpoints": it.endpoints, "keyPrefix": it.key_prefix, "storedAs": it.stored_as});
    let Place { cluster, key_prefix, .. } = place.clone().unwrap_or_default();
    let copies = Vec::from_iter(old_copies.iter().map(|it| format!("{}:{}", it.cluster, it.key_prefix))).join(",");
    Entry {
        name: resource.clone(),
        cells: vec![resource.clone(), cluster, key_prefix, state.to_owned(), copies],
        value: json!({
            "resource": resource, "state": state, "place": place.as_ref().map(as_json), "configured": configured.as_ref().map(as_json),
            "oldCopies": old_copies.iter().map(as_json).collect::<Value>(), "reason": reason,
        }),
    }
}

async fn settle(resource: Option<String>, settlement: Settlement, client: ClientArgs) -> Result<(), Error> {
    let (client, all) = (client.connect().await?, resource.is_none());
    let resource = match resource {
        Some(given) => names::whole(&client, &given).await.unwrap_or(given),
        None => String::new(),
    };
    let request = SettlePlacementRequest { resource: resource.clone(), settlement: settlement.into(), all };
    let response = client.call(client.admin().settle_placement(request)).await.map_err(refused)?;
    let outcome = match response.place {
        Some(Place { key_prefix, cluster, .. }) => {
            let plural = if response.objects == 1 { "" } else { "s" };
            format!("{resource}: serving {} object{plural} from {key_prefix} in cluster {cluster}", response.objects)
        }
        None => "the default cluster is accepted as it is".to_owned(),
    };
    print(&format!("{}\n", inline(&outcome)))
}

async fn forget(ForgetArgs { cluster, dry_run, force, configuration, sharing }: ForgetArgs) -> Result<(), Error> {
    let snapshot = config::load(&configuration.inputs()).map_err(Error::new)?.snapshot;
    let forgotten =
        control::forget_records(&snapshot, sharing.access(), &cluster, dry_run, force).await.map_err(Error::new)?;
    forgotten.losses.iter().for_each(|loss| output::note(inline(&format!("only these records tell {loss}"))));
    if !dry_run && !force && !forgotten.losses.is_empty() {
        return Err(Error::new(
            "nothing was deleted, since that would be lost; add --force to delete the records all the same",
        ));
    }
    let verb = if dry_run { "would delete" } else { "deleted" };
    match forgotten.keys.is_empty() {
        true => print(&format!("cluster {cluster} has no records of stowage\n")),
        false => print(&String::from_iter(forgotten.keys.iter().map(|key| format!("{verb} {}\n", inline(key))))),
    }
}
