//! What to do next, given where the records lead and the fence that is there. No I/O.

use crate::backend::Revision;
use crate::keyspace::records::{Assignment, Fence};

/// Whose resource the keys behind a fence of another keyspace are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Ours,
    Another,
    Undefined,
}

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub fence: &'a Fence,
    pub written: Revision,
    /// The cluster's revision.
    pub latest: Revision,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Serve,
    /// Look where the fence points. It tells whether the fence there has yet to be opened.
    Follow {
        opened: Option<bool>,
    },
    /// Finish a claim or a decided move.
    Open,
    /// The record leads nowhere, and never had keys there.
    Void,
    Restored,
    Taken,
}

/// `opened` says whether the fence of `expected` has been opened, if that is known.
pub fn decide(expected: &Assignment, opened: Option<bool>, seen: Option<Seen<'_>>) -> Step {
    let open_unless_restored = if opened == Some(false) { Step::Open } else { Step::Restored };
    let Some(Seen { fence, written, latest, owner }) = seen else { return open_unless_restored };
    let there = fence.assignment();
    if fence.keyspace_id() != expected.keyspace_id {
        return match (owner, opened) {
            (Owner::Ours, Some(false)) if fence.is_serving() => Step::Serve,
            (Owner::Another, _) if matches!(fence, Fence::MovedTo { .. }) => open_unless_restored,
            (Owner::Another, Some(true)) => Step::Taken,
            (Owner::Another, _) => Step::Void,
            (Owner::Ours | Owner::Undefined, _) => open_unless_restored,
        };
    }
    match fence {
        Fence::Open { .. } | Fence::Frozen { .. } if there.epoch >= expected.epoch => Step::Serve,
        Fence::Open { .. } | Fence::Frozen { .. } => Step::Restored,
        Fence::Copying { .. } if there.epoch >= expected.epoch => Step::Follow { opened: Some(true) },
        Fence::Copying { exact, .. } => {
            let first = Revision(expected.first_revision);
            let is_whole = if *exact { written == first } else { opened != Some(true) && first <= latest };
            if is_whole && there.epoch.saturating_add(1) == expected.epoch { Step::Open } else { open_unless_restored }
        }
        Fence::MovedTo { without_copy, .. } if !expected.is_at_least(there) => {
            Step::Follow { opened: without_copy.then_some(false) }
        }
        Fence::MovedTo { .. } => open_unless_restored,
    }
}

#[cfg(test)]
mod tests {
    use super::Owner::{Another, Ours, Undefined};
    use super::Step::{Open, Restored, Serve, Taken, Void};
    use super::*;
    use crate::keyspace::records::{Directory, Location};

    const FIRST: i64 = 50;

    fn at(id: &str, epoch: u64) -> Assignment {
        let directory = Directory { prefix: "/r".into(), resource_prefix: "w".into(), stored_as: "w".into() };
        let location = Location { cluster: "a".into(), endpoints: Vec::new(), is_default_cluster: true, directory };
        Assignment { keyspace_id: id.into(), epoch, ..Assignment::first(location, 0, FIRST) }
    }

    fn copying(id: &str, epoch: u64, exact: bool) -> Fence {
        Fence::Copying { from: at(id, epoch), to: at(id, epoch).location, exact }
    }

    fn moved(id: &str, to: Assignment, without_copy: bool) -> Fence {
        Fence::MovedTo { keyspace_id: id.into(), to, keys: None, without_copy }
    }

    /// For a record of epoch 3 that is not opened yet, that does not say, and that is opened.
    fn steps(fence: Option<&Fence>, owner: Owner, written: i64, latest: i64) -> [Step; 3] {
        let seen = fence.map(|fence| Seen { fence, written: Revision(written), latest: Revision(latest), owner });
        [Some(false), None, Some(true)].map(|opened| decide(&at("us", 3), opened, seen))
    }

    const UNFINISHED: [Step; 3] = [Open, Restored, Restored];

    #[test]
    fn a_missing_fence_is_opened_only_if_it_never_was() {
        assert_eq!(steps(None, Ours, 0, 99), UNFINISHED);
    }

    #[test]
    fn every_record_meets_every_fence_of_its_own_keyspace() {
        let follow = |opened| [Step::Follow { opened }; 3];
        for (epoch, serving, copy, left, left_empty) in [
            (1, [Restored; 3], UNFINISHED, UNFINISHED, UNFINISHED),
            (2, [Restored; 3], [Open; 3], UNFINISHED, UNFINISHED),
            (3, [Serve; 3], follow(Some(true)), UNFINISHED, UNFINISHED),
            (4, [Serve; 3], follow(Some(true)), follow(None), follow(Some(false))),
        ] {
            for (fence, expected) in [
                (Fence::Open { assignment: at("us", epoch) }, serving),
                (Fence::Frozen { assignment: at("us", epoch), marked: true }, serving),
                (copying("us", epoch, true), copy),
                (moved("us", at("us", epoch), false), left),
                (moved("us", at("us", epoch), true), left_empty),
                (moved("us", at("cohabitant", epoch), false), follow(None)),
            ] {
                assert_eq!(steps(Some(&fence), Ours, FIRST, 99), expected, "{fence:?}");
            }
        }
    }

    #[test]
    fn a_copy_is_opened_only_if_it_is_whole() {
        for (exact, written, latest, expected) in [
            (true, FIRST - 9, 99, UNFINISHED),
            (true, FIRST + 9, 99, UNFINISHED),
            (false, FIRST - 9, FIRST - 1, UNFINISHED),
            (false, FIRST - 9, FIRST, [Open, Open, Restored]),
        ] {
            assert_eq!(
                steps(Some(&copying("us", 2, exact)), Ours, written, latest),
                expected,
                "{exact} {written} {latest}"
            );
        }
    }

    #[test]
    fn every_record_meets_every_fence_of_another_keyspace() {
        let taken = [Void, Void, Taken];
        for (owner, serving, copy) in [
            (Ours, [Serve, Restored, Restored], UNFINISHED),
            (Another, taken, taken),
            (Undefined, UNFINISHED, UNFINISHED),
        ] {
            for epoch in 1..=4 {
                for (fence, expected) in [
                    (Fence::Open { assignment: at("them", epoch) }, serving),
                    (Fence::Frozen { assignment: at("them", epoch), marked: true }, serving),
                    (copying("them", epoch, true), copy),
                    (moved("them", at("them", epoch), true), UNFINISHED),
                ] {
                    assert_eq!(steps(Some(&fence), owner, FIRST, 99), expected, "{owner:?} {fence:?}");
                }
            }
        }
    }
}
