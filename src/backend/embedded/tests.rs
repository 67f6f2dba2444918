use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Instant, SystemTime};

use redb::backends::FileBackend;
use redb::{
    BackendError, Database, ReadTransaction, ReadableDatabase, ReadableTableMetadata, StorageBackend, TableDefinition,
};
use tempfile::tempdir;

use super::*;
use crate::backend::contract::{all, changes, commit, create, eventually, get, write};
use crate::backend::{DAMAGED_VALUE, Expect, Mutation};

fn options(path: &Path) -> EmbeddedOptions {
    EmbeddedOptions { path: path.to_owned(), compaction_interval: None }
}

#[tokio::test]
async fn a_private_file_serves_one_opener_and_keeps_its_history() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("new/directory/a.redb");
    let first = Embedded::open(options(&path)).unwrap();
    let created = commit(&first, create("/a/x")).await;
    first.compact(created).await.unwrap();
    let page = first.read(all()).await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(Embedded::open(options(&path)).err().unwrap().contains("a.redb is in use by another process"));
    first.close().await;
    assert!(matches!(first.swap(create("/a/y")).await, Err(Error::Unavailable(_))));

    let second = Embedded::open(options(&path)).unwrap();
    assert_eq!((second.read(all()).await, second.compacted().await), (page, Ok(Some(created))));
    assert_eq!(commit(&second, create("/a/y")).await, Revision(3));
}

#[tokio::test]
async fn a_file_that_has_left_its_place_is_read_and_saved_but_not_written() {
    let directory = tempdir().unwrap();
    let (path, aside) = (directory.path().join("a.redb"), directory.path().join("aside"));
    let backend = Embedded::open(options(&path)).unwrap();
    commit(&backend, create("/a/x")).await;
    let assert_adrift = async |fate: &str| {
        let refusal = backend.swap(create("/a/y")).await;
        assert!(matches!(&refusal, Err(Error::Unavailable(why)) if why.contains(fate)), "{refusal:?}");
        assert!(backend.health().await.remove(0).state.unwrap_err().contains(fate));
    };

    std::fs::rename(&path, &aside).unwrap();
    assert_adrift("removed").await;
    Embedded::open(options(&path)).unwrap().close().await;
    assert_adrift("replaced").await;
    assert_eq!(backend.read(all()).await.unwrap().count, 1);
    assert_eq!(backend.backup("a").await.unwrap().header.keys, 1);

    std::fs::rename(&aside, &path).unwrap();
    commit(&backend, create("/a/z")).await;
    std::fs::write(&path, "").unwrap();
    assert_adrift("emptied").await;
}

#[tokio::test]
async fn a_watch_that_sleeps_through_other_writes_is_not_left_behind_by_their_compaction() {
    let directory = tempdir().unwrap();
    let backend = Embedded::open(options(&directory.path().join("a.redb"))).unwrap();
    let mut watch = backend.watch(KeyRange::under(b"/a/"), Revision(1)).await.unwrap();
    assert!(futures::poll!(watch.next()).is_pending());
    // More than the tail holds.
    let large = Mutation::Put { value: vec![0; 2 << 20].into(), ttl: None };
    let outside = commit(&backend, Write { mutation: large, ..create("/b/x") }).await;
    backend.compact(outside).await.unwrap();
    let inside = commit(&backend, create("/a/x")).await;
    assert_eq!(changes(&mut *watch, 1).await[0].revision, inside);
}

