//! One pass of a rewrite over a resource. All its state is in its token, so any replica can go on with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::definitions::Definitions;
use super::rerouting::stored_objects;
use crate::catalog::Provider;
use crate::codec::Form;
use crate::keyspace::OldCopy;
use crate::object::status::excerpt;
use crate::object::{CRDS, GroupResource, Reason, Status};
use crate::registry::{CrdPin, Evidence, Pruning, Registry, ResourceHandler};
use crate::routing::Route;
use crate::store::{Fate, RewrittenKey};

/// Values may each claim another version or key, and the tally must fit a token.
const MAX_COUNTED_NAMES: usize = 32;

pub struct Pass {
    definitions: Arc<Definitions>,
    route: Route,
    registry: Arc<Registry>,
    /// `None` for a resource that no stored CRD can define.
    crds: Option<ResourceHandler>,
    storage: Form,
    dry_run: bool,
    /// Whether the operator accepts the loss of fields.
    pub prunes: bool,
    position: Position,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// What the pass brings objects to. Pages that were brought to something else prove nothing.
    goal: String,
    start: Vec<u8>,
    crd: Option<CrdPin>,
    tally: Tally,
}

/// Since the start of the pass.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub examined: u64,
    pub rewritten: u64,
    pub unreadable: u64,
    pub failed: u64,
    pub old_version: u64,
    pub old_media_type: u64,
    pub old_encryption: u64,
    pub old_managed_fields: u64,
    pub by_version: BTreeMap<String, u64>,
    pub by_key: BTreeMap<String, u64>,
}

/// An object that is still as it was.
pub struct Left {
    pub key: String,
    pub why: String,
    pub is_unreadable: bool,
}

pub struct Progress {
    pub tally: Tally,
    pub remaining: u64,
    /// Of this page only.
    pub left: Vec<Left>,
    pub next: Next,
}

pub enum Next {
    Resume(String),
    Done(Pruning),
}

/// `token` is empty for a new pass.
pub async fn rewrite(
    definitions: &Arc<Definitions>,
    resource: &str,
    token: &str,
    dry_run: bool,
) -> Result<Pass, Status> {
    if !dry_run {
        definitions.stores.check_writable()?;
    }
    let registry = definitions.registry(resource).await?;
    let route =
        definitions.stores.snapshot().route(&GroupResource::parse(resource)).map_err(Status::unknown_resource)?;
    let storage = Form::new(&route.stored_as.value, &route.storage_version.value)
        .ok_or_else(|| Status::internal("the storage version does not exist"))?;
    let crds = match definitions.registry(CRDS).await {
        _ if storage.resource().is_built_in() => None,
        Err(error) if error.unknown_resource => None,
        crds => Some(crds?.endpoint_in("v1")?),
    };
    let (cluster, media_type) = (&route.cluster.value.name, &route.media_type.value);
    let seal = &route.encryption.value.first;
    let goal = format!("{cluster} {} {} {media_type:?} {seal} {dry_run}", route.directory(), storage.api_version());
    let position = match &crds {
        _ if !token.is_empty() => Position::parse(token, &goal)?,
        None => Position { goal, ..Position::default() },
        // The objects can be rewritten while the CRD's cluster is down.
        Some(crds) => {
            let crd = crds.pin_crd(&storage.resource().name.to_string()).await.unwrap_or(None);
            Position { goal, crd, ..Position::default() }
        }
    };
    Ok(Pass { definitions: definitions.clone(), route, registry, crds, storage, dry_run, prunes: false, position })
}

impl Pass {
    /// Does one page. After an error, or [`Next::Done`], the pass is over.
    pub async fn advance(&mut self) -> Result<Progress, Status> {
        let page = self.registry.rewrite_page(&self.position.start, &self.storage, self.dry_run, self.prunes).await?;
        self.check_goal_stands()?;
        page.key_names.iter().for_each(|name| count_name(&mut self.position.tally.by_key, name));
        let mut left: Vec<_> = page.visits.into_iter().filter_map(|visit| self.position.tally.count(visit)).collect();
        let next = match page.next {
            Some(start) => {
                self.position.start = start;
                Next::Resume(self.position.encode())
            }
            None => {
                let stores = &self.definitions.stores;
                let spec = stores.spec(&stores.active.load_full(), &self.route).await?;
                let copies = stores.keyspaces.old_copies(&spec).await?;
                // An old copy is never served, so its versions need not stay.
                let pruning = self.prune().await;
                left.extend(copies.into_iter().filter_map(|copy| self.count_old_copy(copy, spec.name())));
                Next::Done(pruning)
            }
        };
        Ok(Progress { tally: self.position.tally.clone(), remaining: page.remaining, left, next })
    }

