//! `stowage undelete`: brings objects back, from the server's history or from a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures::{StreamExt, stream};
use serde_json::json;
use tonic::Status;

use super::Error;
use super::client::{Client, ClientArgs, is_missing};
use super::deleted::{Group, Mode, Scope};
use super::items::{Item, Items};
use super::listing::ReportArgs;
use super::names::Names;
use super::output::{self, Failures, inline};
use super::progress::Progress;
use super::saved::SavedFile;
use super::selection::{DryRunArgs, SelectionArgs};
use crate::api::undelete_response::{Outcome, Owner};
use crate::api::{GetRequest, UndeleteResponse, View};
use crate::object::CRDS;

const TYPES_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct UndeleteArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Every deleted object of the type, in the namespace
    #[arg(long)]
    all: bool,
    /// Take the objects from this etcd snapshot, member's database file or backup [default: from the retained history]
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Only the objects that were deleted after this resource version
    #[arg(long, value_name = "VERSION", conflicts_with = "snapshot")]
    since: Option<u64>,
    /// Take the objects as that file had them at this resource version [default: at its end]
    #[arg(long, value_name = "VERSION", requires = "snapshot", value_parser = clap::value_parser!(i64).range(1..))]
    at: Option<i64>,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn undelete(args: UndeleteArgs) -> Result<(), Error> {
    let SelectionArgs { words, namespace, all_namespaces, selector, field_selector } = &args.selection;
    let has_names = !words.is_empty() && args.selection.wanted()?.iter().all(|(_, name)| name.is_some());
    if words.is_empty() && namespace.is_none() && !all_namespaces {
        return Err(Error::usage("name an object or a type, or give -n or -A"));
    }
    if !(has_names || args.all || namespace.is_some() || selector.is_some() || field_selector.is_some()) {
        return Err(Error::usage("name an object, or choose some with -n, -l or --all"));
    }
    let client = args.client.connect().await?;
    let file = match &args.snapshot {
        Some(path) => Some(SavedFile::open(path, args.at).await?),
        None => None,
    };
    let scope = Scope {
        client: &client,
        names: &Names::fetch(&client).await?,
        file: file.as_ref(),
        selection: &args.selection,
    };
    let mut failures = Failures::default();
    let mut groups = scope.groups(&mut failures).await?;
    if let Some(since) = args.since {
        check_one_cluster(&groups)?;
        groups.iter_mut().for_each(|it| it.request.since_version = since.to_string());
    }
    if words.is_empty() && !groups.is_empty() {
        scope.warn_of_unknown_types().await?;
    }
    if groups.len() > 1 {
        groups = owners_first(&scope, groups, has_names).await;
    }
    let (mut items, mut restored, mut owners, progress) =
        (Vec::new(), BTreeSet::new(), BTreeMap::new(), Progress::new("restored"));
    let mode = if args.dry_run.is_on() { Mode::DryRun } else { Mode::Restore };
    for group in &groups {
        let of = &group.of;
        let mut note = |response: UndeleteResponse| {
            let (label, outcome) = (inline(&of.label(&response.name)).into_owned(), response.outcome());
            let UndeleteResponse { namespace, name, uid, owners: own, error, .. } = response;
            match outcome {
                Outcome::Restored => {
                    let place = if *all_namespaces && of.namespaced {
                        format!(" in {}", inline(&namespace))
                    } else {
                        String::new()
                    };
                    args.report.say(format_args!("{label} restored{place}{}", args.dry_run.suffix()))?;
                    items.push(json!({"resource": of.resource, "namespace": namespace, "name": name, "uid": uid}));
                    owners.extend(own.into_iter().map(|it| (it.uid.clone(), (it, namespace.clone(), label.clone()))));
                    restored.insert(uid);
                    progress.set(items.len() as u64, None);
                }
                Outcome::Failed => failures.report(Error::new(format_args!("{label}: {}", inline(&error)))),
                _ if has_names => failures.report(Error::new(format_args!("{label} exists, and is left as it is"))),
                Outcome::Recreated => output::warn([format_args!(
                    "{label} has been created again, and is left as it is; `stowage history` shows both"
                )]),
                _ => {}
            }
            Ok(())
        };
        let outcome = scope.run(group, mode, &mut note).await;
        outcome.err().into_iter().for_each(|error| failures.report(error));
        if client.is_lost() {
            return Err(Error::new("stopped; it is safe to run again"));
        }
    }
    drop(progress);
    for (owner, namespace, label) in owners.values().filter(|(owner, ..)| !restored.contains(&owner.uid)) {
        if is_gone(&client, scope.names, owner, namespace).await {
            let Owner { kind, name, .. } = owner;
            output::warn([format_args!(
                "{label} belongs to the {kind} {name}, which is gone, so a garbage collector will delete it again"
            )]);
        }
    }
    let has = |resource: &str, name: &str| items.iter().any(|it| it["resource"] == resource && it["name"] == name);
    let namespaces = BTreeSet::from_iter(items.iter().filter_map(|it| it["namespace"].as_str()));
    for namespace in namespaces.into_iter().filter(|it| !it.is_empty() && !has("namespaces", it)) {
        output::warn(danger_in(&client, namespace).await);
    }
    if words.is_empty() && !args.dry_run.is_on() && items.iter().any(|it| it["resource"] == CRDS) {
        failures.report(Error::new("a CRD has come back: run this again for its objects"));
    }
    let is_none = items.is_empty() && !failures.any();
    args.report.finish(&items.into())?;
    let hint = match (&args.snapshot, args.at) {
        (Some(_), None) => ". For those that were deleted before the file was saved, give --at",
        _ => "",
    };
    if is_none {
        Err(Error::new(format_args!("found no deleted object to bring back{hint}")))
    } else {
        failures.verdict()
    }
}

