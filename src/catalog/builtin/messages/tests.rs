use std::sync::Arc;

use serde_json::json;

use super::schema_of;
use super::table::TABLE;
use crate::schema::{ListType, Part, Schema};

fn at<'a>(root: &'a Schema, path: &str) -> &'a Schema {
    path.split('.').fold(root, |schema, name| schema.items.as_deref().unwrap_or(schema).member(name).unwrap())
}

#[test]
fn every_kind_has_a_schema_whose_list_keys_are_members() {
    fn check(schema: &Schema) {
        if let ListType::Map(keys) = &schema.list_type {
            let item = schema.items.as_deref().unwrap();
            assert!(keys.iter().all(|key| item.properties.contains_key(key)), "{keys:?}");
        }
        schema.properties.values().chain(schema.items.as_deref()).for_each(check);
    }
    for ((api_version, kind), _) in &TABLE.kinds {
        check(&schema_of(api_version, kind).unwrap());
    }
    assert!(schema_of("example.com/v1", "Pod").is_none());
}

#[test]
fn a_schema_says_how_fields_are_owned() {
    let pod = schema_of("v1", "Pod").unwrap();
    let keyed = |keys: &[&str]| ListType::Map(keys.iter().map(|key| key.to_string()).collect());
    assert_eq!(at(&pod, "spec.containers").list_type, keyed(&["name"]));
    assert_eq!(at(&pod, "spec.containers.ports").list_type, keyed(&["containerPort", "protocol"]));
    assert_eq!(at(&pod, "spec.containers.ports.protocol").default, Some(json!("TCP")));
    assert_eq!(at(&pod, "spec.containers.args").list_type, ListType::Atomic);
    assert!(at(&pod, "spec.nodeSelector").is_atomic_map && !at(&pod, "spec.overhead").is_atomic_map);
    let deployment = schema_of("apps/v1", "Deployment").unwrap();
    assert!(at(&deployment, "spec.selector").is_atomic_map);
    assert!(at(&schema_of("apps/v1", "StatefulSet").unwrap(), "spec.volumeClaimTemplates.kind").kind.is_some());
    assert_eq!(at(&deployment, "spec.template.metadata.finalizers").list_type, ListType::Set);
    let containers = [at(&pod, "spec.containers"), at(&deployment, "spec.template.spec.initContainers")];
    assert!(Arc::ptr_eq(containers[0].items.as_ref().unwrap(), containers[1].items.as_ref().unwrap()));
}

#[test]
fn a_schema_finds_unknown_fields_and_wrong_types_and_demands_nothing() {
    let schema = schema_of("v1", "Pod").unwrap();
    let container = json!({"ports": [{}], "image": null, "resources": {"limits": {"cpu": 0.5}}, "colour": 1});
    let mut pod = json!({"spec": {"containers": [container], "volumes": [{"emptyDir": {}}], "hostPID": "yes"}});
    let pod = pod.as_object_mut().unwrap();
    assert_eq!(schema.prune(pod).unknown, ["spec.containers[0].colour"]);
    let mut causes = Vec::new();
    schema.validate(pod, None, Part::Whole, &mut causes);
    assert_eq!(causes.iter().map(|cause| &*cause.field).collect::<Vec<_>>(), ["spec.hostPID"]);
}
