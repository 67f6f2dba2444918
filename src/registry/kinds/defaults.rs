//! Defaults. As in Kubernetes they belong to a type, and apply wherever that occurs in an object.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::json;

use super::pods;
use super::secrets::merge_string_data;
use super::services::is_reached_from_outside;
use super::tree::{at, fill, items_mut, object_at, text_at};
use crate::catalog::builtin::messages::{Element, Message, MessageId, Shape, message_of};
use crate::object::json::{self, Map, Value};
use crate::object::meta;
use crate::object::quantity::Quantity;

pub const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// By message, those that depend on nothing. The table of messages has more.
static CONSTANT: LazyLock<HashMap<String, Map>> =
    LazyLock::new(|| serde_json::from_str(include_str!("defaults.json")).expect("the defaults are built in"));

/// The object must be spelled as Go would spell it, and stays so. `message_version` is that of its message.
pub fn apply(object: &mut Map, message_version: Option<&str>) {
    match (message_version.and_then(|version| message_of(version, json::text(object, "kind"))), text_at(object, "kind"))
    {
        (Some(id), _) => of_message(id, object),
        (None, "CustomResourceDefinition") => of_crd(object),
        (None, "APIService") => fill_port(object.get_mut("spec")),
        (None, _) => {}
    }
}

fn of_message(id: MessageId, object: &mut Map) {
    let (name, message) = (id.name(), id.message());
    for (member, value) in CONSTANT.get(name).into_iter().flatten() {
        set_if_zero(message, object, member, || value.clone());
    }
    for field in &message.fields {
        let is_left_out = |text: &&str| field.shape == Shape::Plain && ["0", r#""""#].contains(text);
        if let Some(text) = field.marker("default").filter(|text| !is_left_out(text)) {
            set_if_zero(message, object, field.name, || json::parse(text.as_bytes()).unwrap_or_default());
        }
    }
    computed(name, object);
    for field in message.fields.iter().filter(|field| field.name != "metadata") {
        let Element::Message(inner) = field.element else { continue };
        match field.shape {
            Shape::Inline => of_message(inner, object),
            Shape::List => items_mut(object, field.name).for_each(|item| of_message(inner, item)),
            Shape::Plain | Shape::Optional if let Some(Value::Object(member)) = object.get_mut(field.name) => {
                of_message(inner, member);
            }
            Shape::Plain | Shape::Optional | Shape::Map => {}
        }
    }
}

/// Only a pointer tells zero from absent.
fn set_if_zero(message: &Message, object: &mut Map, name: &str, value: impl FnOnce() -> Value) {
    let is_plain = || message.member(name).is_some_and(|field| field.shape == Shape::Plain);
    if object.get(name).is_none_or(|held| held.is_null() || *held == "" && is_plain()) {
        object.insert(name.to_owned(), value());
    }
}

fn computed(message: &str, object: &mut Map) {
    match message {
        "core.v1.Namespace" => label_namespace(object),
        "core.v1.Secret" => merge_string_data(object),
        "core.v1.Pod" => pods::apply_defaults(object_at(object, "spec")),
        "core.v1.ResourceRequirements" | "core.v1.VolumeResourceRequirements" => {
            let bounds = object.values_mut().filter_map(Value::as_object_mut);
            for amount in bounds.flat_map(Map::values_mut) {
                if let Some(exact) = amount.as_str().and_then(Quantity::parse).filter(|it| it.rounded_to_milli() != *it)
                {
                    *amount = exact.rounded_to_milli().to_string().into();
                }
            }
        }
        "core.v1.PodSpec" => {
            // The second is the older name of the first.
            let names = ["serviceAccountName", "serviceAccount"];
            if let Some(account) = names.iter().find_map(|name| object.get(*name)).cloned() {
                object.extend(names.map(|name| (name.to_owned(), account.clone())));
            }
        }
        "core.v1.Container" | "core.v1.EphemeralContainerCommon" => {
            fill(object, "imagePullPolicy", pull_policy(text_at(object, "image")));
        }
        "core.v1.Volume" if object.keys().all(|name| name == "name") => fill(object, "emptyDir", Map::new()),
        "core.v1.ReplicationController" => {
            inherit_labels(object);
            if let labels @ Value::Object(_) = at(object, "spec.template.metadata.labels").clone() {
                fill(object_at(object, "spec"), "selector", labels);
            }
        }
        "core.v1.ServiceSpec" => of_service(object),
        "core.v1.ServicePort" if *at(object, "targetPort") == 0 || *at(object, "targetPort") == "" => {
            object.insert("targetPort".into(), at(object, "port").clone());
        }
        "core.v1.Service" if text_at(object, "spec.type") == "LoadBalancer" => {
            let balancer = object.get_mut("status").and_then(|it| it.get_mut("loadBalancer")?.as_object_mut());
            let addresses = balancer.into_iter().flat_map(|it| items_mut(it, "ingress"));
            addresses.filter(|it| it.contains_key("ip")).for_each(|address| fill(address, "ipMode", "VIP"));
        }
        "apps.v1.DaemonSet" => fill(object_at(object, "metadata.annotations"), TEMPLATE_GENERATION, "0"),
        "apps.v1.DeploymentStrategy" | "apps.v1.DaemonSetUpdateStrategy" if object["type"] == "RollingUpdate" => {
            fill(object, "rollingUpdate", Map::new());
        }
        "apps.v1.StatefulSetUpdateStrategy" if !object.contains_key("type") => {
            fill(object, "type", "RollingUpdate");
            fill(object, "rollingUpdate", Map::new());
        }
        "autoscaling.v2.HorizontalPodAutoscalerBehavior" => {
            let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 15});
            let (doubling, by_four) = (policy("Percent", 100), policy("Pods", 4));
            for (direction, policies) in [("scaleUp", json!([by_four, doubling])), ("scaleDown", json!([doubling]))] {
                fill(object_at(object, direction), "selectPolicy", "Max");
                fill(object_at(object, direction), "policies", policies);
            }
            fill(object_at(object, "scaleUp"), "stabilizationWindowSeconds", 0);
        }
        "batch.v1.Job" => {
            inherit_labels(object);
            of_job(object_at(object, "spec"));
        }
        "rbac.v1.Subject" if matches!(text_at(object, "kind"), "User" | "Group") => {
            fill(object, "apiGroup", "rbac.authorization.k8s.io");
        }
        "networking.v1.NetworkPolicySpec" => {
            let types = if object.contains_key("egress") { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) };
            fill(object, "policyTypes", types);
        }
        _ => {}
    }
}

