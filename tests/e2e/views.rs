//! What a read can choose and show: selectable fields, views, warnings and names.

use api::EventType::{Added, Bookmark, Deleted};
use api::View;
use api::document::Body;

use crate::support::*;

const TICKETS: Kind = Kind { plural: "tickets", kind: "Ticket", versions: &["v2", "v1"], ..WIDGETS };

on_every_backend!(selectable_fields_choose_in_every_verb, a_table_watch_has_its_columns_once);

/// Only v2 has columns and selectable fields, and v1 is deprecated.
fn serve(backend: &Backend) -> Server {
    let mut crd = TICKETS.crd();
    crd["spec"]["names"]["shortNames"] = json!(["tk"]);
    crd["spec"]["names"]["categories"] = json!(["work"]);
    let versions = &mut crd["spec"]["versions"];
    versions[0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {"queue": {"type": "string"}, "rank": {"type": "integer"}, "urgent": {"type": "boolean"}},
    }});
    versions[0]["selectableFields"] =
        json!([{"jsonPath": ".spec.queue"}, {"jsonPath": ".spec.rank"}, {"jsonPath": ".spec.urgent"}]);
    versions[0]["additionalPrinterColumns"] = json!([{"name": "Rank", "type": "integer", "jsonPath": ".spec.rank"}]);
    versions[1]["deprecated"] = json!(true);
    backend.setup("").config(&crd.to_string()).start()
}

fn headings(table: &Value) -> Vec<&str> {
    table["columnDefinitions"].as_array().into_iter().flatten().filter_map(|column| column["name"].as_str()).collect()
}

async fn selectable_fields_choose_in_every_verb(backend: &Backend) {
    let server = serve(backend);
    let tickets = server.objects(TICKETS);
    tickets.add("a", json!({"queue": "<ops>", "rank": 1, "urgent": true})).await;
    tickets.add("b", json!({"rank": 2})).await;
    for (selector, expected) in [
        ("spec.queue=<ops>", &["a"][..]),
        ("spec.queue=", &["b"]),
        ("spec.rank!=1,metadata.name=b", &["b"]),
        ("spec.urgent=true", &["a"]),
        ("spec.urgent=false", &[]),
    ] {
        let select = |request: &mut api::ListRequest| request.field_selector = selector.into();
        assert_eq!(names(&tickets.list_with(select).await.unwrap().items), expected, "{selector}");
        assert_eq!(names(&tickets.stream_list_with(select).await.unwrap()[0].items), expected, "{selector}");
    }
    for (version, selector) in [("v2", "spec.other=1"), ("v1", "spec.rank=1")] {
        let list = tickets.list_with(|it| (it.version, it.field_selector) = (version.into(), selector.into()));
        list.await.refused("BadRequest").mentions("the choices are metadata.name");
    }

    let mut watcher = tickets.watch_with(|request| request.field_selector = "spec.rank=1".into()).await.unwrap();
    watcher.expect(Added, "a").await;
    tickets.patch("a", json!({"spec": {"rank": 3}})).await.unwrap();
    watcher.expect(Deleted, "a").await;

    let request = api::DeleteCollectionRequest {
        resource: TICKETS.resource(),
        all_namespaces: true,
        field_selector: "spec.rank=3".into(),
        ..Default::default()
    };
    tickets.raw().delete_collection(request).await.unwrap();
    assert_eq!(names(&tickets.list().await.unwrap().items), ["b"]);
}

