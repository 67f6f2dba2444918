//! A CustomResourceDefinition to a resource, with kube-apiserver's checks of names, versions and subresources.

use super::config_reader::{self, Field, Findings};
use super::resource::SharedSchema;
use super::schemas::Schemas;
use super::{
    Resource, ScalePaths, Scope, SelectorForm, Version, builtin, digest, lifecycle, own_subresources, priority,
    reading, webhook,
};
use crate::object::json::Value;
use crate::object::{GroupResource, name};

/// There is a resource exactly if there is no fault. `origin` says where the CRD is, for people.
pub fn read(crd: &Value, origin: &str) -> (Option<Resource>, Findings) {
    let (resource, findings) = config_reader::read(crd, |root| resource(root, origin));
    (resource.filter(|_| findings.faults.is_empty()), findings)
}

fn resource(root: &Field, origin: &str) -> Option<Resource> {
    root.expect_mapping();
    let (metadata, spec) = (root.get("metadata"), root.get("spec"));
    spec.expect_mapping();
    let names = spec.get("names");
    names.expect_mapping();

    let group = spec.get("group").required().name(check_group);
    let plural = names.get("plural").required().name(check_label);
    let name = group.zip(plural).map(|(group, plural)| GroupResource::new(group, plural));
    check_object_name(&metadata.get("name"), name.as_ref());
    let singular = names.get("singular").name(check_label);
    let kind = names.get("kind").required().name(check_kind);
    let list_kind = names.get("listKind").name(check_kind);
    if kind.is_some() && kind == list_kind {
        names.get("listKind").fault("must differ from the kind");
    }
    let (short_names, categories) = (labels(&names.get("shortNames")), labels(&names.get("categories")));
    let scope = scope(&spec.get("scope"));
    let mut schemas = Schemas::default();
    let versions = versions(&spec.get("versions"), group.unwrap_or_default(), &mut schemas);
    let (annotations, sound_versions) = (metadata.get("annotations"), versions.as_ref().map_or(&[][..], |it| &it.0));
    let lifecycle = lifecycle::read(&annotations, sound_versions);
    let own_subresources = own_subresources::read(&annotations, sound_versions, &lifecycle);
    let webhook = webhook::read(&spec.get("conversion"));
    let preserve = spec.get("preserveUnknownFields");
    if preserve.flag() {
        preserve.fault_with("cannot be true", "set x-kubernetes-preserve-unknown-fields in the schema instead");
    }

    let (name, kind, (mut versions, storage_version)) = (name?, kind?, versions?);
    reading::word_deprecations(&mut versions, kind);
    Some(Resource {
        key_prefix: format!("{}/{}", name.group, name.plural),
        name,
        kind: kind.to_owned(),
        list_kind: list_kind.map_or_else(|| format!("{kind}List"), str::to_owned),
        singular: singular.map_or_else(|| kind.to_lowercase(), str::to_owned),
        short_names,
        categories,
        scope: scope?,
        lifecycle,
        own_subresources,
        webhook,
        versions,
        storage_version,
        origin: origin.to_owned(),
        fingerprint: digest::fingerprint(root.value(), &schemas.digests),
        is_placeholder: false,
        built_in: None,
        registration: None,
    })
}

pub(super) fn check_group(text: &str) -> Result<(), name::Fault> {
    name::check_dns_subdomain(text)?;
    if text.contains('.') || builtin::is_own_group(text) {
        Ok(())
    } else {
        Err("must be a domain with at least one dot")
    }
}

/// A DNS label in the older sense, which starts with a letter.
pub(super) fn check_label(text: &str) -> Result<(), name::Fault> {
    name::check_dns_label(text)?;
    if text.starts_with(|c: char| c.is_ascii_lowercase()) { Ok(()) } else { Err("must start with a letter") }
}

pub(super) fn check_kind(text: &str) -> Result<(), name::Fault> {
    check_label(&text.to_ascii_lowercase())
        .map_err(|_| "must be at most 63 letters, digits and '-', start with a letter, and not end with '-'")
}

