//! The stores that kube-apiserver is run on, and a client that makes its calls to them directly.

use std::path::Path;

use etcd_client::{Client, Compare, CompareOp, GetOptions, KvClient, Txn, TxnOp};

use crate::etcd::Etcd;
use crate::process::{HOST, Process, free_port};
use crate::{Args, Result};

pub const PREFIX: &str = "/registry/configmaps/";
/// kine's own parameters, but for `FULL` in place of `NORMAL`, with which it answers before the disk has the write.
const SQLITE: &str = "sqlite://state.db?_journal_mode=WAL&_busy_timeout=30000&_synchronous=FULL&_txlock=immediate\
                      &_stmt_cache_size=20&cache=shared";

pub struct Store {
    pub name: &'static str,
    /// What kube-apiserver calls, and whose CPU time and memory are measured.
    pub process: Process,
    _behind: Option<Process>,
}

impl Store {
    pub async fn start_all(args: &Args, kine: &Path) -> Result<Vec<Self>> {
        let port = free_port()?;
        let listen = format!("--listen-address={HOST}:{port}");
        let kine = Process::spawn(kine, port, &[&listen, "--metrics-bind-address=0", "--endpoint", SQLITE], &[])?;
        let behind = Etcd::start(args).await?;
        let routes = format!(
            "apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\n\
             clusters: [{{name: main, etcd: {{servers: ['{}']}}}}]\ndefault: {{cluster: main}}",
            behind.url("http")
        );
        let stores = vec![
            Self { name: "etcd", process: Etcd::start(args).await?, _behind: None },
            Self { name: "kine", process: kine, _behind: None },
            Self { name: "embedded", process: stowage(args, &[], &[])?, _behind: None },
            Self {
                name: "in front of etcd",
                process: stowage(args, &["-c", "routes.yaml"], &[("routes.yaml", &routes)])?,
                _behind: Some(behind),
            },
        ];
        for store in &stores {
            store.process.wait_until(async || store.connect().await?.list(0).await).await?;
        }
        Ok(stores)
    }

    pub async fn connect(&self) -> Result<Direct> {
        let client = Client::connect([self.process.url("http")], None).await?;
        Ok(Direct(client.kv_client().max_decoding_message_size(usize::MAX)))
    }
}

fn stowage(args: &Args, more: &[&str], files: &[(&str, &str)]) -> Result<Process> {
    let port = free_port()?;
    let (own, etcd) = (format!("--listen={HOST}:0"), format!("--etcd-listen={HOST}:{port}"));
    Process::spawn(&args.stowage, port, &[&["serve", "--data-dir=data", &own, &etcd], more].concat(), files)
}

/// One connection.
pub struct Direct(KvClient);

impl Direct {
    pub async fn create(&mut self, key: &str, value: Vec<u8>) -> Result<()> {
        let is_absent = Compare::mod_revision(key, CompareOp::Equal, 0);
        let reply = self.0.txn(Txn::new().when([is_absent]).and_then([TxnOp::put(key, value, None)])).await?;
        if reply.succeeded() { Ok(()) } else { Err(format!("{key} exists").into()) }
    }

    pub async fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        let reply = self.0.get(key, None).await?;
        Ok(reply.kvs().first().ok_or_else(|| format!("{key} is missing"))?.value().to_vec())
    }

    /// Of the benchmark's namespace, in one answer.
    pub async fn list(&mut self, expected: usize) -> Result<()> {
        let reply = self.0.get(format!("{PREFIX}default/"), Some(GetOptions::new().with_prefix())).await?;
        match reply.kvs().len() {
            count if count == expected => Ok(()),
            count => Err(format!("a range held {count} keys, not {expected}").into()),
        }
    }
}
