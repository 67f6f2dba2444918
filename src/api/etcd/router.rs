//! Finds the place of a key or a range by its spelling, and refuses what no one place can answer.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::RwLock;
use tonic::Status;

use super::errors::{self, shown};
use super::other_prefixes::OtherPrefixes;
use super::place::{Place, Resource};
use crate::backend::KeyRange;
use crate::control::Control;
use crate::keyspace::{Caller, KeyspaceSpec, OpenCluster};

/// Beyond so many, the open keyspaces are dropped, and opened again as they are asked for.
const MAX_OPEN: usize = 10_000;

pub struct Router {
    pub control: Arc<Control>,
    /// By name.
    open: RwLock<HashMap<String, Arc<Resource>>>,
    other_prefixes: OtherPrefixes,
}

impl Router {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, open: RwLock::default(), other_prefixes: OtherPrefixes::default() }
    }

    pub fn default_cluster(&self) -> Result<OpenCluster, Status> {
        let snapshot = self.control.snapshot();
        self.control.keyspaces().pool().open(&snapshot.rules.default.cluster.value).map_err(errors::of_keyspace)
    }

    /// `end` is as etcd has it: empty for one key, and a zero byte for no end.
    pub async fn for_range(&self, key: &Bytes, end: &Bytes) -> Result<(Place, KeyRange), Status> {
        let range = match &end[..] {
            [] => KeyRange::single(key),
            [0] => return Err(across_resources(key)),
            _ => KeyRange { start: key.clone(), end: end.max(key).clone() },
        };
        let place = self.place(key).await?;
        let is_within = match &place {
            _ if end.is_empty() => true,
            Place::Resource(it) => it.directory.start <= range.start && range.end <= it.directory.end,
            Place::Default(..) => {
                let prefix = KeyRange::under(self.control.snapshot().rules.default.prefix.value.as_bytes());
                range.end <= prefix.start || prefix.end <= range.start
            }
        };
        if is_within { Ok((place, range)) } else { Err(across_resources(key)) }
    }

    pub async fn for_write(&self, key: &[u8]) -> Result<Place, Status> {
        match self.place(key).await? {
            // With its slash it is the marker of a move, and without it no move would take it along.
            Place::Resource(it) if key <= &it.directory.start[..] => Err(Status::invalid_argument(format!(
                "{} is the directory of {}, and only the keys below it can be written",
                shown(key),
                it.spec.name()
            ))),
            place => Ok(place),
        }
    }

    async fn place(&self, key: &[u8]) -> Result<Place, Status> {
        if key.is_empty() {
            return Err(errors::no_key());
        }
        let Some(spec) = self.control.keyspaces().spec_of_key(key) else {
            if key.starts_with(self.control.snapshot().rules.reserved_directory().as_bytes()) {
                let why = "is one of stowage's own records, which it does not serve; `stowage placement` shows them";
                return Err(Status::permission_denied(format!("{} {why}", shown(key))));
            }
            let cluster = self.default_cluster()?;
            if !KeyRange::under(self.control.snapshot().rules.default.prefix.value.as_bytes()).contains(key) {
                self.other_prefixes.check(&cluster, key).boxed().await?;
            }
            let quota = self.control.quota(&cluster.settings);
            return Ok(Place::Default(cluster, quota));
        };
        let resource = self.resource(spec);
        let directory = &resource.directory;
        if directory.contains(key) || directory.start.strip_suffix(b"/") == Some(key) {
            return Ok(Place::Resource(resource));
        }
        Err(Status::failed_precondition(format!(
            "{} is routed to the keys under {}, and etcd's API serves a key only as it is stored; give its route no \
             other `prefix`, `resourcePrefix` or cohabitant than kube-apiserver has",
            shown(key),
            shown(&directory.start)
        )))
    }

    /// Every change of the catalog makes new specs. A keyspace whose spec is equal keeps what it knows of its place.
    fn resource(&self, spec: Arc<KeyspaceSpec>) -> Arc<Resource> {
        if let Some(known) = self.open.read().get(spec.name()).filter(|it| Arc::ptr_eq(&it.spec, &spec)) {
            return known.clone();
        }
        let mut open = self.open.write();
        let keyspace = match open.get(spec.name()).filter(|it| it.spec == spec) {
            Some(known) => known.keyspace.clone(),
            None => self.control.keyspaces().open(spec.clone(), Caller::EtcdApi),
        };
        if open.len() >= MAX_OPEN {
            open.clear();
        }
        let (directory, quota) = (KeyRange::under(spec.directory.path().as_bytes()), self.control.quota(&spec.cluster));
        let resource = Arc::new(Resource { spec, keyspace, directory, quota });
        open.insert(resource.spec.name().to_owned(), resource.clone());
        resource
    }
}

fn across_resources(key: &[u8]) -> Status {
    errors::unserved(
        format_args!("a range across resources, as this one from {} may be", shown(key)),
        "each resource has its own revisions. Ask for one directory, with its final slash, such as /registry/pods/",
    )
}
