//! Chooses the step and the victim of each move, and counts those that were hit.

use std::fmt;

use rand::prelude::*;

use super::steps::Step;

/// A busy machine may let a move slip past its trap, or give up before the strike.
const MAX_MISSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Mover,
    /// For a moment.
    FrozenMover,
    /// Frozen until the other replica has taken the resource back and cleaned up.
    OvertakenMover,
    OtherReplica,
    FrozenOtherReplica,
    Source,
    FrozenSource,
    Target,
    FrozenTarget,
    /// Both replicas are killed, and come back with the other cluster as the default.
    DefaultCluster,
}

impl Victim {
    pub const OF_OWN_API: &[Self] = &[
        Self::Mover,
        Self::FrozenMover,
        Self::OvertakenMover,
        Self::OtherReplica,
        Self::Source,
        Self::Target,
        Self::DefaultCluster,
    ];

    /// No mover is overtaken. kube-apiserver goes on sending half of its calls to a replica that stays frozen, and with so
    /// many writes in doubt the search for an order does not end.
    pub const UNDER_KUBE_APISERVER: &[Self] = &[
        Self::Mover,
        Self::FrozenMover,
        Self::OtherReplica,
        Self::FrozenOtherReplica,
        Self::Source,
        Self::FrozenSource,
        Self::Target,
        Self::FrozenTarget,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    pub step: Step,
    pub victim: Victim,
    /// It matters, since one of the clusters holds the directory too.
    pub source: usize,
}

impl Case {
    /// Also the replica that moves.
    pub fn target(self) -> usize {
        1 - self.source
    }
}

pub struct Tally {
    victims: &'static [Victim],
    hits: Vec<Case>,
    misses: Vec<Case>,
}

impl Tally {
    pub fn of(victims: &'static [Victim]) -> Self {
        Self { victims, hits: Vec::new(), misses: Vec::new() }
    }

    pub fn hits(&self) -> usize {
        self.hits.len()
    }

    /// One of those that have been hit least, so that a short run has each step and victim, and a long one each case.
    pub fn next(&self, source: usize, random: &mut StdRng) -> Case {
        let mut cases = Vec::from_iter(self.all_from(source));
        cases.shuffle(random);
        let wear = |case: &Case| {
            let (step, victim) = (self.count(|it| it.step == case.step), self.count(|it| it.victim == case.victim));
            (
                self.count(|it| it == case),
                self.count(|it| (it.step, it.victim) == (case.step, case.victim)),
                step,
                victim,
            )
        };
        cases.into_iter().min_by_key(wear).expect("a case")
    }

    pub fn note(&mut self, case: Case, is_hit: bool) {
        if is_hit { &mut self.hits } else { &mut self.misses }.push(case);
        let misses = self.misses.iter().filter(|it| it.step == case.step).count();
        assert!(misses <= MAX_MISSES + self.count(|it| it.step == case.step), "{:?} is never hit\n{self}", case.step);
    }

    /// As far as the length of the run allows.
    pub fn check_coverage(&self) {
        let hits_from = |source| self.count(|it| it.source == source);
        for case in (0..2).flat_map(|source| self.all_from(source)) {
            if self.hits() >= Step::ALL.len().max(self.victims.len()) {
                assert!(self.count(|it| it.step == case.step) > 0, "{:?} was never hit", case.step);
                assert!(self.count(|it| it.victim == case.victim) > 0, "{:?} was never hit", case.victim);
            }
            if hits_from(case.source) >= Step::ALL.len() * self.victims.len() {
                assert!(self.hits.contains(&case), "{case:?} was never hit");
            }
        }
    }

    fn all_from(&self, source: usize) -> impl Iterator<Item = Case> {
        Step::ALL
            .into_iter()
            .flat_map(move |step| self.victims.iter().map(move |&victim| Case { step, victim, source }))
    }

    fn count(&self, matches: impl Fn(&Case) -> bool) -> usize {
        self.hits.iter().filter(|case| matches(case)).count()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "hits of {:?}, from cluster 0 + from cluster 1", self.victims)?;
        for step in Step::ALL {
            let hits = |victim, source| self.count(|it| *it == Case { step, victim, source });
            let cells =
                Vec::from_iter(self.victims.iter().map(|&victim| format!("{}+{}", hits(victim, 0), hits(victim, 1))));
            writeln!(f, "{:<10} {}", format!("{step:?}"), cells.join("  "))?;
        }
        write!(f, "missed, and not counted: {:?}", self.misses)
    }
}
