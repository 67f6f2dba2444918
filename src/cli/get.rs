//! `stowage get`.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use tonic::{Code, Status};

use super::client::{Client, is_ahead, is_missing, refused};
use super::items::{Item, Items, Pages};
use super::names::{Names, Type};
use super::output::{self, Failures};
use super::printer::{Layout, PrintArgs, Printer};
use super::progress::Progress;
use super::selection::SelectionArgs;
use super::source::SourceArgs;
use super::templates::{SortKey, field_path};
use super::{Error, Exit, watch};
use crate::api::history_response::Change;
use crate::api::{Format, GetRequest, HistoryRequest, ListRequest, ResourceVersionMatch, View};
use crate::schema::jsonpath::JsonPath;

#[derive(clap::Args)]
pub struct GetArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    print: PrintArgs,
    /// Read this subresource, such as status or scale
    #[arg(long, value_name = "NAME", conflicts_with_all = ["watch", "watch_only"])]
    subresource: Option<String>,
    /// Say nothing of an object that does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Go on to print each change
    #[arg(short, long)]
    watch: bool,
    /// Print only the changes
    #[arg(long)]
    watch_only: bool,
    /// When watching, say whether each object was added, modified or deleted
    #[arg(long)]
    output_watch_events: bool,
    /// Read the objects as they were at this resource version
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["watch", "watch_only", "subresource"], value_parser = clap::value_parser!(u64).range(1..))]
    at: Option<u64>,
    /// Sort the objects of each type by this field, such as .metadata.creationTimestamp
    #[arg(long, value_name = "PATH", conflicts_with_all = ["watch", "watch_only"], value_parser = field_path)]
    sort_by: Option<JsonPath>,
    #[command(flatten)]
    source: SourceArgs,
}

struct Getter<'a> {
    args: &'a GetArgs,
    client: &'a Client,
    printer: Printer<'a>,
    failures: Failures,
    /// Those of one type that wait to be sorted.
    unsorted: Vec<(SortKey, Item)>,
}

pub async fn get(args: GetArgs) -> Result<(), Error> {
    if args.watch || args.watch_only {
        let shown = watch::Shown { existing: !args.watch_only, events: args.output_watch_events };
        return watch::follow(&args.selection, &args.print, async || args.source.connect().await, shown).await;
    }
    let wanted = args.selection.wanted()?;
    let client = args.source.connect().await?;
    let targets = args.selection.targets(&wanted, &Names::fetch(&client).await?)?;
    let layout = Layout {
        is_list: targets.len() > 1 || targets.iter().any(|target| target.name.is_none()),
        shows_namespace: args.selection.all_namespaces,
        shows_type: targets.windows(2).any(|pair| pair[0].of != pair[1].of),
    };
    let printer = Printer::new(&args.print, layout);
    let mut getter =
        Getter { args: &args, client: &client, printer, failures: Failures::default(), unsorted: Vec::new() };
    for (index, target) in targets.iter().enumerate() {
        let mut result = match &target.name {
            Some(name) if let Some(at) = args.at => getter.one_at(&target.of, name, at).await,
            Some(name) => {
                let namespace = args.selection.namespace_of(&target.of);
                getter.one(&target.of, namespace, name.clone(), args.ignore_not_found).await
            }
            None => getter.list(&target.of).await,
        };
        if targets.get(index + 1).is_none_or(|next| next.of != target.of) {
            result = result.and(getter.show_sorted(&target.of));
        }
        match result {
            Err(error) if error.exit == Exit::Unread => return getter.failures.verdict(),
            Err(error) => getter.failures.report(error),
            Ok(()) => {}
        }
        if client.is_lost() {
            break;
        }
    }
    let Getter { printer, failures, .. } = getter;
    if printer.printed == 0 && (failures.any() || args.ignore_not_found) {
        return failures.verdict();
    }
    if printer.printed == 0 && args.print.view() == View::Table {
        output::note(args.selection.nothing_found(&targets));
    }
    let finished = printer.finish();
    failures.verdict().and(finished)
}

