//! What a Pod gets that a template of one does not.

use jiff::Timestamp;
use serde_json::json;

use super::tree::{at, fill, items_mut, object_at};
use crate::object::json::{Map, Value};
use crate::object::meta;
use crate::object::quantity::Quantity;

/// The resources that a Pod can have as a whole, and that decide its QoS class.
const COMPUTE: [&str; 2] = ["cpu", "memory"];

pub fn apply_defaults(spec: &mut Map) {
    fill(spec, "enableServiceLinks", true);
    let is_on_host = *at(spec, "hostNetwork") == true;
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec, list) {
            request_the_limits(container);
            for port in items_mut(container, "ports").filter(|port| is_on_host && *at(port, "containerPort") != 0) {
                fill(port, "hostPort", at(port, "containerPort").clone());
            }
        }
    }
    if at(spec, "resources.limits").is_object() {
        for resource in COMPUTE {
            if let Some(total) = requested_by_containers(spec, resource) {
                fill(object_at(spec, "resources.requests"), resource, total.to_string());
            }
        }
        request_the_limits(spec);
    }
}

fn request_the_limits(holder: &mut Map) {
    for (resource, limit) in at(holder, "resources.limits").as_object().cloned().into_iter().flatten() {
        fill(object_at(holder, "resources.requests"), &resource, limit);
    }
}

fn containers<'a>(spec: &'a Map, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    at(spec, list).as_array().into_iter().flatten()
}

/// The most at any time: an init container runs beside the sidecars before it, and the others beside them all.
fn requested_by_containers(spec: &Map, resource: &str) -> Option<Quantity> {
    let with = |sum: Option<Quantity>, container: &Value| {
        let request = container["resources"]["requests"][resource].as_str().and_then(Quantity::parse);
        sum.zip(request).and_then(|(sum, request)| sum.checked_add(request)).or(sum).or(request)
    };
    let (mut sidecars, mut most) = (None, None);
    for container in containers(spec, "initContainers") {
        most = most.max(with(sidecars, container));
        if container["restartPolicy"] == "Always" {
            sidecars = with(sidecars, container);
        }
    }
    most.max(containers(spec, "containers").fold(sidecars, with))
}

pub fn first_status(pod: &Map) -> Value {
    let mut status = json!({"phase": "Pending", "qosClass": at(pod, "spec").as_object().map(qos_class)});
    if at(pod, "spec.schedulingGates").is_array() {
        status["conditions"] = json!([{
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastProbeTime": null,
            "lastTransitionTime": meta::time::format(Timestamp::now()),
        }]);
    }
    status
}

fn qos_class(spec: &Map) -> &'static str {
    let all: Vec<_> = match spec.get("resources") {
        Some(whole) => vec![whole],
        None => containers(spec, "containers")
            .chain(containers(spec, "initContainers"))
            .map(|it| &it["resources"])
            .collect(),
    };
    let mut amounts = Vec::new();
    for resources in all {
        let amount = |bound: &str, name: &str| resources[bound][name].as_str().filter(|amount| *amount != "0");
        amounts.extend(COMPUTE.map(|name| (amount("requests", name), amount("limits", name))));
    }
    if amounts.iter().all(|amounts| *amounts == (None, None)) {
        "BestEffort"
    } else if amounts.iter().all(|(request, limit)| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
