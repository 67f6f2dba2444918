//! A cluster is saved at one step of a move, and restored after the move has ended and clients have written more.
//!
//! A restore loses writes by its nature, so it falls between two rounds, each of which is checked by itself. Across it,
//! the ballast must be whole: as it is now if the source was restored, and as it was moved if the target was.

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd and etcdutl"]
async fn a_restore_from_amid_a_move_hides_no_object() {
    let count = setting("STOWAGE_TEST_RESTORES").unwrap_or(3);
    let seed = setting("STOWAGE_TEST_SEED").unwrap_or(1);
    let mut random = StdRng::seed_from_u64(seed as u64);
    let mut world = World::start(&plan(seed, seed.is_multiple_of(2)));
    let mut ballast = Ballast::create(&world, WIDGETS).await;
    let workload = Workload::of(&world);
    let mut steps = Step::ALL;
    steps.shuffle(&mut random);
    for index in 0..count {
        let source = Records::read(&world, WIDGETS).await.home;
        // Each step has the target restored in one pass, and the source in the next.
        let is_target = (index + index / steps.len()).is_multiple_of(2);
        let (victim, cluster) = if is_target { (Victim::Target, 1 - source) } else { (Victim::Source, source) };
        let case = Case { step: steps[index % steps.len()], victim, source };

        let mut saved = None;
        let script = async |world: &mut World, round: &Round, _: &mut StdRng| {
            round.end_calm().await;
            let marker = ballast.turn_over(world).await;
            saved = Some((save_amid_move(world, case, cluster, &marker).await, ballast.clone()));
            ballast.turn_over(world).await;
            round.recover(case).await;
        };
        check(&round::run_script(&mut world, workload, &mut random, script).await, seed);
        let (snapshot, as_moved) = saved.expect("the script ran");
        let version = settled_versions(&world).await[0];

        let is_cold = random.random();
        println!("seed {seed}: restoring {case:?}, with the replicas stopped: {is_cold}");
        if is_cold {
            world.replicas.iter().for_each(Replica::kill);
        }
        world.clusters[cluster].restore(&snapshot);
        world.was_restored = true;
        if is_cold {
            world.replicas.iter_mut().for_each(Replica::restart);
        }
        if is_target {
            ballast.roll_back(as_moved);
        }
        for (replica, now) in settled_versions(&world).await.into_iter().enumerate() {
            assert!(now >= version, "replica {replica} went back from version {version} to {now}");
        }
        ballast.check_after_restore(&world).await;
    }
    check(&round::run(&mut world, &[], Plant::Nothing, &mut random).await, seed);
}

/// Completes the move, and gives the snapshot of that cluster.
async fn save_amid_move(world: &World, case: Case, cluster: usize, marker: &str) -> EtcdSnapshot {
    let (before, cleanup) = (Records::read(world, WIDGETS).await, case.step == Step::Cleaning);
    if cleanup {
        insist(world, WIDGETS, case.target(), false).await;
    }
    let trap = case.step.lay_trap(world, &before, marker);
    let mut call = Call::start(world, WIDGETS, case.target(), cleanup);
    assert!(call.is_caught(&trap).await, "{case:?} was not reached: {:?}", call.end().await);
    let snapshot = EtcdSnapshot::take(world.clusters[cluster].etcd()).await;
    (0..REPLICAS).for_each(|replica| release(world, replica));
    // It may have waited for too long, and is then repeated.
    let _ = call.end().await;
    complete(world, WIDGETS, case).await;
    snapshot
}

/// The version of each replica's list, after running whatever command `stowage placement` names to get the objects back.
///
/// A replica may go on serving the target while the restored records disagree, so a list alone would not tell. Each has
/// addresses of its own, so one of them may not know a cluster that has lost its fence.
async fn settled_versions(world: &World) -> Vec<i64> {
    eventually("widgets are served", async || {
        let mut versions = Vec::new();
        for replica in 0..REPLICAS {
            let listing = placement(world, replica, &[]).await.stdout;
            let is_named = |verb: &&str| listing.contains(&format!("stowage placement {verb} "));
            if let Some(verb) = ["revert", "adopt"].into_iter().find(is_named) {
                let finished = placement(world, replica, &[verb]).await;
                println!("         {verb} at replica {replica}: {}{}", finished.stdout, finished.stderr);
            } else if ["Serving", "MovePending"].iter().any(|state| listing.contains(state)) {
                let page = ballast::connect(world, WIDGETS, replica).page(0, "").await.ok()?;
                versions.push(page.resource_version.parse().expect("an integer"));
            }
        }
        (versions.len() == REPLICAS).then_some(versions)
    })
    .await
}

async fn placement(world: &World, replica: usize, verb: &[&'static str]) -> Finished {
    let (verb, address) = (verb.to_vec(), world.replicas[replica].server().address().to_owned());
    let run = move || {
        let resource = WIDGETS.resource();
        Setup::default().run(&[&["placement"], &verb[..], &[&resource, "--server", &address]].concat())
    };
    // The links run on this runtime.
    tokio::task::spawn_blocking(run).await.expect("the command ran")
}
