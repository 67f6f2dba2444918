//! `stowage resources` and `stowage backends`: what a server has.

use indicatif::BinaryBytes;
use serde_json::json;

use super::Error;
use super::client::{ClientArgs, refused};
use super::listing::{Entry, ListingArgs};
use super::names::Names;
use super::printer::Form;
use crate::api::{Backend, ListBackendsRequest, Resource};
use crate::object::name::api_version;

#[derive(clap::Args)]
pub struct ResourcesArgs {
    /// Only this API group; '' is the core group
    #[arg(long, value_name = "GROUP")]
    api_group: Option<String>,
    /// Only namespaced resources, or with =false only the others
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    namespaced: Option<bool>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
pub struct CommonArgs {
    #[command(flatten)]
    pub listing: ListingArgs,
    #[command(flatten)]
    pub client: ClientArgs,
}

pub async fn resources(args: ResourcesArgs) -> Result<(), Error> {
    let names = Names::fetch(&args.common.client.connect().await?).await?;
    let chosen = names.resources.iter().filter(|resource| {
        args.api_group.as_ref().is_none_or(|group| *group == resource.group)
            && args.namespaced.is_none_or(|namespaced| namespaced == resource.namespaced)
    });
    let heading = ["NAME", "SHORTNAMES", "APIVERSION", "NAMESPACED", "KIND", "VERSIONS", "SUBRESOURCES", "CATEGORIES"];
    args.common
        .listing
        .show(&heading[..if args.common.listing.output == Some(Form::Wide) { 8 } else { 5 }], chosen.map(resource))?;
    if names.incomplete {
        Err(Error::new("there may be more: the server has not loaded its stored CRDs"))
    } else {
        Ok(())
    }
}

fn resource(resource: &Resource) -> Entry {
    let Resource {
        resource: name, group, plural, singular, kind, namespaced, short_names, categories, versions, ..
    } = resource;
    let preferred = versions.first().cloned().unwrap_or_default();
    let described: Vec<_> =
        versions.iter().map(|it| json!({"name": it.name, "subresources": it.subresources})).collect();
    Entry {
        name: name.clone(),
        cells: vec![
            plural.clone(),
            short_names.join(","),
            api_version(group, &preferred.name),
            namespaced.to_string(),
            kind.clone(),
            versions.iter().map(|version| &*version.name).collect::<Vec<_>>().join(","),
            preferred.subresources.join(","),
            categories.join(","),
        ],
        value: json!({
            "resource": name, "group": group, "plural": plural, "singular": singular, "kind": kind,
            "namespaced": namespaced, "shortNames": short_names, "categories": categories, "versions": described,
        }),
    }
}

pub async fn backends(args: CommonArgs) -> Result<(), Error> {
    let client = args.client.connect().await?;
    let backends = client.call(client.catalog().list_backends(ListBackendsRequest::default())).await;
    let backends = backends.map_err(refused)?.backends;
    args.listing.show(
        &["ENDPOINT", "CLUSTERS", "HEALTHY", "VERSION", "SIZE", "IN USE", "QUOTA", "ALARMS", "ERROR"],
        backends.iter().map(backend),
    )?;
    match backends.iter().filter(|backend| !backend.healthy).count() {
        0 => Ok(()),
        unhealthy => Err(Error::new(format_args!("{unhealthy} of {} backends are unhealthy", backends.len()))),
    }
}

fn backend(backend: &Backend) -> Entry {
    let Backend { endpoint, clusters, healthy, error, server_version, size_bytes, in_use_bytes, quota_bytes, alarms } =
        backend;
    let sizes =
        [size_bytes, in_use_bytes, quota_bytes].map(|it| it.map_or("-".to_owned(), |it| BinaryBytes(it).to_string()));
    let before = [endpoint.clone(), clusters.join(","), healthy.to_string(), server_version.clone()];
    Entry {
        name: endpoint.clone(),
        cells: [&before[..], &sizes, &[alarms.join(","), error.clone()]].concat(),
        value: json!({
            "endpoint": endpoint, "clusters": clusters, "healthy": healthy, "error": error, "serverVersion": server_version,
            "sizeBytes": size_bytes, "inUseBytes": in_use_bytes, "quotaBytes": quota_bytes, "alarms": alarms,
        }),
    }
}
