//! The steps of a move: the request that is held to stop it there, and what the records then show.

use std::sync::Arc;

use stowage::api::MoveStep;

use super::records::Records;
use crate::link::Trap;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The source's fence is rewritten, and the target is not yet marked.
    Taken,
    Copying,
    Verifying,
    /// The source is frozen, and the counts are not yet compared.
    Draining,
    /// The write that decides the move is on its way.
    Frozen,
    /// Decided, and the target is not yet open.
    Left,
    /// The target is open, and the placement record still names the source.
    Opened,
    Cleaning,
}

impl Step {
    pub const ALL: [Self; 8] = [
        Self::Taken,
        Self::Copying,
        Self::Verifying,
        Self::Draining,
        Self::Frozen,
        Self::Left,
        Self::Opened,
        Self::Cleaning,
    ];

    /// `marker` is the name of the last key, which the target has never had.
    pub fn lay_trap(self, world: &World, before: &Records, marker: &str) -> Arc<Trap> {
        let (source, target) = (before.home, 1 - before.home);
        let next_epoch = format!(r#""epoch":{},"#, before.epoch() + 1);
        let end_of_keys = before.end_of_keys();
        let (cluster, cues): (_, &[&[&str]]) = match self {
            Self::Taken => (target, &[&[r#""state":"filling""#]]),
            Self::Copying => (target, &[&[marker]]),
            Self::Verifying => (target, &[&[marker], &[&end_of_keys]]),
            Self::Draining => (source, &[&[r#""state":"frozen""#], &[&end_of_keys]]),
            Self::Frozen => (source, &[&[r#""state":"left""#]]),
            Self::Left => (target, &[&[r#""state":"open""#, &next_epoch]]),
            Self::Opened => (world.default, &[&[r#"{"format":2,"home":"#, &next_epoch]]),
            Self::Cleaning => (source, &[&[marker]]),
        };
        let trap = Trap::new(cues);
        for (replica, links) in world.clusters[cluster].links.iter().enumerate() {
            // Any replica would complete a move that is decided.
            if replica == target || matches!(self, Self::Left | Self::Opened) {
                links.iter().for_each(|link| link.set_trap(Some(trap.clone())));
            }
        }
        trap
    }

    pub fn is_shown_by(self, before: &Records, now: &Records, reported: MoveStep) -> bool {
        let (source, target) = (before.home, 1 - before.home);
        let states = (now.state(source), now.state(target), now.home == target);
        let is_rewritten = |cluster: usize| now.fences[cluster].revision != before.fences[cluster].revision;
        match self {
            Self::Taken => states.0 == "open" && is_rewritten(source) && !is_rewritten(target),
            Self::Copying => states == ("open", "filling", false) && reported == MoveStep::Copying,
            Self::Verifying => states == ("open", "filling", false) && reported == MoveStep::Verifying,
            Self::Draining | Self::Frozen => states == ("frozen", "filling", false),
            Self::Left => states == ("left", "filling", false),
            Self::Opened => states == ("left", "open", false),
            Self::Cleaning => states == ("left", "open", true) && now.has_leftovers() && now.counts[source] > 0,
        }
    }
}
