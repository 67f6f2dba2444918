//! `stowage watch` and `get -w`: a list and then its changes, through broken connections and lost history.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tonic::{Code, Status};

use super::client::{Client, ClientArgs, is_ahead, refused};
use super::items::{Item, Items, Pages};
use super::names::{Names, Type};
use super::printer::{Layout, PrintArgs, Printer};
use super::selection::SelectionArgs;
use super::{Error, output};
use crate::api::{EventType, ListRequest, ResourceVersionMatch, WatchRequest};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct WatchArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    print: PrintArgs,
    /// Leave out the objects that exist at the start
    #[arg(long)]
    watch_only: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub struct Shown {
    pub existing: bool,
    pub events: bool,
}

/// A namespace and a name.
type Key = (String, String);

struct Follower<'a> {
    client: &'a Client,
    of: &'a Type,
    request: ListRequest,
    printer: Printer<'a>,
    shows_events: bool,
    /// The resource version of each object, from which a new list tells what was missed.
    known: BTreeMap<Key, String>,
    /// `None` where a list has to come first.
    resume_from: Option<String>,
    /// The changes that are printed and come after `resume_from`, so that a resumed watch sends them again.
    ahead: HashSet<(Key, String)>,
    /// Set while the watch is broken.
    pause: Option<Duration>,
}

enum Break {
    Call(Status),
    Output(Error),
}

pub async fn watch(args: WatchArgs) -> Result<(), Error> {
    follow(
        &args.selection,
        &args.print,
        async || args.client.connect().await,
        Shown { existing: !args.watch_only, events: true },
    )
    .await
}

pub async fn follow(
    selection: &SelectionArgs,
    print: &PrintArgs,
    connect: impl AsyncFnOnce() -> Result<Client, Error>,
    shown: Shown,
) -> Result<(), Error> {
    let wanted = selection.wanted()?;
    let client = connect().await?;
    let [target] = &selection.targets(&wanted, &Names::fetch(&client).await?)?[..] else {
        return Err(Error::usage("a watch takes one type, and at most one name"));
    };
    let mut request = selection.list_request(&target.of, print.view());
    if let Some(name) = &target.name {
        let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        request.field_selector = format!("metadata.name={name}");
    }
    let mut follower = Follower {
        client: &client,
        of: &target.of,
        request,
        printer: Printer::new(print, Layout { shows_namespace: selection.all_namespaces, ..Layout::default() }),
        shows_events: shown.events,
        known: BTreeMap::new(),
        resume_from: None,
        ahead: HashSet::new(),
        pause: None,
    };
    follower.list(shown.existing).await.map_err(|why| match why {
        Break::Call(status) => refused(status),
        Break::Output(error) => error,
    })?;
    loop {
        match follower.run().await {
            Err(Break::Call(status)) => follower.recover(status).await?,
            Err(Break::Output(error)) => return Err(error),
        }
    }
}

