//! `stowage delete`. A whole collection goes only on `--all`.

use std::path::PathBuf;

use futures::{StreamExt, stream};

use super::client::{Client, ClientArgs, is_missing, refused};
use super::items::BEYOND_REPAIR;
use super::items::{Items, Pages};
use super::manifests::{self, Manifest};
use super::names::{Names, Type};
use super::output::{self, Failures, inline};
use super::progress::Progress;
use super::selection::{DryRunArgs, SelectionArgs, Wanted};
use super::{Error, print};
use crate::api::{DeleteOptions, DeleteRequest, DeleteResponse, Format, Preconditions, Propagation, View};
use crate::object::json::scan;

/// Of one collection, whose objects do not depend on each other.
const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Delete the objects in a YAML or JSON file, a directory of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH")]
    #[arg(conflicts_with_all = ["words", "all", "all_namespaces", "selector", "field_selector"])]
    files: Vec<PathBuf>,
    /// Read the directories inside a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Delete every object of the type in the namespace
    #[arg(long, conflicts_with_all = ["selector", "field_selector"])]
    all: bool,
    /// What is to become of dependents; sets a finalizer for a controller to act on
    #[arg(long, value_enum, value_name = "HOW")]
    cascade: Option<Cascade>,
    /// Say nothing of an object that does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Remove a named value that cannot be decoded or decrypted, whatever finalizers it holds
    #[arg(long, conflicts_with_all = ["all", "selector", "field_selector", "cascade"])]
    unreadable: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cascade {
    Background,
    Foreground,
    Orphan,
}

struct Doomed {
    namespace: String,
    name: String,
    /// Of an object that was listed, so that a later one of its name stays.
    uid: Option<String>,
}

struct Deleter<'a> {
    args: &'a DeleteArgs,
    client: Client,
    names: Names,
}

pub async fn delete(args: DeleteArgs) -> Result<(), Error> {
    let mut failures = Failures::default();
    if args.files.is_empty() {
        let wanted = args.selection.wanted()?;
        refuse_accidents(&args, &wanted)?;
        Deleter::new(&args).await?.selected(&wanted, &mut failures).await?;
    } else {
        let sources = manifests::read(&args.files, args.recursive, &mut failures);
        let mut manifests = manifests::parse(&sources, &mut failures)?;
        // A CRD cannot go while it has objects.
        manifests.sort_by_key(Manifest::is_crd);
        Deleter::new(&args).await?.in_files(&manifests, &mut failures).await?;
    }
    failures.verdict()
}

fn refuse_accidents(args: &DeleteArgs, wanted: &[Wanted]) -> Result<(), Error> {
    let selectors = || args.selection.selector.iter().chain(&args.selection.field_selector);
    // As from a shell variable that is not set.
    if selectors().any(|selector| !selector.contains(char::is_alphanumeric)) {
        return Err(Error::usage("an empty selector selects everything; give --all if you mean that"));
    }
    match wanted.iter().any(|(_, name)| name.is_some()) {
        true if args.all => Err(Error::usage("give names or --all, not both")),
        false if !args.all && selectors().next().is_none() => Err(Error::usage("give names, a selector or --all")),
        _ => Ok(()),
    }
}

impl<'a> Deleter<'a> {
    async fn new(args: &'a DeleteArgs) -> Result<Self, Error> {
        let client = args.client.connect().await?;
        Ok(Self { args, names: Names::fetch(&client).await?, client })
    }

