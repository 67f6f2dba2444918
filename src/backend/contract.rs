//! What every backend does. A case is listed once, in `contract!`, so no backend can miss one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::*;

const DEADLINE: Duration = Duration::from_secs(60);

macro_rules! contract {
    ($($case:ident),* $(,)?) => {
        mod on_embedded {$(
            #[tokio::test]
            async fn $case() {
                let directory = tempfile::tempdir().unwrap();
                let options = super::EmbeddedOptions { path: directory.path().join("a.redb"), compaction_interval: None };
                super::$case(&super::Embedded::open(options).unwrap()).await;
            }
        )*}
        mod on_etcd {$(
            #[tokio::test]
            #[ignore = "needs etcd"]
            async fn $case() {
                let server = crate::backend::test_etcd::Etcd::start();
                super::$case(&super::connect(server.urls())).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $case() {
                let server = crate::backend::test_postgres::Postgres::start();
                super::$case(&super::Postgres::new(super::postgres_at(&server.url()), true).unwrap()).await;
            }
        )*}
    };
}

contract! {
    a_swap_commits_only_on_the_expected_state,
    reads_and_watches_match_a_model_at_every_revision,
    pages_count_their_ranges_amid_writes_and_compactions,
    a_changed_guard_fences_reads_and_writes,
    concurrent_swaps_lose_no_update,
    compaction_forgets_only_what_is_before_it,
    a_deletion_at_the_compacted_revision_is_never_silent,
    a_slow_watch_misses_nothing,
    progress_follows_the_changes_that_it_covers,
    a_key_outlives_its_ttl_only_if_rewritten_without_one,
    a_replaced_value_goes_when_the_old_one_would_have,
    a_page_ends_early_where_its_values_are_large,
    a_load_sets_and_deletes_whatever_is_there_unless_it_is_fenced,
    a_read_gives_the_time_that_each_key_has_left,
    an_oversized_value_is_refused,
    closing_ends_watches,
}

pub fn connect(endpoints: Vec<String>) -> Etcd {
    Etcd::new(EtcdOptions { endpoints, tls: Tls::default(), login: None }).unwrap()
}

pub fn postgres_at(url: &str) -> PostgresSettings {
    let (url, (password_file, tls, compaction_interval, skip_durability_checks)) =
        (PostgresUrl::parse(url).unwrap(), Default::default());
    PostgresSettings { url, password_file, tls, compaction_interval, skip_durability_checks }
}

pub fn write(key: &str, expect: Expect, value: &str, ttl: Option<Duration>) -> Write {
    let mutation = Mutation::Put { value: value.to_owned().into(), ttl };
    Write { key: key.to_owned().into(), expect, mutation, guard: None }
}

pub fn create(key: &str) -> Write {
    write(key, Expect::Absent, "value", None)
}

pub fn all() -> Read {
    Read::of(KeyRange::under(b"/a/"))
}

pub async fn commit(backend: &dyn Backend, write: Write) -> Revision {
    match backend.swap(write).await {
        Ok(Swap::Committed(revision)) => revision,
        other => panic!("not committed: {other:?}"),
    }
}

pub async fn get(backend: &dyn Backend, key: &str) -> Option<Entry> {
    backend.read(Read::of(KeyRange::single(key.as_bytes()))).await.unwrap().entries.pop()
}

pub async fn next(watch: &mut dyn Watch) -> Result<Update, Error> {
    timeout(DEADLINE, watch.next()).await.expect("the watch is silent")
}

pub async fn changes(watch: &mut dyn Watch, count: usize) -> Vec<Change> {
    let mut all = Vec::new();
    while all.len() < count {
        if let Update::Changes(changes) = next(watch).await.unwrap() {
            all.extend(changes);
        }
    }
    all
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < DEADLINE, "never happened: {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

fn delete(key: &str, modified: Revision) -> Write {
    Write { expect: Expect::Modified(modified), mutation: Mutation::Delete, ..create(key) }
}

async fn a_swap_commits_only_on_the_expected_state(backend: &dyn Backend) {
    assert_eq!(backend.read(all()).await, Ok(Page { entries: vec![], ttls: vec![], count: 0, latest: Revision(1) }));
    let first = commit(backend, create("/a/x")).await;
    let current = Some(Entry { key: "/a/x".into(), value: "value".into(), modified: Revision(2) });
    for stale in [create("/a/x"), delete("/a/x", Revision(1))] {
        assert_eq!(backend.swap(stale).await, Ok(Swap::Lost { current: current.clone(), latest: first }));
    }
    let deleted = commit(backend, delete("/a/x", first)).await;
    assert_eq!(backend.swap(delete("/a/x", first)).await, Ok(Swap::Lost { current: None, latest: deleted }));
    assert_eq!(commit(backend, Write { mutation: Mutation::Delete, ..create("/a/x") }).await, deleted);
    assert!(backend.health().await.iter().map(|health| health.state.is_ok()).eq([true]));
}

async fn reads_and_watches_match_a_model_at_every_revision(backend: &dyn Backend) {
    let mut random = StdRng::seed_from_u64(7);
    let keys = ["/a", "/a/", "/a/1", "/a/1/x", "/a/2", "/a/3", "/a0", "/ab/1"];
    let mut live = backend.watch(all().range, Revision(1)).await.unwrap();
    let (mut states, mut log) = (vec![BTreeMap::<&str, Entry>::new()], Vec::new());
    for step in 0..80 {
        let (key, mut state) = (keys[random.random_range(0..keys.len())], states[step].clone());
        let previous = state.remove(key);
        let revision = match &previous {
            Some(entry) if random.random_bool(0.4) => commit(backend, delete(key, entry.modified)).await,
            _ => {
                let expect = previous.as_ref().map_or(Expect::Absent, |entry| Expect::Modified(entry.modified));
                let value = "v".repeat(step % 5);
                let modified = commit(backend, write(key, expect, &value, None)).await;
                state.insert(key, Entry { key: key.into(), value: value.into(), modified });
                modified
            }
        };
        log.push(Change {
            key: key.into(),
            revision,
            value: state.get(key).map(|entry| entry.value.clone()),
            previous,
        });
        states.push(state);
    }

    let odd = |start: &'static str, end: &'static str| KeyRange { start: start.into(), end: end.into() };
    let ranges = [all().range, KeyRange::single(b"/a/1"), odd("", "/b"), odd("/a/2", "/a/1"), odd("/a", "\0")];
    for (at, state) in (1..).zip(&states) {
        for range in &ranges {
            let read = Read {
                with_ttls: false,
                at: Some(Revision(at)),
                limit: [None, Some(0), Some(2), Some(usize::MAX)][random.random_range(0..4)],
                keys_only: random.random(),
                modified_after: random.random_bool(0.3).then(|| Revision(random.random_range(1..=at))),
                ..Read::of(range.clone())
            };
            let within = state.values().filter(|entry| range.contains(&entry.key));
            let entries = (within.clone().filter(|entry| Some(entry.modified) > read.modified_after).cloned())
                .map(|entry| if read.keys_only { Entry { value: Bytes::new(), ..entry } } else { entry })
                .take(read.limit.unwrap_or(usize::MAX));
            let expected =
                Page { entries: entries.collect(), ttls: vec![], count: within.count() as u64, latest: Revision(81) };
            assert_eq!(backend.read(read.clone()).await, Ok(expected), "{read:?}");
        }
    }

    log.retain(|change| all().range.contains(&change.key));
    assert_eq!(changes(&mut *live, log.len()).await, log);
    let mut late = backend.watch(all().range, log[9].revision).await.unwrap();
    assert_eq!(changes(&mut *late, log.len() - 10).await, log[10..]);
}

async fn pages_count_their_ranges_amid_writes_and_compactions(backend: &dyn Backend) {
    let mut random = StdRng::seed_from_u64(11);
    let (mut state, mut states) = (BTreeMap::new(), Vec::new());
    let mut lists = [(); 5].map(|()| (all().range, None));
    for step in 0..150 {
        let mut changes = BTreeMap::new();
        for _ in 0..if step < 5 { 90 } else { random.random_range(1..8) } {
            let key =
                format!("/{}/{:03}", ["a", "a", "a", "b"][random.random_range(0..4)], random.random_range(0..300));
            let value = random.random_bool(0.6).then(|| ValueWithTtl { value: step.to_string().into(), ttl: None });
            changes.insert(Bytes::from(key), value);
        }
        state.extend(changes.clone());
        let guard = Guard { key: "/fence".into(), expect: Expect::Absent };
        let latest = backend.load(BatchWrite { changes: changes.into_iter().collect(), guard }).await.unwrap();
        states.push((latest, state.clone()));
        if step % 50 == 49 {
            backend.compact(states[step - 10].0).await.unwrap();
        }
        let oldest = (step + 1) / 50 * 50;
        for (number, (rest, snapshot)) in lists.iter_mut().enumerate() {
            let start = |random: &mut StdRng| random.random_range(oldest.saturating_sub(11)..=step);
            // The first two go on at the latest revision.
            let at = (number > 1)
                .then(|| *snapshot.insert(snapshot.filter(|at| at + 11 >= oldest).unwrap_or(start(&mut random))));
            let limit = random.random_range(0..12);
            let read = Read { at: at.map(|at| states[at].0), limit: Some(limit), ..Read::of(rest.clone()) };
            let page = backend.read(read).await.unwrap();
            let within = states[at.unwrap_or(step)].1.iter().filter(|(key, _)| rest.contains(key));
            let expected = Vec::from_iter(within.filter_map(|(key, it)| Some((key, &it.as_ref()?.value))));
            assert_eq!(page.count, expected.len() as u64, "step {step}, list {number}");
            assert!(page.entries.iter().map(|it| (&it.key, &it.value)).eq(expected.iter().take(limit).copied()));
            // A list may go on in the middle of a page, or beyond it.
            match expected.get(random.random_range(0..=limit + 2)) {
                Some((key, _)) => rest.start = Bytes::clone(key),
                None => (*rest, *snapshot) = (all().range, None),
            }
        }
    }
}

async fn a_changed_guard_fences_reads_and_writes(backend: &dyn Backend) {
    let guard = |expect| Some(Guard { key: "/fence".into(), expect });
    commit(backend, Write { guard: guard(Expect::Absent), ..create("/a/x") }).await;
    let fence = Expect::Modified(commit(backend, create("/fence")).await);
    for key in ["/a/x", "/a/y"] {
        assert_eq!(backend.swap(Write { guard: guard(Expect::Absent), ..create(key) }).await, Err(Error::Fenced));
    }
    assert!(matches!(backend.swap(Write { guard: guard(fence), ..create("/a/x") }).await, Ok(Swap::Lost { .. })));
    let before_the_fence = Read { at: Some(Revision(2)), guard: guard(Expect::Absent), ..all() };
    assert_eq!(backend.read(before_the_fence).await, Err(Error::Fenced));
    let page = backend.read(Read { guard: guard(fence), ..all() }).await.unwrap();
    assert_eq!((page.count, page.latest), (1, Revision(3)));
}

async fn concurrent_swaps_lose_no_update(backend: &dyn Backend) {
    commit(backend, write("/a/n", Expect::Absent, "", None)).await;
    let add_ten = |_| async {
        let mut added = 0;
        while added < 10 {
            let entry = get(backend, "/a/n").await.unwrap();
            let longer = write("/a/n", Expect::Modified(entry.modified), &"x".repeat(entry.value.len() + 1), None);
            added += usize::from(matches!(backend.swap(longer).await.unwrap(), Swap::Committed(_)));
        }
    };
    join_all((0..8).map(add_ten)).await;
    assert_eq!(get(backend, "/a/n").await.unwrap().value.len(), 80);
}

async fn compaction_forgets_only_what_is_before_it(backend: &dyn Backend) {
    let first = commit(backend, create("/a/x")).await;
    let second = commit(backend, write("/a/x", Expect::Modified(first), "two", None)).await;
    commit(backend, write("/a/x", Expect::Modified(second), "three", None)).await;
    assert_eq!(backend.compacted().await, Ok(None));
    for revision in [second, second, first] {
        assert_eq!((backend.compact(revision).await, backend.compacted().await), (Ok(()), Ok(Some(second))));
    }
    let at = |revision| backend.read(Read { at: Some(revision), ..all() });
    assert_eq!(at(first).await, Err(Error::Compacted));
    assert_eq!(at(second).await.unwrap().entries[0].value, "two");
    assert_eq!(at(Revision(99)).await, Err(Error::FutureRevision));
    assert_eq!(backend.compact(Revision(99)).await, Err(Error::FutureRevision));
    assert_eq!(backend.watch(all().range, Revision(99)).await.err(), Some(Error::FutureRevision));
    let mut watch = backend.watch(all().range, second).await.unwrap();
    assert_eq!(changes(&mut *watch, 1).await[0].previous.as_ref().unwrap().value, "two");
    assert_eq!(next(&mut *backend.watch(all().range, Revision(1)).await.unwrap()).await, Err(Error::Compacted));
}

async fn a_deletion_at_the_compacted_revision_is_never_silent(backend: &dyn Backend) {
    let created = commit(backend, create("/a/x")).await;
    backend.compact(commit(backend, delete("/a/x", created)).await).await.unwrap();
    assert_eq!(next(&mut *backend.watch(all().range, created).await.unwrap()).await, Err(Error::Compacted));
}

/// More bytes than any backend holds in memory for a watch, and than gRPC allows in a message by default.
async fn a_slow_watch_misses_nothing(backend: &dyn Backend) {
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    let value = "x".repeat(1 << 20);
    for index in 0..22 {
        commit(backend, write(&format!("/a/{index}"), Expect::Absent, &value, None)).await;
    }
    let revisions: Vec<_> = changes(&mut *watch, 22).await.iter().map(|change| change.revision.0).collect();
    assert_eq!(revisions, Vec::from_iter(2..24));
    assert_eq!(backend.read(all()).await.unwrap().entries.len(), 22);
}

async fn progress_follows_the_changes_that_it_covers(backend: &dyn Backend) {
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    let inside = commit(backend, create("/a/x")).await;
    let outside = commit(backend, create("/b/x")).await;
    if !watch.request_progress() {
        let version = backend.health().await.remove(0).state.unwrap();
        return assert!(version.starts_with("3.4.") || version.starts_with("3.5."), "{version} reports progress");
    }
    assert!(matches!(next(&mut *watch).await, Ok(Update::Changes(changes)) if changes[0].revision == inside));
    eventually("progress", async || {
        watch.request_progress();
        timeout(Duration::from_millis(100), watch.next()).await == Ok(Ok(Update::Progress(outside)))
    })
    .await;
}

async fn a_key_outlives_its_ttl_only_if_rewritten_without_one(backend: &dyn Backend) {
    let ttl = Duration::from_secs(2);
    let kept = commit(backend, write("/a/kept", Expect::Absent, "", Some(ttl))).await;
    commit(backend, write("/a/kept", Expect::Modified(kept), "", None)).await;
    commit(backend, write("/a/long", Expect::Absent, "", Some(Duration::MAX))).await;
    let start = Instant::now();
    let brief = commit(backend, write("/a/brief", Expect::Absent, "", Some(ttl))).await;
    let expiry = changes(&mut *backend.watch(all().range, brief).await.unwrap(), 1).await.remove(0);
    assert!(start.elapsed() >= ttl);
    assert_eq!((expiry.value, expiry.previous.unwrap().modified), (None, brief));
    assert_eq!(backend.read(all()).await.unwrap().count, 2);
}

async fn a_replaced_value_goes_when_the_old_one_would_have(backend: &dyn Backend) {
    let replace = |key, expect| Write { expect, mutation: Mutation::Replace("new".into()), ..create(key) };
    let lasting = commit(backend, replace("/a/lasting", Expect::Absent)).await;
    commit(backend, replace("/a/lasting", Expect::Modified(lasting))).await;
    let brief = commit(backend, write("/a/brief", Expect::Absent, "old", Some(Duration::from_secs(4)))).await;
    let replaced = commit(backend, replace("/a/brief", Expect::Modified(brief))).await;
    let expiry = changes(&mut *backend.watch(all().range, replaced).await.unwrap(), 1).await.remove(0);
    assert_eq!((expiry.value, expiry.previous.unwrap().value), (None, "new".into()));
    let late = backend.swap(replace("/a/brief", Expect::Modified(replaced))).await;
    assert!(matches!(late, Ok(Swap::Lost { current: None, .. })), "{late:?}");
    assert_eq!(get(backend, "/a/lasting").await.unwrap().value, "new");
}

fn change(key: &str, value: Option<&'static str>, ttl: Option<Duration>) -> (Bytes, Option<ValueWithTtl>) {
    (key.to_owned().into(), value.map(|value| ValueWithTtl { value: value.into(), ttl }))
}

fn unfenced(changes: Vec<(Bytes, Option<ValueWithTtl>)>) -> BatchWrite {
    BatchWrite { changes, guard: Guard { key: "/fence".into(), expect: Expect::Absent } }
}

async fn a_page_ends_early_where_its_values_are_large(backend: &dyn Backend) {
    for index in 0..12 {
        let value = vec![b'x'; if index < 2 { 1 } else { 100_000 }].into();
        commit(backend, Write { mutation: Mutation::Put { value, ttl: None }, ..create(&format!("/a/{index:02}")) })
            .await;
    }
    for (max_bytes, most) in [(250_000, 5), (1, 1)] {
        let page = backend.read(Read { limit: Some(12), max_bytes: Some(max_bytes), ..all() }).await.unwrap();
        assert!((1..=most).contains(&page.entries.len()) && page.count == 12, "{max_bytes}: {}", page.entries.len());
    }
}

async fn a_load_sets_and_deletes_whatever_is_there_unless_it_is_fenced(backend: &dyn Backend) {
    commit(backend, create("/a/deleted")).await;
    let before = commit(backend, create("/a/replaced")).await;
    let given = [("/a/absent", None), ("/a/added", Some("new")), ("/a/deleted", None), ("/a/replaced", Some("new"))];
    let last = backend.load(unfenced(given.map(|(key, value)| change(key, value, None)).into())).await.unwrap();
    let loaded = backend.read(all()).await.unwrap().entries;
    assert_eq!(loaded.last().map(|entry| entry.modified), Some(last));
    assert!(
        loaded.iter().map(|entry| &entry.key).eq(["/a/added", "/a/replaced"].map(Bytes::from).iter()),
        "{loaded:?}"
    );
    assert!(loaded.iter().all(|entry| entry.value == "new" && entry.modified > before), "{loaded:?}");
    let seen = changes(&mut *backend.watch(all().range, before).await.unwrap(), 3).await;
    assert!(
        seen.iter().map(|change| &change.key).eq(["/a/added", "/a/deleted", "/a/replaced"].map(Bytes::from).iter()),
        "{seen:?}"
    );

    let fence = Guard { key: "/fence".into(), expect: Expect::Modified(commit(backend, create("/fence")).await) };
    let largest =
        unfenced((0..BatchWrite::MAX_CHANGES).map(|index| change(&format!("/a/{index}"), Some(""), None)).collect());
    assert_eq!(backend.load(largest.clone()).await, Err(Error::Fenced));
    assert_eq!(backend.read(all()).await.unwrap().entries, loaded);
    backend.load(BatchWrite { guard: fence, ..largest }).await.unwrap();
    assert_eq!(backend.read(all()).await.unwrap().count, BatchWrite::MAX_CHANGES as u64 + 2);
}

async fn a_read_gives_the_time_that_each_key_has_left(backend: &dyn Backend) {
    let [second, hour] = [1, 3600].map(|seconds| Some(Duration::from_secs(seconds)));
    for (key, ttl) in [("/a/1", None), ("/a/2", hour), ("/a/3", second)] {
        commit(backend, write(key, Expect::Absent, "", ttl)).await;
    }
    let given = [("/a/3", None), ("/a/4", hour), ("/a/brief", second)];
    backend.load(unfenced(given.map(|(key, ttl)| change(key, Some(""), ttl)).into())).await.unwrap();
    eventually("the brief key has gone", async || get(backend, "/a/brief").await.is_none()).await;

    assert_eq!(backend.read(all()).await.unwrap().ttls, []);
    let ttls = backend.read(Read { with_ttls: true, ..all() }).await.unwrap().ttls;
    let [None, Some(written), None, Some(loaded)] = ttls[..] else { panic!("{ttls:?}") };
    // A write may share a lease that is a minute longer, and a load may not.
    assert!((3500..=3661).contains(&written.as_secs()) && (3500..=3601).contains(&loaded.as_secs()), "{ttls:?}");
    let one = Read { with_ttls: true, keys_only: true, ..Read::of(KeyRange::single(b"/a/4")) };
    let page = backend.read(one.clone()).await.unwrap();
    assert!(matches!(page.ttls[..], [Some(_)]));
    backend.load(unfenced(vec![change("/a/4", None, None)])).await.unwrap();
    assert!(matches!(backend.read(Read { at: Some(page.latest), ..one }).await.unwrap().ttls[..], [Some(_)]));
}

async fn an_oversized_value_is_refused(backend: &dyn Backend) {
    let sized = |kibibytes: usize| write("/a/x", Expect::Absent, &"x".repeat(kibibytes << 10), None);
    assert_eq!(backend.swap(sized(13 << 10)).await, Err(Error::TooLarge));
    commit(backend, sized(1535)).await;
}

async fn closing_ends_watches(backend: &dyn Backend) {
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    backend.close().await;
    assert!(matches!(next(&mut *watch).await, Err(Error::Unavailable(_))));
}
