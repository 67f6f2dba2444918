//! Pages of keys, and changes from the log.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::database::{Answer, Arguments, Database};
use super::fault::Fault;
use super::history::{Count, History};
use crate::backend::{Change, Entry, Error, KeyRange, Page, Read, Revision};

pub const CHANGES: &str = "SELECT * FROM stowage.changes($1, $2, $3, $4, $5)";
const READ: &str = "SELECT * FROM stowage.read($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
/// Fewer are counted anew.
const WORTH_KEEPING: i64 = 16;

pub fn bytes(row: &Row, column: usize) -> Result<Option<Bytes>, Fault> {
    Ok(row.try_get::<_, Option<&[u8]>>(column)?.map(Bytes::copy_from_slice))
}

fn split_last(rows: &[Row]) -> Result<(&Row, &[Row]), Fault> {
    rows.split_last().ok_or_else(|| Fault::Unanswered("its answer is empty".into()))
}

pub async fn page(database: &Database, read: Read) -> Result<Page, Error> {
    let outcome = match try_page(database, &read).await {
        Err(Fault::OtherHistory) => try_page(database, &read).await,
        outcome => outcome,
    };
    outcome.map_err(|fault| database.error(fault))?
}

async fn try_page(database: &Database, read: &Read) -> Result<Result<Page, Error>, Fault> {
    let (history, range) = (database.history(), &read.range);
    let known = history.as_ref().and_then(|it| it.nearest_count(range)).filter(|_| range.start < range.end);
    let most = |limit: Option<usize>| limit.and_then(|it| i64::try_from(it).ok()).unwrap_or(i64::MAX);
    let arguments: Arguments = &[
        (&&range.start[..], Type::BYTEA),
        (&&range.end[..], Type::BYTEA),
        (&read.at.map(|at| at.0), Type::INT8),
        (&most(read.limit), Type::INT8),
        (&most(read.max_bytes), Type::INT8),
        (&read.keys_only, Type::BOOL),
        (&read.modified_after.map_or(0, |after| after.0), Type::INT8),
        (&read.guard.as_ref().map(|guard| &guard.key[..]), Type::BYTEA),
        (&read.guard.as_ref().map(|guard| guard.expect.modified()), Type::INT8),
        (&known.as_ref().map(|it| &it.range.start[..]), Type::BYTEA),
        (&known.as_ref().map(|it| it.at.0), Type::INT8),
        (&known.as_ref().map(|it| it.keys), Type::INT8),
    ];
    let Answer { rows, history } = database.ask(history.map(|it| it.number), READ, arguments).await?;
    let (last, rows) = split_last(&rows)?;
    let latest = Revision(last.try_get(2)?);
    database.note_latest(&history, latest);
    let at = read.at.unwrap_or(latest);
    let Some(keys) = last.try_get::<_, Option<i64>>(4)? else {
        return Ok(Err(match last.try_get(6)? {
            true => Error::Fenced,
            false if at > latest => Error::FutureRevision,
            false => Error::Compacted,
        }));
    };
    if keys >= WORTH_KEEPING {
        history.keep_count(Count { range: range.clone(), at, keys });
    }
    let mut page = Page { entries: Vec::new(), ttls: Vec::new(), count: keys.unsigned_abs(), latest };
    for row in rows {
        let (key, value) = (bytes(row, 0)?.unwrap_or_default(), bytes(row, 1)?.unwrap_or_default());
        page.entries.push(Entry { key, value, modified: Revision(row.try_get(2)?) });
        if read.with_ttls {
            let left = row.try_get::<_, Option<i64>>(3)?;
            page.ttls.push(left.map(|millis| Duration::from_secs(millis.max(1).unsigned_abs().div_ceil(1000))));
        }
    }
    Ok(Ok(page))
}

/// An answer to [`CHANGES`].
pub struct Changes {
    /// Empty if their start is compacted.
    pub changes: Vec<Change>,
    pub through: Revision,
    pub latest: Revision,
    pub compacted: Revision,
    pub history: Arc<History>,
}

impl Changes {
    pub fn of(Answer { rows, history }: Answer) -> Result<Self, Fault> {
        let (last, rows) = split_last(&rows)?;
        let change = |row: &Row| {
            let key = bytes(row, 0)?.unwrap_or_default();
            let previous = match (row.try_get(3)?, bytes(row, 4)?) {
                (Some(modified), Some(value)) => Some(Entry { key: key.clone(), value, modified: Revision(modified) }),
                (Some(_), None) => return Err(Fault::Rejected("a row is missing from stowage.log".into())),
                (None, _) => None,
            };
            Ok(Change { key, revision: Revision(row.try_get(2)?), value: bytes(row, 1)?, previous })
        };
        let changes = rows.iter().map(change).collect::<Result<_, _>>()?;
        let [through, latest, compacted] = [2, 5, 6].map(|column| last.try_get(column).map(Revision));
        Ok(Self { changes, through: through?, latest: latest?, compacted: compacted?, history })
    }

    pub async fn read(
        database: &Database,
        history: Option<u64>,
        range: &KeyRange,
        after: Revision,
    ) -> Result<Self, Error> {
        let arguments: Arguments =
            &[(&&range.start[..], Type::BYTEA), (&&range.end[..], Type::BYTEA), (&after.0, Type::INT8)];
        let read = database.ask(history, CHANGES, arguments).await.and_then(Self::of);
        read.inspect(|it| database.note_latest(&it.history, it.latest)).map_err(|fault| database.error(fault))
    }

    /// No changes, but where the log starts and ends.
    pub async fn span(database: &Database) -> Result<Self, Error> {
        Self::read(database, None, &KeyRange::single(b""), Revision(i64::MAX)).await
    }
}
