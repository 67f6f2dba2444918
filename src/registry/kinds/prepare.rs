//! What a write of a kind sets by itself, or takes over from the object before. No manager owns it.

use serde_json::json;

use super::defaults::{TEMPLATE_GENERATION, label_namespace};
use super::tree::{at, fill, items_mut, object_at, text_at};
use super::{pods, services};
use crate::codec::AUTOSCALER_STATUS_ANNOTATIONS;
use crate::object::json::{self, Map};
use crate::object::meta;

/// A new object has its name and its UID already.
pub fn prepare(new: &mut Map, old: Option<&Map>) {
    match (text_at(new, "kind"), old) {
        ("Namespace", None) => label_namespace(new),
        ("ServiceAccount", _) => items_mut(new, "secrets").for_each(|it| it.retain(|member, _| member == "name")),
        ("Pod", None) => drop(new.insert("status".into(), pods::first_status(new))),
        ("PersistentVolumeClaim", _) => prepare_claim(new, old),
        ("Service", _) => services::prepare(new, old),
        ("HorizontalPodAutoscaler", _) if text_at(new, "apiVersion") == "autoscaling/v1" => {
            keep_status_annotations(new, old)
        }
        ("DaemonSet", _) => count_templates(new, old),
        ("Job", _) if *at(new, "spec.manualSelector") != true => select_own_pods(new, old),
        _ => {}
    }
}

/// `dataSourceRef` is the newer name of `dataSource`, which cannot name a namespace.
fn prepare_claim(claim: &mut Map, old: Option<&Map>) {
    if old.is_none() {
        claim.insert("status".into(), json!({"phase": "Pending"}));
    }
    let (spec, names) = (object_at(claim, "spec"), ["dataSource", "dataSourceRef"]);
    if let Some(source) = names.iter().find_map(|name| spec.get(*name)).filter(|it| it["namespace"].is_null()).cloned()
    {
        names.into_iter().for_each(|name| fill(spec, name, source.clone()));
    }
}

fn keep_status_annotations(new: &mut Map, old: Option<&Map>) {
    let (kept, annotations) =
        (old.and_then(|old| at(old, "metadata.annotations").as_object()), object_at(new, "metadata.annotations"));
    for name in AUTOSCALER_STATUS_ANNOTATIONS {
        json::copy_member(annotations, kept.unwrap_or(&Map::new()), name);
    }
    if annotations.is_empty() {
        meta::of_mut(new).remove("annotations");
    }
}

fn count_templates(new: &mut Map, old: Option<&Map>) {
    let count = |set: &Map| at(set, "metadata.annotations")[TEMPLATE_GENERATION].as_str()?.parse::<i64>().ok();
    let generation = match old {
        None => count(new).unwrap_or_default().max(1),
        Some(old) => {
            count(old).unwrap_or(1).saturating_add((at(new, "spec.template") != at(old, "spec.template")).into())
        }
    };
    object_at(new, "metadata.annotations").insert(TEMPLATE_GENERATION.into(), generation.to_string().into());
}

/// Where kube-apiserver would refuse an update that drops them, they are put back.
fn select_own_pods(job: &mut Map, old: Option<&Map>) {
    if old.is_some_and(|old| at(old, "spec.selector").is_null()) {
        return;
    }
    let [name, uid] = ["name", "uid"].map(|member| at(meta::of(old.unwrap_or(job)), member).clone());
    if old.is_none() || at(job, "spec.selector").is_null() {
        for (label, value) in [("job-name", &name), ("controller-uid", &uid)] {
            for prefix in ["", "batch.kubernetes.io/"] {
                fill(object_at(job, "spec.template.metadata.labels"), &format!("{prefix}{label}"), value.clone());
            }
        }
        fill(object_at(job, "spec.selector.matchLabels"), "batch.kubernetes.io/controller-uid", uid);
    }
    let labels = at(job, "spec.template.metadata.labels").clone();
    if labels.is_object() {
        fill(meta::of_mut(job), "labels", labels);
    }
}
