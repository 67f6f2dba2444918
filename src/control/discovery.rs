//! What a frontend learns of the catalog beyond a snapshot: the text of its schemas.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::reload::Reloader;
use super::stored_crds::ORIGIN;
use crate::catalog::Resource;
use crate::catalog::openapi::{self, Texts};
use crate::config;
use crate::object::status::excerpt;
use crate::object::{CRDS, Reason, Status, json};
use crate::registry::Address;

/// How often a document is begun, if stored CRDs change while it is put together.
const TRIES: usize = 3;

pub struct OpenApi {
    pub json: String,
    /// `None` if a part of the document may be missing.
    pub hash: Option<String>,
}

pub async fn open_api(reloader: &Reloader, group: &str, version: &str) -> Result<OpenApi, Status> {
    let (is_writable, mut texts) = (reloader.definitions.stores.check_writable().is_ok(), Texts::default());
    let mut tries = 0;
    loop {
        tries += 1;
        let (snapshot, not_loaded) = match reloader.definitions.whole_snapshot().await {
            Ok(snapshot) => (snapshot, None),
            Err((snapshot, why)) => (snapshot, Some(why)),
        };
        let Some(wanted) =
            openapi::group_versions(snapshot.catalog.of_group(group), is_writable).remove(&(group, version))
        else {
            let path = excerpt(&openapi::path(group, version), 300);
            return Err(not_loaded.unwrap_or(Status::unknown_resource(format_args!("nothing is served at {path}"))));
        };
        texts = read_texts(reloader, wanted.lacking(&texts), texts).await?;
        let is_whole = wanted.lacking(&texts).is_empty();
        if !is_whole && tries < TRIES && !Arc::ptr_eq(&snapshot, &reloader.definitions.stores.snapshot()) {
            continue;
        }
        let hash = (is_whole && not_loaded.is_none()).then(|| wanted.hash());
        let (snapshot, group, version) = (snapshot.clone(), group.to_owned(), version.to_owned());
        let write = move || {
            let all = openapi::group_versions(snapshot.catalog.of_group(&group), is_writable);
            all.get(&(&*group, &*version)).map(|wanted| json::to_string(&wanted.document(&texts))).unwrap_or_default()
        };
        return Ok(OpenApi { json: spawn_blocking(write).await.map_err(Status::internal)?, hash });
    }
}

/// Adds what the CRDs of these resources say now, wherever each came from.
async fn read_texts(reloader: &Reloader, resources: Vec<Arc<Resource>>, mut texts: Texts) -> Result<Texts, Status> {
    let (stored, configured): (Vec<_>, Vec<_>) = resources.into_iter().partition(|it| it.origin == ORIGIN);
    let mut crds = Vec::new();
    for resource in stored {
        let address = Address { namespace: "", name: &resource.name.to_string(), subresource: "" };
        match reloader.definitions.registry(CRDS).await?.endpoint_in("v1")?.get(address, "").await {
            Ok(crd) => crds.push(crd),
            Err(error) if error.reason == Reason::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    // So that the next try finds the catalog as new as what was read.
    if let Some(newest) = crds.iter().filter_map(|crd| crd.version()).max() {
        reloader.definitions.await_crd_version(newest).await;
    }
    let config_maps = match configured.is_empty() {
        true => Vec::new(),
        false => reloader.read.lock().await.config_maps.clone().unwrap_or_default(),
    };
    let inputs = reloader.inputs.clone();
    let read = move || {
        for crd in crds {
            texts.add(&crd.tree()?.into());
        }
        config::read_crds_again(&inputs, config_maps, &configured, |crd| texts.add(crd));
        Ok(texts)
    };
    spawn_blocking(read).await.map_err(Status::internal)?
}
