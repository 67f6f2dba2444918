//! An Event written through either group, by either server, reads the same all four ways.

use super::{Pair, path};
use crate::support::*;

pub async fn check(pair: &Pair) {
    let groups: Vec<_> = pair.created.iter().filter(|(kind, _)| kind.kind == "Event").collect();
    assert_eq!(groups.len(), 2);
    for (kind, sample) in &groups {
        for writer in ["stowage", "kube"] {
            let name = format!("{}-by-{writer}", name_of(sample));
            let mut event = sample.clone();
            event["metadata"] = json!({"name": name});
            let mut written = match writer {
                "stowage" => pair.stowage.objects(*kind).create(&event).await.unwrap(),
                _ => pair.kube.send("POST", &path(kind, "default"), &event),
            };
            for (through, _) in &groups {
                let ours = pair.stowage.objects(*through).get(&name).await.unwrap();
                let theirs = pair.kube.get(&format!("{}/{name}", path(through, "default")));
                assert_eq!(ours, theirs, "{name} through {}", through.api_version());
                assert!(through.group != kind.group || ours == written, "{ours} was written as {written}");
            }
            written["metadata"] = event["metadata"].clone();
            assert_eq!(written, event);
        }
    }
}
