//! etcd, and a client that makes only the calls which a server cannot avoid.

use etcd_client::{Compare, CompareOp, GetOptions, KvClient, Txn, TxnOp};

use crate::client::{Client, Write};
use crate::process::{HOST, Process, free_port};
use crate::workload::{GROUP, Object, PLURAL, Sample};
use crate::{Args, Result};

/// etcd allows 128 operations in a transaction.
const BATCH: usize = 100;

pub struct Etcd {
    kv: KvClient,
    plural: &'static str,
}

impl Etcd {
    pub async fn start(args: &Args) -> Result<Process> {
        let port = free_port()?;
        let arguments: [&str; _] = [
            "--data-dir=data",
            &format!("--listen-client-urls=http://{HOST}:{port}"),
            &format!("--advertise-client-urls=http://{HOST}:{port}"),
            &format!("--listen-peer-urls=http://{HOST}:{}", free_port()?),
        ];
        let etcd = Process::spawn(&args.etcd, port, &arguments, &[])?;
        etcd.wait_until(async || Self::connect(&etcd).await?.list("", 0).await).await?;
        Ok(etcd)
    }

    pub async fn connect(etcd: &Process) -> Result<Self> {
        Self::connect_to(&etcd.url("http")).await
    }

    pub async fn connect_to(url: &str) -> Result<Self> {
        let client = etcd_client::Client::connect([url], None).await?;
        Ok(Self { kv: client.kv_client().max_decoding_message_size(usize::MAX), plural: PLURAL })
    }

    /// For writes that move etcd's revision, and that no server watches.
    pub fn for_another_resource(self) -> Self {
        Self { plural: "others", ..self }
    }

    /// Much quicker than creating through a server. Returns the bytes of the values.
    pub async fn preload(&mut self, sample: &Sample, objects: usize) -> Result<usize> {
        let mut bytes = 0;
        for first in (0..objects).step_by(BATCH) {
            let batch = (first..objects.min(first + BATCH)).map(|index| sample.member(index));
            let batch = batch.inspect(|object| bytes += object.json.len());
            let puts: Vec<_> = batch.map(|object| TxnOp::put(self.key(&object), object.json, None)).collect();
            self.kv.txn(Txn::new().and_then(puts)).await?;
        }
        Ok(bytes)
    }

    fn key(&self, object: &Object) -> String {
        self.prefix(&object.namespace) + &object.name
    }

    fn prefix(&self, namespace: &str) -> String {
        let slash = if namespace.is_empty() { "" } else { "/" };
        format!("/registry/{GROUP}/{}/{namespace}{slash}", self.plural)
    }
}

impl Client for Etcd {
    /// Every kind of write is one guarded put.
    async fn write(&mut self, _: Write, object: &Object) -> Result<Object> {
        let key = self.key(object);
        let unchanged = Compare::mod_revision(&*key, CompareOp::Equal, object.revision);
        let put = TxnOp::put(&*key, &*object.json, None);
        let reply = self.kv.txn(Txn::new().when([unchanged]).and_then([put])).await?;
        let header = reply.header().filter(|_| reply.succeeded()).ok_or_else(|| format!("{key} has changed"))?;
        Ok(Object { revision: header.revision(), ..object.with_json(object.json.clone()) })
    }

    async fn get(&mut self, object: &Object) -> Result<Object> {
        let reply = self.kv.get(self.key(object), None).await?;
        let entry = reply.kvs().first().ok_or_else(|| format!("{} is missing", self.key(object)))?;
        Ok(object.with_json(entry.value_str()?.into()))
    }

    async fn count(&mut self, namespace: &str) -> Result<usize> {
        Ok(self.kv.get(self.prefix(namespace), Some(GetOptions::new().with_prefix())).await?.kvs().len())
    }
}
