//! Reads the clusters as of one instant, a part at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::instant::{self, ClusterState};
use super::layout::{CARRIED, ENCRYPTION, fence_record, placement_records};
use crate::backend::{self, BackupEncoder, BackupHeader, BackupRecord, DAMAGED_VALUE, KeyRange, Pages, Read, Revision};
use crate::keyspace::cluster::OpenCluster;
use crate::keyspace::contents::readable;
use crate::keyspace::epoch::Epoch;
use crate::keyspace::error::Error;
use crate::keyspace::import::imported_offset;
use crate::keyspace::placement::{Found, Resolver, find};
use crate::keyspace::records::{Assignment, FORMAT, Location, Placement};
use crate::keyspace::table::KeyspaceSpec;

const ATTEMPTS: u32 = 6;
const PAUSE: Duration = Duration::from_millis(50);

/// A keyspace at the instant.
struct Served<'a> {
    names: Vec<String>,
    assignment: Assignment,
    state: &'a ClusterState,
    /// Whether its ID is in a record, and so the same in the next backup.
    is_placed: bool,
}

enum Part {
    /// Without an epoch, they show the cluster's own revisions.
    Keys {
        pages: Pages,
        cluster: OpenCluster,
        at: Revision,
        epoch: Option<Box<Epoch>>,
    },
    Records(BTreeMap<String, Bytes>),
}

pub struct InstallationBackup {
    pub header: BackupHeader,
    /// The longest that writes were held.
    pub write_pause: Duration,
    pub keys_read: u64,
    encoder: BackupEncoder,
    /// In the order of their keys.
    parts: VecDeque<Part>,
}

impl InstallationBackup {
    /// `specs` are those that have a record or keys.
    pub(in crate::keyspace) async fn start(resolver: &Resolver, specs: &[&KeyspaceSpec]) -> Result<Self, Error> {
        let others =
            resolver.clusters().filter(|it| **it != resolver.table.default).map(|it| resolver.shared.pool.open(it));
        let clusters = others.chain([resolver.default_cluster()]).collect::<Result<Vec<_>, _>>()?;
        let mut write_pause = Duration::ZERO;
        for attempt in 0..ATTEMPTS {
            tokio::time::sleep(PAUSE * attempt).await;
            // It also completes a move that has been decided, and fails for a resource that is blocked.
            let mut unplaced = Vec::new();
            for spec in specs {
                if let Found::Unplaced(found) = find(resolver, spec).await? {
                    unplaced.push((spec.names.clone(), found.assignment));
                }
            }
            let (states, pause) = instant::find(resolver.table.clone(), clusters.clone()).await?;
            write_pause = write_pause.max(pause);
            let Some(states) = states else { continue };
            if let Some(served) = served(resolver, &states, unplaced).await? {
                return Self::of(resolver, default_of(resolver, &states), served, write_pause).await;
            }
        }
        Err(Error::Unavailable(match resolver.is_writable() {
            true => "the clusters could not be held still for one instant: they are slow, or a move is switching. Run this again".into(),
            false => "several clusters are being written to, and a --read-only server cannot hold them still. Ask one that writes".into(),
        }))
    }

    async fn of(
        resolver: &Resolver,
        default: &ClusterState,
        served: BTreeMap<String, Served<'_>>,
        write_pause: Duration,
    ) -> Result<Self, Error> {
        let table = &resolver.table;
        let (mut records, mut ids, mut ranges) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut latest = default.revision.0.saturating_add(imported_offset(&default.cluster, table).await?);
        for folder in CARRIED {
            let folder = format!("{}{folder}", table.root);
            let found = default.cluster.list_at(&folder, Some(default.revision)).await?.1;
            records.extend(found.into_iter().map(|(name, record)| (format!("{folder}{name}"), record.value)));
        }
        for Served { names, assignment, state, is_placed } in served.values() {
            let at = resolver.open(&state.cluster.settings, &assignment.location.directory)?;
            let key = format!("{}{ENCRYPTION}{}", table.root, assignment.stored_as());
            let read = Read { at: Some(state.revision), ..Read::of(KeyRange::single(key.as_bytes())) };
            records.extend(state.cluster.read(read).await?.entries.pop().map(|entry| (key, entry.value)));
            let location = Location { endpoints: Vec::new(), is_default_cluster: true, ..at.location.clone() };
            let saved = Assignment { keyspace_id: assignment.keyspace_id.clone(), ..Assignment::first(location, 0, 0) };
            records.extend(placement_records(table, names, &saved).into_iter().chain([fence_record(table, &saved)]));
            let epoch = Epoch::as_of(&at, assignment, state.revision).await?;
            latest = latest.max(epoch.shown(state.revision).0);
            let id = u128::from_str_radix(&assignment.keyspace_id, 16).ok().filter(|_| *is_placed);
            ids.extend(id.map(|id| (id, epoch.shown(state.revision).0)));
            ranges.push((at.range(), *state, Some(Box::new(epoch))));
        }
        if ids.is_empty() {
            let sample = default.cluster.sample_history(&table.root).await?;
            ids.extend(sample.map(|it| (it.cluster_id.into(), default.revision.0)));
        }
        let (whole, _) = readable(&default.cluster, table, KeyRange::under(b"/")).await?;
        let taken = served.keys().chain(default.fences.keys()).chain([&table.root]);
        let others = whole.without(taken.map(|path| KeyRange::under(path.as_bytes())));
        ranges.extend(others.into_iter().map(|range| (range, default, None)));

        let (mut keys, mut parts) =
            (records.len() as u64, BTreeMap::from([(Bytes::from(table.root.clone()), Part::Records(records))]));
        for (range, ClusterState { cluster, revision, .. }, epoch) in ranges {
            let count =
                cluster.read(Read { at: Some(*revision), limit: Some(0), ..Read::of(range.clone()) }).await?.count;
            keys += count;
            let part = Part::Keys { pages: Pages::over(range.clone()), cluster: cluster.clone(), at: *revision, epoch };
            parts.extend((count > 0).then_some((range.start, part)));
        }
        let header = BackupHeader::of_installation(latest, keys, ids);
        Ok(Self {
            encoder: BackupEncoder::new(&header),
            header,
            write_pause,
            keys_read: 0,
            parts: parts.into_values().collect(),
        })
    }

