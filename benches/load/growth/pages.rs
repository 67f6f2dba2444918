//! Goes through a whole collection page by page, in each way that there is.

use etcd_client::{Compare, CompareOp, GetOptions, KvClient, Txn, TxnOp};
use serde_json::{Value, json};
use stowage::api::admin_client::AdminClient;
use stowage::api::{ListRequest, RewriteRequest};
use tempfile::TempDir;

use super::server::Server;
use crate::timing::{Latencies, together};
use crate::workload::{GROUP, Object, PLURAL, RESOURCE, Sample};
use crate::{Args, Result};

const PAGE_SIZE: usize = 500;
const ROUNDS: usize = 3;
const WRITERS: usize = 128;

pub async fn measure(args: &Args, objects: usize) -> Result<Value> {
    eprintln!("load: pages of {objects} objects");
    let data = TempDir::new()?;
    let server = Server::start(args, data.path(), &["--watch-cache=false"], &[]).await?;
    let etcd = server.etcd().await?;
    preload(&server, &etcd, objects).await?;
    let uncached = median_ms(async || list(&server, objects).await).await?;
    let ranges = median_ms(async || ranges(etcd.clone(), objects).await).await?;
    let rewrite = median_ms(async || rewrite(&server, objects).await).await?;
    drop(server);

    let server = Server::start(args, data.path(), &[], &[]).await?;
    let cached = median_ms(async || list(&server, objects).await).await?;
    Ok(json!({
        "size": objects,
        "cached list, ms": cached,
        "uncached list, ms": uncached,
        "ranges, ms": ranges,
        "rewrite, ms": rewrite,
    }))
}

async fn median_ms(round: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let mut latencies = Latencies::default();
    for _ in 0..ROUNDS {
        latencies.time(round()).await?;
    }
    Ok(latencies.median_ms())
}

async fn preload(server: &Server, etcd: &KvClient, objects: usize) -> Result<()> {
    let first = Object::new("sample", 0);
    let sample = Sample::of(&first.with_json(server.create(RESOURCE, &first.json).await?))?;
    let create = async |etcd: &mut KvClient, index: &usize| {
        let Object { namespace, name, json, .. } = sample.member(*index);
        let key = format!("/registry/{GROUP}/{PLURAL}/{namespace}/{name}");
        let is_absent = Compare::mod_revision(&*key, CompareOp::Equal, 0);
        etcd.txn(Txn::new().when([is_absent]).and_then([TxnOp::put(key, json, None)])).await?;
        Ok(())
    };
    together(&mut vec![etcd.clone(); WRITERS], &Vec::from_iter(1..objects), create).await.map(drop)
}

fn check(what: &str, given: impl TryInto<usize>, expected: usize) -> Result<()> {
    match given.try_into() {
        Ok(given) if given == expected => Ok(()),
        _ => Err(format!("{what} is not {expected}").into()),
    }
}

async fn list(server: &Server, mut left: usize) -> Result<()> {
    let mut request = ListRequest { resource: RESOURCE.into(), limit: PAGE_SIZE.try_into()?, ..Default::default() };
    while left > 0 {
        let page = server.storage().list(request.clone()).await?.into_inner();
        check("the size of a page", page.items.len(), left.min(PAGE_SIZE))?;
        left -= page.items.len();
        check("remainingItemCount", page.remaining_item_count.unwrap_or(0), left)?;
        request.continue_token = page.continue_token;
    }
    Ok(())
}

/// As kube-apiserver pages.
async fn ranges(mut etcd: KvClient, mut left: usize) -> Result<()> {
    let (mut start, mut revision) = (format!("/registry/{GROUP}/{PLURAL}/").into_bytes(), None);
    while left > 0 {
        let options = GetOptions::new().with_range(format!("/registry/{GROUP}/{PLURAL}0"));
        let options = options.with_limit(PAGE_SIZE.try_into()?).with_revision(revision.unwrap_or(0));
        let page = etcd.get(start, Some(options)).await?;
        check("the count of a range", page.count(), left)?;
        left -= page.kvs().len();
        revision = revision.or(page.header().map(|header| header.revision()));
        start = [page.kvs().last().ok_or("a range is empty")?.key(), b"\0"].concat();
    }
    Ok(())
}

/// No object is outdated, so no write hides the cost of the pages.
async fn rewrite(server: &Server, objects: usize) -> Result<()> {
    let request = RewriteRequest { resource: RESOURCE.into(), ..Default::default() };
    let (mut reports, mut examined) =
        (AdminClient::new(server.channel.clone()).rewrite(request).await?.into_inner(), 0);
    while let Some(report) = reports.message().await? {
        examined = report.examined;
    }
    check("the number of examined objects", examined, objects)
}
