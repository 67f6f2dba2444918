use serde_json::{Value, json};

use super::webhook::WebhookAddress;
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

fn with_schemas(root: &Value) -> Value {
    let mut crd = definition("widgets", "Widget", "example.com");
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"] = json!({"openAPIV3Schema": root});
        version["subresources"] = json!({"status": {}});
    }
    crd
}

fn with_phase() -> Value {
    let status = json!({"type": "object", "properties": {"phase": {"type": "string"}}});
    with_schemas(&json!({"type": "object", "properties": {"status": status}}))
}

#[test]
fn versions_share_a_schema_only_if_it_is_the_same() {
    let mut crd = with_phase();
    for is_shared in [true, false] {
        let versions = crd::read(&crd, "here").0.unwrap().versions;
        assert_eq!(versions[0].has_schema_of(&versions[1]), is_shared);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["status"]);
    }
}

#[test]
fn a_deprecated_version_points_to_a_better_one_if_there_is_any() {
    for (index, expected) in [
        (0, "example.com/v1beta1 Widget is deprecated; use example.com/v1 Widget"),
        (1, "example.com/v1 Widget is deprecated"),
    ] {
        let mut crd = with_phase();
        crd["spec"]["versions"][0]["served"] = json!(true);
        crd["spec"]["versions"][index]["deprecated"] = json!(true);
        let versions = crd::read(&crd, "here").0.unwrap().versions;
        assert_eq!(
            versions.iter().filter_map(|version| version.deprecation.as_deref()).collect::<Vec<_>>(),
            [expected]
        );
    }
}

#[test]
fn terminating_needs_the_status_subresource_and_a_phase() {
    let mut without_status = with_phase();
    without_status["spec"]["versions"][0]["subresources"] = Value::Null;
    let terminating = Lifecycle::Terminating { finalizer: Some("example.com/hold".into()) };
    for (mut crd, expected) in
        [(with_phase(), Some(terminating)), (without_status, None), (with_schemas(&json!({"type": "object"})), None)]
    {
        crd["metadata"]["annotations"] =
            json!({"stowage.dev/lifecycle": "Terminating", "stowage.dev/finalizer": "example.com/hold"});
        assert_eq!(crd::read(&crd, "here").0.map(|resource| resource.lifecycle), expected);
    }
}

#[test]
fn a_conversion_webhook_needs_one_sound_address() {
    let service = WebhookAddress::Service { namespace: "a".into(), name: "b".into(), path: String::new(), port: 443 };
    for (client, expected) in [
        (json!({"url": "https://example.com/x"}), Some(WebhookAddress::Url("https://example.com/x".into()))),
        (json!({"service": {"namespace": "a", "name": "b"}}), Some(service)),
        (json!({"service": {"namespace": "a", "name": "b", "port": 0}}), None),
        (json!({"url": "http://example.com"}), None),
        (json!({}), None),
    ] {
        let mut crd = with_phase();
        let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        assert_eq!(crd::read(&crd, "here").0.map(|resource| resource.webhook.unwrap().address), expected);
    }
}

#[test]
fn what_a_version_offers_to_readers_is_checked() {
    let column = |path| json!([{"name": "A", "type": "string", "jsonPath": path}]);
    for (member, value, fault) in [
        ("selectableFields", json!([{"jsonPath": ".status.phase"}]), None),
        ("selectableFields", json!([{"jsonPath": ".status"}]), Some("must be a string")),
        ("selectableFields", json!([{"jsonPath": ".spec.a"}]), Some("not in the version's schema")),
        ("selectableFields", json!([{"jsonPath": ".metadata.name"}]), Some("metadata")),
        ("additionalPrinterColumns", column(".status.phase"), None),
        ("additionalPrinterColumns", column(".status["), None),
        ("additionalPrinterColumns", column("status"), Some("must start with a dot")),
        ("deprecationWarning", json!("old"), Some("only with")),
    ] {
        let mut crd = with_phase();
        crd["spec"]["versions"][0][member] = value;
        let faults = crd::read(&crd, "here").1.faults;
        assert_eq!(faults.len(), usize::from(fault.is_some()), "{faults:?}");
        assert!(fault.is_none_or(|text| faults[0].message.contains(text)), "{faults:?}");
    }
}
