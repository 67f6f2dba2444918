//! The objects, which are ConfigMaps. They cost kube-apiserver least, which leaves the most load for its store.

use serde_json::json;

use super::store::PREFIX;
use crate::Result;
use crate::kube::{JSON, Kube};

pub const COLLECTION: &str = "/api/v1/namespaces/default/configmaps";
/// With its metadata, an object is stored in 2 KB.
const DATA_BYTES: usize = 1800;

pub fn name(index: usize) -> String {
    format!("bench-{index:07}")
}

pub fn key(index: usize) -> String {
    format!("{PREFIX}default/{}", name(index))
}

/// Gives the object as it was stored.
pub async fn create(kube: &mut Kube, index: usize) -> Result<String> {
    let data = json!({"state": "first", "text": "x".repeat(DATA_BYTES)});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name(index)}, "data": data});
    kube.send("POST", COLLECTION, JSON, &object.to_string()).await
}

pub async fn update(kube: &mut Kube, index: usize, created: &str) -> Result<()> {
    let changed = created.replace(r#""state":"first""#, r#""state":"later""#);
    let answer = kube.send("PUT", &format!("{COLLECTION}/{}", name(index)), JSON, &changed).await?;
    if answer.contains(r#""state":"later""#) { Ok(()) } else { Err(format!("an update was lost: {answer}").into()) }
}

pub async fn list(kube: &mut Kube, expected: usize) -> Result<()> {
    // Parsing the list would charge the client's work to the server.
    match memchr::memmem::find_iter(kube.read(COLLECTION).await?.as_bytes(), r#""name":"bench-"#).count() {
        count if count == expected => Ok(()),
        count => Err(format!("a list held {count} objects, not {expected}").into()),
    }
}

/// The bytes that kube-apiserver stored for the first object.
pub struct Stored {
    pub bytes: Vec<u8>,
    name_at: usize,
}

impl Stored {
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        let name_at = memchr::memmem::find(&bytes, name(0).as_bytes()).ok_or("a stored object lacks its name")?;
        Ok(Self { bytes, name_at })
    }

    pub fn renamed(&self, index: usize) -> Vec<u8> {
        let (mut bytes, name) = (self.bytes.clone(), name(index));
        bytes[self.name_at..][..name.len()].copy_from_slice(name.as_bytes());
        bytes
    }
}
