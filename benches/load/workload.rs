//! The objects that every server is given. They are those of `benches/cost/workload.py`.

use serde_json::{Map, Value, json};

use crate::Result;

pub const CRD: &str = include_str!("../cost/crd.yaml");
pub const GROUP: &str = "bench.example.com";
pub const PLURAL: &str = "workloads";
pub const RESOURCE: &str = "workloads.bench.example.com";
/// A namespace that holds `FEW` objects, however large the collection is.
pub const SMALL_NAMESPACE: &str = "small";
pub const FEW: usize = 10;

pub struct Object {
    pub namespace: String,
    pub name: String,
    pub json: String,
    /// What a write straight to etcd compares with. A server finds its own in `json`.
    pub revision: i64,
}

impl Object {
    /// As a client sends it.
    pub fn new(namespace: &str, index: usize) -> Self {
        Self::of(namespace, index, &document(namespace, index))
    }

    fn of(namespace: &str, index: usize, document: &Value) -> Self {
        Self { namespace: namespace.into(), name: name(index), json: document.to_string(), revision: 0 }
    }

    pub fn with_json(&self, json: String) -> Self {
        Self { namespace: self.namespace.clone(), name: self.name.clone(), json, revision: self.revision }
    }

    /// The change that an update and an apply make.
    pub fn scaled_up(&self) -> Self {
        self.with_json(self.json.replace(r#""replicas":1"#, r#""replicas":2"#))
    }

    pub fn is_scaled_up(&self) -> bool {
        self.json.contains(r#""replicas":2"#)
    }
}

/// An object that a server has created. It shows what a server adds: defaults, managed fields and the like.
pub struct Sample(Value);

impl Sample {
    pub fn of(created: &Object) -> Result<Self> {
        Ok(Self(serde_json::from_str(&created.json)?))
    }

    /// As a server would have stored it.
    pub fn stored(&self, namespace: &str, index: usize) -> Object {
        let mut document = document(namespace, index);
        document["spec"]["strategy"] = self.0["spec"]["strategy"].clone();
        document["metadata"]["uid"] = format!("00000000-0000-4000-8000-{index:012}").into();
        for field in ["creationTimestamp", "generation", "managedFields"] {
            document["metadata"][field] = self.0["metadata"][field].clone();
        }
        let mut object = Object::of(namespace, index, &document);
        object.json.push('\n');
        object
    }

    /// The object at `index` in a preloaded collection.
    pub fn member(&self, index: usize) -> Object {
        let namespace = if index < FEW { SMALL_NAMESPACE.into() } else { format!("ns-{}", index % 20) };
        self.stored(&namespace, index)
    }
}

fn name(index: usize) -> String {
    format!("w-{index:06}")
}

fn document(namespace: &str, index: usize) -> Value {
    let env: Map<_, _> = (0..6).map(|n| (format!("SETTING_{n}"), format!("value-{index}-{n}").into())).collect();
    let containers = ["app", "proxy"].map(|name| {
        json!({
            "name": name,
            "image": format!("images.example.com/shop/{name}:1.{}.0", index % 50),
            "args": [format!("--instance={index}"), "--log-format=json", "--listen=:8080"],
            "env": env,
            "limits": {"cpu": 2, "memory": "512Mi"},
        })
    });
    json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "Workload",
        "metadata": {
            "name": name(index),
            "namespace": namespace,
            "labels": {"app": "shop", "tier": "backend", "shard": (index % 100).to_string()},
            "annotations": {"example.com/note": "Owned by the checkout service. ".repeat(8)},
        },
        "spec": {"replicas": 1, "containers": containers},
    })
}