    async fn in_files(&self, manifests: &[Manifest<'_>], failures: &mut Failures) -> Result<(), Error> {
        let progress = Progress::new("deleted");
        for (done, manifest) in (1..).zip(manifests) {
            let result = async {
                let of = self.names.of_kind(&manifest.api_version, &manifest.kind);
                let of = match of {
                    Err(_) if self.args.ignore_not_found && !self.names.incomplete => return Ok(String::new()),
                    of => of.map_err(|why| manifest.place.error("kind", why))?,
                };
                let namespace = manifest.namespace(&of, self.args.selection.namespace.as_deref())?;
                let doomed = Doomed { namespace, name: manifest.name.clone(), uid: None };
                self.one(&of, doomed).await.map_err(|why| manifest.place.error("", why))
            };
            self.tell(result.await, failures)?;
            progress.set(done, Some(manifests.len() as u64));
        }
        Ok(())
    }

    async fn selected(&self, wanted: &[Wanted<'_>], failures: &mut Failures) -> Result<(), Error> {
        let selection = &self.args.selection;
        let (targets, progress) = (selection.targets(wanted, &self.names)?, Progress::new("deleted"));
        let (mut done, mut total) = (0, 0);
        for target in &targets {
            let doomed = match &target.name {
                Some(name) => {
                    vec![Doomed { namespace: selection.namespace_of(&target.of), name: name.clone(), uid: None }]
                }
                None => self.list(&target.of, failures).await?,
            };
            total += doomed.len() as u64;
            let mut results = stream::iter(doomed).map(|doomed| self.one(&target.of, doomed)).buffered(AT_ONCE);
            while let Some(result) = results.next().await {
                self.tell(result, failures)?;
                done += 1;
                progress.set(done, Some(total));
            }
        }
        if total == 0 && !failures.any() {
            output::note(selection.nothing_found(&targets));
        }
        Ok(())
    }

    /// Whole before the first delete, which may take so long that the list's version is compacted.
    async fn list(&self, of: &Type, failures: &mut Failures) -> Result<Vec<Doomed>, Error> {
        let request = self.args.selection.list_request(of, View::Metadata);
        let (mut pages, mut doomed) = (Pages::open(&self.client, request).await.map_err(refused)?, Vec::new());
        let given = self.args.selection.namespace_of(of);
        while let Some(page) = pages.next().await.map_err(refused)? {
            page.unreadable.into_iter().for_each(|error| failures.report(error));
            let Items { items, .. } = page.items;
            doomed.extend(items.iter().map(|item| Doomed {
                namespace: if given.is_empty() { of.scoped(&item.metadata("namespace")) } else { given.clone() },
                name: item.metadata("name"),
                uid: Some(item.metadata("uid")),
            }));
        }
        Ok(doomed)
    }

    fn tell(&self, result: Result<String, Error>, failures: &mut Failures) -> Result<(), Error> {
        match result {
            Ok(line) => return print(&line),
            Err(error) => failures.report(error),
        }
        if self.client.is_lost() { Err(Error::new("stopped; some objects may be left")) } else { Ok(()) }
    }

    /// Gives the line to print.
    async fn one(&self, of: &Type, Doomed { namespace, name, uid }: Doomed) -> Result<String, Error> {
        let may_be_missing = self.args.ignore_not_found || uid.is_some();
        let mut label = of.label(&name);
        if self.args.selection.all_namespaces && of.namespaced {
            label += &format!(" in {namespace}");
        }
        let propagation = match self.args.cascade {
            None => Propagation::Unspecified,
            Some(Cascade::Background) => Propagation::Background,
            Some(Cascade::Foreground) => Propagation::Foreground,
            Some(Cascade::Orphan) => Propagation::Orphan,
        };
        let options = DeleteOptions {
            document: None,
            preconditions: uid.map(|uid| Preconditions { uid, ..Default::default() }),
            propagation: propagation.into(),
            dry_run: self.args.dry_run.is_on(),
        };
        let request = DeleteRequest {
            resource: of.resource.clone(),
            version: of.version.clone(),
            namespace,
            name,
            options: Some(options),
            format: Format::Json.into(),
            remove_unreadable: self.args.unreadable,
        };
        match self.client.call(self.client.storage().delete(request)).await {
            Ok(response) => {
                output::warn(&response.warnings);
                Ok(format!("{} {}{}\n", inline(&label), inline(&outcome(&response)), self.args.dry_run.suffix()))
            }
            Err(status) if may_be_missing && is_missing(&status) => Ok(String::new()),
            Err(status) if status.code() == tonic::Code::DataLoss => {
                Err(Error::new(format_args!("{}; {BEYOND_REPAIR}, --unreadable destroys it", refused(status))))
            }
            Err(status) => Err(refused(status)),
        }
    }
}

fn outcome(response: &DeleteResponse) -> String {
    if response.deleted {
        return "deleted".to_owned();
    }
    let object = response.object.as_ref().and_then(|object| object.as_json()).unwrap_or_default();
    let lists = ["metadata", "spec"].into_iter().filter_map(|part| scan::at(object, &[part, "finalizers"]));
    let finalizers: Vec<_> =
        lists.flat_map(|list| scan::items(list, 0).filter_map(|at| scan::string(&list[at]))).collect();
    match &finalizers[..] {
        [] => "is terminating; delete it again to remove it".to_owned(),
        _ => format!("is terminating, held by {}", finalizers.join(", ")),
    }
}
