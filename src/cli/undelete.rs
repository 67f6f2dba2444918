//! `stowage undelete`: brings objects back, from the server's history or from a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures::{StreamExt, stream};
use serde_json::json;
use tonic::Status;

use super::Error;
use super::client::{Client, ClientArgs, is_missing};
use super::deleted::{File, Group, Scope};
use super::items::{Item, Items};
use super::listing::ReportArgs;
use super::names::Names;
use super::output::{self, Failures, inline};
use super::progress::Progress;
use super::selection::{DryRunArgs, SelectionArgs};
use crate::api::undelete_response::{Outcome, Owner};
use crate::api::{GetRequest, UndeleteRequest, UndeleteResponse, View};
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
    if !(has_names || args.all || namespace.is_some() || selector.is_some() || field_selector.is_some())
        || (words.is_empty() && namespace.is_none() && !all_namespaces)
    {
        return Err(Error::usage("name an object, or choose some with -n, -l or --all. Without a type, give -n or -A"));
    }
    let client = args.client.connect().await?;
    let file = match &args.snapshot {
        Some(path) => Some(File::open(path).await?),
        None => None,
    };
    let scope = Scope {
        client: &client,
        names: &Names::fetch(&client).await?,
        file: file.as_ref(),
        selection: &args.selection,
    };
    let (mut groups, mut failures) = (scope.groups()?, Failures::default());
    for Group { request, .. } in &mut groups {
        (request.dry_run, request.since_version) =
            (args.dry_run.is_on(), args.since.map(|it| it.to_string()).unwrap_or_default());
    }
    if words.is_empty() {
        scope.warn_of_unknown_types().await?;
        groups = scope.without_cohabitants(groups).await?;
    }
    if groups.len() > 1 {
        groups = owners_first(&scope, groups, has_names).await;
    }
    let (mut items, mut restored, mut owners, progress) =
        (Vec::new(), BTreeSet::new(), BTreeMap::new(), Progress::new("restored"));
    for Group { of, request } in &groups {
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
        let outcome = scope.run(request, &mut note).await;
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
    if is_none { Err(Error::new("found no deleted object to bring back")) } else { failures.verdict() }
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
        let has_failed =
            scope.run(&UndeleteRequest { dry_run: true, ..group.request.clone() }, &mut note).await.is_err();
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
