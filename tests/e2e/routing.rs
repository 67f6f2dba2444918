//! Objects are where `explain` says that they are, as etcd itself tells it.

use etcd_client::{Client, GetOptions};

use crate::support::*;

const RULES: &str = r#"
default: {cluster: main}
overrides:
  - {resource: "*.example.com", cluster: group, prefix: /example}
  - {resource: gadgets.example.com, cluster: own, storageVersion: v2, resourcePrefix: things}
cohabitation:
  - [widgets.example.com, widgets.legacy.example.com]
"#;

#[tokio::test]
#[ignore = "needs etcd"]
async fn each_key_is_where_explain_says_and_nowhere_else() {
    let clusters = ["main", "group", "own"].map(|name| (name, Etcd::start()));
    let entries = clusters.each_ref().map(|(name, etcd)| etcd_cluster(name, etcd));
    let server = Setup::default().config(&storage_configuration(&entries, RULES)).test_kinds().start();

    for (kind, name, cluster, prefix, stored_version) in [
        (ZONES, "by-default", "main", "/registry/example.org/zones/", "example.org/v1"),
        (WIDGETS, "by-group", "group", "/example/example.com/widgets/", "example.com/v1"),
        (GADGETS, "by-resource", "own", "/example/things/", "example.com/v2"),
        (LEGACY_WIDGETS, "by-cohabitation", "group", "/example/example.com/widgets/", "example.com/v1"),
    ] {
        server.objects(kind).add(name, json!({})).await;
        let explained = server.setup().run(&["explain", &kind.resource(), "-o", "json"]).success();
        let explained: Value = serde_json::from_str(&explained).unwrap();
        assert_eq!(explained["cluster"]["value"], cluster, "{explained}");
        assert_eq!(explained["key"], prefix, "{explained}");
        assert_eq!(explained["storageVersion"]["value"], stored_version, "{explained}");

        let namespace = if kind.namespaced { "default" } else { "" };
        let key = if kind.namespaced { format!("{prefix}{namespace}/{name}") } else { format!("{prefix}{name}") };
        let request = api::ExplainRequest { resource: kind.resource(), namespace: namespace.into(), name: name.into() };
        let served = server.catalog().explain(request).await.unwrap().into_inner();
        assert_eq!(served.key, key);
        assert_eq!(json!(served.endpoints), explained["endpoints"]);

        let mut found = Vec::new();
        for (cluster, etcd) in &clusters {
            for (key, value) in keys_ending(etcd, name).await {
                assert_eq!(value["metadata"].get("resourceVersion"), None, "{key}");
                found.push((*cluster, etcd.urls(), key, value["apiVersion"].clone()));
            }
        }
        assert_eq!(found, [(cluster, served.endpoints, key, json!(stored_version))]);
    }

    let mut endpoints: Vec<_> = clusters.iter().flat_map(|(_, etcd)| etcd.urls()).collect();
    endpoints.sort();
    let backends = server.catalog().list_backends(api::ListBackendsRequest {}).await.unwrap().into_inner().backends;
    assert!(backends.iter().all(|backend| backend.healthy && backend.server_version.starts_with("3.")), "{backends:?}");
    assert_eq!(backends.into_iter().map(|backend| backend.endpoint).collect::<Vec<_>>(), endpoints);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_etcd_servers_flag_is_enough_to_store_in_etcd() {
    let etcd = Etcd::start();
    let server = Setup::default().test_kinds().arg("--etcd-servers").arg(etcd.urls().join(",")).start();
    server.objects(WIDGETS).add("flagged", json!({})).await;
    let keys: Vec<_> = keys_ending(&etcd, "flagged").await.into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["/registry/example.com/widgets/default/flagged"]);
}

async fn keys_ending(etcd: &Etcd, name: &str) -> Vec<(String, Value)> {
    let mut client = Client::connect(etcd.urls(), None).await.unwrap();
    let everything = client.get("", Some(GetOptions::new().with_all_keys())).await.unwrap();
    let matching = everything.kvs().iter().filter(|entry| entry.key().ends_with(name.as_bytes()));
    matching
        .map(|entry| (entry.key_str().unwrap().to_owned(), serde_json::from_slice(entry.value()).unwrap()))
        .collect()
}
