//! A resource moves back and forth between two clusters, and each move is stopped at one step for a victim to be struck.
//!
//! Replica 0 is configured for cluster 0 and replica 1 for cluster 1, so the mover is whichever wants the other place.

mod ballast;
mod kube_apiserver;
mod records;
mod restores;
mod steps;
mod tally;

use std::collections::BTreeMap;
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
use crate::history::Verb;
use crate::kube::EVENTS;
use crate::link::Trap;
use crate::round::{self, Plant, Round, Workload};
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
    let random = StdRng::seed_from_u64(seed as u64);
    let mut world = World::start(&plan(seed, !seed.is_multiple_of(2)));
    let (workload, mut ballast) = (Workload::of(&world), Ballast::create(&world, WIDGETS).await);
    let mut run = Run { seed, tally: Tally::of(Victim::OF_OWN_API), totals: BTreeMap::new(), random };
    while run.tally.hits() < count {
        let moves = MOVES_IN_A_ROUND.min(count - run.tally.hits());
        run.round(&mut world, workload, &mut ballast, moves).await;
    }
    run.finish();
}

fn plan(seed: usize, has_cohabitant: bool) -> Plan {
    Plan {
        clusters: &["main", "other"],
        caches: [seed % 4 != 2, !seed.is_multiple_of(4)],
        homes: [0, 1],
        kinds: [WIDGETS, if has_cohabitant { LEGACY_WIDGETS } else { WIDGETS }],
        // Longer than most moves take, or nothing could be said of an answer of Expired.
        retention: Duration::from_secs(20),
        quota_bytes: 1 << 30,
        ..Plan::ONE_CLUSTER
    }
}

struct Run {
    seed: usize,
    tally: Tally,
    totals: BTreeMap<String, usize>,
    random: StdRng,
}

impl Run {
    /// What may not be noticed at all comes first, and then so many interrupted moves. Events take every second one.
    async fn round(&mut self, world: &mut World, workload: Workload, ballast: &mut Ballast, moves: usize) {
        let (tally, mut lists_across) = (&mut self.tally, 0);
        let script = async |world: &mut World, round: &Round, random: &mut StdRng| {
            lists_across += usize::from(pass_the_calm(world, round, workload, ballast, random).await);
            for index in 0..moves {
                let is_of_events = workload.has_events && index % 2 == 1;
                let kind = if is_of_events { EVENTS } else { ballast.kind };
                let (began, before) = (round.now(), Records::read(world, kind).await);
                let case = tally.next(before.home, random);
                let list = ballast.begin_list(world, round).await;
                let marker =
                    if is_of_events { add_last_event(world, round).await } else { ballast.turn_over(world).await };
                let is_hit = interrupt(world, round, case, &before, &marker, random).await;
                tally.note(case, is_hit);
                let finished = complete(world, kind, case).await;
                let is_source_lost = matches!(case.victim, Victim::Source | Victim::FrozenSource);
                lists_across += usize::from(list.finish(world, round, is_source_lost).await && !is_of_events);
                ballast.check(world).await;
                round.recover(case).await;
                if is_source_lost {
                    // A watch that had not reached the cut is told so. Its watcher may take a moment to ask.
                    round.history.lock().losses.push(began..round.now() + Duration::from_secs(5));
                }
                let resource = kind.resource();
                println!(
                    "{began:>8.2?} {resource} {case:?}: hit: {is_hit}; {finished:?}; serving at {:.2?}",
                    round.now()
                );
            }
        };
        let history = round::run_script(world, workload, &mut self.random, script).await;
        check(&history, self.seed);
        history.add_to(&mut self.totals);
        *self.totals.entry("paged lists across a move".into()).or_default() += lists_across;
        println!("seed {}: {} moves passed: {:?}", self.seed, self.tally.hits(), self.totals);
    }

    fn finish(&self) {
        println!("{}", self.tally);
        self.tally.check_coverage();
        assert!(self.totals["paged lists across a move"] > 0, "every list took so long that it expired");
    }
}

