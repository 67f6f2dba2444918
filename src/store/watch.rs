//! Turns the changes of keys into the events that one caller asked for.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::WaitForCancellationFutureOwned;

use super::bookmarks::{BookmarkPlan, Bookmarks};
use super::bound_store::BoundStore;
use super::filter_hint::FilterHint;
use super::list::{ListStart, Listing, PageLimit};
use super::place::Place;
use super::reader::{Feed, FeedBatch, Held, Sides, Transition};
use super::{Query, WriteGate};
use crate::backend::Revision;
use crate::codec::Form;
use crate::object::{Freshness, Object, ResourceVersion, Status};
use crate::offload;

const INITIAL_PAGE: PageLimit = PageLimit { items: None, bytes: 512 << 10 };

#[derive(Clone, Copy)]
pub enum WatchStart {
    After(ResourceVersion),
    Now,
    /// An `Added` for each object of a state, and then the changes since.
    State {
        freshness: Freshness,
        mark_end: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    Added(Object),
    /// With the state before, if that was asked for.
    Modified(Object, Option<Object>),
    /// The last state that was selected, at the version of its going.
    Deleted(Object),
    Bookmark(ResourceVersion),
    InitialEventsEnd(ResourceVersion),
}

pub struct Batch {
    pub events: Vec<Event>,
    /// `None` amid the initial events.
    pub resume_after: Option<ResourceVersion>,
}

pub struct Watch {
    place: Arc<Place>,
    write_gate: WriteGate,
    /// Kept from batch to batch, so that it joins the waiters only once.
    end_of_tenure: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    query: Query,
    initial: Option<(Box<Listing>, bool)>,
    feed: Box<dyn Feed>,
    through: Revision,
    bookmarks: Option<Bookmarks>,
    sends_previous: bool,
    /// Held back until the changes before it have been delivered.
    failure: Option<Status>,
    /// From taking a step off the feed until its events are made.
    has_step_in_hand: bool,
}

/// What a watch sends beside the changes.
#[derive(Clone, Default)]
pub struct WatchExtras {
    pub bookmarks: Option<BookmarkPlan>,
    pub previous: bool,
}

impl BoundStore {
    pub async fn watch(&self, query: Query, start: WatchStart, extras: WatchExtras) -> Result<Watch, Status> {
        let (initial, after) = match start {
            WatchStart::After(version) => (None, Some(self.place.revision_here(version)?)),
            WatchStart::Now => (None, None),
            WatchStart::State { freshness, mark_end } => {
                let listing = self.list(query.clone(), ListStart::At(freshness), None).await?;
                let revision = listing.revision();
                // With nothing to send first, the watch can be resumed from its start.
                ((mark_end || listing.remaining() > 0).then(|| (Box::new(listing), mark_end)), Some(revision))
            }
        };
        let hint = FilterHint::of_watch(&query, &self.place.codec);
        let (through, feed) = self.reader.follow(self.place.keys.range(&query.key_scope), after, &hint).await?;
        let bookmarks = extras.bookmarks.map(|plan| Bookmarks::new(plan, self.write_gate.bookmark_groups().clone()));
        Ok(Watch {
            place: self.place.clone(),
            write_gate: self.write_gate.clone(),
            end_of_tenure: None,
            query,
            initial,
            feed,
            through,
            bookmarks,
            sends_previous: extras.previous,
            failure: None,
            has_step_in_hand: false,
        })
    }
}

impl Watch {
    /// Where a caller who has had every batch so far can resume.
    pub fn resume_after(&self) -> Option<ResourceVersion> {
        self.initial.is_none().then(|| self.place.version(self.through))
    }

    /// As `resume_after`, but past the changes that were not for this caller. Holds after a cancelled `next` too.
    pub fn last_version(&self) -> Option<ResourceVersion> {
        let idle = self.feed.idle_through().filter(|_| !self.has_step_in_hand && self.failure.is_none());
        self.initial.is_none().then(|| self.place.version(self.through.max(idle.unwrap_or(self.through))))
    }

    /// After an error, or if this is cancelled, the watch is over.
    pub async fn next(&mut self) -> Result<Batch, Status> {
        const ENDED: &str =
            "the resource's definition, keys or place have changed; resume the watch from its last version";
        let mut end = self.end_of_tenure.take().unwrap_or_else(|| Box::pin(self.write_gate.end_of_watches()));
        let batch = tokio::select! {
            biased;
            () = &mut end => return Err(Status::unavailable(ENDED)),
            batch = self.next_batch() => batch,
        };
        self.end_of_tenure = Some(end);
        batch
    }

    async fn next_batch(&mut self) -> Result<Batch, Status> {
        loop {
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            let amid_initial_events = self.initial.is_some();
            // Rare steps are boxed, so that the future which is made for each change stays small.
            let events =
                if amid_initial_events { Box::pin(self.initial_events()).await? } else { self.changes().await? };
            if !events.is_empty() || amid_initial_events {
                return Ok(Batch { events, resume_after: self.resume_after() });
            }
        }
    }

