//! A HorizontalPodAutoscaler of `autoscaling/v1` has one metric as a field, and all else of `v2` as JSON in annotations.

use serde_json::json;

use crate::object::json::{self, Map, Value};
use crate::object::meta;

const PREFIX: &str = "autoscaling.alpha.kubernetes.io/";
const ANNOTATIONS: [&str; 6] =
    ["metrics", "behavior", "current-metrics", "conditions", "scale-down-tolerance", "scale-up-tolerance"];
/// Those that stand for a part of the status.
pub const STATUS_ANNOTATIONS: [&str; 2] =
    ["autoscaling.alpha.kubernetes.io/current-metrics", "autoscaling.alpha.kubernetes.io/conditions"];
const DEFAULT_UTILIZATION: i64 = 80;

/// The members of each source of a metric: the name in `v1`, and the path in `v2`. `*` stands for `target` or `current`.
const SOURCES: [(&str, &[(&str, &str)]); 5] = [
    (
        "object",
        &[("target", "describedObject"), NAME, ("*Value", "*.value"), SELECTOR, ("averageValue", "*.averageValue")],
    ),
    ("pods", &[NAME, AVERAGE, SELECTOR]),
    ("resource", &[("name", "name"), UTILIZATION, AVERAGE]),
    ("containerResource", &[("name", "name"), UTILIZATION, AVERAGE, ("container", "container")]),
    ("external", &[NAME, ("metricSelector", "metric.selector"), ("*Value", "*.value"), AVERAGE]),
];
const NAME: (&str, &str) = ("metricName", "metric.name");
const SELECTOR: (&str, &str) = ("selector", "metric.selector");
const UTILIZATION: (&str, &str) = ("*AverageUtilization", "*.averageUtilization");
const AVERAGE: (&str, &str) = ("*AverageValue", "*.averageValue");

/// The order of Go's structs, which clients see in the annotations' text. Other members follow by name.
const ORDER: &str = "type status lastTransitionTime reason message target kind name apiVersion metricName metricSelector \
    targetValue currentValue targetAverageUtilization currentAverageUtilization targetAverageValue currentAverageValue selector \
    averageValue container matchLabels ScaleUp ScaleDown StabilizationWindowSeconds SelectPolicy Policies Tolerance Type Value";

pub fn to_v1(object: &mut Map) {
    take_annotations(object);
    let mut take =
        |holder, name| object.get_mut(holder).and_then(|it| it.as_object_mut()?.remove(name)).unwrap_or_default();
    let [metrics, behavior] = ["metrics", "behavior"].map(|name| take("spec", name));
    let [current, conditions] = ["currentMetrics", "conditions"].map(|name| take("status", name));
    let of_cpu = |metric: &Value, side| {
        let is_cpu = metric["type"] == "Resource" && metric["resource"]["name"] == "cpu";
        Some(metric["resource"][side]["averageUtilization"].clone()).filter(|it| is_cpu && !it.is_null())
    };
    put(object, "spec.targetCPUUtilizationPercentage", items(&metrics).find_map(|it| of_cpu(it, "target")));
    put(object, "status.currentCPUUtilizationPercentage", items(&current).rev().find_map(|it| of_cpu(it, "current")));
    let others = items(&metrics).filter(|it| of_cpu(it, "target").is_none());
    let values = [
        others.map(|it| metric_to_v1(it, "target")).collect(),
        behavior_to_v1(behavior),
        items(&current).map(|it| metric_to_v1(it, "current")).collect(),
        conditions,
    ];
    for (name, value) in ANNOTATIONS.iter().zip(values).filter(|(_, it)| !it.is_null() && *it != json!([])) {
        json::object_at(object, "metadata.annotations")
            .insert(format!("{PREFIX}{name}"), in_order(&value, true).into());
    }
}

/// As in kube-apiserver, an annotation that does not parse is passed over.
pub fn to_v2(object: &mut Map) {
    let [others, behavior, current, conditions, ..] = take_annotations(object);
    let mut take = |holder, name| object.get_mut(holder)?.as_object_mut()?.remove(name).filter(|it| !it.is_null());
    let (target, utilization) =
        (take("spec", "targetCPUUtilizationPercentage"), take("status", "currentCPUUtilizationPercentage"));
    let of_cpu = |side: &str, value| json!({"type": "Resource", "resource": {"name": "cpu", side: value}});
    let mut metrics = Vec::from_iter(items(&others).map(|it| metric_to_v2(it, "target")));
    let target = target.or(metrics.is_empty().then(|| DEFAULT_UTILIZATION.into()));
    metrics.extend(target.map(|it| of_cpu("target", json!({"type": "Utilization", "averageUtilization": it}))));
    put(object, "spec.metrics", Some(metrics.into()));
    put(
        object,
        "spec.behavior",
        Some(recased(behavior, str::to_lowercase)).filter(|it| it.as_object().is_some_and(|it| !it.is_empty())),
    );
    let current = match current.is_array() {
        true => Some(items(&current).map(|it| metric_to_v2(it, "current")).collect()),
        false => utilization.map(|it| json!([of_cpu("current", json!({"averageUtilization": it}))])),
    };
    put(object, "status.currentMetrics", current);
    put(object, "status.conditions", Some(conditions).filter(Value::is_array));
}

