//! The rules as one StorageConfiguration, with the flags and defaults written out.

use std::time::Duration;

use serde_json::json;

use crate::config::handler::{Handler, View};
use crate::object::json::Value;
use crate::object::name;
use crate::routing::{Cluster, ClusterKind, DisabledStorage, Override, Target, Tls};

pub fn documents(view: &View, handler: &Handler) -> Vec<Value> {
    let rules = &view.snapshot.rules;
    let lists = rules.cohabitation.iter().map(|list| Value::from_iter(list.value.iter().map(ToString::to_string)));
    vec![json!({
        "apiVersion": name::api_version(handler.group, handler.versions[0]),
        "kind": handler.kinds[0],
        "clusters": Value::from_iter(rules.clusters_in_use().iter().map(|it| cluster(it))),
        "default": {
            "cluster": rules.default.cluster.value.name,
            "prefix": prefix(&rules.default.prefix.value),
            "mediaType": rules.default.media_type.value.as_str(),
        },
        "overrides": not_empty(rules.overrides.iter().map(|(target, rule)| one_override(target, rule))),
        "cohabitation": not_empty(lists),
        "storageDisabled": not_empty(rules.storage_disabled.iter().map(disabled)),
    })]
    .into_iter()
    .map(without_nulls)
    .collect()
}

/// An empty list would count as given, and so win over a ConfigMap's.
fn not_empty(items: impl Iterator<Item = Value>) -> Option<Vec<Value>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(members) => {
            let given = members.into_iter().filter(|(_, member)| !member.is_null());
            given.map(|(name, member)| (name, without_nulls(member))).collect()
        }
        scalar => scalar,
    }
}

fn cluster(Cluster { name, kind }: &Cluster) -> Value {
    let path = |path: &std::path::PathBuf| path.display().to_string();
    let files = |tls: &Tls| {
        let [ca, cert, key] = [&tls.ca_file, &tls.cert_file, &tls.key_file].map(|file| file.as_ref().map(path));
        json!({"caFile": ca, "certFile": cert, "keyFile": key})
    };
    match kind {
        ClusterKind::Snapshot(file) => json!({"name": name, "snapshot": path(file)}),
        ClusterKind::Postgres(it) => json!({"name": name, "postgres": {
            "url": it.url.to_string(),
            "passwordFile": it.password_file.as_ref().map(path),
            "tls": it.url.has_tls.then(|| files(&it.tls)),
            "compactionInterval": duration(it.compaction_interval),
            "skipDurabilityChecks": it.skip_durability_checks,
        }}),
        ClusterKind::Embedded { path: file, compaction_interval } => {
            json!({"name": name, "embedded": {"path": path(file), "compactionInterval": duration(*compaction_interval)}})
        }
        ClusterKind::Etcd { servers, tls, login, compaction_interval } => {
            // `tls` is written even if empty, or the cluster would take the default one's `caFile`.
            let auth = login
                .as_ref()
                .map(|it| json!({"usernameFile": path(&it.username_file), "passwordFile": path(&it.password_file)}));
            json!({"name": name, "etcd": {
                "servers": servers,
                "tls": files(tls),
                "auth": auth,
                "compactionInterval": duration(*compaction_interval),
            }})
        }
    }
}

fn one_override(target: &Target, rule: &Override) -> Value {
    let Override { cluster, prefix: key_prefix, resource_prefix, media_type, storage_version, ttl } = rule;
    json!({
        "resource": target.to_string(),
        "cluster": cluster.as_ref().map(|it| &it.value.name),
        "prefix": key_prefix.as_ref().map(|it| prefix(&it.value)),
        "resourcePrefix": resource_prefix.as_ref().map(|it| &it.value),
        "mediaType": media_type.as_ref().map(|it| it.value.as_str()),
        "storageVersion": storage_version.as_ref().map(|it| &it.value),
        "ttl": ttl.as_ref().map(|it| duration(it.value)),
    })
}

fn disabled(DisabledStorage { target, version }: &DisabledStorage) -> Value {
    let (group, plural) = match target {
        Target::Group(group) => (group, String::new()),
        Target::Resource(resource) => (&resource.group, format!("/{}", resource.plural)),
    };
    // Of the core group's versions, only v1 may stand alone.
    let start = if group.is_empty() && version == "v1" { String::new() } else { format!("{group}/") };
    format!("{start}{version}{plural}").into()
}

fn prefix(prefix: &str) -> &str {
    if prefix.is_empty() { "/" } else { prefix }
}

fn duration(duration: Option<Duration>) -> String {
    let Some(duration) = duration else { return "0s".to_owned() };
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos().into());
    let parts = [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s"), (nanoseconds, "ns")];
    parts.iter().filter(|(count, _)| *count != 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}
