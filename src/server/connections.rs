//! Counts connections toward the memory budget, with what each may send before it is read.

use std::sync::Arc;

use super::stalls::Stalls;
use crate::budget::{Full, Memory, Pool, Share};
use crate::object::Limits;

/// For the buffers of HTTP/2 and of TLS.
const CONNECTION_BYTES: usize = 48 << 10;
/// A large request sends this much before its refusal reaches it, and the others on its connection wait behind that.
const WIDE_WINDOW: u32 = 256 << 10;
/// HTTP/2's own first window, which a client may use before it has heard of another.
const NARROW_WINDOW: u32 = (64 << 10) - 1;
/// So many at once are told why they are not served. The rest are only closed.
const TURNED_AWAY: usize = 32;

#[derive(Clone)]
pub struct Connections {
    pub stalls: Arc<Stalls>,
    turned_away: Arc<Pool>,
}

pub struct Admission {
    /// HTTP/2's window for what the client sends on each stream.
    pub window: u32,
    /// The answer to each call, if there was no room.
    pub refusal: Option<Full>,
    _share: Share,
}

impl Connections {
    pub fn new(memory: &Arc<Memory>, limits: &Limits) -> Self {
        let stalls = Arc::new(Stalls { memory: memory.clone(), timeout: limits.stalled_reader_timeout });
        Self { stalls, turned_away: Pool::new("", "memoryBudget", TURNED_AWAY) }
    }

    /// The first connections get a wide window, which makes large requests faster over a long way.
    pub fn admit(&self) -> Option<Admission> {
        let pool = &self.stalls.memory.standing;
        let take = |window: u32| {
            let share = pool.take(CONNECTION_BYTES + window as usize)?;
            Ok::<_, Full>(Admission { window, refusal: None, _share: share })
        };
        let wide = (pool.used() < pool.size() / 8).then(|| take(WIDE_WINDOW).ok()).flatten();
        match wide.map_or_else(|| take(NARROW_WINDOW), Ok) {
            Ok(admission) => Some(admission),
            Err(full) => {
                Some(Admission { window: NARROW_WINDOW, refusal: Some(full), _share: self.turned_away.take(1).ok()? })
            }
        }
    }
}
