//! One key as a register, for porcupine, and a history as operations on it.

use std::time::Duration;

use porcupine_rs::{Model, Operation};

use crate::history::{Failure, History, Key, Outcome, Span, Verb, Write, WriteId};

#[derive(Clone)]
pub struct Register;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Open(Option<WriteId>),
    /// After the last answer. The writes that were never applied are put here.
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub enum Test {
    Absent,
    Present,
    Is(WriteId),
    IsOtherThan(WriteId),
}

impl Test {
    fn passes(self, held: Option<WriteId>) -> bool {
        match self {
            Self::Absent => held.is_none(),
            Self::Present => held.is_some(),
            Self::Is(write) => held == Some(write),
            Self::IsOtherThan(write) => held.is_some_and(|held| held != write),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Read(Test),
    Write(Test, Option<WriteId>),
    MaybeWrite(Test, Option<WriteId>),
    Close,
}

impl Model for Register {
    type State = Content;
    type Op = Step;
    type Metadata = ();

    fn init() -> Content {
        Content::Open(None)
    }

    fn step(content: &Content, step: &Step) -> (bool, Content) {
        match (*content, *step) {
            (Content::Closed, step) => (matches!(step, Step::MaybeWrite(..)), Content::Closed),
            (_, Step::Close) => (true, Content::Closed),
            (Content::Open(held), Step::Read(test)) => (test.passes(held), *content),
            (Content::Open(held), Step::Write(test, next) | Step::MaybeWrite(test, next)) => {
                (test.passes(held), Content::Open(next))
            }
        }
    }
}

const CLOSING: i64 = i64::MAX - 2;

pub fn operations(history: &History, key: Key) -> Vec<Operation<Register>> {
    let nanos = |time: Duration| time.as_nanos() as i64;
    let between =
        |call_time, return_time, op| Operation { client_id: None, call_time, return_time, op, metadata: None };
    let during = |span: Span, step| between(nanos(span.called), nanos(span.returned), step);
    let read = |span, found: Option<WriteId>| during(span, Step::Read(found.map_or(Test::Absent, Test::Is)));

    let mut operations = vec![between(CLOSING, CLOSING + 1, Step::Close)];
    let gets = history.gets.iter().filter(|get| get.key == key);
    operations.extend(gets.map(|get| read(get.span, get.found.map(|state| state.write))));
    operations
        .extend(history.lists.iter().map(|list| read(list.span, list.snapshot.get(key).map(|state| state.write))));
    let sightings = history.sightings();
    for write in history.writes.iter().filter(|write| write.key == key) {
        let (span, needs, result) = (write.span, requirement(write), write.result());
        operations.extend(match &write.outcome {
            Outcome::Applied { replaced, .. } => {
                // If the answer and the precondition disagree, no order can satisfy both.
                if let (Some(replaced), Some(condition)) = (*replaced, write.condition)
                    && replaced != condition.write
                {
                    Some(during(span, Step::Close))
                } else {
                    Some(during(span, Step::Write(replaced.map_or(needs, Test::Is), result)))
                }
            }
            Outcome::Deleted => Some(during(span, Step::Write(needs, None))),
            Outcome::Failed(Failure::Refused(reason)) => {
                what_a_refusal_saw(write, reason).map(|test| during(span, Step::Read(test)))
            }
            // One that was seen was applied by then. Any other may be applied at any later time, or never.
            Outcome::Failed(Failure::Unknown(_)) => Some(match sightings.get(&write.id) {
                Some(&seen) => during(Span { returned: seen.max(span.called), ..span }, Step::Write(needs, result)),
                None => between(nanos(span.called), i64::MAX, Step::MaybeWrite(needs, result)),
            }),
        });
    }
    operations
}

fn requirement(write: &Write) -> Test {
    match write.condition {
        Some(state) => Test::Is(state.write),
        None if write.verb == Verb::Create => Test::Absent,
        None => Test::Present,
    }
}

fn what_a_refusal_saw(write: &Write, reason: &str) -> Option<Test> {
    match reason {
        "NotFound" => Some(Test::Absent),
        "AlreadyExists" => Some(Test::Present),
        "Conflict" => write.condition.map(|state| Test::IsOtherThan(state.write)),
        _ => None,
    }
}
