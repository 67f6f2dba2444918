//! `stowage explain`: a resource's route, from the configuration alone.

use std::fmt::Write;

use serde_json::json;

use super::configuration::ConfigurationArgs;
use super::{Error, print};
use crate::config;
use crate::grpc::{self, api};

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
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    /// ExplainResponse, in protobuf's JSON
    Json,
}

pub fn explain(args: ExplainArgs) -> Result<(), Error> {
    let loaded = config::load(&args.configuration.offline_inputs()).map_err(Error::new)?;
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    let catalog = &loaded.snapshot.catalog;
    let resource = match &catalog.find(&args.resource)[..] {
        [only] if catalog.get(&crate::object::GroupResource::parse(&args.resource)).is_none() => only.name.to_string(),
        _ => args.resource,
    };
    let request = api::ExplainRequest {
        resource,
        namespace: args.namespace.unwrap_or_default(),
        name: args.name.unwrap_or_default(),
    };
    let route = grpc::explain(&loaded.snapshot, &request).map_err(Error::new)?;
    let settings = [
        ("storedAs", "stored as", route.stored_as),
        ("cluster", "cluster", route.cluster),
        ("prefix", "prefix", route.prefix),
        ("mediaType", "media type", route.media_type),
        ("storageVersion", "storage version", route.storage_version),
        ("encryption", "encryption", route.encryption),
    ];
    let settings = settings.into_iter().filter_map(|(field, label, setting)| Some((field, label, setting?)));
    print(&match args.output {
        Output::Json => {
            let mut answer = json!({"endpoints": route.endpoints, "key": route.key});
            for (field, _, setting) in settings {
                answer[field] = json!({"value": setting.value, "source": setting.source});
            }
            format!("{answer:#}\n")
        }
        Output::Text => {
            let mut text = String::new();
            for (_, label, setting) in settings {
                let _ = writeln!(text, "{label:<17}{:<32}  {}", setting.value, setting.source);
            }
            text + &format!("{:<17}{}\n{:<17}{}\n", "endpoints", route.endpoints.join(", "), "key", route.key)
        }
    })
}
