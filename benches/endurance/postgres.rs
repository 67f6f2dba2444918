//! Under steady writes to a few keys, as Leases get, and to keys that expire, PostgreSQL's tables stop growing.

use std::time::Duration;

use etcd_client::{Client, PutOptions};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::quantile;
use crate::support::*;

const WRITES_A_SECOND: u32 = 100;
const HOT_KEYS: u32 = 100;
const SAMPLE_SECONDS: u64 = 10;
/// What the last quarter's median may be, against the second's. In the first, autovacuum has yet to begin.
const MAX_GROWTH: f64 = 1.1;
const SIZE: &str = "SELECT sum(pg_total_relation_size(oid))::bigint / 1024, (SELECT count(*) FROM stowage.log) \
                    FROM pg_class WHERE relnamespace = 'stowage'::regnamespace AND relkind = 'r'";

#[tokio::test]
async fn the_tables_stay_flat() {
    let minutes: u64 = std::env::var("STOWAGE_TEST_MINUTES").map_or(20, |text| text.parse().expect("whole minutes"));
    let postgres = Postgres::start();
    let cluster = format!("{{name: main, postgres: {{url: {:?}, compactionInterval: 10s}}}}", postgres.url());
    let configuration = storage_configuration(&[cluster], "");
    let servers = [(); 2].map(|()| Setup::default().config(&configuration).etcd_api().start());
    let mut clients = Vec::new();
    for server in &servers {
        clients.push(Client::connect([server.etcd_url()], None).await.unwrap());
    }
    let (mut ticks, start) = (interval(Duration::from_secs(1) / WRITES_A_SECOND), Instant::now());
    let (mut sizes, mut rows) = (Vec::<u64>::new(), Vec::<u64>::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for number in 1_u32.. {
        ticks.tick().await;
        let (client, value) = (&mut clients[number as usize % 2], format!("{number:0500}"));
        let (key, options) = match number % 11 {
            0 => {
                let lease = client.lease_grant(10, None).await.unwrap().id();
                (format!("/registry/events/default/{number}"), Some(PutOptions::new().with_lease(lease)))
            }
            _ => (format!("/registry/leases/default/{}", rand::random_range(0..HOT_KEYS)), None),
        };
        client.put(key, value, options).await.unwrap();
        if start.elapsed().as_secs() / SAMPLE_SECONDS > sizes.len() as u64 {
            let sample = postgres.sql(SIZE);
            let (size, count) = sample.split_once('|').unwrap();
            println!("{:.0?}: {number} writes, {size} KiB, {count} rows", start.elapsed());
            sizes.push(size.parse().unwrap());
            rows.push(count.parse().unwrap());
        }
        if sizes.len() as u64 * SAMPLE_SECONDS >= minutes * 60 {
            break;
        }
    }
    let medians = |all: &[u64]| Vec::from_iter(all.chunks(all.len() / 4).map(|quarter| quantile(quarter, 0.5)));
    let (sizes, rows) = (medians(&sizes), medians(&rows));
    println!("medians of each quarter: {sizes:?} KiB, {rows:?} rows");
    assert!(sizes[3] as f64 <= sizes[1] as f64 * MAX_GROWTH, "the tables grew");
}
