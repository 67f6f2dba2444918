//! Widgets move back and forth between two clusters, and each move is stopped at one step for a victim to be struck.
//!
//! Replica 0 is configured for cluster 0 and replica 1 for cluster 1, so the mover is whichever wants the other place.

mod ballast;
mod records;
mod restores;
mod steps;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use api::admin_client::AdminClient;
use api::{MoveRequest, MoveStep};
use rand::prelude::*;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::faults::hold;
use crate::link::Trap;
use crate::round::{self, Plant, Round};
use crate::support::*;
use crate::world::{Plan, REPLICAS, Replica, World};
use crate::{check, setting};
use ballast::Ballast;
use records::Records;
use steps::Step;
use tally::{Case, Tally, Victim};

const MOVES_IN_A_ROUND: usize = 8;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd"]
async fn a_move_is_safe_to_interrupt() {
    let count = setting("STOWAGE_TEST_MOVES").unwrap_or(Step::ALL.len());
    let seed = setting("STOWAGE_TEST_SEED").unwrap_or(1);
    let mut random = StdRng::seed_from_u64(seed as u64);
    let mut world = start_world(seed, !seed.is_multiple_of(2));
    let mut ballast = Ballast::create(&world).await;
    let (mut tally, mut totals) = (Tally::default(), Default::default());
    while tally.hits() < count {
        let script = async |world: &mut World, round: &Round, random: &mut StdRng| {
            for _ in 0..MOVES_IN_A_ROUND {
                let (began, before) = (round.now(), Records::read(world).await);
                let case = tally.next(before.home, random);
                let marker = ballast.turn_over(world).await;
                let is_hit = interrupt(world, round, case, &before, &marker, random).await;
                tally.note(case, is_hit);
                let finished = complete(world, case).await;
                ballast.check(world).await;
                round.recover(case).await;
                println!("{began:>8.2?} {case:?}: hit: {is_hit}; {finished:?}; serving at {:.2?}", round.now());
                if tally.hits() == count {
                    break;
                }
            }
        };
        let history = round::run_script(&mut world, Plant::Nothing, &mut random, script).await;
        check(&history, seed);
        history.add_to(&mut totals);
        println!("seed {seed}: {} of {count} moves passed: {totals:?}", tally.hits());
    }
    println!("{tally}");
    tally.check_coverage();
}

fn start_world(seed: usize, has_cohabitant: bool) -> World {
    let caches = [seed % 4 != 2, !seed.is_multiple_of(4)];
    let kinds = [WIDGETS, if has_cohabitant { LEGACY_WIDGETS } else { WIDGETS }];
    World::start(&Plan { clusters: &["main", "other"], members: 1, caches, homes: [0, 1], kinds })
}

/// Whether the victim was struck while the records showed the step. Everything runs again afterwards.
async fn interrupt(
    world: &mut World,
    round: &Round,
    case: Case,
    before: &Records,
    marker: &str,
    random: &mut StdRng,
) -> bool {
    let cleanup = case.step == Step::Cleaning;
    if cleanup {
        insist(world, case.target(), false).await;
    }
    let trap = case.step.lay_trap(world, before, marker);
    let mut call = Call::start(world, case.target(), cleanup);
    let is_hit = call.is_caught(&trap).await && call.is_at(case.step, world, before).await;
    if is_hit {
        strike(world, round, case, &mut call, random).await;
    }
    (0..REPLICAS).for_each(|replica| release(world, replica));
    let outcome = call.end().await;
    println!("         the interrupted call: {:?}", outcome.as_ref().map_err(Status::message));
    is_hit
}

