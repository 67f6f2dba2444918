//! The stores that kube-apiserver is run on, and a client that makes its calls to them directly.

use std::path::Path;
use std::time::Duration;

use etcd_client::{Client, Compare, CompareOp, GetOptions, KvClient, Txn, TxnOp};

use crate::etcd::Etcd;
use crate::process::{HOST, Process, cpu_with_children, free_port};
use crate::support::postgres::Postgres;
use crate::timing::Latencies;
use crate::{Args, Result};

pub const PREFIX: &str = "/registry/configmaps/";
const PAGE: usize = 500;
/// kine's own parameters, but for `FULL` in place of `NORMAL`, with which it answers before the disk has the write.
const SQLITE: &str = "sqlite://state.db?_journal_mode=WAL&_busy_timeout=30000&_synchronous=FULL&_txlock=immediate\
                      &_stmt_cache_size=20&cache=shared";

pub struct Store {
    pub name: &'static str,
    /// What kube-apiserver calls, and whose CPU time and memory are measured.
    pub process: Process,
    _behind: Option<Process>,
    /// The ID of the process of its database, whose CPU time counts too.
    database: Option<u32>,
}

impl Store {
    fn new(name: &'static str, process: Process) -> Self {
        Self { name, process, _behind: None, database: None }
    }

    pub async fn start_all(args: &Args, kine: &Path) -> Result<Vec<Self>> {
        let behind = Etcd::start(args).await?;
        let in_front = stowage_on(args, &format!("etcd: {{servers: ['{}']}}", behind.url("http")))?;
        ready(vec![
            Self::new("etcd", Etcd::start(args).await?),
            Self::new("kine", kine_on(kine, SQLITE)?),
            Self::new("embedded", stowage(args, &[], &[])?),
            Self { _behind: Some(behind), ..Self::new("in front of etcd", in_front) },
        ])
        .await
    }

    pub async fn start_on(postgres: &Postgres, args: &Args, kine: &Path) -> Result<Vec<Self>> {
        let (url, database) = (format!("{}?sslmode=disable", postgres.url()), postgres.process_id());
        ready(vec![
            Self { database, ..Self::new("kine", kine_on(kine, &url)?) },
            Self { database, ..Self::new("stowage", stowage_on(args, &format!("postgres: {{url: '{url}'}}"))?) },
        ])
        .await
    }

    /// Another stowage, on a database of its own.
    pub async fn start_small_on(postgres: &Postgres, args: &Args) -> Result<Vec<Self>> {
        postgres.sql("CREATE DATABASE small OWNER stowage");
        let cluster = format!("postgres: {{url: 'postgres://stowage@{}/small?sslmode=disable'}}", postgres.address());
        ready(vec![Self::new("stowage, small", stowage_on(args, &cluster)?)]).await
    }

    /// So far: its own, and its database's.
    pub fn cpu(&self) -> Result<[Duration; 2]> {
        Ok([self.process.cpu()?, self.database.map_or(Ok(Duration::ZERO), cpu_with_children)?])
    }

    pub async fn connect(&self) -> Result<Direct> {
        let client = Client::connect([self.process.url("http")], None).await?;
        Ok(Direct(client.kv_client().max_decoding_message_size(usize::MAX)))
    }
}

async fn ready(stores: Vec<Store>) -> Result<Vec<Store>> {
    for store in &stores {
        store.process.wait_until(async || store.connect().await?.list(0).await).await?;
    }
    Ok(stores)
}

fn kine_on(kine: &Path, endpoint: &str) -> Result<Process> {
    let port = free_port()?;
    let listen = format!("--listen-address={HOST}:{port}");
    Process::spawn(kine, port, &[&listen, "--metrics-bind-address=0", "--endpoint", endpoint], &[])
}

fn stowage_on(args: &Args, cluster: &str) -> Result<Process> {
    let routes = format!(
        "apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\nclusters: [{{name: main, {cluster}}}]"
    );
    stowage(args, &["-c", "routes.yaml"], &[("routes.yaml", &routes)])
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

    /// Times the first 20 pages of a list, as kube-apiserver asks for them.
    pub async fn pages(&mut self, objects: usize, latencies: &mut Latencies) -> Result<()> {
        let (mut start, mut revision) = (PREFIX.as_bytes().to_vec(), 0);
        for done in (0..objects).step_by(PAGE).take(20) {
            let end = format!("{}0", PREFIX.trim_end_matches('/'));
            let options = GetOptions::new().with_range(end).with_limit(PAGE as i64).with_revision(revision);
            let reply = latencies.time(async { Ok(self.0.get(start, Some(options)).await?) }).await?;
            let last = reply.kvs().last().filter(|_| reply.count() as usize >= objects - done);
            start = [last.ok_or("a page counts too few keys")?.key(), b"\0"].concat();
            revision = if done == 0 { reply.header().map_or(0, |it| it.revision()) } else { revision };
        }
        Ok(())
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