impl Follower<'_> {
    async fn recover(&mut self, status: Status) -> Result<(), Error> {
        let why = status.message();
        match status.code() {
            code if is_ahead(&status) || matches!(code, Code::OutOfRange | Code::DataLoss) => {
                output::note(format_args!("cannot resume the watch: {why}; listing again, so changes may be merged"));
                self.resume_from = None;
            }
            Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded | Code::ResourceExhausted
                if self.pause.is_some() => {}
            Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded | Code::ResourceExhausted => {
                output::note(format_args!("the watch broke: {why}; trying again"));
            }
            _ => return Err(refused(status)),
        }
        let pause = self.pause.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(2 * last));
        self.pause = Some(pause);
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// Prints how the objects differ from those that are known.
    async fn list(&mut self, is_shown: bool) -> Result<(), Break> {
        let mut pages = Pages::open(self.client, self.request.clone()).await.map_err(Break::Call)?;
        let (mut gone, mut version) = (self.known.clone(), String::new());
        while let Some(page) = pages.next().await.map_err(Break::Call)? {
            output::warn(&page.unreadable);
            version = page.resource_version;
            self.printer.set_columns(page.items.columns);
            for item in page.items.items {
                let (key, version) = (key_of(&item), item.metadata("resourceVersion"));
                gone.remove(&key);
                match self.known.insert(key, version.clone()) {
                    None if is_shown => self.show(EventType::Added, &item)?,
                    Some(last) if is_shown && last != version => self.show(EventType::Modified, &item)?,
                    _ => {}
                }
            }
        }
        for key in gone.into_keys() {
            self.known.remove(&key);
            self.show(EventType::Deleted, &self.remains_of(key))?;
        }
        self.resume_from = Some(version);
        self.ahead.clear();
        self.printer.flush().map_err(Break::Output)
    }

    /// All that is known of an object whose deletion was missed.
    fn remains_of(&self, (namespace, name): Key) -> Item {
        let mut object = json!({"apiVersion": self.of.api_version(), "kind": self.of.kind, "metadata": {"name": name}});
        if !namespace.is_empty() {
            object["metadata"]["namespace"] = namespace.into();
        }
        Item { text: object.to_string(), cells: vec![name.into()] }
    }

    /// A store that was restored from a backup may be behind the watch, which would wait for it in silence.
    async fn check_reached(&self, version: &str) -> Result<(), Status> {
        let request = ListRequest {
            limit: 1,
            resource_version: version.to_owned(),
            resource_version_match: ResourceVersionMatch::NotOlderThan.into(),
            ..self.request.clone()
        };
        self.client.call(self.client.storage().list(request)).await.map(drop)
    }

    async fn run(&mut self) -> Result<Infallible, Break> {
        match &self.resume_from {
            None => self.list(true).await?,
            Some(version) if self.pause.is_some() => self.check_reached(version).await.map_err(Break::Call)?,
            Some(_) => {}
        }
        let ListRequest { resource, version, namespace, label_selector, field_selector, view, format, .. } =
            self.request.clone();
        let request = WatchRequest {
            resource,
            version,
            namespace,
            label_selector,
            field_selector,
            view,
            format,
            resource_version: self.resume_from.clone().unwrap_or_default(),
            allow_bookmarks: true,
            ..Default::default()
        };
        let mut responses = self.client.call(self.client.storage().watch(request)).await.map_err(Break::Call)?;
        loop {
            let response = responses.message().await.map_err(|status| Break::Call(self.client.explain(status)))?;
            let response = response.ok_or_else(|| Break::Call(Status::unavailable("the server ended it")))?;
            if self.pause.take().is_some() {
                output::note("watching again");
            }
            output::warn(&response.warnings);
            for event in response.events {
                self.take_in(event.r#type(), event.resource_version, Items::read(event.object, self.request.view()))?;
            }
            if !response.resume_resource_version.is_empty() {
                self.resume_from = Some(response.resume_resource_version);
                self.ahead.clear();
            }
            self.printer.flush().map_err(Break::Output)?;
        }
    }

    fn take_in(&mut self, event: EventType, version: String, Items { columns, items }: Items) -> Result<(), Break> {
        self.printer.set_columns(columns);
        for item in items.iter().filter(|_| event != EventType::Bookmark) {
            let key = key_of(item);
            if self.ahead.insert((key.clone(), version.clone())) {
                match event {
                    EventType::Deleted => self.known.remove(&key),
                    _ => self.known.insert(key, version.clone()),
                };
                self.show(event, item)?;
            }
        }
        Ok(())
    }

    fn show(&mut self, event: EventType, item: &Item) -> Result<(), Break> {
        let event = self.shows_events.then(|| event.as_str_name().trim_start_matches("EVENT_TYPE_"));
        self.printer.print(self.of, event, item).map_err(Break::Output)
    }
}

fn key_of(item: &Item) -> Key {
    (item.metadata("namespace"), item.metadata("name"))
}
