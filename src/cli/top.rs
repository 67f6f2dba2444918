//! `stowage top`: what fills the clusters.

use std::time::Duration;

use indicatif::BinaryBytes;
use serde_json::json;

use super::client::{Client, duration, refused};
use super::listing::{Entry, ListingArgs};
use super::names::Names;
use super::progress::Progress;
use super::source::SourceArgs;
use super::{Error, output};
use crate::api::usage_request;
use crate::api::usage_response::Row;
use crate::api::{UsageRequest, UsageResponse};

#[derive(clap::Args)]
pub struct TopArgs {
    /// Only this resource type
    #[arg(value_name = "TYPE")]
    resource: Option<String>,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t = By::Resource)]
    by: By,
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, hide = true, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// How many rows to show
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=5000))]
    limit: u32,
    /// Count the writes for at least this long
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    window: Duration,
    #[command(flatten)]
    listing: ListingArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Resource,
    Namespace,
    Object,
    Manager,
}

pub async fn top(args: TopArgs) -> Result<(), Error> {
    let client = args.source.connect().await?;
    let resource = match &args.resource {
        Some(given) => Names::fetch(&client).await?.resolve_one(given)?.resource,
        None => String::new(),
    };
    let (by, subject): (_, &[&str]) = match args.by {
        By::Resource => (usage_request::By::Unspecified, &["RESOURCE", "CLUSTER"]),
        By::Namespace => (usage_request::By::Namespace, &["NAMESPACE"]),
        By::Object => (usage_request::By::Object, &["RESOURCE", "NAMESPACE", "NAME"]),
        By::Manager => (usage_request::By::Manager, &["MANAGER"]),
    };
    let (cluster, namespace) = (args.cluster.unwrap_or_default(), args.namespace.unwrap_or_default());
    let request = UsageRequest {
        by: by.into(),
        cluster,
        resource,
        namespace,
        limit: args.limit,
        window: args.window.try_into().ok(),
    };
    let UsageResponse { rows, gaps, uncertain_bytes, .. } = usage(&client, request).await?;
    let figures = ["LIVE", "HISTORY", "OBJECTS", "REVISIONS", "WRITES/S", "WRITER"];
    let heading = [subject, &figures[..if subject == ["MANAGER"] { 5 } else { 6 }]].concat();
    args.listing.show(&heading, rows.iter().map(|row| entry(row, args.by, client.is_of_file())))?;
    if rows.last().is_some_and(|it| uncertain_bytes > (it.live_bytes + it.history_bytes) / 10) {
        output::warn([format_args!(
            "there are too many rows to hold, so one may lack up to {}",
            BinaryBytes(uncertain_bytes)
        )]);
    }
    if gaps.is_empty() {
        Ok(())
    } else {
        Err(Error::new(format_args!("not all is counted: {}", output::inline(&gaps.join("; ")))))
    }
}

/// Gives the last response.
pub async fn usage(client: &Client, request: UsageRequest) -> Result<UsageResponse, Error> {
    let (mut responses, progress) =
        (client.call(client.admin().usage(request)).await.map_err(refused)?, Progress::new("keys and revisions"));
    while let Some(response) = client.in_time(responses.message()).await.map_err(refused)? {
        if response.done {
            return Ok(response);
        }
        progress.set(response.read.min(response.total), Some(response.total));
    }
    Err(Error::new("the server ended the call early"))
}

pub fn resource_of(row: &Row) -> String {
    if row.copy { format!("{} (copy)", row.resource) } else { row.resource.clone() }
}

fn entry(row: &Row, by: By, is_of_file: bool) -> Entry {
    let Row {
        cluster, resource, copy, namespace, name, objects, live_bytes, old_values, history_bytes, writer, ..
    } = row;
    let or_none = |text: &String| if text.is_empty() { "<none>".to_owned() } else { text.clone() };
    let (mut cells, mut value) = match by {
        By::Resource => {
            (vec![resource_of(row), cluster.clone()], json!({"resource": resource, "cluster": cluster, "copy": copy}))
        }
        By::Namespace => (vec![or_none(namespace)], json!({"namespace": namespace})),
        By::Manager => (vec![or_none(name)], json!({"manager": name})),
        By::Object => (
            vec![resource_of(row), or_none(namespace), name.clone()],
            json!({"resource": resource, "cluster": cluster, "copy": copy, "namespace": namespace, "name": name}),
        ),
    };
    let name = if let By::Object = by { cells.join("/") } else { cells[0].clone() };
    let rate = Some((row.writes_per_second * 10.0).round() / 10.0).filter(|_| !is_of_file);
    cells.extend([live_bytes, history_bytes].map(|bytes| BinaryBytes(*bytes).to_string()));
    cells.extend([
        objects.to_string(),
        old_values.to_string(),
        rate.map_or("-".to_owned(), |it| format!("{it:.1}")),
        writer.clone(),
    ]);
    let figures = json!({
        "liveBytes": live_bytes, "historyBytes": history_bytes, "objects": objects, "revisions": old_values,
        "writesPerSecond": rate, "writer": writer,
    });
    figures.as_object().into_iter().flatten().for_each(|(member, figure)| value[member] = figure.clone());
    Entry { name, cells, value }
}
