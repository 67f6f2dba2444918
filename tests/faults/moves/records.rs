//! The placement and the fences of widgets, read from etcd behind the replicas' backs.

use etcd_client::{Client, Error, GetOptions};

use crate::support::*;
use crate::world::World;

const KEYS: &str = "/registry/example.com/widgets/";
/// In every request for a range that reaches to the last widget. With its length, or a fence's key and the next
/// field's tag would match.
pub const END_OF_KEYS: &str = "\x1e/registry/example.com/widgets0";
const FENCE: &str = "/registry/_stowage/fences/registry/example.com/widgets";
const PLACEMENT: &str = "/registry/_stowage/placements/widgets.example.com";

#[derive(Debug, Default)]
pub struct Record {
    content: Value,
    pub revision: i64,
}

#[derive(Debug)]
pub struct Records {
    /// The cluster that the directory names.
    pub home: usize,
    placement: Value,
    /// For each cluster, like the counts of keys.
    pub fences: Vec<Record>,
    pub counts: Vec<i64>,
}

impl Records {
    pub async fn read(world: &World) -> Self {
        eventually("the records are read", async || Self::try_read(world).await.ok()).await
    }

    async fn try_read(world: &World) -> Result<Self, Error> {
        let (mut placement, mut fences, mut counts) = (Value::Null, Vec::new(), Vec::new());
        for (index, cluster) in world.clusters.iter().enumerate() {
            let mut client = Client::connect(cluster.etcd.urls(), None).await?;
            if index == world.default {
                placement = get(&mut client, PLACEMENT).await?.content;
            }
            fences.push(get(&mut client, FENCE).await?);
            counts.push(client.get(KEYS, Some(GetOptions::new().with_prefix().with_count_only())).await?.count());
        }
        let home = world.clusters.iter().position(|cluster| placement["home"]["location"]["cluster"] == cluster.name);
        Ok(Self { home: home.expect("a placement"), placement, fences, counts })
    }

    pub fn epoch(&self) -> u64 {
        self.placement["home"]["epoch"].as_u64().expect("an epoch")
    }

    pub fn has_leftovers(&self) -> bool {
        !self.placement["leftovers"].is_null()
    }

    pub fn state(&self, cluster: usize) -> &str {
        self.fences[cluster].content["state"].as_str().unwrap_or("absent")
    }
}

async fn get(client: &mut Client, key: &str) -> Result<Record, Error> {
    let record = |found: &etcd_client::KeyValue| Record {
        content: serde_json::from_slice(found.value()).expect("a record in JSON"),
        revision: found.mod_revision(),
    };
    Ok(client.get(key, None).await?.kvs().first().map(record).unwrap_or_default())
}
