//! The embedded file shrinks after a compaction, beside writes.

use std::cell::Cell;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, Instant};

use api::EventType::Added;

use super::*;

#[tokio::test]
async fn space_is_given_back_and_no_write_or_deadline_is_lost() {
    let server = Backend::Embedded.serve_with("overrides: [{resource: zones.example.org, ttl: 1s}]");
    let (gadgets, widgets, file) = (server.objects(GADGETS), server.objects(WIDGETS), data_file(&server));
    let scale = rounds("STOWAGE_TEST_SHRINK_SCALE", 8);
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    add_ballast(&gadgets, scale * 6).await.unwrap();
    // Last, since redb cuts off a free end of the file by itself.
    add_ballast(&gadgets.namespace("kept"), scale / 2).await.unwrap();
    let (large, has_shrunk) = (file.metadata().unwrap(), Cell::new(false));
    let mut watch = widgets.watch("").await.unwrap();

    let shrink = async {
        drop_ballast(&gadgets, AdminClient::new(server.channel())).await.unwrap();
        let is_small = || file.metadata().unwrap().blocks() < large.blocks() / 2;
        eventually("it shrinks", async || is_small().then_some(())).await;
        has_shrunk.set(true);
    };
    let write = async {
        let (zones, mut written, mut slowest) = (server.objects(ZONES), Vec::new(), Duration::ZERO);
        while !has_shrunk.get() {
            let (name, start) = (format!("w{:06}", written.len()), Instant::now());
            written.push(widgets.add(&name, json!({})).await);
            slowest = slowest.max(start.elapsed());
            watch.expect(Added, &name).await;
            zones.add(&name, json!({})).await;
        }
        (written, slowest)
    };
    let ((), (mut written, slowest)) = tokio::join!(shrink, write);
    written.push(widgets.add("x", json!({})).await);
    watch.expect(Added, "x").await;
    let small = file.metadata().unwrap();
    println!("{} KiB became {} KiB; the slowest write took {slowest:?}", large.blocks() / 2, small.blocks() / 2);
    assert!(small.blocks() < large.blocks() / 2 && small.mode() & 0o777 == 0o640);
    assert!(server.setup().fail_to_start().stderr.contains("in use"));

    let server = server.crash_and_restart();
    let pages = server.objects(WIDGETS).stream_list_with(|_| ()).await.unwrap();
    assert!(pages.iter().flat_map(|page| &page.items).eq(&written));
    server.objects(GADGETS).namespace("kept").get("ballast-0").await.unwrap();
    let zones = server.objects(ZONES);
    eventually("the zones expire", async || zones.list().await.unwrap().items.is_empty().then_some(())).await;
}