/// Each cluster counts its own versions, so one of another would pass over deletions in silence.
fn check_one_cluster(groups: &[Group]) -> Result<(), Error> {
    let Some(first) = groups.first() else { return Ok(()) };
    let is_apart =
        |it: &&Group| it.of.resource != first.of.resource && (it.cluster.is_none() || it.cluster != first.cluster);
    let Some(other) = groups.iter().find(is_apart) else { return Ok(()) };
    let (a, b, are) = (&first.of.resource, &other.of.resource, if other.cluster.is_some() { "are" } else { "may be" });
    Err(Error::usage(format_args!(
        "--since is a version of one cluster, but {a} and {b} {are} in different ones: name the types, one cluster at a time"
    )))
}

/// Or a garbage collector would delete a dependent before its owner is back. Leaves out what has nothing to bring back.
async fn owners_first(scope: &Scope<'_>, groups: Vec<Group>, has_names: bool) -> Vec<Group> {
    let survey = async |group: Group| {
        let (mut kinds, mut has_any) = (BTreeSet::new(), has_names);
        let mut note = |response: UndeleteResponse| {
            has_any |= !matches!(response.outcome(), Outcome::Unchanged | Outcome::Changed);
            kinds.extend(response.owners.into_iter().map(|owner| owner.kind));
            Ok(())
        };
        // A fault comes again in the real run, which reports it.
        let has_failed = scope.run(&group, Mode::DryRun, &mut note).await.is_err();
        (has_any || has_failed).then_some((group, kinds))
    };
    let (mut surveys, progress) =
        (stream::iter(groups).map(survey).buffered(TYPES_AT_ONCE), Progress::new("types searched"));
    let (mut waiting, mut ordered, mut searched) = (Vec::new(), Vec::new(), 0);
    while let Some(found) = surveys.next().await {
        searched += 1;
        progress.set(searched, None);
        waiting.extend(found);
    }
    waiting.sort_by_key(|(group, _)| (group.of.resource != "namespaces", group.of.namespaced));
    while !waiting.is_empty() {
        let is_free = |(group, owners): &(Group, BTreeSet<String>)| {
            waiting.iter().all(|(other, _)| other.of.kind == group.of.kind || !owners.contains(&other.of.kind))
        };
        ordered.push(waiting.remove(waiting.iter().position(is_free).unwrap_or(0)).0);
    }
    ordered
}

/// `None` if it does not exist.
async fn metadata_of(client: &Client, resource: &str, namespace: String, name: &str) -> Result<Option<Item>, Status> {
    let (resource, name, view) = (resource.to_owned(), name.to_owned(), View::Metadata);
    let request = GetRequest { resource, namespace, name, view: view.into(), ..Default::default() };
    match client.call(client.storage().get(request)).await {
        Ok(found) => Ok(Items::read(found.object, view).items.pop()),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// False if that cannot be told.
async fn is_gone(client: &Client, names: &Names, owner: &Owner, namespace: &str) -> bool {
    let Ok(of) = names.of_kind(&owner.api_version, &owner.kind) else { return false };
    let found = metadata_of(client, &of.resource, of.scoped(namespace), &owner.name).await;
    found.is_ok_and(|it| it.is_none_or(|it| it.metadata("uid") != owner.uid))
}

async fn danger_in(client: &Client, namespace: &str) -> Option<String> {
    let find = async |name| metadata_of(client, "namespaces", String::new(), name).await.ok();
    match find(namespace).await? {
        Some(found) if found.metadata("deletionTimestamp").is_empty() => None,
        Some(_) => Some(format!(
            "the namespace {namespace} is being deleted, and will take these objects again: once it is gone, run \
             `stowage undelete -n {namespace}`"
        )),
        // Without kube-system, nothing keeps namespaces.
        None => find("kube-system").await?.map(|_| {
            format!("the namespace {namespace} is gone: `stowage undelete namespace {namespace}` may bring it back")
        }),
    }
}
