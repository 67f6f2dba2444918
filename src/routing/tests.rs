//! Holds routing to a model that knows only tables of text, and lays them over each other from the default up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::catalog::{Catalog, crd};
use crate::object::GroupResource;

const RESOURCES: &[&str] = &["p.a.io", "q.a.io", "p.b.a.io", "q.b.a.io", "p.c.io"];
const TARGETS: &[&str] = &["p.a.io", "q.a.io", "p.b.a.io", "q.b.a.io", "p.c.io", "*.a.io", "*.b.a.io", "*.c.io"];
const VERSIONS: &[&str] = &["v1", "v2", "v3"];
/// Each field's choices. The first is the default, for the first three fields.
const FIELDS: [&[&str]; 6] = [
    &["main", "second", "third"],
    &["/registry", "/other", ""],
    &["application/json", "application/cbor"],
    &["middle", "two/parts"],
    VERSIONS,
    &["0", "60"],
];
const STORAGE_VERSION: usize = 4;

type Text = &'static str;

#[derive(Debug)]
struct World {
    /// Each resource's versions, the stored one first.
    catalog: BTreeMap<Text, Vec<Text>>,
    overrides: BTreeMap<Text, [Option<Text>; 6]>,
    lists: Vec<Vec<Text>>,
    disabled: Vec<(Text, Text)>,
}

fn worlds() -> impl Strategy<Value = World> {
    let catalog = prop::collection::btree_map(select(RESOURCES), subsequence(VERSIONS, 1..3).prop_shuffle(), 2..=5);
    let fields = FIELDS.map(|choices| prop::option::of(select(choices)));
    let overrides = prop::collection::btree_map(select(TARGETS), fields, 0..7);
    let lists = (subsequence(RESOURCES, 0..=5).prop_shuffle(), 2..5usize)
        .prop_map(|(names, size)| names.chunks(size).map(<[_]>::to_vec).collect());
    let disabled = prop::collection::vec((select(TARGETS), select(VERSIONS)), 0..16);
    (catalog, overrides, lists, disabled).prop_map(|(catalog, overrides, lists, disabled)| World {
        catalog,
        overrides,
        lists,
        disabled,
    })
}

impl World {
    /// The stored resource, then each field's value and the override that set it, if one did.
    fn model(&self, requested: Text) -> Option<(String, [(String, String); 6])> {
        self.catalog.get(requested)?;
        let wildcard = |name: &str| format!("*{}", &name[1..]);
        let mut stored = requested;
        for &candidate in self.lists.iter().filter(|list| list.contains(&requested)).flatten().rev() {
            let mut enabled = self.catalog.get(candidate).cloned().unwrap_or_default();
            for (_, version) in self.disabled.iter().filter(|(t, _)| *t == candidate || *t == wildcard(candidate)) {
                enabled.retain(|other| other != version);
            }
            if !enabled.is_empty() {
                stored = candidate;
            }
        }
        let (middle, versions) = (format!("{}/{}", &stored[2..], &stored[..1]), &self.catalog[stored]);
        let mut fields = [FIELDS[0][0], FIELDS[1][0], FIELDS[2][0], &middle, versions[0], "0"]
            .map(|value| (value.to_owned(), String::new()));
        for target in [wildcard(stored), stored.to_owned()] {
            for (at, value) in self.overrides.get(target.as_str()).into_iter().flatten().enumerate() {
                if let Some(value) = value.filter(|value| at != STORAGE_VERSION || versions.contains(value)) {
                    fields[at] = (value.to_owned(), target.clone());
                }
            }
        }
        Some((stored.to_owned(), fields))
    }

    fn catalog(&self) -> Catalog {
        let resource = |(name, versions): (&Text, &Vec<Text>)| {
            let versions: Vec<_> = versions.iter().map(|v| json!({"name": v, "storage": *v == versions[0]})).collect();
            let names = json!({"plural": name[..1], "kind": "K"});
            let spec = json!({"group": name[2..], "scope": "Cluster", "names": names, "versions": versions});
            crd::read(&json!({"metadata": {"name": name}, "spec": spec}), "test").0.unwrap()
        };
        self.catalog.iter().map(resource).collect()
    }

    fn rules(&self) -> Rules {
        let cluster = |name: &str| {
            let kind = ClusterKind::Embedded { path: name.into(), compaction_interval: None };
            Arc::new(Cluster { name: name.to_owned(), kind })
        };
        let target = |text: &str| match text.strip_prefix("*.") {
            Some(group) => Target::Group(group.to_owned()),
            None => Target::Resource(GroupResource::parse(text)),
        };
        let ttl = |text: &str| Some(Duration::from_secs(text.parse().unwrap())).filter(|ttl| !ttl.is_zero());
        let rule = |source: Text, fields: &[Option<Text>; 6]| Override {
            cluster: fields[0].map(|text| Setting::new(cluster(text), source)),
            prefix: fields[1].map(|text| Setting::new(text.to_owned(), source)),
            media_type: fields[2].map(|text| Setting::new(text.parse().unwrap(), source)),
            resource_prefix: fields[3].map(|text| Setting::new(text.to_owned(), source)),
            storage_version: fields[4].map(|text| Setting::new(text.to_owned(), source)),
            ttl: fields[5].map(|text| Setting::new(ttl(text), source)),
        };
        let list = |names: &Vec<Text>| Setting::new(names.iter().map(|name| GroupResource::parse(name)).collect(), "");
        let disabled =
            |(text, version): &(Text, Text)| DisabledStorage { target: target(text), version: version.to_string() };
        Rules {
            clusters: Vec::new(),
            encryption: Encryption::default(),
            default: Defaults {
                cluster: Setting::new(cluster(FIELDS[0][0]), ""),
                prefix: Setting::new(FIELDS[1][0].to_owned(), ""),
                media_type: Setting::new(FIELDS[2][0].parse().unwrap(), ""),
            },
            overrides: self.overrides.iter().map(|(text, fields)| (target(text), rule(text, fields))).collect(),
            cohabitation: self.lists.iter().map(list).collect(),
            conversions: Vec::new(),
            storage_disabled: self.disabled.iter().map(disabled).collect(),
        }
    }
}

fn as_text(route: Route) -> (String, [(String, String); 6]) {
    let fields = [
        (route.cluster.value.name.clone(), route.cluster.source),
        (route.prefix.value, route.prefix.source),
        (route.media_type.value.as_str().to_owned(), route.media_type.source),
        (route.resource_prefix.value, route.resource_prefix.source),
        (route.storage_version.value, route.storage_version.source),
        (route.ttl.value.unwrap_or_default().as_secs().to_string(), route.ttl.source),
    ];
    let only_overrides = |source: String| if TARGETS.contains(&source.as_str()) { source } else { String::new() };
    (route.stored_as.value.name.to_string(), fields.map(|(value, source)| (value, only_overrides(source))))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn routes_and_their_sources_agree_with_the_model(world in worlds()) {
        let (catalog, rules) = (world.catalog(), world.rules());
        for name in RESOURCES {
            let route = rules.route(&catalog, &GroupResource::parse(name)).ok();
            prop_assert!(route.iter().all(|route| route.requested.name.to_string() == *name));
            prop_assert_eq!(route.map(as_text), world.model(name), "{}", name);
        }
        let named: BTreeSet<&str> = world.overrides.values().filter_map(|fields| fields[0]).chain(["main"]).collect();
        let in_use: Vec<String> = rules.clusters_in_use().iter().map(|cluster| cluster.name.clone()).collect();
        prop_assert_eq!(in_use, Vec::from_iter(named));
    }
}
