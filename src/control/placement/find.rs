//! Finds a resource by its records, and completes a claim or a move that it finds half done.
//!
//! The fences are the truth, and the directory says where to start. A fence is opened only by one who has read it, and
//! has afterwards found the directory in agreement, so a replica that was frozen in between loses its swap.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use tokio::time::timeout;

use super::atlas::{Atlas, PATIENCE, Party, undeclared};
use super::records::{Fence, Home, Location, Placement};
use super::shelf::Seen;
use super::spot::{Post, Spot};
use crate::object::{GroupResource, Reason, Status};

/// Far more than a chain of moves or of lost races needs.
const MAX_STEPS: usize = 32;

pub enum Found {
    Placed(Post),
    /// Where its objects are, or else where they would go.
    Unclaimed {
        spot: Spot,
        fence: Seen<Fence>,
        has_objects: bool,
    },
}

impl Found {
    pub fn spot(&self) -> &Spot {
        let (Self::Placed(Post { spot, .. }) | Self::Unclaimed { spot, .. }) = self;
        spot
    }
}

fn restless(party: &Party) -> Status {
    Status::unavailable(format_args!(
        "the placement of {} keeps changing, or its records lead in a circle",
        party.name()
    ))
}

pub fn forgotten(party: &Party, location: &Location) -> String {
    format!("{location} seems restored from before {} moved there, so objects may be missing", party.name())
}

fn lineages(records: &[Seen<Placement>]) -> usize {
    BTreeSet::from_iter(records.iter().flat_map(|seen| &seen.content).map(|it| &it.home.lineage)).len()
}

impl Atlas {
    pub async fn find(&self, party: &Party) -> Result<Found, Status> {
        match self.records_or_fence(party).await? {
            // Which of their places new cohabitants share must be settled first, since a read guards only one fence.
            Ok(records) if self.is_writable() && lineages(&records) > 1 => self.place(party).await.map(Found::Placed),
            Ok(records) => self.find_by(party, records).await,
            Err(found) => Ok(found),
        }
    }

    /// Claims a place if the resource has none, and sees to it that each of its names leads there.
    pub async fn place(&self, party: &Party) -> Result<Post, Status> {
        self.control.check_writable()?;
        for _ in 0..MAX_STEPS {
            let found = match self.records_or_fence(party).await? {
                Ok(records) => self.find_by(party, records).await?,
                Err(Found::Placed(post)) => return Ok(post),
                Err(unclaimed) => unclaimed,
            };
            match found {
                Found::Placed(post) if self.enrol(party, &post).await? => return Ok(post),
                Found::Placed(_) => {}
                Found::Unclaimed { spot, fence, has_objects } => {
                    if !has_objects && let Some(why) = self.obstacle(party, &spot).await? {
                        return Err(Status::unavailable(format_args!("{} has no place yet: {why}", party.name())));
                    }
                    // Or the record would promise a place in which nothing may be written.
                    self.control.check_may_write(&spot).await?;
                    // A resource that takes over another's keys takes over their versions.
                    let offset = fence.content.filter(Fence::is_serving).map_or(0, |fence| fence.home().offset);
                    let anchor = self.directory.get(party.anchor()).await?;
                    if anchor.content.is_none() {
                        self.directory
                            .shelf
                            .put(&anchor.guard, &Placement::at(Home::first(spot.location, offset)))
                            .await?;
                    }
                }
            }
        }
        Err(restless(party))
    }

    /// Without the default cluster, a fence is enough to go on serving.
    async fn records_or_fence(&self, party: &Party) -> Result<Result<Vec<Seen<Placement>>, Found>, Status> {
        let mut records = std::pin::pin!(async {
            if !self.has_inherited() {
                self.inherit().await?;
            }
            self.directory.get_each(&party.names).await
        });
        let failure = match timeout(PATIENCE, &mut records).await {
            Ok(Ok(records)) => return Ok(Ok(records)),
            Ok(Err(error)) => Some(error),
            Err(_) => None,
        };
        let by_fence = async {
            match self.search(party, false).await.ok()? {
                found @ Found::Placed(_) => Some(found),
                // It may be another's data in the way of a move, but one who only reads can do no harm.
                found @ Found::Unclaimed { has_objects: true, .. } if !self.is_writable() => Some(found),
                Found::Unclaimed { .. } => None,
            }
        };
        let mut by_fence = std::pin::pin!(futures::FutureExt::fuse(by_fence));
        let error = match failure {
            Some(error) => error,
            None => tokio::select! {
                Some(found) = &mut by_fence => return Ok(Err(found)),
                records = records => match records {
                    Ok(records) => return Ok(Ok(records)),
                    Err(error) => error,
                },
            },
        };
        match futures::future::FusedFuture::is_terminated(&by_fence) {
            true => Err(error),
            false => by_fence.await.map(Err).ok_or(error),
        }
    }

    async fn find_by(&self, party: &Party, records: Vec<Seen<Placement>>) -> Result<Found, Status> {
        let mut posts: Vec<Post> = Vec::new();
        for Seen { content, guard, .. } in records {
            let Some(Placement { home, .. }) = content else { continue };
            if posts.iter().any(|post| post.home.lineage == home.lineage) {
                continue;
            }
            match self.trace(party, home).await? {
                Some(post) => posts.push(self.unless_restored(party, post).await?),
                None if self.is_writable() => drop(self.directory.shelf.remove(&guard).await?),
                None => return Err(restless(party)),
            }
        }
        // Resources that have only just become cohabitants have a place each.
        for post in posts.iter().filter(|_| posts.len() > 1) {
            if post.spot.count().await? > 0 {
                return Ok(Found::Placed(post.clone()));
            }
        }
        match posts.into_iter().min_by(|a, b| a.home.lineage.cmp(&b.home.lineage)) {
            Some(post) => Ok(Found::Placed(post)),
            None => self.search(party, true).await,
        }
    }