    /// No rewrite reaches what a move has left behind.
    fn count_old_copy(&mut self, OldCopy { location, keys }: OldCopy, name: &str) -> Option<Left> {
        let (objects, holds) = match keys {
            Some(Ok(0)) => return None,
            Some(Ok(count)) => (count, format!("holds {}", stored_objects(count))),
            Some(Err(error)) => (1, format!("may hold objects ({error})")),
            // A cluster that has left the configuration matters only for what it may expose.
            None if self.route.encryption.value.first == Provider::Identity => return None,
            None => (1, "may hold objects, and its cluster must be declared again".to_owned()),
        };
        self.position.tally.failed = self.position.tally.failed.saturating_add(objects);
        let why =
            format!("the old copy that a move left at {location} {holds}; `stowage move {name} --cleanup` deletes it");
        Some(Left { key: location.directory.path(), why, is_unreadable: false })
    }

    /// A pass writes as its route said when it began, which after a reload may be what has to be rewritten.
    fn check_goal_stands(&self) -> Result<(), Status> {
        let goal =
            |it: &Route| (it.encryption.value.first.clone(), it.media_type.value, it.storage_version.value.clone());
        match self.definitions.stores.snapshot().route(&self.route.requested.name) {
            Ok(now) if goal(&now) == goal(&self.route) => Ok(()),
            _ => Err(Status::new(
                Reason::Conflict,
                "the resource's encryption key, media type or storage version changed during the pass; start a new one",
            )),
        }
    }

    /// An error amid a pass must not say that nothing was written.
    pub fn interrupted(&self, error: Status) -> Status {
        error.with(|it| {
            it.outcome_unknown |= !self.dry_run;
            if it.outcome_unknown && it.reason == Reason::ServiceUnavailable {
                it.reason = Reason::Timeout;
            }
        })
    }

    async fn prune(&self) -> Pruning {
        let Some(crds) = &self.crds else { return Pruning::Needless };
        let Position { crd, tally, .. } = &self.position;
        let evidence = Evidence {
            storage_version: &self.storage.version().name,
            pin: crd.as_ref(),
            objects_left: tally.unreadable.saturating_add(tally.failed),
        };
        let outcome =
            crds.prune_stored_versions(&self.storage.resource().name.to_string(), evidence, self.dry_run).await;
        outcome.unwrap_or_else(|error| Pruning::Kept { why: error.to_string() })
    }
}

impl Position {
    fn parse(token: &str, goal: &str) -> Result<Self, Status> {
        let position = URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let why = match position {
            Some(position) if position.goal == goal => return Ok(position),
            Some(_) => "it is of a pass with another resource, route, encryption key or `dry_run`",
            None => "it is not one that a rewrite returned",
        };
        Err(Status::bad_request(format_args!("invalid resume token: {why}; start again without it")))
    }

    fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).expect("strings and integers"))
    }
}

fn count_name(counts: &mut BTreeMap<String, u64>, name: &str) {
    let name = excerpt(name, 320);
    if counts.len() < MAX_COUNTED_NAMES || counts.contains_key(&name) {
        let count = counts.entry(name).or_default();
        *count = count.saturating_add(1);
    }
}

impl Tally {
    fn count(&mut self, visit: RewrittenKey) -> Option<Left> {
        // A token can bring any number.
        let add = |count: &mut u64, applies: bool| *count = count.saturating_add(applies.into());
        add(&mut self.examined, true);
        let (found, fate) = match visit {
            RewrittenKey::Read { found, fate } => (found, fate),
            RewrittenKey::Unreadable(value) => {
                add(&mut self.unreadable, true);
                return Some(Left { key: value.key_text(), why: value.why, is_unreadable: true });
            }
        };
        add(&mut self.old_version, found.staleness.version);
        add(&mut self.old_media_type, found.staleness.media_type);
        add(&mut self.old_encryption, found.staleness.encryption);
        add(&mut self.old_managed_fields, found.is_untidy);
        count_name(&mut self.by_version, &found.api_version);
        add(&mut self.rewritten, matches!(fate, Fate::Rewritten));
        let Fate::Failed(why) = fate else { return None };
        add(&mut self.failed, true);
        Some(Left { key: found.key, why: excerpt(&why, 1000), is_unreadable: false })
    }
}
