//! The one loop that every write goes through: decide, swap, and decide again if another writer got in between.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::bound_store::BoundStore;
use super::bounds;
use super::keys::ObjectName;
use super::place::{Stored, before_decoding};
use crate::backend::{Expect, Mutation, Swap};
use crate::codec::{Content, Draft, Form};
use crate::keyspace::SeenFence;
use crate::object::{Freshness, Object, Reason, Status};
use crate::offload::{self, Work};

/// A write that names its own is never a no-op, since it changes when the object goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ttl {
    #[default]
    OfRoute,
    Never,
    After(Duration),
}

pub enum Action {
    Put(Content, Ttl),
    Remove,
    Keep,
}

#[derive(Clone, Copy)]
pub struct Current<'a> {
    /// In the caller's form.
    pub object: &'a Object,
    /// In its stored form, which may hold more.
    pub stored: &'a Object,
}

/// What the first attempt is based on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// That the key is free.
    Absence,
    /// What the cache has, once it is this update's turn. Deciding on a stale state must have no lasting effect.
    Guess,
    /// The latest state, at once: it may wait for its caller, so nobody queues behind it.
    Latest,
}

/// A condition for a new object that rests on another resource. [`Keyspaces::renew_fence`] makes it pass again.
///
/// [`Keyspaces::renew_fence`]: crate::keyspace::Keyspaces::renew_fence
#[async_trait]
pub trait CreateCheck: Sync {
    async fn check(&self) -> Result<(), Status>;
}

pub trait Decider: Send {
    /// Runs once for each attempt.
    fn decide(&mut self, current: Option<Current<'_>>) -> impl Future<Output = Result<Action, Status>> + Send;

    fn start(&self) -> Start;

    fn create_check(&self) -> Option<&dyn CreateCheck> {
        None
    }

    /// The last decision was not written, since the resource has just moved. It is asked for again, from the start.
    fn take_back(&mut self, _unwritten: &Object) -> Result<(), Status> {
        Ok(())
    }

    /// Whether an object that is too large may lose its managed fields to fit.
    fn may_shed_managers(&self) -> bool {
        false
    }

    /// Whether it is one write of a call's many, which a long line must not stop halfway.
    fn is_part_of_many(&self) -> bool {
        false
    }
}

/// Objects are in the caller's form. In a dry run they keep the version that they had.
pub enum Outcome {
    Created(Object),
    /// Also where nothing had to be written.
    Updated(Object),
    /// The last state, at the version of its removal.
    Removed(Object),
}

impl Outcome {
    pub fn into_object(self) -> Object {
        let (Self::Created(object) | Self::Updated(object) | Self::Removed(object)) = self;
        object
    }
}

enum Plan {
    /// Holds only if the state that it was based on is the latest.
    Unwritten(Outcome),
    Write {
        mutation: Mutation,
        answer: Answer,
        outcome: fn(Object) -> Outcome,
    },
}

impl BoundStore {
    pub async fn update(
        &self,
        name: &ObjectName,
        form: &Form,
        dry_run: bool,
        decider: &mut impl Decider,
    ) -> Result<Outcome, Status> {
        let (key, start) = (self.place.keys.key(name), decider.start());
        let longest = if decider.is_part_of_many() { usize::MAX } else { self.quota.limits.updates_per_object };
        let _turn = if start == Start::Guess && !dry_run { Some(self.queues.turn(&key, longest).await?) } else { None };
        let guess = match start {
            Start::Absence => Some(None),
            Start::Guess => self.reader.guess(&key).await.and_then(|guess| guess.transpose().ok()),
            Start::Latest => None,
        };
        let mut is_guess = guess.is_some();
        let mut current = match guess {
            Some(guess) => guess,
            None => self.reader.get(&key, Freshness::Latest).await?.transpose()?,
        };
        loop {
            let unwritten = match self.plan(&key, current.as_ref(), form, dry_run, decider).await {
                Ok(Plan::Write { mutation, answer, outcome }) => {
                    let swap = match decider.create_check().filter(|_| current.is_none()) {
                        Some(check) => Box::pin(self.create_if(check, &key, mutation)).await,
                        None => self.swap(&key, current.as_ref(), mutation, None).await,
                    };
                    match swap {
                        Ok(Swap::Committed(revision)) => {
                            return Ok(outcome(answer.at(Some(self.place.version(revision)))));
                        }
                        Ok(Swap::Lost { current: latest, .. }) => {
                            before_decoding(&self.place.codec, latest.as_slice()).await?;
                            (current, is_guess) = (latest.map(|entry| self.place.decode(entry)).transpose()?, false);
                            continue;
                        }
                        Err(error) if self.was_left(&error) => {
                            return decider.take_back(&answer.at(None)).and(Err(error));
                        }
                        Err(error) => return Err(error),
                    }
                }
                Ok(Plan::Unwritten(outcome)) => match decider.create_check().filter(|_| current.is_none()) {
                    Some(check) => check.check().await.map(|()| outcome),
                    None => Ok(outcome),
                },
                // What is wrong with a new object is so whether or not its key is free.
                Err(refusal) if start == Start::Absence => return Err(refusal),
                // A refusal for load must be quick, and says nothing of the object.
                Err(refusal) if refusal.reason == Reason::TooManyRequests => return Err(refusal),
                Err(refusal) => Err(refusal),
            };
            // No swap has put a guess to the test, so a no-op, a Conflict or a NotFound could be a stale one.
            if !std::mem::take(&mut is_guess) {
                return unwritten;
            }
            let latest = self.reader.get(&key, Freshness::Latest).await?.transpose()?;
            if latest.as_ref().map(|stored| stored.revision) == current.as_ref().map(|stored| stored.revision) {
                return unwritten;
            }
            current = latest;
        }
    }