#[tokio::test]
async fn only_the_first_page_walks_the_whole_range() {
    let directory = tempdir().unwrap();
    let backend = Embedded::open(options(&directory.path().join("a.redb"))).unwrap();
    futures::future::join_all((100..200).map(|number| commit(&backend, create(&format!("/a/{number}"))))).await;
    let page = async |start: &'static str, at| {
        let range = KeyRange { start: start.into(), ..all().range };
        backend.read(Read { at, limit: Some(10), ..Read::of(range) }).await.map(|page| (page.count, page.latest))
    };
    let (_, first) = page("/a/", None).await.unwrap();
    let latest = commit(&backend, create("/a/200")).await;
    // Whatever walks this far fails.
    let spoil = |database: &Database| {
        let transaction = database.begin_write()?;
        transaction.open_table(format::KEYS)?.insert(&b"/a/190"[..], &b"no row"[..])?;
        Ok(transaction.commit()?)
    };
    backend.reader.file.change(spoil).unwrap();
    assert_eq!(page("/a/110", Some(first)).await, Ok((90, latest)));
    assert_eq!(page("/a/115", None).await, Ok((86, latest)));
    assert!(matches!(page("/a/", None).await, Err(Error::Damaged(_))));
}

#[tokio::test]
async fn a_restart_keeps_a_deadline() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("a.redb");
    let (start, ttl) = (Instant::now(), Duration::from_millis(500));
    let first = Embedded::open(options(&path)).unwrap();
    commit(&first, write("/a/early", Expect::Absent, "", Some(ttl))).await;
    let written = Instant::now();
    commit(&first, write("/a/late", Expect::Absent, "", Some(3 * ttl))).await;
    first.close().await;
    eventually("the first deadline", async || written.elapsed() > ttl + Duration::from_millis(2)).await;

    let second = Embedded::open(options(&path)).unwrap();
    assert_eq!(get(&second, "/a/early").await, None);
    eventually("the second expiry", async || get(&second, "/a/late").await.is_none()).await;
    assert!(start.elapsed() >= 3 * ttl);
}

#[tokio::test]
async fn periodic_compaction_frees_replaced_values() {
    let directory = tempdir().unwrap();
    let compaction_interval = Some(Duration::from_millis(20));
    let backend = Embedded::open(EmbeddedOptions { path: directory.path().join("a"), compaction_interval }).unwrap();
    let first = commit(&backend, create("/a/x")).await;
    let second = commit(&backend, write("/a/x", Expect::Modified(first), "two", None)).await;
    eventually("compaction", async || backend.compacted().await == Ok(Some(second))).await;
    let rows =
        |view: &ReadTransaction| Ok((view.open_table(format::LOG)?.len()?, view.open_table(format::VALUES)?.len()?));
    assert_eq!(backend.reader.view(rows).await, Ok((0, 1)));
    assert_eq!(get(&backend, "/a/x").await.unwrap().value, "two");
}

/// Format 1, spelled out so that it does not follow changes to the code. Never edit it.
fn write_format_1(path: &Path, version: i64) -> Result<(), redb::Error> {
    let database = Database::create(path)?;
    let transaction = database.begin_write()?;
    {
        let far = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() * 1000 + 3_600_000;
        let mut meta = transaction.open_table(TableDefinition::<&str, i64>::new("meta"))?;
        let mut keys = transaction.open_table(TableDefinition::<&[u8], (i64, u64)>::new("keys"))?;
        let mut log = transaction.open_table(TableDefinition::<i64, (i64, &[u8])>::new("log"))?;
        let mut values = transaction.open_table(TableDefinition::<i64, &[u8]>::new("values"))?;
        let mut deadlines = transaction.open_table(TableDefinition::<(u64, i64), &[u8]>::new("deadlines"))?;
        meta.insert("stowage-format", version)?;
        meta.insert("compacted", 2)?;
        values.insert(2, &b"old"[..])?;
        for (revision, replaced, key, deadline) in [(3, 2, &b"/a/x"[..], far), (4, 0, b"/a/expired", 1)] {
            keys.insert(key, (revision, deadline))?;
            log.insert(revision, (replaced, key))?;
            values.insert(revision, &b"new"[..])?;
            deadlines.insert((deadline, revision), key)?;
        }
    }
    Ok(transaction.commit()?)
}

