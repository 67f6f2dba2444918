//! Counts what callers hold at once. A caller has room now, or is refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A larger share leaves the last eighth of the whole to those of this size, so that it cannot crowd them out.
const SMALL_BYTES: usize = 128 << 10;

/// Why a pool has refused. The same request may pass later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Full {
    pub complaint: Arc<str>,
    /// The member of `limits` that would make room, and its value.
    pub setting: &'static str,
    pub limit: usize,
}

pub struct Pool {
    full: Full,
    size: usize,
    used: AtomicUsize,
    refusals: AtomicU64,
    part: Option<Part>,
}

/// How a pool of bytes draws on a larger one.
pub(super) struct Part {
    pub whole: Arc<Pool>,
    /// The start of each share, which counts only toward the whole.
    pub free: usize,
    /// How many bytes of memory one counted byte stands for.
    pub copies: usize,
}

/// A part of a pool, which goes back when this is dropped.
pub struct Share {
    pool: Arc<Pool>,
    held: usize,
}

impl Pool {
    pub fn new(complaint: impl Into<Arc<str>>, setting: &'static str, size: usize) -> Arc<Self> {
        Self::with(Full { complaint: complaint.into(), setting, limit: size }, size, None)
    }

    pub(super) fn with(full: Full, size: usize, part: Option<Part>) -> Arc<Self> {
        Arc::new(Self { full, size, used: AtomicUsize::new(0), refusals: AtomicU64::new(0), part })
    }

    pub fn take(self: &Arc<Self>, amount: usize) -> Result<Share, Full> {
        let mut share = self.empty_share();
        share.grow_to(amount).map(|()| share)
    }

    pub fn empty_share(self: &Arc<Self>) -> Share {
        Share { pool: self.clone(), held: 0 }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// What shares that are not small may hold together, if this is the whole.
    pub(super) fn size_for_large(&self) -> usize {
        self.size - self.size / 8
    }

    /// What a share counts for here, and in the whole.
    fn counts(&self, held: usize) -> (usize, usize) {
        self.part.as_ref().map_or((held, 0), |part| (held.saturating_sub(part.free), held.saturating_mul(part.copies)))
    }

    fn add(&self, more: usize, most: usize) -> Result<(), Full> {
        let grown = |used: usize| used.checked_add(more).filter(|&used| used <= most);
        if more > 0 && self.used.try_update(Relaxed, Relaxed, grown).is_err() {
            self.refusals.fetch_add(1, Relaxed);
            return Err(self.full.clone());
        }
        Ok(())
    }

    fn replace(&self, before: usize, after: usize) {
        if before != after {
            self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Share {
    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub fn grow_to(&mut self, amount: usize) -> Result<(), Full> {
        if amount <= self.held {
            return Ok(());
        }
        let pool = &self.pool;
        let (before, after) = (pool.counts(self.held), pool.counts(amount));
        pool.add(after.0 - before.0, pool.size)?;
        if let Some(Part { whole, .. }) = &pool.part {
            let most = if after.1 <= SMALL_BYTES { whole.size } else { whole.size_for_large() };
            whole.add(after.1 - before.1, most).inspect_err(|_| pool.replace(after.0, before.0))?;
        }
        self.held = amount;
        Ok(())
    }

    /// One that is larger than the pool has it to itself, or no retry could ever pass.
    pub fn grow_to_most(&mut self, amount: usize) -> Result<(), Full> {
        let free = self.pool.part.as_ref().map_or(0, |part| part.free);
        self.grow_to(amount.min(self.pool.size.saturating_add(free)))
    }

    /// To shrink always succeeds.
    pub fn resize(&mut self, amount: usize) -> Result<(), Full> {
        self.shrink_to(amount);
        self.grow_to(amount)
    }

    pub fn shrink_to(&mut self, amount: usize) {
        self.force_to(amount.min(self.held));
    }

    /// For memory that is in use already. Others are refused until the pool has room again.
    pub fn force_to(&mut self, amount: usize) {
        let (before, after) = (self.pool.counts(self.held), self.pool.counts(amount));
        self.pool.replace(before.0, after.0);
        if let Some(Part { whole, .. }) = &self.pool.part {
            whole.replace(before.1, after.1);
        }
        self.held = amount;
    }

    pub fn give_back(&mut self) {
        self.force_to(0);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.give_back();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1 << 10;

    fn whole_and_part() -> (Arc<Pool>, Arc<Pool>) {
        let whole = Pool::new("", "whole", 8192 * KIB);
        let full = Full { complaint: "".into(), setting: "part", limit: 0 };
        let part = Pool::with(full, 4000 * KIB, Some(Part { whole: whole.clone(), free: 64 * KIB, copies: 2 }));
        (whole, part)
    }

    #[test]
    fn the_free_starts_of_shares_do_not_add_up_past_the_whole() {
        let (whole, part) = whole_and_part();
        let shares = Vec::from_iter(std::iter::from_fn(|| part.take(64 * KIB).ok()).take(1000));
        assert_eq!((shares.len(), part.used(), whole.used()), (64, 0, whole.size()));
        assert_eq!(part.take(1).err().map(|full| full.setting), Some("whole"));
        drop(shares);
        assert_eq!(whole.used(), 0);
    }

    #[test]
    fn large_shares_leave_room_for_small_ones_and_a_refusal_keeps_nothing() {
        let (whole, part) = whole_and_part();
        let mut large = part.take(3584 * KIB).unwrap();
        for (amount, setting) in [(65 * KIB, "whole"), (1024 * KIB, "part")] {
            assert_eq!(part.take(amount).err().map(|full| full.setting), Some(setting));
        }
        assert!(part.take(64 * KIB).is_ok());
        assert_eq!((part.used(), whole.used()), (3520 * KIB, 7168 * KIB));
        large.shrink_to(10 * KIB);
        assert_eq!((part.used(), whole.used()), (0, 20 * KIB));
    }
}
