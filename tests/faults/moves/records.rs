//! The placement and the fences of a resource, read from etcd behind the replicas' backs.

use etcd_client::{Client, Error, GetOptions};

use crate::support::*;
use crate::world::World;

/// Its keys follow this and a slash.
pub fn directory(kind: Kind) -> String {
    if kind.group.is_empty() {
        format!("/registry/{}", kind.plural)
    } else {
        format!("/registry/{}/{}", kind.group, kind.plural)
    }
}

#[derive(Debug, Default)]
pub struct Record {
    content: Value,
    pub revision: i64,
}

#[derive(Debug)]
pub struct Records {
    pub kind: Kind,
    /// The cluster that the directory names.
    pub home: usize,
    placement: Value,
    /// For each cluster, like the counts of keys.
    pub fences: Vec<Record>,
    pub counts: Vec<i64>,
}

impl Records {
    pub async fn read(world: &World, kind: Kind) -> Self {
        eventually("the records are read", async || Self::try_read(world, kind).await.ok()).await
    }

    async fn try_read(world: &World, kind: Kind) -> Result<Self, Error> {
        let (mut placement, mut fences, mut counts) = (Value::Null, Vec::new(), Vec::new());
        let (directory, keys) = (directory(kind), directory(kind) + "/");
        for (index, cluster) in world.clusters.iter().enumerate() {
            let mut client = Client::connect(cluster.etcd().urls(), None).await?;
            if index == world.default {
                placement =
                    get(&mut client, &format!("/registry/_stowage/placements/{}", kind.resource())).await?.content;
            }
            fences.push(get(&mut client, &format!("/registry/_stowage/fences{directory}")).await?);
            counts.push(client.get(&*keys, Some(GetOptions::new().with_prefix().with_count_only())).await?.count());
        }
        let home = world.clusters.iter().position(|cluster| placement["home"]["location"]["cluster"] == cluster.name);
        Ok(Self { kind, home: home.expect("a placement"), placement, fences, counts })
    }

    /// In every request for a range that reaches to the last key. With its length, or a fence's key and the next
    /// field's tag would match.
    pub fn end_of_keys(&self) -> String {
        let end = directory(self.kind) + "0";
        format!("{}{end}", char::from(end.len() as u8))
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
