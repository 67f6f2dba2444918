//! stowage on an embedded file, with both of its APIs in plain text.

use std::path::Path;

use etcd_client::KvClient;
use serde_json::{Value, json};
use stowage::api::storage_client::StorageClient;
use stowage::api::{CreateRequest, Document, ListRequest, WatchRequest, WatchResponse};
use tonic::Streaming;
use tonic::transport::Channel;

use crate::process::{HOST, Process, free_port};
use crate::timing::together;
use crate::workload::{CRD, RESOURCE};
use crate::{Args, Result};

pub struct Server {
    pub process: Process,
    pub channel: Channel,
    etcd_port: u16,
}

impl Server {
    /// `data` may be shared with a later server. `crds` are served beside the workload's.
    pub async fn start(args: &Args, data: &Path, flags: &[&str], crds: &[Value]) -> Result<Self> {
        let (port, etcd_port) = (free_port()?, free_port()?);
        let (own, etcd) = (format!("--listen={HOST}:{port}"), format!("--etcd-listen={HOST}:{etcd_port}"));
        let data = format!("--data-dir={}", data.display());
        let crds = crds.iter().fold(CRD.to_owned(), |text, crd| format!("{text}---\n{crd}\n"));
        let arguments = [&["serve", "-c", "crds.yaml", &data, &own, &etcd], flags].concat();
        let process = Process::spawn(&args.stowage, port, &arguments, &[("crds.yaml", &crds)])?;
        let server = Self { channel: Channel::from_shared(process.url("http"))?.connect_lazy(), process, etcd_port };
        // A list without a limit also waits for the cache to fill.
        let nothing = ListRequest { resource: RESOURCE.into(), namespace: "none".into(), ..Default::default() };
        server.process.wait_until(async || Ok(server.storage().list(nothing.clone()).await.map(drop)?)).await?;
        Ok(server)
    }

    pub fn storage(&self) -> StorageClient<Channel> {
        StorageClient::new(self.channel.clone())
    }

    pub async fn etcd(&self) -> Result<KvClient> {
        Ok(etcd_client::Client::connect([format!("http://{HOST}:{}", self.etcd_port)], None).await?.kv_client())
    }

    /// Returns once all are established.
    pub async fn watch_all(&self, requests: Vec<WatchRequest>) -> Result<Vec<Streaming<WatchResponse>>> {
        let watch = async |(): &mut (), request: &WatchRequest| {
            let request = WatchRequest { send_initial_events: Some(false), ..request.clone() };
            let mut watch = self.storage().watch(request).await?.into_inner();
            watch.message().await?.ok_or("a watch has ended at once")?;
            Ok(watch)
        };
        Ok(together(&mut [(); 8], &requests, watch).await?.1)
    }

    /// Gives the object as it was stored.
    pub async fn create(&self, resource: &str, json: &str) -> Result<String> {
        let request =
            CreateRequest { resource: resource.into(), object: Some(Document::json(json)), ..Default::default() };
        let created = self.storage().create(request).await?.into_inner().object;
        Ok(created.as_ref().and_then(Document::as_json).ok_or("the response holds no JSON")?.into())
    }
}

pub fn crd_name(number: usize) -> String {
    format!("things{number}.g{}.example.com", number / 20)
}

pub fn watch_of(number: usize) -> WatchRequest {
    WatchRequest { resource: crd_name(number), ..Default::default() }
}

/// Small, so that its own cost hides nothing.
pub fn crd(number: usize) -> Value {
    let (group, names) = (
        format!("g{}.example.com", number / 20),
        json!({"plural": format!("things{number}"), "kind": format!("Thing{number}")}),
    );
    let schema = json!({"type": "object", "properties": {format!("field{number}"): {"type": "string"}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": crd_name(number)},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    })
}
