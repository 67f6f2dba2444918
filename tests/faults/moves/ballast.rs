//! Objects that no client touches, so that a copy has several pages, and no later write hides one that a move has lost.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::caller::Caller;
use crate::history::Verb;
use crate::round::Round;
use crate::support::*;
use crate::world::{REPLICAS, World};

/// More than one transaction of a move holds.
const OBJECTS: usize = 120;
const PAGE: i64 = 50;
/// After those of the rounds.
const NAMESPACE: &str = "still";

#[derive(Clone)]
pub struct Ballast {
    pub kind: Kind,
    /// By name.
    objects: BTreeMap<String, Value>,
    made: usize,
}

impl Ballast {
    pub async fn create(world: &World, kind: Kind) -> Self {
        let (mut ballast, objects) = (Self { kind, objects: BTreeMap::new(), made: 0 }, connect(world, kind, 0));
        for _ in 0..OBJECTS {
            ballast.add(&objects).await;
        }
        ballast
    }

    /// Deletes the first, which an old copy still has, and adds a last. Gives its name.
    pub async fn turn_over(&mut self, world: &World) -> String {
        let objects = connect(world, self.kind, self.made % REPLICAS);
        let (first, _) = self.objects.pop_first().expect("ballast");
        eventually("ballast is deleted", async || {
            objects.write(Verb::Delete, &first, 0, None).await.err().is_none_or(|it| it.is("NotFound")).then_some(())
        })
        .await;
        self.add(&objects).await
    }

    /// Expects what it had then. No name is used twice.
    pub fn roll_back(&mut self, earlier: Self) {
        self.objects = earlier.objects;
    }

    async fn add(&mut self, objects: &Caller) -> String {
        self.made += 1;
        let name = format!("ballast-{:06}", self.made);
        let create = async || match objects.write(Verb::Create, &name, self.made as u64, None).await {
            Ok(stored) => stored,
            Err(_) => objects.get(&name).await.ok(),
        };
        let stored = eventually("ballast is added", create).await;
        self.objects.insert(name.clone(), stored);
        name
    }

    /// Each replica has all of them, with their versions, UIDs and managed fields, and no other.
    pub async fn check(&self, world: &World) {
        let mut callers = Vec::from_iter((0..REPLICAS).map(|replica| connect(world, self.kind, replica)));
        if world.plan.serves_etcd && !self.kind.group.is_empty() {
            // Both APIs show the same versions.
            callers.splice(1.., world.own_entrance().connect([self.kind; REPLICAS], NAMESPACE));
        }
        for (index, objects) in callers.iter().enumerate() {
            let page = eventually("the ballast is listed", async || objects.page(0, "").await.ok()).await;
            self.expect(&page, &format!("at caller {index}"));
        }
    }

    /// A restore gives every object a new version.
    pub async fn check_after_restore(&mut self, world: &World) {
        let objects = connect(world, self.kind, 0);
        let page = eventually("the ballast is listed", async || objects.page(0, "").await.ok()).await;
        for found in &page.items {
            if let Some(expected) = self.objects.get_mut(name_of(found)) {
                expected["metadata"]["resourceVersion"] = version_of(found).into();
            }
        }
        self.check(world).await;
    }

    /// Reads the first page.
    pub async fn begin_list(&self, world: &World, round: &Round) -> OpenList {
        let (objects, began) = (connect(world, self.kind, self.made % REPLICAS), round.now());
        let first = eventually("the ballast is listed", async || objects.page(PAGE, "").await.ok()).await;
        OpenList { expected: self.clone(), first, began }
    }

    fn expect(&self, list: &Page, place: &str) {
        assert_eq!(names(&list.items), Vec::from_iter(self.objects.keys()), "{place}");
        for (found, expected) in list.items.iter().zip(self.objects.values()) {
            assert_eq!(found["metadata"], expected["metadata"], "{place}");
        }
    }
}

pub struct OpenList {
    expected: Ballast,
    first: Page,
    began: Duration,
}

impl OpenList {
    /// The other pages show the ballast as it was at the first. `false` if they have expired, with a cause.
    pub async fn finish(mut self, world: &World, round: &Round, is_source_lost: bool) -> bool {
        let objects = connect(world, self.expected.kind, 0);
        while !self.first.continue_token.is_empty() {
            let next = async || match objects.page(PAGE, &self.first.continue_token).await {
                Err(failure) if !failure.is("Expired") => None,
                outcome => Some(outcome.ok()),
            };
            let Some(page) = eventually("a list goes on", next).await else {
                let age = round.now() - self.began;
                assert!(is_source_lost || age >= world.plan.retention, "a list expired after {age:?}");
                return false;
            };
            assert_eq!(page.resource_version, self.first.resource_version, "the version of a later page");
            self.first.items.extend(page.items);
            self.first.continue_token = page.continue_token;
        }
        self.expected.expect(&self.first, "in a list across a move");
        true
    }
}

pub fn connect(world: &World, kind: Kind, replica: usize) -> Caller {
    world.entrance().connect([kind; REPLICAS], NAMESPACE).remove(replica)
}
