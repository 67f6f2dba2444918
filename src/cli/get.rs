//! `stowage get`.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use tonic::Status;

use super::client::{Client, ClientArgs, is_missing, refused};
use super::items::{Items, Pages};
use super::names::{Names, Type};
use super::output::{self, Failures};
use super::printer::{Layout, PrintArgs, Printer};
use super::progress::Progress;
use super::selection::SelectionArgs;
use super::{Error, Exit, watch};
use crate::api::{Format, GetRequest, View};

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
    #[command(flatten)]
    client: ClientArgs,
}

struct Getter<'a> {
    args: &'a GetArgs,
    client: &'a Client,
    printer: Printer<'a>,
    failures: Failures,
}

pub async fn get(args: GetArgs) -> Result<(), Error> {
    if args.watch || args.watch_only {
        let shown = watch::Shown { existing: !args.watch_only, events: args.output_watch_events };
        return watch::follow(&args.selection, &args.print, &args.client, shown).await;
    }
    let wanted = args.selection.wanted()?;
    let client = args.client.connect().await?;
    let targets = args.selection.targets(&wanted, &Names::fetch(&client).await?)?;
    let layout = Layout {
        is_list: targets.len() > 1 || targets.iter().any(|target| target.name.is_none()),
        shows_namespace: args.selection.all_namespaces,
        shows_type: targets.windows(2).any(|pair| pair[0].of != pair[1].of),
    };
    let printer = Printer::new(&args.print, layout);
    let mut getter = Getter { args: &args, client: &client, printer, failures: Failures::default() };
    for target in &targets {
        let result = match &target.name {
            Some(name) => {
                let namespace = args.selection.namespace_of(&target.of);
                getter.one(&target.of, namespace, name.clone(), args.ignore_not_found).await
            }
            None => getter.list(&target.of).await,
        };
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
    async fn one(&mut self, of: &Type, namespace: String, name: String, may_be_missing: bool) -> Result<(), Error> {
        match self.fetch(of, namespace, name).await {
            Ok(items) => self.show(of, items),
            Err(status) if may_be_missing && is_missing(&status) => Ok(()),
            Err(status) => Err(refused(status)),
        }
    }

    async fn fetch(&self, of: &Type, namespace: String, name: String) -> Result<Items, Status> {
        let view = self.args.print.view();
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
        let view = if by_name { View::Metadata } else { self.args.print.view() };
        let mut pages = Pages::open(self.client, self.args.selection.list_request(of, view)).await.map_err(refused)?;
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
                let done = self.printer.printed;
                progress.set(done, page.remaining.map(|remaining| done.saturating_add(remaining)));
            }
        }
        Ok(())
    }

    fn show(&mut self, of: &Type, Items { columns, items }: Items) -> Result<(), Error> {
        self.printer.set_columns(columns);
        items.iter().try_for_each(|item| self.printer.print(of, None, item))
    }
}

/// The program at the other end, such as a pager, may be using the terminal.
fn feeds_pipe() -> bool {
    let metadata = io::stdout().as_fd().try_clone_to_owned().and_then(|stdout| File::from(stdout).metadata());
    metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}
