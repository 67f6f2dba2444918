//! How long a store may go on being used, when the configuration changes around it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::bookmarks::Groups;
use crate::object::Status;

/// Shared by the stores that follow one another in one place.
#[derive(Clone, Default)]
pub struct WriteGate {
    gate: Arc<RwLock<()>>,
    is_vacated: Arc<AtomicBool>,
    /// One more at each renewal.
    generation: u64,
    /// Earlier generations may encrypt with a key that is gone, or prune a field that is new.
    first_writing_generation: Arc<AtomicU64>,
    watches_end: CancellationToken,
    /// Here, since a watch can outlast the store that it came from.
    bookmark_groups: Arc<Groups>,
}

/// While it lives, no write of this process is under way in the place.
pub struct WritePause {
    _gate: OwnedRwLockWriteGuard<()>,
}

impl WriteGate {
    pub async fn hold_writes(&self) -> WritePause {
        WritePause { _gate: self.gate.clone().write_owned().await }
    }

    /// The resource has left this place: watches end, and a request that was on its way writes nothing.
    pub fn vacate(&self) {
        self.is_vacated.store(true, Ordering::SeqCst);
        self.watches_end.cancel();
    }

    /// Whether both are of the same place.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gate, &other.gate)
    }

    /// A request that is on its way with this store, or an earlier one, writes nothing.
    pub fn end_writes(&self) {
        self.first_writing_generation.fetch_max(self.generation + 1, Ordering::SeqCst);
    }

    pub fn end_earlier_writes(&self) {
        self.first_writing_generation.fetch_max(self.generation, Ordering::SeqCst);
    }

    /// Ends the watches so far, and gives the tenure of the next store.
    pub fn renewed(&self) -> Self {
        self.watches_end.cancel();
        Self { watches_end: CancellationToken::new(), generation: self.generation + 1, ..self.clone() }
    }

    pub(super) async fn admit_write(&self) -> Result<RwLockReadGuard<'_, ()>, Status> {
        let pass = self.gate.read().await;
        if self.is_vacated.load(Ordering::SeqCst) {
            return Err(Status::unavailable("the resource was removed or rerouted meanwhile; nothing was written"));
        }
        if self.generation < self.first_writing_generation.load(Ordering::SeqCst) {
            return Err(Status::unavailable(
                "the resource's encryption keys or schema changed meanwhile; nothing was written",
            ));
        }
        Ok(pass)
    }

    pub(super) fn bookmark_groups(&self) -> &Arc<Groups> {
        &self.bookmark_groups
    }

    pub(super) fn end_of_watches(&self) -> WaitForCancellationFutureOwned {
        self.watches_end.clone().cancelled_owned()
    }
}