impl Getter<'_> {
    fn view(&self) -> View {
        match self.args.print.view() {
            view if self.args.sort_by.is_none() => view,
            View::Table => View::TableWithObjects,
            _ => View::Unspecified,
        }
    }

    fn list_request(&self, of: &Type, view: View, at: Option<u64>) -> ListRequest {
        let resource_version_match =
            at.map_or(ResourceVersionMatch::Unspecified, |_| ResourceVersionMatch::Exact).into();
        let resource_version = at.map(|it| it.to_string()).unwrap_or_default();
        ListRequest { resource_version, resource_version_match, ..self.args.selection.list_request(of, view) }
    }

    async fn one_at(&mut self, of: &Type, name: &str, at: u64) -> Result<(), Error> {
        let read = async |at| {
            let request = ListRequest {
                name: name.to_owned(),
                skip_unreadable: false,
                ..self.list_request(of, self.view(), Some(at))
            };
            Ok::<_, Status>(
                Pages::open(self.client, request).await?.next().await?.map(|page| page.items).unwrap_or_default(),
            )
        };
        let items = match read(at).await {
            Err(status) if status.code() == Code::OutOfRange => match self.retained_as_of(of, name, at).await {
                Some(oldest) => read(oldest).await,
                None => Err(status),
            },
            items => items,
        };
        match items.map_err(past_refused)? {
            Items { items, .. } if items.is_empty() && !self.args.ignore_not_found => {
                Err(Error::new(format_args!("{} did not exist at version {at}", output::inline(&of.label(name)))))
            }
            items => self.show(of, items),
        }
    }

    /// The oldest version that can be read, if the object was then still what it had been at `at`.
    async fn retained_as_of(&self, of: &Type, name: &str, at: u64) -> Option<u64> {
        let (resource, namespace) = (of.resource.clone(), self.args.selection.namespace_of(of));
        let request = HistoryRequest { resource, namespace, name: name.to_owned(), ..Default::default() };
        let first = self.client.call(self.client.admin().history(request)).await.ok()?.message().await.ok()??;
        let (written, oldest) = (first.resource_version.parse().ok()?, first.oldest_version.parse().ok()?);
        (first.change() == Change::Existing && (written..oldest).contains(&at)).then_some(oldest)
    }

    async fn one(&mut self, of: &Type, namespace: String, name: String, may_be_missing: bool) -> Result<(), Error> {
        match self.fetch(of, namespace, name).await {
            Ok(items) => self.show(of, items),
            Err(status) if may_be_missing && is_missing(&status) => Ok(()),
            Err(status) => Err(refused(status)),
        }
    }

    async fn fetch(&self, of: &Type, namespace: String, name: String) -> Result<Items, Status> {
        let view = self.view();
        let request = GetRequest {
            resource: of.resource.clone(),
            version: of.version.clone(),
            namespace,
            name,
            subresource: self.args.subresource.clone().unwrap_or_default(),
            view: view.into(),
            format: Format::Json.into(),
            ..Default::default()
        };
        let response = self.client.call(self.client.storage().get(request)).await?;
        output::warn(&response.warnings);
        Ok(Items::read(response.object, view))
    }

    async fn list(&mut self, of: &Type) -> Result<(), Error> {
        // A list has no subresources, so each is read on its own.
        let by_name = self.args.subresource.is_some();
        let view = if by_name { View::Metadata } else { self.view() };
        let refused = if self.args.at.is_some() { past_refused } else { refused };
        let mut pages = Pages::open(self.client, self.list_request(of, view, self.args.at)).await.map_err(refused)?;
        let progress = (!feeds_pipe()).then(|| Progress::new("read"));
        while let Some(page) = pages.next().await.map_err(refused)? {
            page.unreadable.into_iter().for_each(|error| self.failures.report(error));
            if by_name {
                for item in page.items.items {
                    self.one(of, of.scoped(&item.metadata("namespace")), item.metadata("name"), false).await?;
                }
            } else {
                self.show(of, page.items)?;
            }
            if let Some(progress) = &progress {
                let done = self.printer.printed + self.unsorted.len() as u64;
                progress.set(done, page.remaining.map(|remaining| done.saturating_add(remaining)));
            }
        }
        Ok(())
    }

    fn show(&mut self, of: &Type, Items { columns, items }: Items) -> Result<(), Error> {
        self.printer.set_columns(columns);
        let Some(path) = &self.args.sort_by else {
            return items.iter().try_for_each(|item| self.printer.print(of, None, item));
        };
        self.unsorted.extend(items.into_iter().map(|item| (SortKey::of(path, &item.text), item)));
        Ok(())
    }

    fn show_sorted(&mut self, of: &Type) -> Result<(), Error> {
        let mut items = std::mem::take(&mut self.unsorted);
        if items.len() > 1 && items.iter().all(|(key, _)| *key == SortKey::Missing) {
            return Err(Error::new(format_args!("none of the {} has the field of --sort-by", of.resource)));
        }
        items.sort_by(|a, b| a.0.cmp(&b.0));
        items.iter().try_for_each(|(_, item)| self.printer.print(of, None, item))
    }
}

fn past_refused(status: Status) -> Error {
    match status.code() {
        Code::OutOfRange => Error::new(
            "that version is no longer retained: `stowage history` lists those that are, and a snapshot may have it",
        ),
        _ if is_ahead(&status) => {
            Error::new("that version is later than the latest: `stowage history` lists those that an object has had")
        }
        _ => refused(status),
    }
}

/// The program at the other end, such as a pager, may be using the terminal.
fn feeds_pipe() -> bool {
    let metadata = io::stdout().as_fd().try_clone_to_owned().and_then(|stdout| File::from(stdout).metadata());
    metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}