    /// The next bytes, and whether they are the last.
    pub async fn next(&mut self) -> Result<(Vec<u8>, bool), Error> {
        let mut push = |key: &[u8], value: &[u8], modified: i64, deadline| {
            let modified = modified.clamp(1, self.header.revision);
            self.encoder.push(&BackupRecord { key, value, modified, deadline, created: modified, version: 1 });
            self.keys_read += 1;
        };
        match self.parts.pop_front() {
            None => return Ok((self.encoder.take(true), true)),
            Some(Part::Records(records)) => records.iter().for_each(|(key, value)| push(key.as_bytes(), value, 1, 0)),
            Some(Part::Keys { mut pages, cluster, at, epoch }) => {
                let Some(read) = pages.read() else { return Ok((Vec::new(), false)) };
                let page = cluster.read(Read { at: Some(at), with_ttls: true, ..read }).await.map_err(outrun)?;
                let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
                for (entry, ttl) in page.entries.iter().zip(&page.ttls) {
                    if entry.value == DAMAGED_VALUE {
                        let why = format!(
                            "the value of {} is damaged. Remove it with `stowage delete --unreadable`",
                            entry.key.escape_ascii()
                        );
                        return Err(cluster.error(backend::Error::Damaged(why)));
                    }
                    let version = epoch
                        .as_ref()
                        .map_or(entry.modified, |it| it.version(entry).unwrap_or(it.shown(entry.modified)));
                    push(
                        &entry.key,
                        &entry.value,
                        version.0,
                        ttl.map_or(0, |left| now.saturating_add(left.as_millis() as u64)),
                    );
                }
                pages.advance(&page);
                self.parts.push_front(Part::Keys { pages, cluster, at, epoch });
            }
        }
        Ok((self.encoder.take(false), false))
    }
}

fn outrun(error: Error) -> Error {
    match &error {
        Error::Backend { cluster, error: backend::Error::Compacted } => Error::Unavailable(format!(
            "cluster {cluster} was compacted while it was read. Run this again, or compact it less often"
        )),
        _ => error,
    }
}

fn default_of<'a>(resolver: &Resolver, states: &'a [ClusterState]) -> &'a ClusterState {
    states
        .iter()
        .find(|it| it.cluster.settings == resolver.table.default)
        .expect("the default cluster is always observed")
}

/// By path. `None` if a keyspace was between two clusters.
async fn served<'a>(
    resolver: &Resolver,
    states: &'a [ClusterState],
    unplaced: Vec<(Vec<String>, Assignment)>,
) -> Result<Option<BTreeMap<String, Served<'a>>>, Error> {
    let (default, mut fenced) = (default_of(resolver, states), BTreeMap::<&str, Served>::new());
    for state in states {
        for (fence, _) in state.fences.values().filter(|(it, _)| it.is_serving()) {
            let (id, assignment) = (fence.keyspace_id(), fence.assignment().clone());
            if fenced.get(id).is_none_or(|it| it.assignment.epoch < assignment.epoch) {
                fenced.insert(id, Served { names: Vec::new(), assignment, state, is_placed: true });
            }
        }
    }
    let (records, mut unfenced) =
        (default.cluster.list_at(&resolver.table.placements(), Some(default.revision)).await?.1, Vec::new());
    for (name, record) in &records {
        let Placement { assignment, opened, .. } =
            record.decode(FORMAT).map_err(|why| Error::Unavailable(format!("{name}: {why}")))?;
        let has_left =
            |it: &ClusterState| it.fences.values().any(|(fence, _)| fence.keyspace_id() == assignment.keyspace_id);
        match fenced.get_mut(&*assignment.keyspace_id) {
            Some(served) => served.names.push(name.clone()),
            None if opened == Some(true) || states.iter().any(has_left) => return Ok(None),
            None => unfenced.push((vec![name.clone()], assignment)),
        }
    }
    // One whose record is gone is still served, unless another has taken its name.
    for served in
        fenced.values_mut().filter(|it| it.names.is_empty() && !records.contains_key(it.assignment.stored_as()))
    {
        served.names.push(served.assignment.stored_as().to_owned());
    }
    let mut all = Vec::from_iter(fenced.into_values().filter(|it| !it.names.is_empty()));
    for (names, assignment) in unplaced.into_iter().chain(unfenced) {
        let holder = resolver.table.cluster_of(&assignment.location);
        let state = states.iter().find(|it| Some(&it.cluster.settings) == holder);
        let is_new = all.iter().all(|it| it.assignment.stored_as() != assignment.stored_as());
        all.extend(state.filter(|_| is_new).map(|state| Served { names, assignment, state, is_placed: false }));
    }
    let mut by_path = BTreeMap::<String, Served>::new();
    for served in all {
        let directory = &served.assignment.location.directory;
        if let Some((_, other)) = by_path.iter().find(|(path, _)| directory.overlaps(path)) {
            return Err(Error::Conflict(format!(
                "{} and {} have the same keys in different clusters, which one backup cannot hold. Move one to another prefix",
                directory.stored_as,
                other.assignment.stored_as()
            )));
        }
        by_path.insert(directory.path(), served);
    }
    Ok(Some(by_path))
}