async fn a_table_watch_has_its_columns_once(backend: &Backend) {
    let server = serve(backend);
    let tickets = server.objects(TICKETS);
    tickets.add("a", json!({"rank": 1})).await;
    let watch = tickets.watch_with(|request| {
        request.set_view(View::TableCellsOnly);
        (request.send_initial_events, request.allow_bookmarks) = (Some(true), true);
    });
    let mut watcher = watch.await.unwrap();
    let first = watcher.next().await.unwrap().object;
    assert_eq!(headings(&first), ["Name", "Rank"]);
    assert_eq!(first["rows"], json!([{"cells": ["a", 1], "object": null}]));
    let end = watcher.next().await.unwrap();
    assert_eq!((end.kind, version_of(&end.object)), (Bookmark, &*end.resource_version));
    assert_eq!(end.object["columnDefinitions"], Value::Null);
    assert_eq!(end.object["rows"][0]["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
}

#[tokio::test]
async fn a_table_has_the_columns_of_its_version_or_subresource() {
    let server = serve(&Backend::Embedded);
    let tickets = server.objects(TICKETS);
    tickets.add("a", json!({"rank": 1, "replicas": 4})).await;
    for (version, subresource, columns, kind) in [
        ("v2", "", &["Name", "Rank"][..], "Ticket"),
        ("v2", "status", &["Name", "Rank"], "Ticket"),
        ("v1", "", &["Name", "Age"], "Ticket"),
        ("v2", "scale", &["Name", "Desired", "Available", "Age"], "Scale"),
    ] {
        let table = tickets.get_with("a", |request| {
            request.set_view(View::TableWithObjects);
            (request.version, request.subresource) = (version.into(), subresource.into());
        });
        let table = table.await.unwrap();
        let row = &table["rows"][0];
        assert_eq!(headings(&table), columns);
        assert_eq!((&row["object"]["kind"], &row["object"]["spec"]["replicas"]), (&json!(kind), &json!(4)));
        if subresource == "scale" {
            assert_eq!((&row["cells"][1], &row["cells"][2]), (&json!(4), &json!(0)));
        }
    }
}

#[tokio::test]
async fn a_page_of_rows_fits_a_message_in_every_encoding() {
    let server = serve(&Backend::Embedded);
    let tickets = server.objects(TICKETS);
    for index in 0..6 {
        tickets.add(&format!("t{index}"), json!({"padding": "x".repeat(1_000_000)})).await;
    }
    for format in [api::Format::Json, api::Format::Yaml, api::Format::Value] {
        let mut request = api::ListRequest { resource: TICKETS.resource(), limit: 100, ..Default::default() };
        request.set_view(View::TableWithObjects);
        request.set_format(format);
        let mut page = tickets.raw().list(request).await.unwrap().into_inner();
        assert_eq!((page.items.len(), page.remaining_item_count, &*page.kind), (1, Some(2), "Table"), "{format:?}");
        match (format, page.items.remove(0).body.unwrap()) {
            (api::Format::Json, Body::Json(text)) => assert_eq!(
                serde_json::from_slice::<Value>(text.as_bytes()).unwrap()["metadata"],
                json!({"resourceVersion": page.resource_version, "continue": page.continue_token, "remainingItemCount": 2}),
            ),
            (api::Format::Yaml, Body::Yaml(text)) => assert_eq!(text.matches("cells:").count(), 4),
            (api::Format::Value, Body::Value(_)) => {}
            _ => panic!("the table is not in {format:?}"),
        }
    }
}

#[tokio::test]
async fn every_read_in_a_deprecated_version_warns_once() {
    let server = serve(&Backend::Embedded);
    let tickets = server.objects(TICKETS);
    for name in ["a", "b"] {
        tickets.add(name, json!({})).await;
    }
    let warning = "example.com/v1 Ticket is deprecated; use example.com/v2 Ticket";
    for (version, expected) in [("v2", &[][..]), ("v1", &[warning])] {
        let (mut client, resource, version) = (tickets.raw(), TICKETS.resource(), version.to_owned());
        let get = api::GetRequest { version: version.clone(), ..tickets.get_request("a") };
        assert_eq!(client.get(get).await.unwrap().into_inner().warnings, expected);
        let list =
            api::ListRequest { resource: resource.clone(), version: version.clone(), limit: 1, ..Default::default() };
        assert_eq!(client.list(list.clone()).await.unwrap().into_inner().warnings, expected);
        let mut pages = client.stream_list(api::StreamListRequest { list: Some(list) }).await.unwrap().into_inner();
        let mut events = client.watch(api::WatchRequest { resource, version, ..Default::default() }).await.unwrap();
        for expected in [expected, &[]] {
            assert_eq!(pages.message().await.unwrap().unwrap().page.unwrap().warnings, expected);
            assert_eq!(events.get_mut().message().await.unwrap().unwrap().warnings, expected);
        }
    }
}

#[tokio::test]
async fn a_resource_is_found_by_short_name_and_category() {
    let server = serve(&Backend::Embedded);
    for name in ["tk", "Work"] {
        let found = server.catalog().list_resources(api::ListResourcesRequest { name: name.into() }).await.unwrap();
        let [ticket] = &found.get_ref().resources[..] else { panic!("{found:?}") };
        assert_eq!([&ticket.short_names[..], &ticket.categories].concat(), ["tk", "work"]);
    }
}

#[tokio::test]
async fn views_read_a_passthrough_object_as_it_was_given() {
    let mut crd = WIDGETS.crd();
    crd["metadata"]["annotations"] = json!({"stowage.dev/lifecycle": "Passthrough"});
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"] = json!({});
    version["additionalPrinterColumns"] = json!([
        {"name": "Spec", "type": "string", "jsonPath": ".spec"},

    ]);
    let server = Backend::Embedded.setup("").config(&crd.to_string()).start();
    let widgets = server.objects(WIDGETS);
    let text = r#" { "spec" : { "z": 1, "metadata": [ ] }, "metadata" : { "odd": 1, "name" : "a" } } "#;
    let create = widgets.create_with(&Value::Null, |request| {
        (request.name, request.object) = ("a".into(), Some(api::Document::json(text.to_owned())));
    });
    let created = create.await.unwrap();
    let partial = widgets.get_with("a", |request| request.set_view(View::Metadata)).await.unwrap();
    assert_eq!(partial["metadata"], created["metadata"]);
    let table = widgets.list_with(|request| request.set_view(View::Table)).await.unwrap().items.remove(0);
    assert_eq!(table["rows"], json!([{"cells": ["a", r#"{"metadata":[],"z":1}"#], "object": partial}]));
}

#[tokio::test]
async fn a_column_whose_path_does_not_parse_costs_only_its_cells() {
    let paths = [r#".status.conditions[?(@.type==\"Ready\")].status"#, ".status.ready\t", ".spec.rank"];
    let mut crd = WIDGETS.crd();
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = paths
        .iter()
        .zip(["A", "B", "C"])
        .map(|(path, name)| json!({"name": name, "type": "string", "jsonPath": path}))
        .collect();
    let (from_file, stored) = (Setup::default().config(&crd.to_string()).start(), Setup::default().start());

    stored.objects(crate::stored_crds::CRDS).create(&crd).await.unwrap();
    for server in [from_file, stored] {
        let widgets = server.objects(WIDGETS);
        widgets.add("a", json!({"rank": "first"})).await;
        let get = api::GetRequest { view: View::Table.into(), ..widgets.get_request("a") };
        let answer = widgets.raw().get(get).await.unwrap().into_inner();
        assert_eq!(parse(answer.object)["rows"][0]["cells"], json!(["a", null, null, "first"]));
        assert!(answer.warnings.iter().any(|it| it.contains("\"A\"")), "{:?}", answer.warnings);
    }
}