fn take_annotations(object: &mut Map) -> [Value; 6] {
    let Some(annotations) = meta::of_mut(object).get_mut("annotations").and_then(Value::as_object_mut) else {
        return Default::default();
    };
    let taken =
        ANNOTATIONS.map(|name| json::parse(annotations.remove(&format!("{PREFIX}{name}"))?.as_str()?.as_bytes()).ok());
    if annotations.is_empty() {
        meta::of_mut(object).remove("annotations");
    }
    taken.map(Option::unwrap_or_default)
}

fn metric_to_v1(metric: &Value, side: &str) -> Value {
    let mut converted = Map::from_iter([("type".to_owned(), metric["type"].clone())]);
    for (source, members) in SOURCES.iter().filter(|(source, _)| metric[source].is_object()) {
        for (name, path) in *members {
            let name = name.replace('*', side);
            let value = path.replace('*', side).split('.').fold(&metric[source], |it, name| &it[name]).clone();
            // These quantities are no pointers in `v1`.
            let zero = matches!(
                (*source, &*name),
                ("object", "targetValue") | (_, "currentValue") | ("pods", "targetAverageValue")
            ) || name == "currentAverageValue" && *source != "external";
            put(
                &mut converted,
                &format!("{source}.{name}"),
                Some(value).filter(|it| !it.is_null()).or(zero.then(|| "0".into())),
            );
        }
    }
    converted.into()
}

fn metric_to_v2(metric: &Value, side: &str) -> Value {
    let mut converted = Map::from_iter([("type".to_owned(), metric["type"].clone())]);
    for (source, members) in SOURCES.iter().filter(|(source, _)| metric[source].is_object()) {
        // v1 cannot leave an object's value out, and kube-apiserver refuses a target of zero.
        let is_filler = |name: &str| {
            name == "targetValue" && metric[source][name] == "0" && !metric[source]["averageValue"].is_null()
        };
        let given = |name: &str| Some(metric[source][name].clone()).filter(|it| !it.is_null() && !is_filler(name));
        for (name, path) in *members {
            put(&mut converted, &format!("{source}.{}", path.replace('*', side)), given(&name.replace('*', side)));
        }
        let target_type = match *source {
            "object" if given("averageValue").is_none() => "Value",
            "external" if given("targetValue").is_some() => "Value",
            "resource" | "containerResource" if given("targetAverageUtilization").is_some() => "Utilization",
            _ => "AverageValue",
        };
        put(&mut converted, &format!("{source}.target.type"), (side == "target").then(|| target_type.into()));
    }
    converted.into()
}

/// Go writes it from a type without JSON tags, so each member is there, and has a capital.
fn behavior_to_v1(behavior: Value) -> Value {
    let mut behavior = recased(behavior, str::to_uppercase);
    for direction in ["ScaleUp", "ScaleDown"] {
        let Some(Value::Object(rules)) = behavior.as_object_mut().map(|it| it.entry(direction).or_insert(Value::Null))
        else {
            continue;
        };
        for name in ["StabilizationWindowSeconds", "SelectPolicy", "Policies", "Tolerance"] {
            rules.entry(name).or_insert(Value::Null);
        }
    }
    behavior
}

/// Changes the first letter of every member's name, and leaves out those that are null.
fn recased(value: Value, recase: fn(&str) -> String) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| recased(item, recase)).collect(),
        Value::Object(members) => {
            let member = |(name, value): (String, Value)| {
                let (first, rest) = name.split_at_checked(1).unwrap_or((&name, ""));
                (recase(first) + rest, recased(value, recase))
            };
            members.into_iter().filter(|(_, value)| !value.is_null()).map(member).collect()
        }
        scalar => scalar,
    }
}

fn in_order(value: &Value, is_struct: bool) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(|it| in_order(it, true))).join(",")),
        Value::Object(members) if is_struct => {
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(name, _)| ORDER.split(' ').position(|it| it == *name).unwrap_or(usize::MAX));
            let member = |(name, value): (&String, _)| {
                format!("{}:{}", json::to_string(&name.as_str().into()), in_order(value, name != "matchLabels"))
            };
            format!("{{{}}}", Vec::from_iter(members.into_iter().map(member)).join(","))
        }
        other => json::to_string(other),
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn put(object: &mut Map, dotted: &str, value: Option<Value>) {
    if let (Some((holder, name)), Some(value)) = (dotted.rsplit_once('.'), value) {
        json::object_at(object, holder).insert(name.to_owned(), value);
    }
}
