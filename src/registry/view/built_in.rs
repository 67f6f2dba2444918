//! The columns that kube-apiserver gives its own kinds.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::cell::{age, ago, items, or, text};
use super::column::{Column, Compute};
use super::pods::Summary;
use crate::object::json::Value;
use crate::object::meta::time;
use crate::registry::label_selector;

const NONE: &str = "<none>";

fn string(name: &str, compute: Compute) -> Column {
    Column::computed(name, "string", 0, compute)
}

fn integer(name: &str, compute: Compute) -> Column {
    Column::computed(name, "integer", 0, compute)
}

/// Shown with `-o wide`.
fn wide(name: &str, compute: Compute) -> Column {
    Column::computed(name, "string", 1, compute)
}

/// `None` for a kind that has only a name and an age here.
pub fn columns(kind: &str) -> Option<Vec<Column>> {
    let age = || string("Age", |it, now| ago(&it["metadata"]["creationTimestamp"], now).into());
    let containers = || wide("Containers", |it, _| of_containers(it, "name"));
    let images = || wide("Images", |it, _| of_containers(it, "image"));
    let selector = || wide("Selector", |it, _| selector(&it["spec"]["selector"]));
    let ready = || string("Ready", |it, _| fraction(&it["status"]["readyReplicas"], &it["spec"]["replicas"]).into());
    let own = match kind {
        "Event" => return Some(of_events()),
        "Namespace" => vec![string("Status", |it, _| text(&it["status"]["phase"]).into()), age()],
        "ConfigMap" => vec![string("Data", |it, _| (count(&it["data"]) + count(&it["binaryData"])).into()), age()],
        "Secret" => vec![
            string("Type", |it, _| or(text(&it["type"]), "Opaque")),
            string("Data", |it, _| count(&it["data"]).into()),
            age(),
        ],
        "ServiceAccount" => vec![string("Secrets", |it, _| count(&it["secrets"]).into()), age()],
        "Lease" => vec![string("Holder", |it, _| text(&it["spec"]["holderIdentity"]).into()), age()],
        "CustomResourceDefinition" => {
            vec![Column::computed("Created At", "date", 0, |it, _| it["metadata"]["creationTimestamp"].clone())]
        }
        "Service" => vec![
            string("Type", |it, _| text(&it["spec"]["type"]).into()),
            string("Cluster-IP", |it, _| or(text(&it["spec"]["clusterIP"]), NONE)),
            string("External-IP", |it, _| external_addresses(it)),
            string("Port(s)", |it, _| or(&join(items(&it["spec"]["ports"]).map(port)), NONE)),
            age(),
            wide("Selector", |it, _| labels(&it["spec"]["selector"])),
        ],
        "Pod" => vec![
            string("Ready", |it, _| Summary::of(it).ready().into()),
            string("Status", |it, _| Summary::of(it).status.into()),
            string("Restarts", |it, now| Summary::of(it).restarts(now).into()),
            age(),
            wide("IP", |it, _| or(text(&it["status"]["podIPs"][0]["ip"]), NONE)),
            wide("Node", |it, _| or(text(&it["spec"]["nodeName"]), NONE)),
            wide("Nominated Node", |it, _| or(text(&it["status"]["nominatedNodeName"]), NONE)),
            wide("Readiness Gates", |it, _| readiness_gates(it)),
        ],
        "Deployment" => vec![
            ready(),
            string("Up-to-date", |it, _| number(&it["status"]["updatedReplicas"])),
            string("Available", |it, _| number(&it["status"]["availableReplicas"])),
            age(),
            containers(),
            images(),
            selector(),
        ],
        "ReplicaSet" | "ReplicationController" => vec![
            integer("Desired", |it, _| number(&it["spec"]["replicas"])),
            integer("Current", |it, _| number(&it["status"]["replicas"])),
            integer("Ready", |it, _| number(&it["status"]["readyReplicas"])),
            age(),
            containers(),
            images(),
            if kind == "ReplicaSet" { selector() } else { wide("Selector", |it, _| labels(&it["spec"]["selector"])) },
        ],
        "StatefulSet" => vec![ready(), age(), containers(), images()],
        "DaemonSet" => vec![
            integer("Desired", |it, _| number(&it["status"]["desiredNumberScheduled"])),
            integer("Current", |it, _| number(&it["status"]["currentNumberScheduled"])),
            integer("Ready", |it, _| number(&it["status"]["numberReady"])),
            integer("Up-to-date", |it, _| number(&it["status"]["updatedNumberScheduled"])),
            integer("Available", |it, _| number(&it["status"]["numberAvailable"])),
            string("Node Selector", |it, _| labels(&it["spec"]["template"]["spec"]["nodeSelector"])),
            age(),
            containers(),
            images(),
            selector(),
        ],
        "Job" => vec![
            string("Status", |it, _| job_status(it).into()),
            string("Completions", |it, _| completions(it).into()),
            string("Duration", |it, now| duration(&it["status"], now).into()),
            age(),
            containers(),
            images(),
            selector(),
        ],
        "CronJob" => vec![
            string("Schedule", |it, _| text(&it["spec"]["schedule"]).into()),
            string("Timezone", |it, _| or(text(&it["spec"]["timeZone"]), NONE)),
            Column::computed("Suspend", "boolean", 0, |it, _| {
                if it["spec"]["suspend"] == true { "True" } else { "False" }.into()
            }),
            integer("Active", |it, _| count(&it["status"]["active"]).into()),
            string("Last Schedule", |it, now| match &it["status"]["lastScheduleTime"] {
                Value::Null => NONE.into(),
                then => ago(then, now).into(),
            }),
            age(),
            wide("Containers", |it, _| of_containers(&it["spec"]["jobTemplate"], "name")),
            wide("Images", |it, _| of_containers(&it["spec"]["jobTemplate"], "image")),
            wide("Selector", |it, _| self::selector(&it["spec"]["jobTemplate"]["spec"]["selector"])),
        ],
        _ => return None,
    };
    Some([Column::name(0)].into_iter().chain(own).collect())
}

