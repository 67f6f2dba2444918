//! `stowage explain`: a resource's route, from the configuration alone, or from a server with its placement.

use serde_json::json;

use super::client::{self, ConnectionArgs, refused};
use super::configuration::ConfigurationArgs;
use super::output::inline;
use super::{Error, names, print};
use crate::api::{self, objects};
use crate::config;
use crate::object::GroupResource;
use crate::server::ListenAddress;

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// <plural>.<group>, or any other name that fits one resource
    resource: String,
    /// An object's name, to show its key
    name: Option<String>,
    /// The object's namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    /// Ask this server, which also knows where the objects are, and whether a move is pending [default: $STOWAGE_SERVER,
    /// unless a configuration is given]
    #[arg(short, long, value_name = "ADDR", conflicts_with = "paths")]
    server: Option<ListenAddress>,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    /// ExplainResponse, in protobuf's JSON
    Json,
}

pub async fn explain(args: ExplainArgs) -> Result<(), Error> {
    let request = api::ExplainRequest {
        resource: args.resource,
        namespace: args.namespace.unwrap_or_default(),
        name: args.name.unwrap_or_default(),
    };
    let server = match args.server {
        None if !args.configuration.is_given() => client::server_of_environment()?,
        given => given,
    };
    let route = match server {
        None => offline(&args.configuration, request)?,
        Some(address) => {
            let client = args.connection.connect(address).await?;
            let resource = names::whole(&client, &request.resource).await?;
            client.call(client.catalog().explain(api::ExplainRequest { resource, ..request })).await.map_err(refused)?
        }
    };
    print(&match args.output {
        Output::Json => as_json(&route),
        Output::Text => as_text(&route),
    })
}

fn offline(configuration: &ConfigurationArgs, request: api::ExplainRequest) -> Result<api::ExplainResponse, Error> {
    let loaded = config::load(&configuration.offline_inputs()).map_err(Error::new)?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let catalog = &loaded.snapshot.catalog;
    let resource = match &catalog.find(&request.resource)[..] {
        [only] if catalog.get(&GroupResource::parse(&request.resource)).is_none() => only.name.to_string(),
        _ => request.resource,
    };
    objects::explain(&loaded.snapshot, &api::ExplainRequest { resource, ..request }).map_err(Error::new)
}

/// Each with its field and its label.
fn settings(route: &api::ExplainResponse) -> impl Iterator<Item = (&str, &str, &api::explain_response::Setting)> {
    let settings = [
        ("storedAs", "stored as", &route.stored_as),
        ("cluster", "cluster", &route.cluster),
        ("prefix", "prefix", &route.prefix),
        ("mediaType", "media type", &route.media_type),
        ("storageVersion", "storage version", &route.storage_version),
        ("encryption", "encryption", &route.encryption),
    ];
    settings.into_iter().filter_map(|(field, label, setting)| Some((field, label, setting.as_ref()?)))
}

fn faults(route: &api::ExplainResponse) -> impl Iterator<Item = (&str, &str, &String)> {
    let faults = [
        ("reloadError", "reload refused", &route.reload_error),
        ("placementError", "place unknown", &route.placement_error),
    ];
    faults.into_iter().filter(|(_, _, why)| !why.is_empty())
}

fn as_json(route: &api::ExplainResponse) -> String {
    let mut answer = json!({"endpoints": route.endpoints, "key": route.key});
    for (field, _, setting) in settings(route) {
        answer[field] = json!({"value": setting.value, "source": setting.source});
    }
    if let Some(api::Place { cluster, endpoints, key_prefix, stored_as }) = &route.placement {
        answer["placement"] =
            json!({"cluster": cluster, "endpoints": endpoints, "keyPrefix": key_prefix, "storedAs": stored_as});
        answer["placementKey"] = route.placement_key.as_str().into();
        answer["movePending"] = route.move_pending.into();
    }
    faults(route).for_each(|(field, _, why)| answer[field] = why.as_str().into());
    format!("{answer:#}\n")
}

fn as_text(route: &api::ExplainResponse) -> String {
    let mut lines =
        Vec::from_iter(settings(route).map(|(_, label, it)| (label, format!("{:<35}  {}", it.value, it.source))));
    lines.extend([("endpoints", route.endpoints.join(", ")), ("key", route.key.clone())]);
    if let Some(place) = &route.placement {
        let pending = if route.move_pending { "; a move is pending" } else { "" };
        lines.push(("served from", format!("{} in cluster {}{pending}", route.placement_key, place.cluster)));
    }
    lines.extend(faults(route).map(|(_, label, why)| (label, why.clone())));
    lines.iter().map(|(label, text)| format!("{label:<17}{}\n", inline(text))).collect()
}
