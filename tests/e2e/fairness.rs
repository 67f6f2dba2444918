//! Small calls are answered while a heavy one runs. `benches/cost/fairness.py` measures how soon.

use std::cell::Cell;

use crate::support::*;

/// A server that gives its only thread to the heavy call answers a handful before and after, however slow it is.
const MANY_GETS: usize = 40;

async fn lets_gets_pass<T>(what: &str, small: &Objects, heavy: impl AsyncFn() -> Result<T, tonic::Status>) {
    eventually(&format!("many gets pass {what}"), async || {
        let (is_done, mut answered) = (Cell::new(false), 0);
        let gets = async {
            while !is_done.get() {
                small.get_with("small", |get| get.resource_version = "0".into()).await.unwrap();
                answered += 1;
            }
        };
        let heavy = async {
            heavy().await.unwrap();
            is_done.set(true);
        };
        tokio::join!(heavy, gets);
        (answered >= MANY_GETS).then_some(())
    })
    .await;
}

#[tokio::test]
async fn gets_are_answered_while_a_heavy_call_runs() {
    let mut ruled = ZONES.crd();
    let rules = json!([{"rule": "self.all(a, self.all(b, a + b >= 0))"}]);
    let numbers = json!({"type": "array", "items": {"type": "integer"}, "x-kubernetes-validations": rules});
    for version in ruled["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": numbers}});
        version["subresources"] = json!({});
    }
    let setup = Setup::default().config(&WIDGETS.crd().to_string()).config(&ruled.to_string());
    let server = setup.serve_arg("--threads=1").start();
    let (widgets, zones) = (server.objects(WIDGETS), server.objects(ZONES));
    widgets.add("small", json!({})).await;
    let dense = Value::from_iter((0..20_000).map(|index| (format!("{index:x}"), json!({}))));
    widgets.add("dense", dense).await;

    let sum = ZONES.object("sum", Value::from_iter(0..300));
    let rule = async || zones.create(&sum).await.and(zones.delete("sum").await);
    lets_gets_pass("an expensive rule", &widgets, rule).await;

    let patch = async || widgets.patch("dense", json!({"spec": {"a": 1}})).await;
    lets_gets_pass("a small patch of a dense object", &widgets, patch).await;

    let as_yaml = || api::GetRequest { format: api::Format::Yaml.into(), ..widgets.get_request("dense") };
    lets_gets_pass("a get that must be encoded", &widgets, async || widgets.raw().get(as_yaml()).await).await;

    let list =
        api::ListRequest { resource: WIDGETS.resource(), format: api::Format::Yaml.into(), ..Default::default() };
    lets_gets_pass("a list that must be encoded", &widgets, async || widgets.raw().list(list.clone()).await).await;
}
