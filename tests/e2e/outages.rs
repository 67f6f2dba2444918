//! Clusters and members that are down or hung.

use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cluster_that_is_down_affects_only_its_own_resources() {
    let (main, mut flaky) = (Etcd::start(), Etcd::start());
    let clusters = [etcd_cluster("main", &main), etcd_cluster("flaky", &flaky)];
    let rules = "default: {cluster: main}\noverrides: [{resource: gadgets.example.com, cluster: flaky}]";
    let setup = || Setup::default().config(&storage_configuration(&clusters, rules)).test_kinds();
    // Every cluster has to answer once, since it may have anything.
    setup().start().objects(ZONES).add("z", json!({})).await;
    flaky.kill(0);
    let server = setup().start();
    let (widgets, gadgets) = (server.objects(WIDGETS), server.objects(GADGETS));

    widgets.add("unaffected", json!({})).await;
    let mut request = tonic::Request::new(gadgets.get_request("g"));
    request.set_timeout(std::time::Duration::from_secs(5));
    gadgets.raw().get(request).await.refused("ServiceUnavailable").mentions("flaky");
    gadgets.list().await.refused("ServiceUnavailable");
    gadgets.watch("").await.refused("ServiceUnavailable");
    let write = gadgets.create(&GADGETS.object("g", json!({}))).await.refused("ServiceUnavailable");
    assert!(!write.detail.outcome_unknown);
    let backends = server.catalog().list_backends(api::ListBackendsRequest {}).await.unwrap().into_inner().backends;
    assert_eq!(backends.len(), 2);
    for backend in backends {
        let up = backend.clusters == ["main"];
        assert_eq!((backend.healthy, backend.error.is_empty()), (up, up), "{backend:?}");
    }

    flaky.restart(0);
    let page = eventually("the cluster is back", async || gadgets.list().await.ok()).await;
    assert!(page.items.is_empty(), "a refused write was applied later");
    let created = gadgets.add("g", json!({})).await;

    flaky.kill(0);
    gadgets.get("g").await.refused("ServiceUnavailable");
    widgets.get("unaffected").await.unwrap();
    flaky.restart(0);
    assert_eq!(eventually("the cluster is back again", async || gadgets.get("g").await.ok()).await, created);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn reads_do_not_fail_while_any_one_member_is_dead() {
    reads_survive(|etcd, member| etcd.kill(member), |etcd, member| etcd.restart(member)).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn reads_do_not_fail_while_any_one_member_is_hung() {
    reads_survive(|etcd, member| etcd.freeze(member), |etcd, member| etcd.thaw(member)).await;
}

/// Each member takes its turn, so that the leader and the one in use are both hit.
async fn reads_survive(fault: fn(&mut Etcd, usize), repair: fn(&mut Etcd, usize)) {
    let mut etcd = Etcd::cluster(3);
    let config = storage_configuration(&[etcd_cluster("main", &etcd)], "");
    let server = Setup::default().config(&config).test_kinds().start();
    let widgets = server.objects(WIDGETS);
    let created = widgets.add("steady", json!({})).await;
    for member in 0..3 {
        fault(&mut etcd, member);
        for read in 0..20 {
            let failed = |error: tonic::Status| format!("read {read} without member {member}: {}", error.message());
            assert_eq!(widgets.get("steady").await.map_err(failed).unwrap(), created);
            assert_eq!(names(&widgets.list().await.map_err(failed).unwrap().items), ["steady"]);
        }
        repair(&mut etcd, member);
    }
}
