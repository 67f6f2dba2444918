//! Writes that share one call of `stowage.write`, and so one commit.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::database::{Answer, Arguments, Database};
use super::fault::Fault;
use super::read::bytes;
use crate::backend::{Change, Entry, Error, Expect, Guard, Mutation, Revision};

const WRITE: &str = "SELECT * FROM stowage.write($1, $2, $3, $4, $5, $6, $7, $8, $9)";
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// An entry of an index has at most 2,704 bytes.
const MAX_KEY_BYTES: usize = 2048;
const MAX_VALUE_BYTES: usize = 12 << 20;
/// PostgreSQL's times end.
const LONGEST_TTL: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

pub struct Operation {
    pub key: Bytes,
    pub expect: Option<Expect>,
    pub mutation: Mutation,
}

impl Operation {
    fn value(&self) -> Option<&Bytes> {
        match &self.mutation {
            Mutation::Put { value, .. } | Mutation::Replace(value) => Some(value),
            Mutation::Delete => None,
        }
    }

    fn ttl_millis(&self) -> Option<i64> {
        match self.mutation {
            Mutation::Put { ttl, .. } => ttl.map(|ttl| ttl.min(LONGEST_TTL).as_millis() as i64),
            Mutation::Replace(_) => Some(-1),
            Mutation::Delete => None,
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.key.len() > MAX_KEY_BYTES || self.value().is_some_and(|value| value.len() > MAX_VALUE_BYTES)
    }
}

/// At least one operation, all under one guard. Only one that is alone may expect something.
pub struct Request {
    pub operations: Vec<Operation>,
    pub guard: Option<Guard>,
    /// The number of the history in which it was decided.
    pub history: u64,
    pub reply: oneshot::Sender<Result<Outcome, Error>>,
}

impl Request {
    pub fn bytes(&self) -> usize {
        self.operations.iter().map(|it| it.key.len() + it.value().map_or(0, Bytes::len)).sum()
    }
}

pub enum Outcome {
    Committed(Revision),
    /// The value of `modified` is left out if the answer had no room for it.
    Lost {
        latest: Revision,
        modified: Option<Revision>,
        value: Option<Bytes>,
    },
}

/// Answers each request. They are all of one history.
pub async fn commit(database: &Database, connection: &mut Option<Connection>, requests: Vec<Request>) {
    let outcomes = async {
        let answer = send(database, connection, &requests).await?;
        read_answer(database, answer, &requests)
    };
    match outcomes.await {
        Ok(outcomes) => requests.into_iter().zip(outcomes).for_each(|(it, outcome)| drop(it.reply.send(outcome))),
        Err(fault) => refuse(database, requests, &fault),
    }
}

pub fn refuse(database: &Database, requests: impl IntoIterator<Item = Request>, fault: &Fault) {
    let error = fault.clone().of_write(&database.endpoint);
    requests.into_iter().for_each(|request| drop(request.reply.send(Err(error.clone()))));
}

async fn send(database: &Database, connection: &mut Option<Connection>, requests: &[Request]) -> Result<Answer, Fault> {
    let all = Vec::from_iter(requests.iter().flat_map(|request| {
        request.operations.iter().enumerate().map(|(index, it)| (it, request.guard.as_ref(), index > 0))
    }));
    let arguments: Arguments = &[
        (&Vec::from_iter(all.iter().map(|(it, ..)| &it.key[..])), Type::BYTEA_ARRAY),
        (&Vec::from_iter(all.iter().map(|(it, ..)| it.value().map(|value| &value[..]))), Type::BYTEA_ARRAY),
        (&Vec::from_iter(all.iter().map(|(it, ..)| it.expect.map(Expect::modified))), Type::INT8_ARRAY),
        (&Vec::from_iter(all.iter().map(|(it, ..)| it.ttl_millis())), Type::INT8_ARRAY),
        (&Vec::from_iter(all.iter().map(|(_, guard, _)| guard.map(|it| &it.key[..]))), Type::BYTEA_ARRAY),
        (&Vec::from_iter(all.iter().map(|(_, guard, _)| guard.map(|it| it.expect.modified()))), Type::INT8_ARRAY),
        (&Vec::from_iter(all.iter().map(|(.., continues)| *continues)), Type::BOOL_ARRAY),
    ];
    database.call(connection, requests.first().map(|it| it.history), WRITE_TIMEOUT, WRITE, arguments).await
}

/// Also hands the changes to the watches, which saves reading them back.
fn read_answer(
    database: &Database,
    Answer { rows, history }: Answer,
    requests: &[Request],
) -> Result<Vec<Result<Outcome, Error>>, Fault> {
    let (mut rows, mut outcomes, mut changes) = (rows.iter(), Vec::new(), Vec::new());
    let (mut latest, mut has_gap) = (Revision(0), false);
    for request in requests {
        let mut outcome = Err(Error::Fenced);
        for operation in &request.operations {
            let row = rows.next().ok_or_else(|| Fault::Unanswered("its answer is too short".into()))?;
            let (modified, value) = (row.try_get::<_, Option<i64>>(2)?.map(Revision), bytes(row, 3)?);
            latest = Revision(row.try_get(1)?);
            outcome = match row.try_get(0)? {
                "fenced" => Err(Error::Fenced),
                "lost" => Ok(Outcome::Lost { latest, modified, value }),
                "unchanged" => Ok(Outcome::Committed(latest)),
                _ => {
                    has_gap |= modified.is_some() && value.is_none();
                    let key = operation.key.clone();
                    let previous =
                        modified.zip(value).map(|(modified, value)| Entry { key: key.clone(), value, modified });
                    let change = Change { key, revision: latest, value: operation.value().cloned(), previous };
                    changes.extend((!has_gap).then_some(change));
                    Ok(Outcome::Committed(latest))
                }
            };
        }
        outcomes.push(outcome);
    }
    history.append(changes);
    database.note_latest(&history, latest);
    Ok(outcomes)
}
