//! `stowage history`: an object's retained versions, and what each has changed.

use serde_json::json;
use similar::TextDiff;

use super::client::refused;
use super::json_text::without_metadata;
use super::listing::ReportArgs;
use super::names::Names;
use super::progress::during;
use super::selection::SelectionArgs;
use super::source::SourceArgs;
use super::table::Table;
use super::{Error, output};
use crate::api::history_response::Change;
use crate::api::{Document, Format, HistoryRequest, HistoryResponse};
use crate::object::json::{self, Value};
use crate::object::yaml;

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// TYPE NAME, or TYPE/NAME
    #[arg(value_name = "TYPE NAME", required = true)]
    words: Vec<String>,
    /// The namespace [default: default]
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Only list the versions
    #[arg(long)]
    no_diff: bool,
    /// Keep metadata.managedFields in the objects and the differences
    #[arg(long)]
    show_managed_fields: bool,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn history(args: HistoryArgs) -> Result<(), Error> {
    let selection =
        SelectionArgs { words: args.words.clone(), namespace: args.namespace.clone(), ..SelectionArgs::default() };
    let [(given, Some(name))] = selection.wanted()?[..] else {
        return Err(Error::usage("name one type and one object"));
    };
    let client = args.source.connect().await?;
    let of = Names::fetch(&client).await?.resolve_one(given)?;
    let (namespace, name, format) = (selection.namespace_of(&of), name.to_owned(), Format::Json.into());
    let request = HistoryRequest { resource: of.resource, version: of.version, namespace, name, format };
    let mut versions = client.call(client.admin().history(request)).await.map_err(refused)?;
    let (mut table, mut earlier, mut unreadable, mut count) = (Table::default(), String::new(), 0, 0);
    // Rows are printed one by one, so their columns must be wide enough from the start.
    table.push(["", "MODIFIED", "kubectl-client-side-apply"]);
    table.take();
    table.push(["VERSION", "CHANGE", "MANAGER", "TIME"]);
    while let Some(version) =
        during("reading the history", versions.message()).await.map_err(|it| refused(client.explain(it)))?
    {
        let HistoryResponse { resource_version, manager, error, .. } = &version;
        let (change, text) =
            (name_of(version.change()), version.object.as_ref().and_then(Document::as_json).unwrap_or("null"));
        let time = time_of(text, manager);
        let hidden: &[&str] = if args.show_managed_fields { &[] } else { &["managedFields"] };
        let object = json::parse(without_metadata(text, hidden).as_bytes()).map_err(Error::new)?;
        let now = if args.no_diff || !error.is_empty() { String::new() } else { as_yaml(object.clone()) };
        let before = Some(std::mem::replace(&mut earlier, now))
            .filter(|it| version.change() == Change::Modified && !it.is_empty());
        let diff = before
            .filter(|_| error.is_empty())
            .map(|it| TextDiff::from_lines(&it, &earlier).unified_diff().context_radius(2).to_string());
        let diff = diff.unwrap_or_default();
        if args.report.is_json() {
            let item = json!({
                "resourceVersion": resource_version, "change": change, "manager": manager, "time": time, "object": object,
                "diff": diff, "error": error,
            });
            output::stream(&format!("{}\n{item:#}", if count == 0 { "[" } else { "," }))?;
        } else {
            table.push([resource_version, change, manager, &time]);
            let below = error.lines().chain(diff.lines()).flat_map(|line| ["    ", line, "\n"]);
            output::stream(&(table.take() + &String::from_iter(below)))?;
        }
        (unreadable, count) = (unreadable + usize::from(!error.is_empty()), count + 1);
    }
    if args.report.is_json() {
        output::stream("\n]\n")?;
    }
    if unreadable == 0 {
        Ok(())
    } else {
        Err(Error::new(format_args!("{unreadable} of {count} versions cannot be read")))
    }
}

fn name_of(change: Change) -> &'static str {
    change.as_str_name().trim_start_matches("CHANGE_")
}

/// A cluster keeps no times, but the writer's entry in the managed fields has one.
fn time_of(object: &str, manager: &str) -> String {
    let entries = json::scan::at(object, &["metadata", "managedFields"]).and_then(|it| json::parse(it.as_bytes()).ok());
    let own =
        entries.as_ref().and_then(Value::as_array).into_iter().flatten().filter(|entry| entry["manager"] == manager);
    own.filter_map(|entry| entry["time"].as_str()).max().unwrap_or_default().to_owned()
}

fn as_yaml(mut object: Value) -> String {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("resourceVersion");
    }
    yaml::to_string(&object)
}