#[tokio::test]
async fn a_file_of_format_1_keeps_its_meaning() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("a.redb");
    write_format_1(&path, 1).unwrap();
    let backend = Embedded::open(options(&path)).unwrap();
    assert_eq!(backend.compacted().await, Ok(Some(Revision(2))));
    assert_eq!(backend.read(Read { at: Some(Revision(2)), ..all() }).await.unwrap().entries[0].value, "old");
    assert_eq!(get(&backend, "/a/x").await.unwrap().value, "new");
    let history = changes(&mut *backend.watch(all().range, Revision(2)).await.unwrap(), 3).await;
    let shape = history.iter().map(|change| (change.revision.0, change.previous.is_some(), change.value.is_some()));
    assert_eq!(Vec::from_iter(shape), [(3, true, true), (4, false, true), (5, true, false)]);
}

/// `create_revision` and `version`.
async fn counts(backend: &Embedded, key: &'static str) -> (i64, u64) {
    let row = backend.reader.view(move |view| format::key(&view.open_table(format::KEYS)?, key.as_bytes())).await;
    row.unwrap().map(|row| (row.created, row.version)).unwrap()
}

#[tokio::test]
async fn a_key_keeps_its_creation_version_and_deadline_through_a_migration_and_a_restore() {
    let directory = tempdir().unwrap();
    let [path, saved, restored] = ["a.redb", "backup", "b.redb"].map(|name| directory.path().join(name));
    write_format_1(&path, 1).unwrap();
    let backend = Embedded::open(options(&path)).unwrap();
    assert_eq!(counts(&backend, "/a/x").await, (2, 2));
    let expect = Expect::Modified(Revision(3));
    commit(&backend, Write { mutation: Mutation::Replace("newer".into()), expect, ..create("/a/x") }).await;
    let again = commit(&backend, create("/a/expired")).await;
    std::fs::write(&saved, backend.backup("a").await.unwrap().next().await.unwrap().0).unwrap();
    let backup = &std::fs::File::open(saved).unwrap();
    Restore { backup, target: &restored, replace: false, bump: None }.run(|_| ()).unwrap();
    for backend in [backend, Embedded::open(options(&restored)).unwrap()] {
        assert_eq!([counts(&backend, "/a/x").await, counts(&backend, "/a/expired").await], [(2, 3), (again.0, 1)]);
        let ttls = backend.read(Read { with_ttls: true, ..all() }).await.unwrap().ttls;
        assert!(matches!(ttls[..], [None, Some(left)] if (3000..=3600).contains(&left.as_secs())), "{ttls:?}");
    }
}

/// A disk on which nothing changes after so many writes, as if its process had been killed.
#[derive(Debug)]
struct Dying {
    file: FileBackend,
    writes_left: Arc<AtomicUsize>,
}

impl Dying {
    fn spend(&self) -> Result<(), BackendError> {
        let spent = self.writes_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        spent.map(drop).map_err(|_| std::io::Error::other("killed").into())
    }
}

impl StorageBackend for Dying {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.spend().and_then(|()| self.file.set_len(len))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.spend().and_then(|()| self.file.write(offset, data))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.spend()
    }
}

#[tokio::test]
async fn a_kill_at_any_write_of_the_migration_loses_nothing() {
    let directory = tempdir().unwrap();
    for writes in 0.. {
        let (path, writes_left) = (directory.path().join(format!("{writes}")), Arc::new(AtomicUsize::new(writes)));
        write_format_1(&path, 1).unwrap();
        let disk: Disk = Box::new(move |builder, file| {
            builder.create_with_backend(Dying { file: FileBackend::new(file), writes_left: writes_left.clone() })
        });
        let has_finished = DataFile::open(path.clone(), Access::Write(disk)).is_ok();
        let backend = Embedded::open(options(&path)).unwrap();
        assert_eq!(backend.read(Read { at: Some(Revision(2)), ..all() }).await.unwrap().entries[0].value, "old");
        assert_eq!(get(&backend, "/a/x").await.unwrap().value, "new", "after {writes} writes");
        if has_finished {
            return assert!(writes > 3);
        }
    }
}

