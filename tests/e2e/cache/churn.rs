//! A replica with a cache beside one without, under seeded writes, compaction and a restart of etcd.

use std::cell::Cell;
use std::collections::BTreeMap;

use api::EventType::Deleted;
use api::admin_client::AdminClient;
use futures::future::{join_all, join3};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::on;
use crate::support::*;

const ROUNDS: u64 = 6;
const SELECTORS: [&str; 3] = ["", "colour=c0", "colour in (c1,c2)"];

async fn write(objects: &Objects, seed: u64, acknowledged: &Cell<i64>) {
    let mut random = StdRng::seed_from_u64(seed);
    for step in 0..40 {
        let (name, colour) = (format!("w{}", random.random_range(0..12)), format!("c{}", random.random_range(0..3)));
        let result = match random.random_range(0..4) {
            0 => objects.create(&WIDGETS.object(&name, json!({}))).await,
            1 => objects.delete(&name).await.map(|deleted| parse(deleted.object)),
            _ => {
                objects.patch(&name, json!({"metadata": {"labels": {"colour": colour}}, "spec": {"step": step}})).await
            }
        };
        match result {
            Ok(object) => acknowledged.set(acknowledged.get().max(number_of(&object))),
            Err(error) => assert!(matches!(error.code(), Code::NotFound | Code::AlreadyExists), "seed {seed}: {error}"),
        }
    }
}

async fn list_at(objects: &Objects, selector: &str, version: &str) -> Page {
    let edit = |request: &mut api::ListRequest| {
        request.label_selector = selector.into();
        request.resource_version = version.into();
        if !version.is_empty() {
            request.set_resource_version_match(api::ResourceVersionMatch::Exact);
        }
    };
    objects.list_with(edit).await.unwrap()
}

/// Each consistent list is no older than what was acknowledged before it, and is the backend's at its version.
async fn compare_lists(cached: &Objects, direct: &Objects, acknowledged: &Cell<i64>) {
    for selector in SELECTORS.repeat(8) {
        let floor = acknowledged.get();
        let page = list_at(cached, selector, "").await;
        assert!(number(&page.resource_version) >= floor, "a stale list");
        let version = &page.resource_version;
        assert_eq!(page.items, list_at(direct, selector, version).await.items, "{selector:?} at {version}");
        assert_eq!(page.items, list_at(cached, selector, version).await.items, "{selector:?} again at {version}");
    }
}

/// A client's copy of a collection, kept as an informer keeps it.
struct Mirror {
    selector: &'static str,
    objects: BTreeMap<String, Value>,
    version: String,
    watch: Option<Watcher>,
}

impl Mirror {
    async fn follow_until(&mut self, source: &Objects, marker: &str) {
        while !self.objects.contains_key(marker) {
            let from = (self.selector.to_owned(), self.version.clone());
            let resume = |it: &mut api::WatchRequest| (it.label_selector, it.resource_version) = from;
            let change = match &mut self.watch {
                Some(watch) => watch.next().await,
                None => match source.watch_with(resume).await {
                    Ok(watch) => self.watch.insert(watch).next().await,
                    Err(error) => Err(error),
                },
            };
            let Change { kind, object, resource_version, .. } = match change {
                Ok(change) => change,
                Err(error) => {
                    self.watch = None;
                    if error.code() == Code::OutOfRange {
                        let page = list_at(source, self.selector, "").await;
                        self.objects = page.items.into_iter().map(|object| (name_of(&object).into(), object)).collect();
                        self.version = page.resource_version;
                    }
                    continue;
                }
            };
            assert!(number(&resource_version) > number(&self.version), "an event out of order");
            let name = name_of(&object).to_owned();
            let known = if kind == Deleted { self.objects.remove(&name) } else { self.objects.insert(name, object) };
            assert_eq!(known.is_none(), kind == api::EventType::Added, "a gap before {resource_version}");
            self.version = resource_version;
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_cache_agrees_with_the_backend_through_writes_compaction_and_a_restart() {
    let mut etcd = Etcd::start();
    let (with, without) = (on(&etcd).start(), on(&etcd).arg("--watch-cache=false").start());
    let (cached, direct) = (with.objects(WIDGETS), without.objects(WIDGETS));
    let start = cached.list().await.unwrap().resource_version;
    let mut mirrors =
        SELECTORS.map(|selector| Mirror { selector, objects: BTreeMap::new(), version: start.clone(), watch: None });
    let acknowledged = Cell::new(0);
    for round in 0..ROUNDS {
        let writers = [&cached, &direct, &direct]
            .into_iter()
            .zip(3 * round..)
            .map(|(objects, seed)| write(objects, seed, &acknowledged));
        let elsewhere = async {
            for n in 0..10 {
                without.objects(ZONES).add(&format!("z{round}-{n}"), json!({})).await;
            }
        };
        join3(join_all(writers), compare_lists(&cached, &direct, &acknowledged), elsewhere).await;

        if round % 3 == 1 {
            etcd.restart(0);
            for objects in [&cached, &direct] {
                eventually("etcd is back", async || objects.stats().await.ok()).await;
            }
        }
        if round % 2 == 1 {
            let latest = direct.stats().await.unwrap().resource_version;
            let request = api::CompactRequest { resource: WIDGETS.resource(), resource_version: latest };
            AdminClient::new(without.channel()).compact(request).await.unwrap();
        }
        for (index, mirror) in mirrors.iter_mut().enumerate() {
            let name = format!("marker{round}-{index}");
            let mut marker = WIDGETS.object(&name, json!({}));
            marker["metadata"]["labels"] = json!({"colour": format!("c{}", index.saturating_sub(1))});
            let marker = direct.create(&marker).await.unwrap();
            mirror.follow_until(&cached, &name).await;
            let expected = list_at(&direct, mirror.selector, version_of(&marker)).await.items;
            assert_eq!(
                mirror.objects.values().cloned().collect::<Vec<_>>(),
                expected,
                "round {round}, {:?}",
                mirror.selector
            );
        }
    }
}
