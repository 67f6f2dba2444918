//! `stowage diff`: the objects in a snapshot that a server no longer has as they were.

use std::path::PathBuf;

use serde_json::json;

use super::Error;
use super::client::ClientArgs;
use super::deleted::{Mode, Scope};
use super::listing::{Entry, ListingArgs};
use super::names::Names;
use super::output::{self, Failures};
use super::progress::Progress;
use super::saved::SavedFile;
use super::selection::SelectionArgs;
use crate::api::UndeleteResponse;
use crate::api::undelete_response::Outcome;

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// An etcd snapshot, a member's database file or a backup
    #[arg(long, value_name = "FILE")]
    snapshot: PathBuf,
    #[command(flatten)]
    listing: ListingArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn diff(mut args: DiffArgs) -> Result<(), Error> {
    // An answer for `default` alone would read as if nothing were lost.
    let has_names = args.selection.wanted().is_ok_and(|wanted| wanted.iter().any(|(_, name)| name.is_some()));
    args.selection.all_namespaces |= args.selection.namespace.is_none() && !has_names;
    let (client, file) = (args.client.connect().await?, SavedFile::open(&args.snapshot, None).await?);
    let scope =
        Scope { client: &client, names: &Names::fetch(&client).await?, file: Some(&file), selection: &args.selection };
    let mut failures = Failures::default();
    let groups = scope.groups(&mut failures).await?;
    if args.selection.words.is_empty() {
        scope.warn_of_unknown_types().await?;
    }
    let (mut entries, mut compared, progress) = (Vec::new(), 0, Progress::new("compared"));
    for group in &groups {
        let of = &group.of;
        let mut note = |response: UndeleteResponse| {
            compared += 1;
            progress.set(compared, None);
            let UndeleteResponse { namespace, name, changed_fields: fields, error, .. } = &response;
            let change = match response.outcome() {
                Outcome::Unchanged | Outcome::Unspecified => return Ok(()),
                Outcome::Restored => "deleted",
                Outcome::Changed => "changed",
                Outcome::Recreated => "recreated",
                Outcome::Failed => {
                    failures
                        .report(Error::new(output::inline(&format!("{} in {namespace:?}: {error}", of.label(name)))));
                    return Ok(());
                }
            };
            entries.push(Entry {
                name: of.label(name),
                cells: vec![change.to_owned(), of.resource.clone(), namespace.clone(), name.clone(), fields.join(",")],
                value: json!({"change": change, "resource": of.resource, "namespace": namespace, "name": name, "fields": fields}),
            });
            Ok(())
        };
        let outcome = scope.run(group, Mode::Compare, &mut note).await;
        outcome.err().into_iter().for_each(|error| failures.report(error));
        if client.is_lost() {
            break;
        }
    }
    drop(progress);
    if compared == 0 {
        return failures.verdict().and(Err(Error::new("the file has no such objects, so nothing was compared")));
    }
    match entries.is_empty() && args.listing.is_table() {
        true => {
            output::note(format_args!("None of the {compared} objects that were compared has been deleted or changed."))
        }
        false => args.listing.show(&["CHANGE", "RESOURCE", "NAMESPACE", "NAME", "FIELDS"], entries.into_iter())?,
    }
    failures.verdict()
}
