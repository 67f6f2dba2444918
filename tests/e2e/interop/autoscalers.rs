//! `autoscaling/v1` holds most of `v2` in annotations, and both servers read and write the same ones.

use super::{Pair, path};
use crate::builtin::AUTOSCALERS;
use crate::support::*;

const V1: Kind = Kind { versions: &["v1"], ..AUTOSCALERS };

pub async fn check(pair: &Pair) {
    let metric = json!({"name": "queue", "selector": {"matchLabels": {"a": "b"}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "demo"});
    let sources = |side: &str| {
        let value = |kind: &str, name: &str, value: Value| match side {
            "target" => json!({"type": kind, name: value}),
            _ => json!({name: value}),
        };
        let (average, total) =
            (value("AverageValue", "averageValue", json!("500m")), value("Value", "value", json!("3")));
        let mut share = value("Utilization", "averageUtilization", json!(60));
        if side == "current" {
            share["averageValue"] = json!("1");
        }
        json!([
            {"type": "Object", "object": {"describedObject": target, "metric": metric, side: total}},
            {"type": "Pods", "pods": {"metric": metric, side: average}},
            {"type": "Resource", "resource": {"name": "memory", side: average}},
            {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "main", side: share}},
            {"type": "External", "external": {"metric": metric, side: total}},
            {"type": "Resource", "resource": {"name": "cpu", side: share}},
        ])
    };
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 9, "tolerance": "50m"}});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 3, "metrics": sources("target"), "behavior": behavior});
    let condition = json!({"type": "AbleToScale", "status": "True", "lastTransitionTime": "2025-01-02T03:04:05Z", "reason": "Ready"});
    let status = json!({"desiredReplicas": 2, "currentMetrics": sources("current"), "conditions": [condition]});
    let [v1, v2] = [V1, AUTOSCALERS].map(|kind| path(&kind, "default"));
    pair.kube.send("POST", &v2, &AUTOSCALERS.object("rich", spec));
    pair.kube.send("PATCH", &format!("{v2}/rich/status"), &json!({"status": status}));
    let ours = pair.stowage.objects(V1);
    let mut as_v1 = pair.kube.get(&format!("{v1}/rich"));
    assert_eq!(ours.get("rich").await.unwrap(), as_v1);

    as_v1["metadata"] = json!({"name": "theirs", "annotations": as_v1["metadata"]["annotations"]});
    pair.kube.send("POST", &v1, &as_v1);
    as_v1["metadata"]["name"] = "ours".into();
    ours.create(&as_v1).await.unwrap();
    let [ours, theirs] = ["ours", "theirs"].map(|name| pair.kube.get(&format!("{v2}/{name}")));
    let content = |it: &Value| json!([it["spec"], it["status"], it["metadata"]["annotations"]]);
    assert_eq!(content(&ours), content(&theirs));
}