    /// A source that is restored with the directory has forgotten a move. The configured place still knows of it.
    async fn unless_restored(&self, party: &Party, post: Post) -> Result<Post, Status> {
        let Some(wanted) = self.wanted_spot(party).ok().filter(|it| !it.location.is(&post.spot.location)) else {
            return Ok(post);
        };
        let fence = timeout(PATIENCE, wanted.fence()).await.ok().and_then(|seen| seen.ok()?.content);
        let is_later =
            |it: &Fence| it.is_serving() && it.home().is_at_least(&post.home) && !post.home.is_at_least(it.home());
        let Some(fence) = fence.filter(is_later) else { return Ok(post) };
        let home = Home { location: wanted.location, ..fence.home().clone() };
        // After an ordinary move that has just ended, this swap is lost.
        if self.is_writable() && post.leave(&home, None).await?.is_some() {
            let (name, from, to) = (party.name(), &post.spot.location, &home.location);
            tracing::warn!("{from} seems restored from before {name} moved to {to}, so it is an old copy again");
        }
        self.trace(party, home).await?.ok_or_else(|| restless(party))
    }

    /// Follows the fences from `home` to the one that serves. `None` if that home is void.
    pub async fn trace(&self, party: &Party, mut home: Home) -> Result<Option<Post>, Status> {
        for _ in 0..MAX_STEPS {
            let spot = self.reach(&home).await?;
            let spot = spot.ok_or_else(|| Status::unavailable(undeclared(party.name(), &home.location)))?;
            let Seen { content: fence, guard, latest } = spot.fence().await?;
            let here = |home: &Home| Home { location: spot.location.clone(), ..home.clone() };
            let is_ours = fence.as_ref().is_some_and(|fence| fence.lineage() == home.lineage);
            match &fence {
                Some(fence) if fence.is_serving() && fence.home().is_at_least(&home) => {
                    let (home, is_frozen) = (here(fence.home()), matches!(fence, Fence::Frozen { .. }));
                    return Ok(Some(Post { spot, home, guard, is_frozen }));
                }
                Some(fence @ Fence::Filling { from, .. }) if from.is_at_least(&home) => home = fence.pointer(),
                Some(fence @ Fence::Left { to, .. }) if is_ours && !home.is_at_least(to) => home = fence.pointer(),
                Some(other) if !is_ours && other.is_serving() && party.owns(&other.home().location) => {
                    home = Home { location: spot.location.clone(), ..other.home().clone() };
                }
                Some(other) if !is_ours && self.is_in_use(other) => return Ok(None),
                // A claim or a move has yet to open it, or its cluster has been restored to an earlier state.
                _ => {
                    let is_restored = home.since > latest.0 || (is_ours && matches!(fence, Some(Fence::Left { .. })));
                    if is_restored || (fence.is_none() && home.epoch > 1 && self.has_old_copy(party).await?) {
                        return Err(Status::unavailable(format_args!(
                            "{}. To serve the old copy, route it back, remove that cluster and start with --abandon {}",
                            forgotten(party, &spot.location),
                            spot.location.cluster
                        )));
                    }
                    let opened = here(&home);
                    let is_filled = is_ours && matches!(fence, Some(Fence::Filling { .. }));
                    let post = Post { spot: spot.clone(), home: opened, guard, is_frozen: false };
                    let open = async {
                        self.control.check_writable()?;
                        Ok::<_, Status>(
                            match self
                                .directory
                                .amend(&party.names, &home.lineage, &|it| it.advance(&here(&home)))
                                .await?
                            {
                                Some(later) if later.epoch > home.epoch => ControlFlow::Continue(later),
                                None if !is_filled => ControlFlow::Break(None),
                                _ => match post.reopen().await? {
                                    Some(open) => ControlFlow::Break(Some(open)),
                                    None => ControlFlow::Continue(home.clone()),
                                },
                            },
                        )
                    };
                    match open.await {
                        Ok(ControlFlow::Continue(next)) => home = next,
                        Ok(ControlFlow::Break(open)) => return Ok(open),
                        // The cluster is full, or not ours to write to. The fence as it is guards calls just as well.
                        Err(error) if matches!(error.reason, Reason::MethodNotAllowed | Reason::TooManyRequests) => {
                            return Ok(Some(post));
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Err(restless(party))
    }

    async fn has_old_copy(&self, party: &Party) -> Result<bool, Status> {
        for old in self.directory.get(party.name()).await?.content.into_iter().flat_map(|it| it.leftovers) {
            if let Some(cluster) = self.cluster_of_leftover(&old)
                && self.spot(cluster, &old)?.count().await? > 0
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a resource of the catalog is behind this fence, or is being moved there.
    pub(super) fn is_in_use(&self, fence: &Fence) -> bool {
        let Location { stored_as, .. } = &fence.home().location;
        !matches!(fence, Fence::Left { .. }) && self.snapshot.catalog.get(&GroupResource::parse(stored_as)).is_some()
    }
}
