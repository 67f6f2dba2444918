//! The same moves under a real kube-apiserver, whose etcd the two replicas are. Rounds take turns: one is of a custom
//! resource, and the next of encrypted Secrets and expiring Events.

use etcd_client::{Client, DeleteOptions, GetOptions};

use super::*;
use crate::checks::breaches;
use crate::kube::SECRETS;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd and kube-apiserver"]
async fn no_client_of_kube_apiserver_notices_a_move() {
    let count = setting("STOWAGE_TEST_KUBE_MOVES").unwrap_or(4);
    let seed = setting("STOWAGE_TEST_SEED").unwrap_or(1);
    let mut world = World::start(&Plan { serves_etcd: true, ..plan(seed, false) });
    let Some(()) = world.start_kube_apiserver().await else { return };
    let (widgets, secrets) = tokio::join!(Ballast::create(&world, WIDGETS), Ballast::create(&world, SECRETS));
    assert_secrets_are_encrypted(&world).await;

    let (tally, random) = (Tally::of(Victim::UNDER_KUBE_APISERVER), StdRng::seed_from_u64(seed as u64));
    let mut run = Run { seed, tally, totals: BTreeMap::new(), random };
    let mut ballasts = [widgets, secrets];
    for turn in (0..ballasts.len()).cycle() {
        let moves = MOVES_IN_A_ROUND.min(count.div_ceil(2)).min(count - run.tally.hits());
        if moves == 0 {
            break;
        }
        let workload =
            Workload { kinds: [ballasts[turn].kind; REPLICAS], has_events: turn == 1, plant: Plant::Nothing };
        run.round(&mut world, workload, &mut ballasts[turn], moves).await;
    }
    run.finish();
    a_move_that_loses_objects_is_caught(&mut world, &mut ballasts[0], &mut run.random).await;
}

async fn assert_secrets_are_encrypted(world: &World) {
    let mut etcd = home_of(world, SECRETS).await;
    let options = GetOptions::new().with_prefix().with_limit(1);
    let found = etcd.get(records::directory(SECRETS) + "/still/", Some(options)).await.unwrap();
    assert!(found.kvs()[0].value().starts_with(b"k8s:enc:aesgcm:v1:test:"));
}

/// The planted fault: once a move is decided, the clients' widgets vanish from its target.
async fn a_move_that_loses_objects_is_caught(world: &mut World, ballast: &mut Ballast, random: &mut StdRng) {
    let script = async |world: &mut World, round: &Round, _: &mut StdRng| {
        round.recover("the start").await;
        round.end_calm().await;
        let before = Records::read(world, WIDGETS).await;
        let (target, marker) = (1 - before.home, ballast.turn_over(world).await);
        let trap = Step::Left.lay_trap(world, &before, &marker);
        let mut call = Call::start(world, WIDGETS, target, false);
        assert!(call.is_caught(&trap).await, "the move was not decided: {:?}", call.end().await);
        let mut etcd = Client::connect(world.clusters[target].etcd().urls(), None).await.unwrap();
        etcd.delete(records::directory(WIDGETS) + "/round-", Some(DeleteOptions::new().with_prefix())).await.unwrap();
        (0..REPLICAS).for_each(|replica| release(world, replica));
        round.recover("the loss").await;
    };
    let found = breaches(&round::run_script(world, Workload::of(world), random, script).await);
    println!("the planted fault: {found:#?}");
    assert!(found.get("each_key_is_linearizable").is_some_and(|it| it.starts_with("no order")), "{found:#?}");
}

async fn home_of(world: &World, kind: Kind) -> Client {
    Client::connect(world.clusters[Records::read(world, kind).await.home].etcd().urls(), None).await.unwrap()
}