    /// The check comes after the fence is read, and the write holds only behind that same fence.
    async fn create_if(&self, check: &dyn CreateCheck, key: &Bytes, mutation: Mutation) -> Result<Swap, Status> {
        loop {
            let fence = self.place.binding.open_fence(key).await?;
            check.check().await?;
            match self.swap(key, None, mutation.clone(), Some(&fence)).await {
                Err(_) if fence.has_changed() => {}
                outcome => return outcome,
            }
        }
    }

    async fn swap(
        &self,
        key: &Bytes,
        current: Option<&Stored>,
        mutation: Mutation,
        behind: Option<&SeenFence>,
    ) -> Result<Swap, Status> {
        let value = match &mutation {
            Mutation::Put { value, .. } | Mutation::Replace(value) => Some(value.clone()),
            Mutation::Delete => None,
        };
        let expect = current.map_or(Expect::Absent, |stored| Expect::Modified(stored.revision));
        let _sent = self.quota.admit_write(&mutation).await?;
        let _pass = self.write_gate.admit_write().await?;
        let swap = self.swap_key(key, expect, mutation, behind).await?;
        if let Swap::Committed(revision) = swap {
            self.reader.note_commit(key, value, revision);
        }
        Ok(swap)
    }

    async fn plan(
        &self,
        key: &Bytes,
        current: Option<&Stored>,
        form: &Form,
        dry_run: bool,
        decider: &mut impl Decider,
    ) -> Result<Plan, Status> {
        offload::checkpoint(Work::Write(current.map_or(0, |stored| stored.decoded.object.json().len()))).await;
        let codec = &self.place.codec;
        let seen = match current {
            Some(stored) => Some(codec.present_one(stored.decoded.object.clone(), form).await?),
            None => None,
        };
        let shown =
            seen.as_ref().zip(current).map(|(object, stored)| Current { object, stored: &stored.decoded.object });
        let (mutation, result, outcome): (_, _, fn(Object) -> Outcome) = match (decider.decide(shown).await?, seen) {
            (Action::Remove | Action::Keep, None) => return Err(Status::internal("there is no object")),
            (Action::Keep, Some(seen)) => return Ok(Plan::Unwritten(Outcome::Updated(seen))),
            (Action::Remove, Some(seen)) => (Mutation::Delete, Answer::Known(seen), Outcome::Removed),
            (Action::Put(content, ttl), seen) => {
                let limits = &self.quota.limits;
                bounds::check_depth(limits, &content, [seen.as_ref(), current.map(|stored| &stored.decoded.object)])?;
                if current.is_none() && codec.version_depends_on_release() {
                    self.check_no_kube_apiserver().await?;
                }
                codec.cipher().before_write().await;
                let mut draft = codec.draft(content, current.map(|stored| &stored.decoded)).await?;
                let is_terminating = draft.is_terminating();
                let mut fits = bounds::check_size(limits, &draft, current);
                if fits.is_err() && decider.may_shed_managers() {
                    draft = codec.without_managers(&draft)?;
                    fits = bounds::check_size(limits, &draft, current);
                }
                if let (Some(stored), Some(seen)) = (current, &seen)
                    && ttl == Ttl::OfRoute
                    && stored.decoded.holds(&draft)
                    && codec.cipher().has_key_id(stored.decoded.key_id.as_ref())
                {
                    return Ok(Plan::Unwritten(Outcome::Updated(seen.clone())));
                }
                fits?;
                let value = codec.encode(key, &draft)?;
                if draft.reads_as_written() && !dry_run {
                    self.reader.announce(key, &value);
                }
                let mutation = Mutation::Put { value, ttl: self.lifetime(ttl, is_terminating) };
                // Converted before the write, so that no failure can follow a commit.
                let answer = self.answer(draft, form).await?;
                (mutation, answer, if seen.is_some() { Outcome::Updated } else { Outcome::Created })
            }
        };
        if dry_run {
            let version = current.map(|stored| self.place.version(stored.revision));
            return Ok(Plan::Unwritten(outcome(result.at(version))));
        }
        Ok(Plan::Write { mutation, answer: result, outcome })
    }

    async fn check_no_kube_apiserver(&self) -> Result<(), Status> {
        if !self.place.binding.is_shared_with_kube_apiserver().await? {
            return Ok(());
        }
        let message = format_args!(
            "a kube-apiserver also serves {}, and no version of it can be read by every release of Kubernetes. Give it an \
             override whose `storageVersion` is the one that your release has",
            self.place.route.stored_as.value.name
        );
        Err(Status::new(Reason::MethodNotAllowed, message))
    }

    async fn answer(&self, draft: Draft, form: &Form) -> Result<Answer, Status> {
        if self.place.codec.is_verbatim() || draft.api_version().is_some_and(|it| it == form.api_version()) {
            return Ok(Answer::Draft(draft));
        }
        self.place.codec.present_one(draft.as_read(None), form).await.map(Answer::Known)
    }

    /// A terminating object waits for its finalizers, however long they take.
    fn lifetime(&self, ttl: Ttl, is_terminating: bool) -> Option<Duration> {
        match ttl {
            Ttl::OfRoute if is_terminating => None,
            Ttl::OfRoute => self.ttl,
            Ttl::Never => None,
            Ttl::After(duration) => Some(duration),
        }
    }
}

/// The result of a write, but for its version.
enum Answer {
    Draft(Draft),
    Known(Object),
}

impl Answer {
    fn at(self, version: Option<crate::object::ResourceVersion>) -> Object {
        match self {
            Self::Draft(draft) => draft.as_read(version),
            Self::Known(object) => Object::new(&object.content(), version).without(object.unknown_field()),
        }
    }
}