async fn strike(world: &mut World, round: &Round, case: Case, call: &mut Call, random: &mut StdRng) {
    let (mover, other) = (case.target(), case.source);
    match case.victim {
        Victim::Mover => {
            world.replicas[mover].kill();
            release(world, other);
            // Nobody runs the move again until the survivor serves by itself. The held write arrives after that.
            round.recover_at(&[other], case).await;
            release(world, mover);
            world.replicas[mover].restart();
        }
        Victim::FrozenMover | Victim::OvertakenMover => {
            world.replicas[mover].server().signal("STOP");
            release(world, other);
            if case.victim == Victim::FrozenMover {
                release(world, mover);
                sleep(hold(random)).await;
            } else {
                round.recover_at(&[other], case).await;
                insist(world, other, false).await;
                insist(world, other, true).await;
            }
            world.replicas[mover].server().signal("CONT");
        }
        Victim::OtherReplica => {
            world.replicas[other].kill();
            release(world, mover);
            call.await_end().await;
            release(world, other);
            world.replicas[other].restart();
        }
        Victim::Source | Victim::Target => {
            let cluster = if case.victim == Victim::Source { case.source } else { case.target() };
            world.clusters[cluster].kill(0);
            (0..REPLICAS).for_each(|replica| release(world, replica));
            sleep(hold(random)).await;
            world.clusters[cluster].restart(0);
        }
        Victim::DefaultCluster => {
            world.replicas.iter().for_each(Replica::kill);
            (0..REPLICAS).for_each(|replica| release(world, replica));
            world.restart_with_next_default();
        }
    }
}

/// Does what an operator would: runs the command again. Gives how the move ended.
async fn complete(world: &World, case: Case) -> MoveStep {
    let last = insist(world, case.target(), false).await;
    let after = Records::read(world).await;
    let states = (after.home, after.state(case.source), after.state(case.target()));
    assert_eq!(states, (case.target(), "left", "open"), "after {case:?}: {after:#?}");
    // Otherwise the next move finds the old copy, and has to bring it up to date.
    if case.step == Step::Cleaning {
        insist(world, case.target(), true).await;
        let after = Records::read(world).await;
        assert!(after.counts[case.source] == 0 && !after.has_leftovers(), "after {case:?}: {after:#?}");
    }
    last
}

async fn insist(world: &World, replica: usize, cleanup: bool) -> MoveStep {
    eventually("a repeated move succeeds", async || {
        let outcome = Call::start(world, replica, cleanup).end().await;
        outcome.inspect_err(|error| println!("         repeating after: {}", error.message())).ok()
    })
    .await
}

fn release(world: &World, replica: usize) {
    world.clusters.iter().flat_map(|cluster| &cluster.links[replica]).for_each(|link| link.set_trap(None));
}

/// One call of `Admin.Move`, in the background.
struct Call {
    /// The last that it reported. Closed when it has ended.
    step: watch::Receiver<MoveStep>,
    task: JoinHandle<Result<MoveStep, Status>>,
}

impl Call {
    fn start(world: &World, replica: usize, cleanup: bool) -> Self {
        let mut client = AdminClient::new(world.replicas[replica].server().channel());
        let (resource, discard_changes) = (world.plan.kinds[replica].resource(), world.was_restored);
        let (report, step) = watch::channel(MoveStep::Unspecified);
        let task = tokio::spawn(async move {
            let request = MoveRequest { resource, cleanup, discard_changes, ..Default::default() };
            let (mut responses, mut last) = (client.r#move(request).await?.into_inner(), MoveStep::Unspecified);
            while let Some(response) = responses.message().await? {
                last = response.step();
                report.send_replace(last);
            }
            Ok(last)
        });
        Self { step, task }
    }

    async fn is_caught(&mut self, trap: &Arc<Trap>) -> bool {
        tokio::select! {
            () = trap.sprung.cancelled() => true,
            () = self.await_end() => false,
        }
    }

    /// The write before the one that is held, or the report of it, may still be on its way.
    async fn is_at(&self, step: Step, world: &World, before: &Records) -> bool {
        for _ in 0..50 {
            let now = Records::read(world).await;
            if step.is_shown_by(before, &now, *self.step.borrow()) {
                return !self.task.is_finished();
            }
            sleep(Duration::from_millis(20)).await;
        }
        println!("         caught elsewhere, after reporting {:?}", *self.step.borrow());
        false
    }

    async fn await_end(&mut self) {
        timeout(PATIENCE, self.step.wait_for(|_| false)).await.expect("a move ends").expect_err("no step matches");
    }

    async fn end(mut self) -> Result<MoveStep, Status> {
        self.await_end().await;
        self.task.await.expect("the call ran to its end")
    }
}