/// A Scale leaves out a count of zero.
pub fn of_scales() -> [Column; 2] {
    [
        integer("Desired", |it, _| number(&it["spec"]["replicas"])),
        integer("Available", |it, _| number(&it["status"]["replicas"])),
    ]
}

fn count(collection: &Value) -> usize {
    collection.as_object().map_or_else(|| items(collection).count(), |members| members.len())
}

fn number(value: &Value) -> Value {
    value.as_i64().unwrap_or_default().into()
}

fn fraction(part: &Value, whole: &Value) -> String {
    format!("{}/{}", number(part), whole.as_i64().unwrap_or(1))
}

fn join(words: impl Iterator<Item = impl Into<String>>) -> String {
    words.map(Into::into).collect::<Vec<String>>().join(",")
}

fn labels(labels: &Value) -> Value {
    or(&labels.as_object().and_then(label_selector::of_map).unwrap_or_default(), NONE)
}

fn selector(selector: &Value) -> Value {
    let text = selector.as_object().map(label_selector::of_structure).unwrap_or(Some(String::new()));
    text.map_or("<error>".into(), |text| or(&text, NONE))
}

fn of_containers(workload: &Value, member: &str) -> Value {
    join(items(&workload["spec"]["template"]["spec"]["containers"]).map(|it| text(&it[member]))).into()
}

fn port(port: &Value) -> String {
    let on_node = port["nodePort"].as_i64().map(|number| format!(":{number}")).unwrap_or_default();
    format!("{}{on_node}/{}", number(&port["port"]), port["protocol"].as_str().unwrap_or("TCP"))
}

