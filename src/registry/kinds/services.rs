//! The fields of a Service that go with its type.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::tree::{at, fill, items_mut, object_at, text_at};
use crate::object::json::{self, Map, Value};

pub fn prepare(service: &mut Map, old: Option<&Map>) {
    let (spec, old) = (object_at(service, "spec"), old.and_then(|old| at(old, "spec").as_object()));
    keep_allocated(spec, old);
    if !has_cluster_ip(spec) {
        spec.remove("internalTrafficPolicy");
    }
    let Some(old) = old else { return };
    drop_those_of_the_old_type(spec, old);
    if !is_balanced(spec) {
        object_at(service, "status").insert("loadBalancer".into(), json!({}));
    }
}

pub fn is_reached_from_outside(spec: &Map) -> bool {
    may_have_node_ports(spec) || text_at(spec, "type") == "ClusterIP" && spec.contains_key("externalIPs")
}

fn has_cluster_ip(spec: &Map) -> bool {
    text_at(spec, "type") != "ExternalName"
}

fn is_balanced(spec: &Map) -> bool {
    text_at(spec, "type") == "LoadBalancer"
}

fn may_have_node_ports(spec: &Map) -> bool {
    is_balanced(spec) || text_at(spec, "type") == "NodePort"
}

fn checks_health(spec: &Map) -> bool {
    is_balanced(spec) && text_at(spec, "externalTrafficPolicy") == "Local"
}

/// Only what the update has left as it was.
fn drop_those_of_the_old_type(spec: &mut Map, old: &Map) {
    let mut drop_with = |needs: fn(&Map) -> bool, names: &[&str]| {
        if needs(old) && !needs(spec) {
            spec.retain(|name, value| !names.contains(&name.as_str()) || old.get(name) != Some(value));
        }
    };
    drop_with(has_cluster_ip, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"]);
    drop_with(checks_health, &["healthCheckNodePort"]);
    drop_with(is_balanced, &["allocateLoadBalancerNodePorts", "loadBalancerClass"]);
    drop_with(is_reached_from_outside, &["externalTrafficPolicy"]);
    let node_ports = |spec: &Map| -> HashSet<_> {
        at(spec, "ports").as_array().into_iter().flatten().filter_map(|port| port["nodePort"].as_i64()).collect()
    };
    if may_have_node_ports(old) && !may_have_node_ports(spec) && node_ports(spec).is_subset(&node_ports(old)) {
        items_mut(spec, "ports").for_each(|port| drop(port.remove("nodePort")));
    }
}

/// stowage allocates nothing, but a manifest must not wipe what kube-apiserver has allocated.
fn keep_allocated(spec: &mut Map, old: Option<&Map>) {
    let both = |has: fn(&Map) -> bool, spec: &Map| old.filter(|old| has(old) && has(spec));
    let keep = |spec: &mut Map, old: &Map, name: &str| {
        if !spec.contains_key(name) {
            json::copy_member(spec, old, name);
        }
    };
    if let Some(old) = both(has_cluster_ip, spec) {
        ["clusterIP", "ipFamilies", "ipFamilyPolicy"].into_iter().for_each(|name| keep(spec, old, name));
        if spec.get("clusterIP") == old.get("clusterIP") {
            keep(spec, old, "clusterIPs");
        }
    }
    if let Some(address) = spec.get("clusterIP").cloned() {
        fill(spec, "clusterIPs", vec![address]);
    }
    if let Some(old) = both(checks_health, spec) {
        keep(spec, old, "healthCheckNodePort");
    }
    let has_node_ports = |spec: &Map| may_have_node_ports(spec) && *at(spec, "allocateLoadBalancerNodePorts") != false;
    if let Some(old) = both(has_node_ports, spec) {
        let given: HashSet<_> = items_mut(spec, "ports").map(|it| at(it, "nodePort").as_i64()).collect();
        let ports = at(old, "ports").as_array().into_iter().flatten().filter_map(Value::as_object);
        let free = ports.filter(|port| !given.contains(&at(port, "nodePort").as_i64()));
        let free: HashMap<_, _> = free.map(|port| (text_at(port, "name"), port)).collect();
        for port in items_mut(spec, "ports") {
            if let Some(before) = free.get(text_at(port, "name")) {
                keep(port, before, "nodePort");
            }
        }
    }
}
