//! stowage with its defaults, and the generated client over TLS.

use stowage::api::guaranteed_update_request::Change;
use stowage::api::storage_client::StorageClient;
use stowage::api::{
    CreateRequest, Document, GetRequest, GuaranteedUpdateRequest, ListRequest, ListResponse, StreamListRequest,
    WatchRequest, WatchResponse, WriteOptions,
};
use tonic::Streaming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};

use crate::client::{Client, Frontend, MANAGER, Write};
use crate::etcd::Etcd;
use crate::process::{CERTIFICATE, HOST, KEY, Process, free_port};
use crate::workload::{CRD, Object, RESOURCE, Sample};
use crate::{Args, Result};

pub struct Stowage(StorageClient<Channel>);

pub struct Watch(Streaming<WatchResponse>);

pub async fn sample(args: &Args) -> Result<Sample> {
    let etcd = Etcd::start(args).await?;
    let server = Stowage::start(args, &etcd).await?;
    Sample::of(&Stowage::connect(&server).await?.write(Write::Create, &Object::new("sample", 0)).await?)
}

impl Stowage {
    pub async fn page(&mut self, limit: usize, continue_token: String) -> Result<ListResponse> {
        let request = ListRequest { limit: limit.try_into()?, continue_token, ..list_of("") };
        Ok(self.0.list(request).await?.into_inner())
    }

    /// Returns once the watch is established and has brought this many initial events.
    pub async fn watch(&mut self, request: WatchRequest, initial_events: usize) -> Result<Watch> {
        let mut watch = Watch(self.0.watch(WatchRequest { resource: RESOURCE.into(), ..request }).await?.into_inner());
        watch.receive(initial_events).await?;
        Ok(watch)
    }

    async fn update(&mut self, object: &Object, change: Change) -> Result<Option<Document>> {
        let request = GuaranteedUpdateRequest {
            resource: RESOURCE.into(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            change: Some(change),
            options: Some(options()),
            ..Default::default()
        };
        Ok(self.0.guaranteed_update(request).await?.into_inner().object)
    }
}

impl Watch {
    /// Reads at least one response, and then until `expected` events have come.
    pub async fn receive(&mut self, expected: usize) -> Result<()> {
        let mut events = 0;
        while let Some(response) = self.0.message().await? {
            events += response.events.len();
            if events == expected {
                return Ok(());
            } else if events > expected {
                break;
            }
        }
        Err(format!("a watch brought {events} events, not {expected}").into())
    }
}

impl Frontend for Stowage {
    const NAME: &str = "stowage";

    async fn start(args: &Args, etcd: &Process) -> Result<Process> {
        let port = free_port()?;
        let arguments: [&str; _] = [
            "serve",
            "-c",
            "crd.yaml",
            &format!("--listen={HOST}:{port}"),
            &format!("--etcd-servers={}", etcd.url("http")),
            &format!("--tls-cert-file={CERTIFICATE}"),
            &format!("--tls-private-key-file={KEY}"),
        ];
        let server = Process::spawn(&args.stowage, port, &arguments, &[("crd.yaml", CRD)])?;
        server.wait_until(async || Self::connect(&server).await?.list("none", 0).await).await?;
        Ok(server)
    }

    async fn connect(server: &Process) -> Result<Self> {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(server.read(CERTIFICATE)?));
        let channel = Channel::from_shared(server.url("https"))?.tls_config(tls)?.connect().await?;
        Ok(Self(StorageClient::new(channel)))
    }
}

impl Client for Stowage {
    async fn write(&mut self, write: Write, object: &Object) -> Result<Object> {
        let document = Document::json(&object.json);
        let stored = match write {
            Write::Create => {
                let request = CreateRequest {
                    resource: RESOURCE.into(),
                    object: Some(document),
                    options: Some(options()),
                    ..Default::default()
                };
                self.0.create(request).await?.into_inner().object
            }
            Write::Replace => self.update(object, Change::Replace(document)).await?,
            Write::Apply => self.update(object, Change::Apply(document)).await?,
        };
        answer(object, stored)
    }

    async fn get(&mut self, object: &Object) -> Result<Object> {
        let request = GetRequest {
            resource: RESOURCE.into(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            ..Default::default()
        };
        answer(object, self.0.get(request).await?.into_inner().object)
    }

    async fn count(&mut self, namespace: &str) -> Result<usize> {
        let mut pages = self.0.stream_list(StreamListRequest { list: Some(list_of(namespace)) }).await?.into_inner();
        let mut count = 0;
        while let Some(response) = pages.message().await? {
            count += response.page.map_or(0, |page| page.items.len());
        }
        Ok(count)
    }
}

fn list_of(namespace: &str) -> ListRequest {
    ListRequest { resource: RESOURCE.into(), namespace: namespace.into(), ..Default::default() }
}

fn options() -> WriteOptions {
    WriteOptions { field_manager: MANAGER.into(), ..Default::default() }
}

fn answer(object: &Object, document: Option<Document>) -> Result<Object> {
    let json = document.as_ref().and_then(Document::as_json).ok_or("the response holds no JSON")?;
    Ok(object.with_json(json.into()))
}