fn external_addresses(service: &Value) -> Value {
    let given = items(&service["spec"]["externalIPs"]).map(text);
    match text(&service["spec"]["type"]) {
        "ExternalName" => text(&service["spec"]["externalName"]).into(),
        "LoadBalancer" => {
            let balancers = items(&service["status"]["loadBalancer"]["ingress"]);
            let found = balancers.filter_map(|it| it["ip"].as_str().or(it["hostname"].as_str()));
            or(&join(BTreeSet::from_iter(found).into_iter().chain(given)), "<pending>")
        }
        _ => or(&join(given), NONE),
    }
}

fn is_true(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).any(|it| it["type"] == condition && it["status"] == "True")
}

fn readiness_gates(pod: &Value) -> Value {
    let gates = &pod["spec"]["readinessGates"];
    let open = items(gates).filter(|gate| is_true(pod, text(&gate["conditionType"]))).count();
    if count(gates) == 0 { NONE.into() } else { format!("{open}/{}", count(gates)).into() }
}

fn job_status(job: &Value) -> &'static str {
    let holds = |state: &&str| match *state {
        "Terminating" => !job["metadata"]["deletionTimestamp"].is_null(),
        condition => is_true(job, condition),
    };
    let states = ["Complete", "Failed", "Terminating", "Suspended", "FailureTarget", "SuccessCriteriaMet"];
    states.into_iter().find(holds).unwrap_or("Running")
}

fn completions(job: &Value) -> String {
    let (done, spec) = (fraction(&job["status"]["succeeded"], &job["spec"]["completions"]), &job["spec"]);
    match spec["parallelism"].as_i64() {
        Some(parallel @ 2..) if spec["completions"].is_null() => format!("{done} of {parallel}"),
        _ => done,
    }
}

fn duration(status: &Value, now: Timestamp) -> String {
    let [start, end] = ["startTime", "completionTime"].map(|name| time::parse(text(&status[name])));
    start.map(|start| age(end.unwrap_or(now).duration_since(start).as_secs())).unwrap_or_default()
}

/// The two groups of Events have other names for some fields.
fn either<'a>(event: &'a Value, core: &str, other: &str) -> &'a Value {
    event.get(core).unwrap_or(&event[other])
}

fn of_events() -> Vec<Column> {
    fn involved(event: &Value) -> &Value {
        either(event, "involvedObject", "regarding")
    }
    fn first_seen(event: &Value) -> &Value {
        Some(either(event, "firstTimestamp", "deprecatedFirstTimestamp"))
            .filter(|it| !it.is_null())
            .unwrap_or(&event["eventTime"])
    }
    vec![
        string("Last Seen", |it, now| {
            let last = [&it["series"]["lastObservedTime"], either(it, "lastTimestamp", "deprecatedLastTimestamp")];
            ago(last.into_iter().find(|it| !it.is_null()).unwrap_or(first_seen(it)), now).into()
        }),
        string("Type", |it, _| text(&it["type"]).into()),
        string("Reason", |it, _| text(&it["reason"]).into()),
        string("Object", |it, _| {
            let (kind, name) = (text(&involved(it)["kind"]).to_lowercase(), text(&involved(it)["name"]));
            if name.is_empty() { kind } else { format!("{kind}/{name}") }.into()
        }),
        wide("Subobject", |it, _| text(&involved(it)["fieldPath"]).into()),
        wide("Source", |it, _| {
            let source = either(it, "source", "deprecatedSource");
            let controller = text(either(it, "reportingComponent", "reportingController"));
            let component = source["component"].as_str().unwrap_or(controller);
            match source["host"].as_str().unwrap_or(text(&it["reportingInstance"])) {
                "" => component.into(),
                instance => format!("{component}, {instance}").into(),
            }
        }),
        string("Message", |it, _| text(either(it, "message", "note")).trim().into()),
        wide("First Seen", |it, now| ago(first_seen(it), now).into()),
        wide("Count", |it, _| {
            it["series"]["count"].as_i64().or(either(it, "count", "deprecatedCount").as_i64()).unwrap_or(1).into()
        }),
        Column::name(1),
    ]
}
