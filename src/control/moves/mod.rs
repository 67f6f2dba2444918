//! Closes the gap between where a resource is and where the configuration wants it, while it is in use.

mod changes;
mod checks;
mod cleanup;
mod copy;
mod need;
mod switch;
mod turn;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::checks::Consent;
use self::checks::Work;
use self::turn::Turn;
use super::Control;
use super::placement::{Atlas, Found, Heir, Location, Party, Spot};
use super::reload_checks::stored_objects;
use crate::object::{GroupResource, Reason, Status};

const ATTEMPTS: usize = 3;

pub struct Order {
    /// `None` is every resource that needs it.
    pub resource: Option<String>,
    pub dry_run: bool,
    pub cleanup: bool,
    pub consent: Consent,
}

pub struct Report {
    pub resource: GroupResource,
    pub step: Step,
    pub from: Option<Location>,
    pub to: Option<Location>,
    pub warnings: Vec<String>,
}

pub enum Step {
    Needless,
    Planned { objects: u64 },
    Copying { done: u64, objects: u64 },
    Verifying { done: u64, objects: u64 },
    Switching,
    Moved { objects: u64, write_pause: Duration },
    Cleaned { objects: u64 },
    Failed(Status),
}

/// There is a report for each page of keys, so a caller who reads none costs little. An error is the last.
pub type Reports = mpsc::UnboundedReceiver<Result<Report, Status>>;

/// The work on one resource.
struct Job {
    atlas: Atlas,
    party: Party,
    consent: Consent,
    source: Mutex<Option<Location>>,
    reports: Option<mpsc::UnboundedSender<Result<Report, Status>>>,
    stopping: CancellationToken,
}

fn overtaken() -> Status {
    Status::new(Reason::Conflict, "somebody else has changed a fence, such as another move; run this one again")
}

impl Control {
    /// Dropping the reports cancels the work, but never while it holds writes.
    pub async fn start_moves(&self, order: Order, stopping: CancellationToken) -> Result<Reports, Status> {
        if !order.dry_run {
            self.check_writable()?;
        }
        let mut doubt = None;
        let parties = match &order.resource {
            Some(resource) => vec![self.party_to_move(resource, order.cleanup).await?],
            None => {
                self.whole_snapshot().await.map_err(|(_, error)| error)?;
                let (parties, is_whole) = self.atlas()?.in_need(order.cleanup).await?;
                let why = "a declared cluster does not answer, so more resources may be in need; run this again";
                doubt = (!is_whole).then(|| Status::unavailable(why));
                parties
            }
        };
        let (atlas, (sender, reports)) = (self.atlas()?, mpsc::unbounded_channel());
        tokio::spawn(async move {
            let mut first_error = None;
            for party in parties {
                let job = Job {
                    reports: Some(sender.clone()),
                    stopping: stopping.clone(),
                    consent: order.consent,
                    ..Job::new(atlas.clone(), party)
                };
                let outcome = match order.cleanup {
                    true => job.unless_cancelled(job.clean_up(order.dry_run)).await,
                    false => job.relocate(order.dry_run).await,
                };
                let Err(error) = outcome else { continue };
                if !order.dry_run {
                    tracing::warn!("the move of {} has stopped: {error}", job.party.name());
                }
                if order.resource.is_none() {
                    job.report(Step::Failed(error.clone()));
                }
                first_error.get_or_insert(error);
            }
            if let Some(error) = first_error.or(doubt) {
                let _ = sender.send(Err(error));
            }
        });
        Ok(reports)
    }

    /// A resource that is no longer defined may still have an old copy.
    async fn party_to_move(&self, resource: &str, cleanup: bool) -> Result<Party, Status> {
        let name = GroupResource::parse(resource);
        match self.route(resource).await {
            Ok((_, route)) => self.party(&route).await,
            Err(unknown) if cleanup && self.placements.is_recorded(&name) => {
                self.atlas()?.party_of(&name).ok_or(unknown)
            }
            Err(unknown) => Err(unknown),
        }
    }
}

/// Takes a resource that has no objects to its configured place. Where that fails, its move is pending like any other.
pub async fn follow(atlas: Atlas, party: Party) {
    let job = Job::new(atlas, party);
    if let Err(error) = job.follow().await {
        tracing::warn!("{} cannot follow the configuration: {error}", job.party.name());
    }
}

impl Job {
    fn new(atlas: Atlas, party: Party) -> Self {
        Self {
            atlas,
            party,
            consent: Consent::default(),
            source: Mutex::default(),
            reports: None,
            stopping: CancellationToken::new(),
        }
    }