    async fn initial_events(&mut self) -> Result<Vec<Event>, Status> {
        let Some((listing, mark_end)) = &mut self.initial else { return Ok(Vec::new()) };
        let added = |object: &Object| Ok((Event::Added(object.clone()), object.json().len()));
        let mut page = listing.next_page(INITIAL_PAGE, added).await?;
        if page.continue_token.is_none() {
            page.items.extend(mark_end.then_some(Event::InitialEventsEnd(page.version)));
            self.initial = None;
        }
        Ok(page.items)
    }

    async fn changes(&mut self) -> Result<Vec<Event>, Status> {
        offload::come_back();
        let step = match &mut self.bookmarks {
            None => self.feed.next().await?,
            Some(bookmarks) => {
                if let Some(revision) = bookmarks.take_due(&*self.feed, self.through) {
                    self.through = revision;
                    return Ok(vec![Event::Bookmark(self.place.version(revision))]);
                }
                tokio::select! {
                    biased;
                    step = self.feed.next() => step?,
                    () = bookmarks.wake() => return Ok(Vec::new()),
                }
            }
        };
        self.has_step_in_hand = true;
        let events = self.select(step).await?;
        self.has_step_in_hand = false;
        Ok(events)
    }

    async fn select(&mut self, step: FeedBatch) -> Result<Vec<Event>, Status> {
        let form = &self.query.form;
        let api_version = form.api_version();
        if step.transitions.iter().any(|transition| transition.forms.get(api_version).is_none()) {
            Box::pin(convert(&self.place, &step.transitions, form)).await?;
        }
        let (mut events, mut through) = (Vec::with_capacity(step.transitions.len()), step.through);
        // The revision in hand, and how many events are of earlier ones.
        let (mut revision, mut earlier) = (Revision(0), 0);
        for transition in &step.transitions {
            let sides = transition.forms.get(api_version).expect("each change has been converted");
            if transition.revision != revision {
                (revision, earlier) = (transition.revision, events.len());
            }
            let [before, after] = [&sides.before, &sides.after]
                .map(|side| side.as_ref().filter(|object| self.query.selector.matches(object)));
            self.failure = untellable(transition, after.is_some());
            if self.failure.is_some() {
                events.truncate(earlier);
                through = Revision(revision.0 - 1);
                break;
            }
            events.extend(match (before, after) {
                (None, None) => None,
                (None, Some(after)) => Some(Event::Added(after.clone())),
                (Some(before), Some(after)) => {
                    Some(Event::Modified(after.clone(), self.sends_previous.then(|| before.clone())))
                }
                (Some(before), None) => Some(Event::Deleted(
                    sides.gone.get_or_init(|| before.at_version(self.place.version(revision))).clone(),
                )),
            });
        }
        self.through = self.through.max(through);
        Ok(events)
    }
}

/// Each change is converted once for each form, however many watchers get it.
async fn convert(place: &Place, transitions: &[Arc<Transition>], form: &Form) -> Result<(), Status> {
    let readable = |side: &Option<Held<Object>>| side.as_ref().and_then(|held| held.as_ref().ok()).cloned();
    let is_foreign =
        |side: &Option<Held<Object>>| matches!(side, Some(Ok(it)) if it.api_version() != form.api_version());
    let calls_webhook =
        place.codec.has_webhook() && transitions.iter().any(|it| is_foreign(&it.before) || is_foreign(&it.after));
    let _turn = if calls_webhook { Some(place.converting.lock().await) } else { None };
    let missing: Vec<_> =
        transitions.iter().filter(|transition| transition.forms.get(form.api_version()).is_none()).collect();
    let mut sides: Vec<_> = missing.iter().map(|it| [readable(&it.before), readable(&it.after)]).collect();
    place.codec.present(&mut sides.iter_mut().flatten().flatten().collect::<Vec<_>>(), form).await?;
    for (transition, [before, after]) in missing.into_iter().zip(sides) {
        transition.forms.add(form.api_version(), Sides { before, after, gone: OnceLock::new() });
    }
    Ok(())
}

/// Why no event can stand for a change. An unreadable value that gives way to a selected object is simply `Added`.
fn untellable(transition: &Transition, is_selected_after: bool) -> Option<Status> {
    match (&transition.before, &transition.after) {
        (_, Some(Err(value))) => Some(value.clone().into()),
        // The caller may hold an earlier state of it, and a `Deleted` needs the last one.
        (Some(Err(value)), _) if !is_selected_after => Some(
            Status::from(value.clone()).with(|it| it.message += "; it has now been removed or replaced: list again"),
        ),
        _ => None,
    }
}
