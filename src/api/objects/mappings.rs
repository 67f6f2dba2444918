//! The look-ups of service mappings. They need no running server, so that the command line gives the same answers.

use std::sync::Arc;

use super::documents::{self, Encoding};
use super::proto::list_service_mappings_request::Filter;
use super::proto::resolve_resource_config_request::By;
use super::proto::{
    Document, ListServiceMappingsRequest, ListServiceMappingsResponse, ResolveResourceConfigRequest,
    ResolveResourceConfigResponse,
};
use crate::catalog::config_reader::near_miss;
use crate::catalog::mappings::{Config, KindConfigs, Mapping, Mappings};
use crate::object::json::{self, Value};
use crate::object::name::split_api_version;
use crate::object::status::excerpt;
use crate::object::{Reason, Status, meta};

/// Only this much of an unknown name is compared and quoted.
const QUOTED_BYTES: usize = 253;

pub fn list(mappings: &Mappings, request: ListServiceMappingsRequest) -> Result<ListServiceMappingsResponse, Status> {
    let encoding = encoding(request.format, None)?;
    let found = match request.filter {
        None | Some(Filter::GeneratedOnly(false)) => mappings.iter().collect(),
        Some(Filter::GeneratedOnly(true)) => mappings.iter().filter(|mapping| mapping.is_generated_only()).collect(),
        Some(Filter::Group(group)) => vec![of_group(mappings, &group)?],
        Some(Filter::ServiceHostName(host)) => of_host(mappings, &host)?,
    };
    let documents = found.iter().map(|mapping| render(encoding, &mapping.document()));
    Ok(ListServiceMappingsResponse { mappings: documents.collect::<Result<_, _>>()? })
}

pub fn resolve(
    mappings: &Mappings,
    request: ResolveResourceConfigRequest,
) -> Result<ResolveResourceConfigResponse, Status> {
    let ResolveResourceConfigRequest { group, by, format } = request;
    let by = by.ok_or_else(|| Status::bad_request("give one of kind, terraform_type and object"))?;
    let encoding = encoding(format, if let By::Object(sent) = &by { Some(sent) } else { None })?;
    let configs = match by {
        By::Object(document) => std::slice::from_ref(of_object(mappings, &group, document)?),
        _ if group.is_empty() => return Err(Status::bad_request("give the group of the kind or Terraform type")),
        By::Kind(kind) => of_kind(mappings, &group, &kind)?.all(),
        By::TerraformType(name) => std::slice::from_ref(of_terraform_type(of_group(mappings, &group)?, &name)?),
    };
    let documents = configs.iter().map(|config| render(encoding, &config.document));
    Ok(ResolveResourceConfigResponse { configs: documents.collect::<Result<_, _>>()? })
}

fn of_group<'m>(mappings: &'m Mappings, group: &str) -> Result<&'m Mapping, Status> {
    let known = mappings.iter().map(|mapping| mapping.group.as_str());
    mappings.of_group(group).ok_or_else(|| not_found("no service mapping has the group", group, known))
}

fn of_host<'m>(mappings: &'m Mappings, host: &str) -> Result<Vec<&'m Mapping>, Status> {
    let found: Vec<_> = mappings.iter().filter(|mapping| mapping.host_name() == Some(host)).collect();
    if found.is_empty() {
        return Err(not_found("no service mapping has the host", host, mappings.iter().filter_map(Mapping::host_name)));
    }
    Ok(found)
}

fn of_kind<'m>(mappings: &'m Mappings, group: &str, kind: &str) -> Result<&'m Arc<KindConfigs>, Status> {
    let known = of_group(mappings, group)?.configs().iter().map(|config| config.kind.as_str());
    mappings.of_kind(group, kind).ok_or_else(|| not_found(&format!("{group} has no config of the kind"), kind, known))
}

fn of_terraform_type<'m>(mapping: &'m Mapping, name: &str) -> Result<&'m Arc<Config>, Status> {
    mapping.configs().iter().find(|config| config.name == name).ok_or_else(|| {
        let known = mapping.configs().iter().map(|config| config.name.as_str());
        not_found(&format!("{} has no config of the Terraform type", mapping.group), name, known)
    })
}

/// `asked_group` may be empty.
fn of_object<'m>(mappings: &'m Mappings, asked_group: &str, document: Document) -> Result<&'m Arc<Config>, Status> {
    let Value::Object(object) = documents::read(Some(document), "object")?.value else {
        return Err(Status::bad_request("`object` must be a map"));
    };
    let (api_version, kind) = (json::text(&object, "apiVersion"), json::text(&object, "kind"));
    let group = if api_version.is_empty() { asked_group } else { split_api_version(api_version).0 };
    if kind.is_empty() || (api_version.is_empty() && asked_group.is_empty()) {
        return Err(Status::bad_request("`object` needs an apiVersion and a kind"));
    }
    if !asked_group.is_empty() && asked_group != group {
        return Err(Status::bad_request("`group` is not that of the object's apiVersion; leave it out"));
    }
    let selected = of_kind(mappings, group, kind)?.select(&object);
    selected.map_err(|cause| Status::invalid(group, kind, json::text(meta::of(&object), "name"), vec![cause]))
}

fn not_found<'k>(complaint: &str, given: &str, known: impl Iterator<Item = &'k str>) -> Status {
    let given = excerpt(given, QUOTED_BYTES);
    let hint = near_miss(&given, known).map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
    Status::new(Reason::NotFound, format_args!("{complaint} {given:?}{hint}"))
}

fn encoding(format: i32, sent: Option<&Document>) -> Result<Encoding, Status> {
    match Encoding::asked(format, sent)? {
        Encoding::Protobuf => {
            Err(Status::bad_request("service mappings have no protobuf schema; use json, value, yaml or cbor"))
        }
        other => Ok(other),
    }
}

fn render(encoding: Encoding, value: &Value) -> Result<Document, Status> {
    encoding.render(&json::to_string(value).into())
}
