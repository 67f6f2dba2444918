//! Calls that are cancelled in bulk leave their connection alone.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::*;

on_every_backend!(calls_that_time_out_in_a_pause_do_not_end_the_connections_watches);

async fn calls_that_time_out_in_a_pause_do_not_end_the_connections_watches(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let mut watch = widgets.watch("").await.unwrap();
    // Past h2's own limits of 20 and 1,024 resets, and within its fixed one for small frames that are not read yet.
    for calls in [30, 2000] {
        server.signal("STOP");
        join_all((0..calls).map(|_| timeout(Duration::from_millis(1000), widgets.get("missing")))).await;
        // The resets go out after their calls have ended.
        let _ = timeout(Duration::from_millis(500), widgets.get("missing")).await;
        server.signal("CONT");
        let name = format!("after-{calls}");
        let object = WIDGETS.object(&name, json!({}));
        eventually("a write", async || widgets.create(&object).await.ok()).await;
        watch.expect(api::EventType::Added, &name).await;
    }
}
