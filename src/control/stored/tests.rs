use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::config::{self, Inputs};
use crate::control::registered;
use crate::control::stored_crds::Compiled;
use crate::keyspace::Record;
use crate::object::ResourceVersion;

/// Every way in which one resource can bear on another.
const CONFIGURATION: &str = r#"
apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters: [{name: main, embedded: {}}]
overrides:
- {resource: nested.a.io, resourcePrefix: b.io/apples/within}
- {resource: twins.a.io, resourcePrefix: b.io/pears}
- {resource: pears.c.io, storageVersion: v2}
cohabitation: [[shared.a.io, shared.b.io]]
---
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [plumes.c.io, plums.b.io, "*.sealed.io"]
  providers: [{aesgcm: {keys: [{name: one, secret: c3dvcmRmaXNoLXN3b3JkZg==}]}}]
---
apiVersion: catalog.stowage.dev/v1
kind: Conversion
metadata: {name: grapes}
from: {resource: grapes.b.io, version: v1}
to: {resource: grapes.b.io, version: v2}
---
apiVersion: core.cnrm.cloud.google.com/v1alpha1
kind: ServiceMapping
metadata: {name: c.io}
spec: {name: C, version: v1, serviceHostName: c.io, resources: [{name: c_melon, kind: Melon}]}
"#;
const GROUPS: [&str; 6] = ["a.io", "b.io", "c.io", "d.io", "sealed.io", "sealeds.io"];
const PLURALS: [&str; 10] =
    ["apples", "pears", "plums", "plumes", "grapes", "grape", "melons", "nested", "twins", "shared"];

fn crd(name: &GroupResource, random: &mut StdRng) -> Value {
    let GroupResource { group, plural } = name;
    let kind = if random.random_bool(0.1) { "Melon".to_owned() } else { format!("K{plural}") };
    let short_names = Vec::from_iter(PLURALS.choose(random).filter(|_| random.random_bool(0.15)));
    let properties = json!({*["a", "b"].choose(random).unwrap(): {"type": "string"}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
    let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
    let versions = Vec::from_iter(["v1", "v2"].into_iter().take(random.random_range(1..=2)).map(version));
    let scope = ["Namespaced", "Cluster", "none"][usize::from(random.random_bool(0.1)) * random.random_range(1..=2)];
    let names = json!({"plural": plural, "kind": kind, "shortNames": short_names});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name.to_string()},
        "spec": {"group": group, "scope": scope, "names": names, "versions": versions},
    })
}

fn configured() -> Snapshot {
    let directory = tempfile::tempdir().unwrap();
    let local = crd(&GroupResource::parse("apples.d.io"), &mut StdRng::seed_from_u64(1));
    std::fs::write(directory.path().join("all.yaml"), format!("{CONFIGURATION}---\n{local}")).unwrap();
    let inputs = Inputs { paths: vec![directory.path().into()], data_dir: "/data".into(), ..Inputs::default() };
    config::load(&inputs).unwrap_or_else(|errors| panic!("{errors}")).snapshot
}

#[test]
fn a_change_of_a_few_crds_gives_what_a_rebuild_gives() {
    let (configured, mut incremental) = (configured(), 0);
    for seed in 0..8 {
        let (mut random, mut stored) = (StdRng::seed_from_u64(seed), Stored::default());
        let registration = json!({"kind": "Twin", "version": "v1", "scope": "Cluster", "resourcePrefix": "d.io/pears"});
        let value = Record::encode(registered::FORMAT, &registration);
        let record = Record { revision: crate::backend::Revision(1), value };
        registered::adopt(&mut stored.registrations, [("twins.d.io".to_owned(), record)].into());
        let mut now = stored.added_to(&configured, &configured);
        let mut table = now.layout.table(&[]);
        for step in 0..100 {
            let mut changes = CrdChanges::new();
            for _ in 0..*[1, 1, 1, 2].choose(&mut random).unwrap() {
                let groups = &GROUPS[seed as usize % 4..][..3];
                let name =
                    GroupResource::new(groups.choose(&mut random).unwrap(), PLURALS.choose(&mut random).unwrap());
                let new = random.random_bool(0.55).then(|| crd(&name, &mut random));
                changes.insert(name.to_string(), new.map(|crd| Compiled::of(Ok(crd), Some(ResourceVersion(step)))));
            }
            let names = Vec::from_iter(changes.keys().map(|name| GroupResource::parse(name)));
            let next = stored.change_crds(&now, changes);
            let rebuilt = stored.added_to(&configured, &now.snapshot);
            let Some(next) = next else {
                // Of two reasons to leave a CRD out, a rebuild may find the other once the rest are served.
                now = stored.added_to(&configured, &rebuilt.snapshot);
                table = now.layout.table(&[]);
                continue;
            };
            table = next.layout.table_after(&table, &names);
            let outcome = |it: &ActiveConfig| {
                let resources = Vec::from_iter(it.snapshot.catalog.iter().map(|it| (it.name.clone(), Arc::as_ptr(it))));
                let mut unusable = [&it.unusable[..], &it.unusable_registrations].concat();
                unusable.sort();
                (resources, it.snapshot.rules.clone(), unusable, it.layout.also_stored.clone())
            };
            assert_eq!(outcome(&next), outcome(&rebuilt), "seed {seed}, step {step}: {names:?}");
            assert_eq!(table.specs, rebuilt.layout.table(&[]).specs, "seed {seed}, step {step}: {names:?}");
            (now, incremental) = (next, incremental + 1);
        }
    }
    assert!((200..750).contains(&incremental), "{incremental} of 800 changes needed no rebuild");
}
