//! Conversion documents: fields that move between versions and groups. See docs/reference/conversion.md.

use api::EventType::{Added, Deleted};
use api::guaranteed_update_request::Change;
use tonic::Status;

use crate::support::*;

const AUTOSCALERS: Kind = Kind {
    plural: "horizontalpodautoscalers",
    group: "autoscaling",
    kind: "HorizontalPodAutoscaler",
    versions: &["v1"],
    namespaced: true,
};
const OLD_AUTOSCALERS: Kind = Kind { group: "extensions", versions: &["v1beta1"], ..AUTOSCALERS };
const GADGETS_V2: Kind = Kind { versions: &["v2"], ..GADGETS };

/// Each end is a resource and a version. `moves` start on line 6.
pub fn conversion(name: &str, from: (&str, &str), to: (&str, &str), moves: &str) -> String {
    let [from, to] = [from, to].map(|(resource, version)| format!("{{resource: {resource}, version: {version}}}"));
    let head = format!("apiVersion: catalog.stowage.dev/v1\nkind: Conversion\nmetadata: {{name: {name}}}");
    format!("{head}\nfrom: {from}\nto: {to}\nmoves: [{moves}]\n")
}

pub fn cohabitation(list: &str) -> String {
    storage_configuration(&["{name: main, embedded: {}}".to_owned()], &format!("cohabitation: [[{list}]]"))
}

pub async fn apply(objects: &Objects, manager: &str, object: Value, force: bool) -> Result<Value, Status> {
    let edit = |request: &mut api::GuaranteedUpdateRequest| {
        request.force = force;
        request.options.get_or_insert_default().field_manager = manager.into();
    };
    objects.update_with(name_of(&object), Change::Apply(document(&object)), edit).await
}

fn example() -> Server {
    Setup::default().arg("-c").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/autoscalers")).start()
}

#[tokio::test]
async fn an_autoscaler_is_read_selected_and_watched_through_either_group() {
    let server = example();
    let old = json!({"scaleRef": {"name": "web"}, "maxReplicas": 5, "cpuUtilization": {"targetPercentage": 70}});
    let new = json!({"scaleTargetRef": {"name": "web"}, "maxReplicas": 5, "targetCPUUtilizationPercentage": 70});
    let sides = [(OLD_AUTOSCALERS, old, "spec.scaleRef.name"), (AUTOSCALERS, new, "spec.scaleTargetRef.name")];
    for [(written_as, written, _), (read_as, read, field)] in [[&sides[0], &sides[1]], [&sides[1], &sides[0]]] {
        let (writer, reader) = (server.objects(*written_as), server.objects(*read_as));
        let mut watcher = reader.watch_with(|it| it.field_selector = format!("{field}=web")).await.unwrap();
        let created = writer.add("a", written.clone()).await;
        assert_eq!(created["spec"], *written);
        let seen = reader.get("a").await.unwrap();
        assert_eq!((&seen["spec"], &seen["metadata"]), (read, &created["metadata"]));
        assert_eq!(watcher.expect(Added, "a").await, seen);
        for (value, count) in [("web", 1), ("db", 0)] {
            let page = reader.list_with(|it| it.field_selector = format!("{field}={value}")).await.unwrap();
            assert_eq!(page.items.len(), count);
        }
        assert_eq!(reader.replace(&seen).await.unwrap(), seen, "translation alone is no change");
        writer.delete("a").await.unwrap();
        assert_eq!(watcher.expect(Deleted, "a").await["spec"], *read);
    }
}

#[tokio::test]
async fn ownership_follows_a_field_into_the_other_group() {
    let server = example();
    let (old, new) = (server.objects(OLD_AUTOSCALERS), server.objects(AUTOSCALERS));
    let base = json!({"scaleRef": {"name": "web"}, "maxReplicas": 5});
    let mut whole = base.clone();
    whole["cpuUtilization"] = json!({"targetPercentage": 70});
    apply(&old, "first", OLD_AUTOSCALERS.object("a", whole.clone()), false).await.unwrap();

    let target = AUTOSCALERS.object("a", json!({"targetCPUUtilizationPercentage": 80}));
    apply(&new, "second", target.clone(), false)
        .await
        .refused("Conflict")
        .mentions(".spec.cpuUtilization.targetPercentage");
    let taken = apply(&new, "second", target, true).await.unwrap();
    let entries = taken["metadata"]["managedFields"].as_array().unwrap();
    let owned: Vec<_> = entries.iter().map(|it| json!([it["apiVersion"], it["fieldsV1"]["f:spec"]])).collect();
    let first = json!(["extensions/v1beta1", {"f:maxReplicas": {}, "f:scaleRef": {"f:name": {}}}]);
    assert_eq!(owned, [first, json!(["autoscaling/v1", {"f:targetCPUUtilizationPercentage": {}}])]);

    // What another manager owns stays, and what a manager abandons goes, whichever group it speaks now.
    let kept = apply(&old, "first", OLD_AUTOSCALERS.object("a", base.clone()), false).await.unwrap();
    assert_eq!(kept["spec"]["cpuUtilization"]["targetPercentage"], 80);
    let left = apply(&old, "second", OLD_AUTOSCALERS.object("a", json!({"maxReplicas": 5})), false).await.unwrap();
    assert_eq!(left["spec"], base);
    apply(&old, "first", OLD_AUTOSCALERS.object("a", whole), false).await.unwrap();
}

