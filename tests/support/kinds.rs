//! The resources that most tests use. All are schemaless, with `status` and `scale`.

use serde_json::{Value, json};

pub const WIDGETS: Kind =
    Kind { plural: "widgets", group: "example.com", kind: "Widget", versions: &["v1"], namespaced: true };
pub const LEGACY_WIDGETS: Kind =
    Kind { group: "legacy.example.com", kind: "LegacyWidget", versions: &["v1beta1"], ..WIDGETS };
pub const GADGETS: Kind = Kind { plural: "gadgets", kind: "Gadget", versions: &["v1", "v2"], ..WIDGETS };
pub const ZONES: Kind = Kind { plural: "zones", group: "example.org", kind: "Zone", namespaced: false, ..WIDGETS };

pub(super) const ALL: [Kind; 4] = [WIDGETS, LEGACY_WIDGETS, GADGETS, ZONES];

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub plural: &'static str,
    pub group: &'static str,
    pub kind: &'static str,
    /// The first is the CRD's storage version, and the one that a client speaks.
    pub versions: &'static [&'static str],
    pub namespaced: bool,
}

impl Kind {
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.versions[0]).trim_start_matches('/').to_owned()
    }

    pub fn object(&self, name: &str, spec: Value) -> Value {
        json!({"apiVersion": self.api_version(), "kind": self.kind, "metadata": {"name": name}, "spec": spec})
    }

    pub fn crd(&self) -> Value {
        let version = |name: &&str| {
            json!({
                "name": name,
                "served": true,
                "storage": *name == self.versions[0],
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                "subresources": {
                    "status": {},
                    "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"},
                },
            })
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.resource()},
            "spec": {
                "group": self.group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"plural": self.plural, "kind": self.kind},
                "versions": self.versions.iter().map(version).collect::<Vec<_>>(),
            },
        })
    }
}
