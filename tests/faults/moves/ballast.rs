//! Widgets that no client touches, so that a copy has several pages, and no later write hides one that a move has lost.

use std::collections::BTreeMap;

use crate::support::*;
use crate::world::{REPLICAS, World};

/// More than one transaction of a move holds.
const OBJECTS: usize = 120;
/// After those of the rounds.
const NAMESPACE: &str = "still";

#[derive(Clone)]
pub struct Ballast {
    /// By name, without their versions.
    objects: BTreeMap<String, Value>,
    made: usize,
}

impl Ballast {
    pub async fn create(world: &World) -> Self {
        let (mut ballast, objects) = (Self { objects: BTreeMap::new(), made: 0 }, connect(world, 0));
        for _ in 0..OBJECTS {
            ballast.add(&objects).await;
        }
        ballast
    }

    /// Deletes the first, which an old copy still has, and adds a last. Gives its name.
    pub async fn turn_over(&mut self, world: &World) -> String {
        let (objects, (first, _)) = (connect(world, self.made % REPLICAS), self.objects.pop_first().expect("ballast"));
        eventually("ballast is deleted", async || {
            objects.delete(&first).await.err().is_none_or(|error| error.code() == Code::NotFound).then_some(())
        })
        .await;
        self.add(&objects).await
    }

    /// Expects what it had then. No name is used twice.
    pub fn roll_back(&mut self, earlier: Self) {
        self.objects = earlier.objects;
    }

    async fn add(&mut self, objects: &Objects) -> String {
        self.made += 1;
        let name = format!("ballast-{:06}", self.made);
        let object = WIDGETS.object(&name, json!({"number": self.made}));
        let stored = eventually("ballast is added", async || match objects.create(&object).await {
            Ok(stored) => Some(stored),
            Err(_) => objects.get(&name).await.ok(),
        });
        self.objects.insert(name.clone(), without_version(stored.await));
        name
    }

    /// Each replica has all of them, with their UIDs and managed fields, and no other.
    pub async fn check(&self, world: &World) {
        for replica in 0..REPLICAS {
            let objects = connect(world, replica);
            let page = eventually("the ballast is listed", async || objects.list().await.ok()).await;
            assert_eq!(names(&page.items), Vec::from_iter(self.objects.keys()), "at replica {replica}");
            for (found, expected) in page.items.into_iter().zip(self.objects.values()) {
                assert_eq!(&without_version(found), expected, "at replica {replica}");
            }
        }
    }
}

pub fn connect(world: &World, replica: usize) -> Objects {
    world.replicas[replica].server().objects(WIDGETS).namespace(NAMESPACE)
}

fn without_version(mut object: Value) -> Value {
    object["metadata"]["resourceVersion"].take();
    object
}
