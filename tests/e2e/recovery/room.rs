//! A move must neither fill its target nor hold much of the resource in memory.

use etcd_client::{AlarmAction, AlarmType, Client};

use super::*;
use crate::full_etcd::raise_alarm;
use crate::support::proxy::Proxy;

/// Small widgets come first, so that a guess from the first pages is wrong.
async fn plant_small_then_large(etcd: &Direct, large: usize, bytes: usize) {
    for index in 0..200 {
        etcd.plant(&format!("a{index:03}")).await;
    }
    for name in (0..large).map(|index| format!("z{index:03}")) {
        let mut widget = WIDGETS.object(&name, json!({"text": "TEXT"}));
        widget["metadata"] = json!({"name": name, "namespace": "default", "uid": name});
        etcd.put(&key(&name), widget.to_string().replace("TEXT", &"x".repeat(bytes))).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_that_does_not_fit_is_refused_and_the_target_goes_on_taking_writes() {
    let (a, b) = (Direct::start().await, Etcd::builder().flag("--quota-backend-bytes=4194304").start());
    plant_small_then_large(&a, 24, 250_000).await;
    let scene = Scene::embedded().with("a", &a.url()).with("b", &b.urls()[0]);
    let replica = scene.serve("overrides: [{resource: '*.example.com', cluster: b}]");
    replica.try_move(moving()).await.refused("TooManyRequests").mentions("cluster b");

    let mut client = Client::connect(b.urls(), None).await.unwrap();
    assert!(client.alarm(AlarmAction::Get, AlarmType::None, None).await.unwrap().alarms().is_empty());
    replica.objects(GADGETS).add("g", json!({})).await;
    assert_eq!((a.names(KEYS).await.len(), replica.place().await), (224, pending_in("a")));

    for index in 2..24 {
        replica.widgets().delete(&format!("z{index:03}")).await.unwrap();
    }
    assert_eq!(replica.move_widgets().await.objects, 202);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_partial_copy_can_be_deleted_from_a_full_target() {
    let b = Direct::start().await;
    let proxy = Proxy::to(&b.url());
    let scene = Scene::embedded().with("b", &proxy.url());
    let objects = scene.seed("", &["old"]).await;
    let mover = scene.serve(IN_B);
    proxy.lose_answers_after(key("old").as_bytes());
    let call = mover.start_move(moving()).await.unwrap();
    eventually("the copy has begun", async || b.get(&key("old")).await).await;
    drop((mover, call));
    raise_alarm(&b).await;

    let replica = scene.serve(IN_B);
    replica.try_move(moving()).await.refused("TooManyRequests");
    replica.run("move widgets.example.com --cleanup").success();
    assert_eq!((b.names(KEYS).await, replica.items().await), (vec![], objects));
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs etcd"]
async fn large_values_after_small_ones_are_not_read_all_at_once() {
    const LARGE: usize = 128;
    let (a, b) = Direct::pair().await;
    plant_small_then_large(&a, LARGE, 1 << 20).await;
    let replica = Scene::on(&a, &b).serve_with(IN_B, &["--watch-cache=false"]);
    let peak_in_mebibytes = || {
        let status = fs::read_to_string(format!("/proc/{}/status", replica.process_id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
    };
    let before = peak_in_mebibytes();
    replica.move_widgets().await;
    let growth = peak_in_mebibytes() - before;
    assert!(growth < LARGE, "the mover grew by {growth} MiB");
    assert_eq!(b.names(KEYS).await, a.names(KEYS).await);
}