pub fn label_namespace(namespace: &mut Map) {
    if let Some(name) = meta::of(namespace).get("name").cloned() {
        object_at(namespace, "metadata.labels").insert("kubernetes.io/metadata.name".into(), name);
    }
}

/// An image that names neither a tag nor a digest is the latest.
fn pull_policy(image: &str) -> &'static str {
    let (named, digest) = image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (path, tag) = match named.rsplit_once(':') {
        Some((path, tag)) if !tag.contains('/') => (path, Some(tag)),
        _ => (named, None),
    };
    // Only a registry's name may have capitals, and Kubernetes finds no tag in what is not a reference.
    let is_host = |name: &str| name.contains(|it: char| it == '.' || it == ':' || it.is_ascii_uppercase());
    let repository = path.split_once('/').filter(|(host, _)| is_host(host)).map_or(path, |it| it.1);
    let is_word = |word: &str| {
        word.starts_with(|it: char| it.is_ascii_alphanumeric())
            && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b"._-".contains(&it))
    };
    let is_latest = tag.map_or(digest.is_none(), |tag| tag == "latest");
    if is_latest && repository.split('/').all(is_word) { "Always" } else { "IfNotPresent" }
}

fn inherit_labels(object: &mut Map) {
    if let labels @ Value::Object(_) = at(object, "spec.template.metadata.labels").clone() {
        fill(meta::of_mut(object), "labels", labels);
    }
}

fn of_service(spec: &mut Map) {
    if spec["sessionAffinity"] == "None" {
        spec.remove("sessionAffinityConfig");
    } else if spec["sessionAffinity"] == "ClientIP" {
        fill(object_at(spec, "sessionAffinityConfig.clientIP"), "timeoutSeconds", 10_800);
    }
    let kind = text_at(spec, "type").to_owned();
    if is_reached_from_outside(spec) {
        fill(spec, "externalTrafficPolicy", "Cluster");
    }
    if kind != "ExternalName" {
        fill(spec, "internalTrafficPolicy", "Cluster");
    }
    if kind == "LoadBalancer" {
        fill(spec, "allocateLoadBalancerNodePorts", true);
    }
}

/// These are not for a CronJob's template.
fn of_job(spec: &mut Map) {
    if !spec.contains_key("parallelism") {
        fill(spec, "completions", 1);
    }
    fill(spec, "parallelism", 1);
    fill(spec, "backoffLimit", if spec.contains_key("backoffLimitPerIndex") { i32::MAX } else { 6 });
    fill(spec, "completionMode", "NonIndexed");
    fill(spec, "suspend", false);
    fill(spec, "manualSelector", false);
    let replaced = if spec.contains_key("podFailurePolicy") { "Failed" } else { "TerminatingOrFailed" };
    fill(spec, "podReplacementPolicy", replaced);
}

/// Its fields have not been checked yet.
fn of_crd(crd: &mut Map) {
    let Some(Value::Object(spec)) = crd.get_mut("spec") else { return };
    fill(spec, "conversion", json!({"strategy": "None"}));
    if *at(spec, "preserveUnknownFields") == false {
        spec.remove("preserveUnknownFields");
    }
    fill_port(spec.get_mut("conversion").and_then(|it| it.pointer_mut("/webhook/clientConfig")));
    if let Some(Value::Object(names)) = spec.get_mut("names")
        && let Some(kind) = at(names, "kind").as_str().map(str::to_owned)
    {
        names.retain(|_, name| *name != "");
        fill(names, "singular", kind.to_lowercase());
        fill(names, "listKind", kind + "List");
    }
}

fn fill_port(holder: Option<&mut Value>) {
    if let Some(Value::Object(service)) = holder.and_then(|it| it.get_mut("service")) {
        fill(service, "port", 443);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::builtin::messages::message_named;

    #[test]
    fn each_constant_is_of_a_field_that_exists() {
        for (name, members) in &*CONSTANT {
            let message = message_named(name).unwrap_or_else(|| panic!("{name}")).message();
            assert_eq!(members.keys().find(|member| message.member(member).is_none()), None, "{name}");
        }
    }
}
