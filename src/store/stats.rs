//! How many objects a resource has, and how large they are. A few may hold most of the bytes, so no sample would do.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::KeyScope;
use super::place::Place;
use crate::backend::{Pages, Read};
use crate::object::{ResourceVersion, Status};

/// A reading that takes longer serves again, so that a caller who keeps asking costs the cluster little.
const SLOW: Duration = Duration::from_millis(500);
const KEPT_TIMES_ITS_COST: u32 = 20;

pub struct Stats {
    pub count: u64,
    pub average_bytes: usize,
    pub version: ResourceVersion,
    pub compacted: Option<ResourceVersion>,
}

struct Measured {
    count: u64,
    bytes: u64,
    good_until: Instant,
}

#[derive(Default)]
pub struct Sizes(Mutex<Option<Measured>>);

impl Sizes {
    pub async fn stats(&self, place: &Place) -> Result<Stats, Status> {
        let (mut last, range) = (self.0.lock().await, place.keys.range(&KeyScope::All));
        let now = place.binding.read(Read { limit: Some(0), ..Read::of(range.clone()) }).await?;
        last.take_if(|it| it.good_until < Instant::now() || it.count.abs_diff(now.count) > it.count / 10);
        let measured = match &mut *last {
            Some(measured) => measured,
            None => {
                let (began, mut pages, mut count, mut bytes) = (Instant::now(), Pages::over(range), 0, 0);
                while let Some(read) = pages.read() {
                    let page = place.binding.read(read).await?;
                    pages.advance(&page);
                    count += page.entries.len() as u64;
                    bytes += page.entries.iter().map(|entry| entry.value.len() as u64).sum::<u64>();
                }
                let kept = Some(began.elapsed()).filter(|cost| *cost > SLOW).unwrap_or_default() * KEPT_TIMES_ITS_COST;
                last.insert(Measured { count, bytes, good_until: began + kept })
            }
        };
        Ok(Stats {
            count: now.count,
            average_bytes: (measured.bytes / measured.count.max(1)) as usize,
            version: place.version(now.latest),
            compacted: place.binding.compacted().await?.map(|revision| place.version(revision)),
        })
    }
}