fn check_object_name(field: &Field, expected: Option<&GroupResource>) {
    if let (Some(given), Some(expected)) = (field.required().name(name::check_dns_subdomain), expected)
        && given != expected.to_string()
    {
        field.fault_with("must be <spec.names.plural>.<spec.group>", format!("write \"{expected}\""));
    }
}

fn labels(list: &Field) -> Vec<String> {
    list.items().iter().filter_map(|item| item.required().name(check_label)).map(str::to_owned).collect()
}

fn scope(field: &Field) -> Option<Scope> {
    match field.required().text()? {
        "Namespaced" => Some(Scope::Namespaced),
        "Cluster" => Some(Scope::Cluster),
        other => {
            field.fault_with(
                format!("{other:?} is not a scope"),
                config_reader::suggest(other, &["Namespaced", "Cluster"]),
            );
            None
        }
    }
}

/// The versions by priority, and the name of the stored one.
fn versions(list: &Field, group: &str, schemas: &mut Schemas) -> Option<(Vec<Version>, String)> {
    let items = list.required_items();
    let mut versions: Vec<Version> = Vec::new();

    for item in &items {
        match version(item, group, schemas) {
            Some(version) if versions.iter().any(|earlier| earlier.name == version.name) => {
                item.get("name").fault(format!("version {:?} is listed twice", version.name));
            }
            version => versions.extend(version),
        }
    }
    versions.sort_by(|a, b| priority::compare(&a.name, &b.name));
    let stored: Vec<&Field> = items.iter().filter(|item| item.get("storage").flag()).collect();
    if stored.len() != 1 && !items.is_empty() {
        list.fault(format!("exactly one version must have `storage: true`, but {} do", stored.len()));
    }
    Some((versions, stored.first()?.get("name").value().as_str()?.to_owned()))
}

fn version(item: &Field, group: &str, schemas: &mut Schemas) -> Option<Version> {
    item.expect_mapping();
    let name = item.get("name").required().name(check_label);
    let served = item.get("served").flag();
    let subresources = item.get("subresources");
    subresources.expect_mapping();
    let status = subresources.get("status");
    if status.is_given() && !status.value().is_object() {
        status.fault_with("must be a mapping", "write `status: {}`");
    }
    let scale = scale_paths(&subresources.get("scale"));
    let schema = schemas.read(&item.get("schema"), status.is_given());
    let deprecation = reading::deprecation(item);
    let selectable_fields =
        reading::selectable_fields(&item.get("selectableFields"), schema.as_ref().and_then(SharedSchema::get));
    let columns = reading::columns(&item.get("additionalPrinterColumns"));
    name.map(|name| Version {
        name: name.to_owned(),
        api_version: name::api_version(group, name),
        served,
        has_status: status.is_given(),
        scale,
        deprecation,
        selectable_fields,
        columns,
        schema,
    })
}

fn scale_paths(scale: &Field) -> Option<ScalePaths> {
    if !scale.is_given() {
        return None;
    }
    scale.expect_mapping();
    let spec_replicas = path_under(scale.get("specReplicasPath").required(), &[".spec."]);
    let status_replicas = path_under(scale.get("statusReplicasPath").required(), &[".status."]);
    let label_selector = path_under(&scale.get("labelSelectorPath"), &[".spec.", ".status."]);
    Some(ScalePaths {
        default_replicas: None,
        spec_replicas: spec_replicas?,
        status_replicas: status_replicas?,
        label_selector,
        selector_form: SelectorForm::Text,
    })
}

fn path_under(field: &Field, roots: &[&str]) -> Option<Vec<String>> {
    field.parsed(|path| {
        if roots.iter().any(|root| path.starts_with(root)) {
            Ok(path.split('.').skip(1).map(str::to_owned).collect())
        } else {
            Err(format!("{path:?} must start with {}", roots.join(" or ")))
        }
    })
}
