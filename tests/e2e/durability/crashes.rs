//! `kill -9` amid writes, compactions and shrinking.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::*;

const WRITERS: u64 = 4;

/// One client with a namespace of its own, and all that it has been told.
struct Writer {
    namespace: String,
    random: StdRng,
    acknowledged: BTreeMap<String, Value>,
    /// The name and the spec of the write that had no answer. A deletion has a null spec.
    in_doubt: Option<(String, Value)>,
    newest: i64,
    writes: u64,
    refusals: u64,
}

impl Writer {
    async fn write_until_killed(mut self, widgets: Objects) -> Self {
        loop {
            let name = format!("w{}", self.random.random_range(0..8));
            let mut spec =
                json!({"mark": self.random.random::<u32>(), "text": "x".repeat(self.random.random_range(0..6000))});
            let mut object = WIDGETS.object(&name, spec.clone());
            let (answer, must_fail) = match (self.acknowledged.get(&name), self.random.random_range(0..6)) {
                (None, _) => (widgets.create(&object).await.map(Some), false),
                (Some(_), 0) => (widgets.create(&object).await.map(Some), true),
                (Some(_), 1) => {
                    spec = Value::Null;
                    (widgets.delete(&name).await.map(|_| None), false)
                }
                (Some(current), choice) => {
                    let is_stale = choice == 2;
                    object["metadata"]["resourceVersion"] = json!(if is_stale { "1" } else { version_of(current) });
                    (widgets.replace(&object).await.map(Some), is_stale)
                }
            };
            match answer {
                Ok(_) if must_fail => panic!("a write of {name} should have been refused"),
                Ok(Some(stored)) => {
                    assert!(number_of(&stored) > self.newest, "a version went back");
                    (self.newest, self.writes) = (number_of(&stored), self.writes + 1);
                    self.acknowledged.insert(name, stored);
                }
                Ok(None) => {
                    self.writes += 1;
                    self.acknowledged.remove(&name);
                }
                Err(error) if api::ApiStatus::of(&error).is_some() => {
                    assert!(must_fail, "{error}");
                    self.refusals += 1;
                }
                Err(_) => {
                    self.in_doubt = (!must_fail).then_some((name, spec));
                    return self;
                }
            }
        }
    }

    async fn check(&mut self, widgets: &Objects, newest: i64) {
        let page = widgets.list().await.unwrap();
        assert!(number(&page.resource_version) >= newest, "the revision went back");
        let stored = BTreeMap::from_iter(page.items.into_iter().map(|item| (name_of(&item).to_owned(), item)));
        if let Some((name, spec)) = self.in_doubt.take() {
            match stored.get(&name) {
                Some(item) if item["spec"] == spec => drop(self.acknowledged.insert(name, item.clone())),
                None if spec.is_null() => drop(self.acknowledged.remove(&name)),
                _ => {}
            }
        }
        assert_eq!(stored, self.acknowledged);
        self.newest = number(&page.resource_version);
    }
}

/// The last version that a watcher saw, which may be ahead of every answer.
async fn watch_until_killed(mut watch: Watcher) -> i64 {
    let mut newest = 0;
    while let Ok(change) = watch.next().await {
        newest = newest.max(number_of(&change.object));
    }
    newest
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crash_loses_nothing_acknowledged_and_applies_nothing_refused() {
    let (kills, mut random) = (rounds("STOWAGE_TEST_KILLS", 8), StdRng::seed_from_u64(1));
    let mut writers = Vec::from_iter((0..WRITERS).map(|index| Writer {
        namespace: format!("n{index}"),
        random: StdRng::seed_from_u64(index),
        acknowledged: BTreeMap::new(),
        in_doubt: None,
        newest: 0,
        writes: 0,
        refusals: 0,
    }));
    let (mut server, mut amid_shrinking) = (Backend::Embedded.serve(), 0);
    for round in 0..kills {
        let (widgets, file) = (server.objects(WIDGETS), data_file(&server));
        let copy = file.with_added_extension("shrinking");
        let shrinks = round % 8 == 1;
        if shrinks {
            add_ballast(&server.objects(GADGETS), 24).await.unwrap();
        }
        let watcher = tokio::spawn(watch_until_killed(widgets.namespace("").watch("").await.unwrap()));
        let tasks = Vec::from_iter(writers.drain(..).map(|writer| {
            let widgets = widgets.namespace(&writer.namespace);
            tokio::spawn(writer.write_until_killed(widgets))
        }));
        if shrinks {
            drop_ballast(&server.objects(GADGETS), AdminClient::new(server.channel())).await.unwrap();
            let start = Instant::now();
            while !copy.exists() && start.elapsed() < Duration::from_millis(500) {
                sleep(Duration::from_millis(1)).await;
            }
        }
        sleep(Duration::from_millis(random.random_range(0..if shrinks { 60 } else { 200 }))).await;
        server.signal("KILL");
        let mut newest = watcher.await.unwrap();
        for task in tasks {
            let writer = task.await.unwrap();
            newest = newest.max(writer.newest);
            writers.push(writer);
        }
        amid_shrinking += usize::from(copy.exists());
        server = server.crash_and_restart();
        for writer in &mut writers {
            writer.check(&server.objects(WIDGETS).namespace(&writer.namespace), newest).await;
        }
        eventually("no copy is left", async || (!copy.exists()).then_some(())).await;
    }
    let [writes, refusals] = writers.iter().fold([0, 0], |sum, it| [sum[0] + it.writes, sum[1] + it.refusals]);
    println!("{kills} kills, {amid_shrinking} amid shrinking; {writes} writes acknowledged, {refusals} refused");
    assert!(writes > 0);
}