/// Three keys, one of them with a TTL, and history, in a file that was closed.
async fn sample(path: &Path) -> Vec<u8> {
    let backend = Embedded::open(options(path)).unwrap();
    let first = commit(&backend, write("/a/key-1", Expect::Absent, "replaced", None)).await;
    commit(&backend, write("/a/key-1", Expect::Modified(first), "one", None)).await;
    commit(&backend, write("/a/key-2", Expect::Absent, "two", Some(Duration::from_secs(3600)))).await;
    commit(&backend, write("/a/key-3", Expect::Absent, "three", None)).await;
    backend.close().await;
    std::fs::read(path).unwrap()
}

/// What each kind of read gives of the sample, or `None` where it fails or reports damage.
fn answers(view: &ReadTransaction) -> Vec<Option<String>> {
    let singles = ["/a/key-1", "/a/key-2", "/a/key-3"].map(|key| Read::of(KeyRange::single(key.as_bytes())));
    let reads = (2..=5).map(|at| Read { at: Some(Revision(at)), ..all() }).chain(singles);
    let pages = reads.map(|read| read::page(view, &Default::default(), &read).ok().map(|page| format!("{page:?}")));
    let history = read::changes(view, &all().range, Revision(1)).ok().map(|changes| format!("{changes:?}"));
    let damaged = format!("{:?}", bytes::Bytes::from_static(DAMAGED_VALUE));
    pages.chain([history]).map(|answer| answer.filter(|answer| !answer.contains(&damaged))).collect()
}

/// Changes each of these bytes in turn. Returns how often that was noticed.
fn assert_never_wrong(
    path: &Path,
    good: &[u8],
    places: impl Iterator<Item = usize>,
    ask: impl Fn() -> Option<Vec<Option<String>>>,
) -> usize {
    let (expected, mut noticed) = (ask().unwrap(), 0);
    assert!(expected.iter().all(Option::is_some));
    for at in places {
        std::fs::write(path, [&good[..at], &[good[at] ^ (1 << (at % 8))], &good[at + 1..]].concat()).unwrap();
        let given = ask().unwrap_or_default();
        assert!(
            given.iter().zip(&expected).all(|(given, right)| given.is_none() || given == right),
            "byte {at}: {given:?}"
        );
        noticed += usize::from(given != expected);
    }
    noticed
}

#[tokio::test]
async fn no_byte_that_changed_in_a_closed_file_is_served() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("a.redb");
    let good = sample(&path).await;
    let step = std::env::var("STOWAGE_TEST_DAMAGE_STEP").map_or(41, |step| step.parse().unwrap());
    let places = (0..good.len()).filter(|&at| ![0, 0xff].contains(&good[at])).step_by(step);
    let ask = || DataFile::open(path.clone(), Access::Read).ok()?.view(|view| Ok(answers(view))).ok();
    assert!(assert_never_wrong(&path, &good, places, ask) > 0);
}

#[tokio::test]
async fn no_key_revision_or_value_that_changed_in_an_open_file_is_served() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("a.redb");
    let good = sample(&path).await;
    let revisions = (2..=5_i64).flat_map(|revision| [revision.to_be_bytes().to_vec(), revision.to_le_bytes().to_vec()]);
    let texts = Vec::from_iter(
        ["/a/key-1", "/a/key-2", "/a/key-3", "replaced", "three"].map(Vec::from).into_iter().chain(revisions),
    );
    let pages = good
        .chunks(4096)
        .enumerate()
        .filter(|(_, page)| texts[..5].iter().any(|text| memchr::memmem::find(page, text).is_some()));
    let mut places = Vec::new();
    for ((number, page), text) in pages.flat_map(|page| texts.iter().map(move |text| (page, text))) {
        let found = memchr::memmem::find_iter(page, text).map(|at| number * 4096 + at);
        places.extend(found.flat_map(|at| [at, at + text.len() - 1]));
    }
    // No check at the opening, which is how a server meets what changes later.
    let ask = || {
        let answered = damage::without_panic(|| {
            let database = file::builder().create_with_backend(overlay::Overlay::new(std::fs::File::open(&path)?)?)?;
            Ok(answers(&database.begin_read()?))
        });
        answered.ok()
    };
    assert!(assert_never_wrong(&path, &good, places.into_iter(), ask) > 20);
}