#[tokio::test]
async fn conversions_chain_and_a_cohabitant_without_one_is_shaped_like_the_storage_version() {
    let (gadgets, legacy) = ("gadgets.example.com", "widgets.legacy.example.com");
    let server = Setup::default()
        .test_kinds()
        .config(&cohabitation(&format!("{gadgets}, {legacy}, widgets.example.com")))
        .config(&conversion("a", (gadgets, "v1"), (gadgets, "v2"), "{from: spec.one, to: spec.two}"))
        .config(&conversion("b", (legacy, "v1beta1"), (gadgets, "v1"), "{from: spec.old.zero, to: spec.one}"))
        .start();
    let forms = [
        (LEGACY_WIDGETS, json!({"old": {"zero": 1}, "stays": 2})),
        (GADGETS, json!({"one": 1, "stays": 2})),
        (GADGETS_V2, json!({"two": 1, "stays": 2})),
        (WIDGETS, json!({"one": 1, "stays": 2})),
    ];
    for (written_as, spec) in &forms {
        server.objects(*written_as).add("a", spec.clone()).await;
        for (read_as, expected) in &forms {
            assert_eq!(
                server.objects(*read_as).get("a").await.unwrap()["spec"],
                *expected,
                "{written_as:?} {read_as:?}"
            );
        }
        server.objects(*written_as).delete("a").await.unwrap();
    }
}

#[tokio::test]
async fn an_event_reads_as_kube_apiserver_gives_it_through_either_group() {
    let recorded = include_str!("../../conformance/stored/events.jsonl").lines();
    let events: Vec<Value> = recorded.map(|line| serde_json::from_str::<Value>(line).unwrap()["json"].take()).collect();
    let server = Setup::default().start();
    let resource =
        |event: &Value| if event["apiVersion"] == "v1" { "events" } else { "events.events.k8s.io" }.to_owned();
    // As in kube-apiserver, `events.k8s.io` shows an Event without a time, but does not create one.
    let is_creatable = |event: &&Value| event["apiVersion"] == "v1" || event["eventTime"].is_string();
    for (index, written) in events.iter().filter(is_creatable).enumerate() {
        let (name, namespace) = (format!("event-{index}"), "demo".to_owned());
        let mut object = written.clone();
        object["metadata"] = json!({"name": name});
        let object = Some(document(&object));
        let create = api::CreateRequest {
            resource: resource(written),
            namespace: namespace.clone(),
            object,
            ..Default::default()
        };
        server.storage().create(create).await.unwrap();
        for expected in events.iter().filter(|other| name_of(other) == name_of(written)) {
            let (name, namespace) = (name.clone(), namespace.clone());
            let get = api::GetRequest { resource: resource(expected), namespace, name, ..Default::default() };
            let mut read = parse(server.storage().get(get).await.unwrap().into_inner().object);
            read["metadata"] = expected["metadata"].clone();
            assert_eq!(read, *expected);
        }
    }
}

#[test]
fn a_conversion_is_checked_at_load() {
    let (v1, v2) = (("gadgets.example.com", "v1"), ("gadgets.example.com", "v2"));
    let sound = conversion("a", v1, v2, "");
    for (text, is_error, expected) in [
        (conversion("a", v1, v2, "{from: a, to: b}, {from: c, to: b}"), true, ":6: moves[1].to: overlaps"),
        (conversion("a", v1, v2, "{from: spec.a, to: status.a}"), true, ":6: moves[0].to: a field cannot enter"),
        (conversion("a", v1, v2, "{from: a, to: b, form: c}"), true, ":6: moves[0].form: unknown field"),
        (conversion("a", v1, (v1.0, "v3"), ""), true, ":5: to.version: gadgets.example.com has no version"),
        (conversion("a", v1, v1, ""), true, "must differ"),
        (format!("{sound}---\n{sound}"), true, ":10: metadata.name: a Conversion of this name is already at"),
        (format!("{sound}---\n{}", conversion("b", v2, v1, "")), true, "are already linked"),
        (
            conversion("a", ("memos.example.com", "v1"), v2, ""),
            false,
            ":4: from.resource: memos.example.com is neither built in nor in these files",
        ),
        (conversion("a", ("gadget.example.com", "v1"), v2, ""), true, r#"did you mean "gadgets.example.com"?"#),
        (conversion("a", v1, ("gadgets.exmaple.com", "v2"), ""), true, r#"did you mean "gadgets.example.com"?"#),
        (conversion("a", ("widgets.example.com", "v1"), v2, ""), false, "do not cohabit"),
    ] {
        let finished = Setup::default().test_kinds().config(&text).run(&["explain", "widgets.example.com"]);
        let said = finished.stdout + &finished.stderr;
        assert!(said.contains(expected) && (finished.code != Some(0)) == is_error, "{text}\n{said}");
    }
}

#[tokio::test]
async fn a_conversion_that_misspells_a_stored_crd_is_an_error() {
    let slip = conversion("a", ("gadget.example.com", "v1"), ("gadget.example.com", "v2"), "");
    let server = Setup::default().config(&slip).start();
    let crds = server.objects(crate::stored_crds::CRDS);
    crds.create(&GADGETS.crd()).await.refused("Invalid").mentions("a Conversion names gadget.example.com");
    crds.create(&WIDGETS.crd()).await.unwrap();
}
