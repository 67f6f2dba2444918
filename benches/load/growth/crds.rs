//! One more CRD comes, changes and goes, among many that are stored and watched.

use serde_json::{Value, json};
use stowage::api::guaranteed_update_request::Change;
use stowage::api::{DeleteRequest, Document, GuaranteedUpdateRequest};
use tempfile::TempDir;

use super::server::{Server, crd, crd_name, watch_of};
use crate::timing::Latencies;
use crate::{Args, Result};

const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const ROUNDS: usize = 200;

pub async fn measure(args: &Args, crds: usize) -> Result<Value> {
    eprintln!("load: one more CRD among {crds}");
    let data = TempDir::new()?;
    let server = Server::start(args, data.path(), &[], &[]).await?;
    for number in 0..crds {
        server.create(CRDS, &crd(number).to_string()).await?;
    }
    let _watches = server.watch_all((0..crds).map(watch_of).collect()).await?;

    let [mut creates, mut updates, mut deletes] = [(); 3].map(|()| Latencies::default());
    let before = server.process.cpu()?;
    for number in crds..crds + ROUNDS {
        creates.time(server.create(CRDS, &crd(number).to_string())).await?;
        let patch = json!({"spec": {"names": {"shortNames": [format!("t{number}")]}}}).to_string();
        let (name, change) = (crd_name(number), Some(Change::MergePatch(Document::json(&patch))));
        let update =
            GuaranteedUpdateRequest { resource: CRDS.into(), name: name.clone(), change, ..Default::default() };
        updates.time(async { Ok(server.storage().guaranteed_update(update).await?) }).await?;
        let delete = DeleteRequest { resource: CRDS.into(), name, ..Default::default() };
        deletes.time(async { Ok(server.storage().delete(delete).await?) }).await?;
    }
    Ok(json!({
        "size": crds,
        "create, ms": creates.median_ms(),
        "update, ms": updates.median_ms(),
        "delete, ms": deletes.median_ms(),
        "CPU, ms": (server.process.cpu()? - before).as_secs_f64() * 1e3 / ROUNDS as f64,
    }))
}
