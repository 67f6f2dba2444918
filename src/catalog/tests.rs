use serde_json::{Value, json};

use super::*;

fn definition(plural: &str, kind: &str, group: &str) -> Value {
    let scale = json!({"specReplicasPath": ".spec.pool.size", "statusReplicasPath": ".status.size"});
    json!({
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"stowage.dev/lifecycle": "Standard"}},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": plural, "kind": kind, "listKind": null, "shortNames": [&plural[..2]], "categories": ["all"]},
            "conversion": {"strategy": "None"},
            "versions": [
                {"name": "v1beta1", "served": false, "storage": true},
                {"name": "v1", "served": true, "storage": false, "subresources": {"status": {}, "scale": scale}},
            ],
        },
    })
}

#[test]
fn a_crd_gets_its_defaults_and_its_versions_by_priority() {
    let resource = crd::read(&definition("widgets", "Widget", "example.com"), "here").0.unwrap();
    assert_eq!([&resource.singular, &resource.list_kind], ["widget", "WidgetList"]);
    assert_eq!([&resource.key_prefix, &resource.storage_version], ["example.com/widgets", "v1beta1"]);
    let versions: Vec<_> = resource.versions.iter().map(|v| (v.api_version.as_str(), v.served, v.has_status)).collect();
    assert_eq!(versions, [("example.com/v1", true, true), ("example.com/v1beta1", false, false)]);
    assert_eq!(resource.versions[0].scale.as_ref().unwrap().spec_replicas, ["spec", "pool", "size"]);
}

#[test]
fn each_fault_of_a_crd_is_found_at_its_field() {
    let scale = "/spec/versions/1/subresources/scale";
    for (pointer, value, field) in [
        ("/metadata/name", json!("gadgets.example.com"), "metadata.name"),
        ("/metadata/annotations/stowage.dev~1lifecycle", json!("Odd"), "metadata.annotations.stowage.dev/lifecycle"),
        ("/spec", json!([]), "spec"),
        ("/spec/group", json!("example"), "spec.group"),
        ("/spec/scope", json!("cluster"), "spec.scope"),
        ("/spec/names/plural", json!("a/b"), "spec.names.plural"),
        ("/spec/names/kind", json!(null), "spec.names.kind"),
        ("/spec/names/listKind", json!("Widget"), "spec.names.listKind"),
        ("/spec/names/shortNames/0", json!("1w"), "spec.names.shortNames[0]"),
        ("/spec/versions", json!([]), "spec.versions"),
        ("/spec/versions/0/storage", json!(false), "spec.versions"),
        ("/spec/versions/1/storage", json!(true), "spec.versions"),
        ("/spec/versions/0/name", json!("v1"), "spec.versions[1].name"),
        ("/spec/versions/0/served", json!("true"), "spec.versions[0].served"),
        (
            &format!("{scale}/specReplicasPath"),
            json!(".status.a"),
            "spec.versions[1].subresources.scale.specReplicasPath",
        ),
        ("/spec/conversion/strategy", json!("Webhook"), "spec.conversion.webhook"),
    ] {
        let mut crd = definition("widgets", "Widget", "example.com");
        *crd.pointer_mut(pointer).unwrap() = value;
        let (resource, findings) = crd::read(&crd, "here");
        let fields: Vec<&str> = findings.faults.iter().map(|fault| fault.field.as_str()).collect();
        assert_eq!((resource.is_some(), fields), (false, vec![field]), "{pointer}");
    }
}

#[test]
fn a_resource_is_found_by_any_of_its_names_and_suggested_for_a_slip() {
    let catalog: Catalog =
        [("widgets", "Widget", "b.io"), ("widgets", "Widget", "a.io"), ("policies", "Policy", "a.io")]
            .into_iter()
            .map(|(plural, kind, group)| crd::read(&definition(plural, kind, group), "here").0.unwrap())
            .collect();
    for (name, expected) in [
        ("Widgets.B.io", &["widgets.b.io"][..]),
        ("widget", &["widgets.a.io", "widgets.b.io"]),
        ("po", &["policies.a.io"]),
        ("all", &["policies.a.io", "widgets.a.io", "widgets.b.io"]),
        ("a.io", &[]),
    ] {
        assert_eq!(
            catalog.find(name).iter().map(|found| found.name.to_string()).collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
    for (name, expected) in
        [("wigdets.b.io", "widgets.b.io"), ("Policy", "policies.a.io"), ("po.b.io", "policies.a.io")]
    {
        assert_eq!(catalog.nearest(name).unwrap().name.to_string(), expected, "{name}");
    }
}