/// A move and a clean-up, and under kube-apiserver the replacement of a replica. Gives whether a list got across.
async fn pass_the_calm(
    world: &mut World,
    round: &Round,
    workload: Workload,
    ballast: &mut Ballast,
    random: &mut StdRng,
) -> bool {
    round.recover("the start").await;
    let list = ballast.begin_list(world, round).await;
    ballast.turn_over(world).await;
    let shared = &*world;
    let kinds = [ballast.kind].into_iter().chain(workload.has_events.then_some(EVENTS));
    let move_and_clean = async |kind| {
        let target = 1 - Records::read(shared, kind).await.home;
        insist(shared, kind, target, false).await;
        insist(shared, kind, target, true).await;
    };
    futures::future::join_all(kinds.map(move_and_clean)).await;
    if world.plan.serves_etcd {
        world.replace(random.random_range(0..REPLICAS));
    }
    let is_across = list.finish(world, round, false).await;
    ballast.check(world).await;
    round.recover("the calm").await;
    round.end_calm().await;
    println!("{:>8.2?} the calm has ended", round.now());
    is_across
}

/// Its key follows those of all other Events. Gives its name.
async fn add_last_event(world: &World, round: &Round) -> String {
    let events = ballast::connect(world, EVENTS, 0);
    eventually("an Event is added", async || {
        let name = format!("last-{:09}", round.now().as_millis());
        events.write(Verb::Create, &name, 0, None).await.ok().map(|_| name)
    })
    .await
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
        insist(world, before.kind, case.target(), false).await;
    }
    let trap = case.step.lay_trap(world, before, marker);
    let mut call = Call::start(world, before.kind, case.target(), cleanup);
    let is_hit = call.is_caught(&trap).await && call.is_at(case.step, world, before).await;
    if is_hit {
        strike(world, round, before.kind, case, &mut call, random).await;
    }
    (0..REPLICAS).for_each(|replica| release(world, replica));
    let outcome = call.end().await;
    println!("         the interrupted call: {:?}", outcome.as_ref().map_err(Status::message));
    is_hit
}

async fn strike(world: &mut World, round: &Round, kind: Kind, case: Case, call: &mut Call, random: &mut StdRng) {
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
                insist(world, kind, other, false).await;
                insist(world, kind, other, true).await;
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
        Victim::FrozenOtherReplica => {
            world.replicas[other].server().signal("STOP");
            release(world, mover);
            call.await_end().await;
            release(world, other);
            sleep(hold(random)).await;
            world.replicas[other].server().signal("CONT");
        }
        Victim::FrozenSource | Victim::FrozenTarget => {
            let cluster = if case.victim == Victim::FrozenSource { case.source } else { case.target() };
            world.clusters[cluster].freeze(0);
            (0..REPLICAS).for_each(|replica| release(world, replica));
            sleep(hold(random)).await;
            world.clusters[cluster].thaw(0);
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
async fn complete(world: &World, kind: Kind, case: Case) -> MoveStep {
    let last = insist(world, kind, case.target(), false).await;
    let after = Records::read(world, kind).await;
    let states = (after.home, after.state(case.source), after.state(case.target()));
    assert_eq!(states, (case.target(), "left", "open"), "after {case:?}: {after:#?}");
    // Otherwise the next move finds the old copy, and has to bring it up to date.
    if case.step == Step::Cleaning {
        insist(world, kind, case.target(), true).await;
        let after = Records::read(world, kind).await;
        assert!(after.counts[case.source] == 0 && !after.has_leftovers(), "after {case:?}: {after:#?}");
    }
    last
}

async fn insist(world: &World, kind: Kind, replica: usize, cleanup: bool) -> MoveStep {
    eventually("a repeated move succeeds", async || {
        let outcome = Call::start(world, kind, replica, cleanup).end().await;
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
    fn start(world: &World, kind: Kind, replica: usize, cleanup: bool) -> Self {
        let mut client = AdminClient::new(world.replicas[replica].server().channel());
        // Each replica has its own name for widgets.
        let kind = if kind.plural == WIDGETS.plural { world.plan.kinds[replica] } else { kind };
        let (resource, discard_changes) = (kind.resource(), world.was_restored);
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
            let now = Records::read(world, before.kind).await;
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