#[tokio::test]
async fn damage_to_the_last_write_of_an_idle_server_that_was_killed_is_no_rollback() {
    let directory = tempdir().unwrap();
    let (path, copy) = (directory.path().join("a.redb"), directory.path().join("copy"));
    let backend = Embedded::open(options(&path)).unwrap();
    commit(&backend, write("/a/x", Expect::Absent, "some words", None)).await;
    eventually("the checkpoint", async || {
        let mut bytes = std::fs::read(&path).unwrap();
        let at = memchr::memmem::find(&bytes, b"some words").unwrap();
        bytes[at] ^= 1;
        std::fs::write(&copy, bytes).unwrap();
        let Ok(killed) = Embedded::open_untouched(copy.clone()) else { return false };
        get(&killed, "/a/x").await.is_some_and(|entry| entry.value == DAMAGED_VALUE)
    })
    .await;
}

#[test]
fn a_newer_foreign_or_damaged_file_is_refused() {
    let directory = tempdir().unwrap();
    let file = |name: &str| directory.path().join(name);
    write_format_1(&file("newer"), 3).unwrap();
    std::fs::write(file("text"), "not a database").unwrap();
    std::fs::write(file("short"), &std::fs::read(file("newer")).unwrap()[..5000]).unwrap();
    let foreign = Database::create(file("foreign")).unwrap();
    let transaction = foreign.begin_write().unwrap();
    transaction.open_table(TableDefinition::<u8, u8>::new("theirs")).unwrap();
    transaction.commit().unwrap();
    drop(foreign);
    for (name, cause) in
        [("newer", "has format 3"), ("foreign", "another program's"), ("text", "cannot open"), ("short", "cannot open")]
    {
        let error = Embedded::open(options(&file(name))).err().unwrap();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    assert_eq!(std::fs::read(file("text")).unwrap(), b"not a database");
}

#[derive(Debug)]
struct FailingSync {
    file: FileBackend,
    failing: Arc<AtomicBool>,
}

impl StorageBackend for FailingSync {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.file.set_len(len)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.file.write(offset, data)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.failing.load(SeqCst) { Err(std::io::Error::other("injected").into()) } else { self.file.sync_data() }
    }
}

#[tokio::test]
async fn a_failed_sync_is_not_acknowledged_and_the_file_recovers() {
    let directory = tempdir().unwrap();
    let failing = Arc::new(AtomicBool::new(false));
    let switch = failing.clone();
    let disk: Disk = Box::new(move |builder, file| {
        builder.create_with_backend(FailingSync { file: FileBackend::new(file), failing: switch.clone() })
    });
    let backend = Embedded::open_on(options(&directory.path().join("a.redb")), disk).unwrap();
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    commit(&backend, create("/a/1")).await;
    failing.store(true, SeqCst);
    assert!(matches!(backend.swap(create("/a/2")).await, Err(Error::OutcomeUnknown(_))));
    assert!(matches!(backend.swap(create("/a/3")).await, Err(Error::Unavailable(_))));
    failing.store(false, SeqCst);
    eventually("recovery", async || backend.read(all()).await.is_ok()).await;
    commit(&backend, create("/a/4")).await;

    let stored = backend.read(all()).await.unwrap().entries;
    assert_eq!(stored[0].key, "/a/1");
    let seen = changes(&mut *watch, stored.len()).await;
    assert!(seen.iter().map(|change| &change.key).eq(stored.iter().map(|entry| &entry.key)));
}