    async fn relocate(&self, dry_run: bool) -> Result<(), Status> {
        let (atlas, party) = (&self.atlas, &self.party);
        let (found, target) = (self.unless_cancelled(atlas.find(party)).await?, atlas.wanted_spot(party)?);
        let source = found.spot();
        *self.source.lock() = Some(source.location.clone());
        if source.location.is(&target.location) {
            if self.consent.despite_kube_apiserver && !dry_run {
                atlas.place(party).await?;
            }
            self.report(Step::Needless);
            return Ok(());
        }
        checks::check_kube_apiserver(atlas, &[source, &target], Work::Move, self.consent).await?;
        if let Some(why) = atlas.obstacle(party, &target).await? {
            return Err(checks::refusal(party, why));
        }
        let objects = source.count().await?;
        if objects == 0 && self.step_over(&found, &target, dry_run).await? {
            return Ok(());
        }
        checks::check_source(atlas, party, &source.location, &target.location)?;
        let lineage = if let Found::Placed(post) = &found { Some(post.home.lineage.as_str()) } else { None };
        checks::check_target(party, lineage, &target, self.consent).await?;
        self.report(Step::Planned { objects });
        if dry_run {
            return Ok(());
        }
        let _turn = Turn::take(atlas, party, &atlas.place(party).await?.home.lineage).await?;
        let mut attempts = 0;
        let switched = loop {
            attempts += 1;
            let source = atlas.place(party).await?;
            if source.spot.location.is(&target.location) {
                self.report(Step::Needless);
                return Ok(());
            }
            match self.attempt(source, &target).await {
                Err(error) if error.reason == Reason::Expired && attempts < ATTEMPTS => {
                    tracing::info!("the move of {} starts over: {error}", party.name());
                }
                Err(error) if error.reason == Reason::Expired => return Err(checks::refusal(party, error)),
                outcome => break outcome?,
            }
        };
        let switch::Switched { objects, outdated, write_pause } = switched;
        tracing::info!(
            "moved {} to {}: {objects} objects, and writes were held for {write_pause:?}",
            party.name(),
            target.location
        );
        let warning = format!(
            "{outdated} of the values could not be read or converted, and were moved as they are: see `stowage rewrite`"
        );
        let warnings = Vec::from_iter((outdated > 0).then_some(warning));
        self.send(Report { warnings, ..self.blank(Step::Moved { objects, write_pause }) });
        Ok(())
    }

    async fn follow(&self) -> Result<(), Status> {
        let found = self.atlas.find(&self.party).await?;
        let is_there = found.spot().location.is(&self.atlas.wanted(&self.party));
        if is_there || matches!(found, Found::Unclaimed { has_objects: false, .. }) || found.spot().count().await? > 0 {
            return Ok(());
        }
        // It would delete an old copy, which may be all that is left after a restore. That takes a command.
        let target = self.atlas.wanted_spot(&self.party)?;
        let has_old_copy = target.fence().await?.content.is_some() && target.count().await? > 0;
        if has_old_copy { Ok(()) } else { self.relocate(false).await }
    }

    /// Moves an empty resource without a copy. False if its new place has a past, which only a whole move deals with.
    async fn step_over(&self, found: &Found, target: &Spot, dry_run: bool) -> Result<bool, Status> {
        let (atlas, party, Found::Placed(source)) = (&self.atlas, &self.party, found) else { return Ok(false) };
        let (is_fenced, there) = (target.fence().await?.content.is_some(), target.count().await?);
        let is_split = atlas.is_split(party, &source.spot.location);
        if is_fenced && !is_split {
            return Ok(false);
        }
        let (name, location) = (party.name(), &target.location);
        if is_fenced && there > 0 {
            let why = format_args!("{location} has an old copy: `stowage move {name} --cleanup` deletes that");
            return Err(checks::refusal(party, why));
        }
        let mut warnings = Vec::new();
        if there > 0 {
            warnings.push(format!("{name} is empty, so it takes over the {} at {location}", stored_objects(there)));
        }
        if dry_run {
            self.send(Report { warnings, ..self.blank(Step::Planned { objects: 0 }) });
            return Ok(true);
        }
        if is_split {
            atlas.start_afresh(party, &source.home).await?;
        } else if !source.leave_if_empty(&Heir::Unfenced(target.clone())).await? {
            return Ok(false);
        }
        atlas.place(party).await?;
        tracing::info!("moved {name} to {location}: it had no objects");
        self.send(Report { warnings, ..self.blank(Step::Moved { objects: 0, write_pause: Duration::ZERO }) });
        Ok(true)
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let abandoned = async {
            match &self.reports {
                Some(reports) => reports.closed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = abandoned => Err(Status::unavailable("the call was cancelled")),
            () = self.stopping.cancelled() => Err(Status::unavailable("the server is stopping")),
            outcome = work => outcome,
        }
    }

    fn blank(&self, step: Step) -> Report {
        let (from, to) = (self.source.lock().clone(), Some(self.atlas.wanted(&self.party)));
        Report { resource: self.party.name().clone(), step, from, to, warnings: Vec::new() }
    }

    fn report(&self, step: Step) {
        self.send(self.blank(step));
    }

    fn send(&self, report: Report) {
        match &self.reports {
            Some(reports) => drop(reports.send(Ok(report))),
            None => report.warnings.iter().for_each(|warning| tracing::warn!("{warning}")),
        }
    }
}
