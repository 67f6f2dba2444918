//! The same work for each server and for etcd alone, each time on a new etcd.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::client::{CLIENTS, Client, Frontend, Write};
use crate::etcd::Etcd;
use crate::timing::{Latencies, together};
use crate::workload::{FEW, Object, SMALL_NAMESPACE, Sample};
use crate::{Args, Result, relay};

const GETS_FOR_EACH_WRITE: usize = 4;
const FULL_LISTS: usize = 2 * CLIENTS;
const SMALL_LISTS: usize = 31;
/// Lets a write's watch event be handled before the next call is timed.
const SETTLE: Duration = Duration::from_millis(1);
/// kube-apiserver asks etcd for progress at most every 100 ms, so after this long it asks at once.
const PAUSE: Duration = Duration::from_millis(150);

pub async fn etcd_alone(args: &Args, sample: &Sample) -> Result<Value> {
    eprintln!("load: etcd alone");
    let etcd = Etcd::start(args).await?;
    let mut clients = try_join_all((0..CLIENTS).map(|_| Etcd::connect(&etcd))).await?;
    clients[0].preload(sample, args.objects).await?;
    let mut figures = throughput(args, &mut clients, |namespace, index| sample.stored(namespace, index)).await?;

    let relay = relay::start(&etcd.url("http"))?;
    let mut clients = try_join_all((0..CLIENTS).map(|_| Etcd::connect_to(&relay))).await?;
    let objects = Vec::from_iter((0..args.operations).map(|index| sample.stored("relayed", index)));
    figures["relayed create"] = write_all(&mut clients, Write::Create, &objects).await?.0;
    Ok(figures)
}

pub async fn server<F: Frontend>(args: &Args, sample: &Sample) -> Result<Value> {
    eprintln!("load: {}", F::NAME);
    let etcd = Etcd::start(args).await?;
    let mut bare = Etcd::connect(&etcd).await?;
    bare.preload(sample, args.objects).await?;
    let server = F::start(args, &etcd).await?;
    let mut clients = F::connect_all(&server).await?;
    let mut figures = throughput(args, &mut clients, Object::new).await?;

    let relayed = Etcd::connect_to(&relay::start(&etcd.url("http"))?).await?.for_another_resource();
    let mut alone = Alone { client: &mut clients[0], bare: bare.for_another_resource(), relayed, sample };
    figures["one client"] = alone.creates(args.operations / 4).await?;
    figures["list after a write"] = json!({
        "back to back, ms": alone.lists_after_writes("busy", Duration::ZERO).await?,
        "after a pause, ms": alone.lists_after_writes("calm", PAUSE).await?,
    });
    Ok(figures)
}

/// `make` gives an object in the form that these clients write.
async fn throughput<C: Client>(args: &Args, clients: &mut [C], make: impl Fn(&str, usize) -> Object) -> Result<Value> {
    let batch = |namespace| (0..args.operations).map(|index| make(namespace, index)).collect::<Vec<_>>();

    // First, while the collection has its stated size. One list is a warm-up.
    clients[0].list("", args.objects).await?;
    let (list, _) =
        together(clients, &[(); FULL_LISTS], async |client, ()| client.list("", args.objects).await).await?;

    // The warm-up of writes. Its objects are what the timed applies change.
    let (_, applied) = write_all(clients, Write::Apply, &batch("applied")).await?;

    let intents = batch("applied").into_iter().zip(applied);
    let intents: Vec<_> = intents.map(|(sent, got)| Object { revision: got.revision, ..sent.scaled_up() }).collect();

    let (create, created) = write_all(clients, Write::Create, &batch("created")).await?;
    let replacements: Vec<_> = created.iter().map(Object::scaled_up).collect();
    let (update, updated) = write_all(clients, Write::Replace, &replacements).await?;
    let (apply, applied) = write_all(clients, Write::Apply, &intents).await?;
    let wanted: Vec<_> = updated.iter().cycle().take(GETS_FOR_EACH_WRITE * args.operations).collect();
    let (get, got) = together(clients, &wanted, async |client, object| client.get(object).await).await?;

    if let Some(stale) = updated.iter().chain(&applied).chain(&got).find(|object| !object.is_scaled_up()) {
        return Err(format!("an answer lacks the change that was written: {}", stale.json).into());
    }
    Ok(json!({"create": create, "update": update, "apply": apply, "get": get, "list": list}))
}

async fn write_all<C: Client>(clients: &mut [C], write: Write, objects: &[Object]) -> Result<(Value, Vec<Object>)> {
    together(clients, objects, async |client, object| client.write(write, object).await).await
}

/// One client of a server, and one that writes another resource straight to the same etcd.
struct Alone<'a, C> {
    client: &'a mut C,
    bare: Etcd,
    relayed: Etcd,
    sample: &'a Sample,
}

impl<C: Client> Alone<'_, C> {
    /// They take turns, so that a slow spell of the disk or the machine hits each.
    async fn creates(&mut self, times: usize) -> Result<Value> {
        let [mut served, mut bare, mut relayed]: [Latencies; 3] = Default::default();
        for index in 0..times {
            let (sent, stored) = (Object::new("alone", index), self.sample.stored("alone", index));
            sleep(SETTLE).await;
            served.time(self.client.write(Write::Create, &sent)).await?;
            sleep(SETTLE).await;
            bare.time(self.bare.write(Write::Create, &stored)).await?;
            let stored = self.sample.stored("relayed", index);
            sleep(SETTLE).await;
            relayed.time(self.relayed.write(Write::Create, &stored)).await?;
        }
        Ok(json!({
            "create, ms": served.median_ms(),
            "bare transaction, ms": bare.median_ms(),
            "relayed transaction, ms": relayed.median_ms(),
        }))
    }

    /// The list is small, so that its time is that of proving the cache fresh.
    async fn lists_after_writes(&mut self, written_namespace: &str, pause: Duration) -> Result<f64> {
        let mut latencies = Latencies::default();
        for index in 0..SMALL_LISTS {
            sleep(pause).await;
            self.bare.write(Write::Create, &self.sample.stored(written_namespace, index)).await?;
            latencies.time(self.client.list(SMALL_NAMESPACE, FEW)).await?;
        }
        Ok(latencies.median_ms())
    }
}
