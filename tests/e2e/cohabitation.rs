//! Two resources, one set of objects.

use api::EventType::{Added, Deleted, Modified};

use crate::support::*;

const PAIR: &str = "cohabitation: [[widgets.example.com, widgets.legacy.example.com]]";

on_every_backend!(
    an_object_of_one_group_is_seen_through_the_other,
    storage_falls_to_the_first_resource_that_is_enabled,
    resources_that_do_not_cohabit_stay_apart,
);

async fn an_object_of_one_group_is_seen_through_the_other(backend: &Backend) {
    let server = backend.serve_with(PAIR);
    for (written_as, read_as) in [(WIDGETS, LEGACY_WIDGETS), (LEGACY_WIDGETS, WIDGETS)] {
        let (writer, reader) = (server.objects(written_as), server.objects(read_as));
        let translated = |mut object: Value| {
            object["apiVersion"] = json!(read_as.api_version());
            object["kind"] = json!(read_as.kind);
            // Their entries name an apiVersion too.
            object["metadata"].as_object_mut().unwrap().remove("managedFields");
            object
        };
        let assert_same = |seen: &Value, written: &Value| {
            assert!(seen["apiVersion"] == read_as.api_version() && seen["kind"] == read_as.kind, "{seen}");
            assert_eq!(translated(seen.clone()), translated(written.clone()));
        };
        let mut watcher = reader.watch("").await.unwrap();

        let created = writer.add("shared", json!({"size": 1})).await;
        assert_eq!(created["apiVersion"], written_as.api_version());
        assert_same(&reader.get("shared").await.unwrap(), &created);
        assert_same(&watcher.expect(Added, "shared").await, &created);
        let page = reader.list().await.unwrap();
        assert_eq!((page.api_version, page.kind), (read_as.api_version(), format!("{}List", read_as.kind)));
        assert_eq!(names(&page.items), ["shared"]);
        assert_same(&page.items[0], &created);
        reader.create(&read_as.object("shared", json!({}))).await.refused("AlreadyExists");

        let unchanged = reader.replace(&page.items[0]).await.unwrap();
        assert_eq!(version_of(&unchanged), version_of(&created), "translation alone is no change");
        reader.patch("shared", json!({"spec": {"size": 2}})).await.unwrap();
        let patched = writer.get("shared").await.unwrap();
        assert_eq!((&patched["spec"]["size"], &patched["metadata"]["generation"]), (&json!(2), &json!(2)));
        assert_same(&watcher.expect(Modified, "shared").await, &patched);

        writer.delete("shared").await.unwrap();
        assert_eq!(watcher.expect(Deleted, "shared").await["apiVersion"], read_as.api_version());
        reader.get("shared").await.refused("NotFound");
    }
}

async fn storage_falls_to_the_first_resource_that_is_enabled(backend: &Backend) {
    let server = backend.serve_with(&format!("{PAIR}\nstorageDisabled: [example.com/v1/widgets]"));
    let request = api::ExplainRequest { resource: WIDGETS.resource(), ..Default::default() };
    let route = server.catalog().explain(request).await.unwrap().into_inner();
    assert_eq!(route.stored_as.unwrap().value, LEGACY_WIDGETS.resource());
    assert_eq!(route.key, "/registry/legacy.example.com/widgets/");

    server.objects(WIDGETS).add("still-served", json!({})).await;
    assert_eq!(names(&server.objects(LEGACY_WIDGETS).list().await.unwrap().items), ["still-served"]);
}

async fn resources_that_do_not_cohabit_stay_apart(backend: &Backend) {
    let server = backend.serve();
    server.objects(WIDGETS).add("alone", json!({})).await;
    server.objects(LEGACY_WIDGETS).get("alone").await.refused("NotFound");
}
