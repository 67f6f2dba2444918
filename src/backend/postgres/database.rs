//! Calls the schema's functions, and notices when the database has become another.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::connection::{Connection, Connector, within};
use super::contact::Contact;
use super::fault::Fault;
use super::history::{History, Identity};
use super::schema::{self, Needs};
use crate::backend::{Error, Revision};

/// Beside the writer's one.
const READ_CONNECTIONS: usize = 4;
/// Only for a connection that has died unseen. A server that hangs is noticed sooner, by the writer.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(5);
/// So that not every call that waits logs in, only to hear the same.
const REFUSAL_LASTS: Duration = Duration::from_millis(500);
/// Ours, then those of a missing schema, function or table, then those of a standby.
const SIGNS_OF_ANOTHER_INSTANCE: [&str; 6] = ["ST001", "3F000", "42883", "42P01", "0A000", "25006"];

/// After the two that every function has.
pub type Arguments<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// A history, on one run of one server.
struct Session {
    instance: String,
    history: Arc<History>,
}

pub struct Database {
    pub endpoint: String,
    connector: Connector,
    needs: Needs,
    session: ArcSwapOption<Session>,
    identifying: tokio::sync::Mutex<()>,
    idle: Mutex<Vec<Connection>>,
    room: Semaphore,
    /// Fails the reads that are waiting.
    pub is_silent: Notify,
    pub news: Arc<News>,
    pub contact: Mutex<Contact>,
    /// Why the last login, or the last look at the database, was refused, and when.
    refusal: Mutex<Option<(String, Instant)>>,
}

/// A revision that the log is said to have. It only wakes the writer, which then asks.
#[derive(Default)]
pub struct News {
    revision: AtomicI64,
    pub came: Notify,
}

impl News {
    pub fn tell(&self, revision: Revision) {
        self.revision.fetch_max(revision.0, Relaxed);
        self.came.notify_one();
    }

    pub fn take(&self) -> Revision {
        Revision(self.revision.swap(0, Relaxed))
    }
}

pub struct Answer {
    pub rows: Vec<Row>,
    pub history: Arc<History>,
}

/// Gives its connection back also if the call is dropped, whose answer is then passed over.
struct Lent<'a>(Option<Connection>, &'a Mutex<Vec<Connection>>);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.1.lock().extend(self.0.take());
    }
}

impl Database {
    pub fn new(connector: Connector, needs: Needs) -> Self {
        let (session, identifying, idle, is_silent, news, contact, refusal) = Default::default();
        let (endpoint, room) = (connector.url.endpoint(), Semaphore::new(READ_CONNECTIONS));
        Self { endpoint, connector, needs, session, identifying, idle, room, is_silent, news, contact, refusal }
    }

    fn note_refusal(&self, fault: Fault) -> Fault {
        let Fault::Rejected(why) = fault else { return fault.unsent() };
        *self.refusal.lock() = Some((why.clone(), Instant::now()));
        Fault::Unsent(why)
    }

    /// `None` until the database has answered.
    pub fn history(&self) -> Option<Arc<History>> {
        self.session.load().as_ref().map(|session| session.history.clone())
    }

    pub fn history_number(&self) -> u64 {
        self.session.load().as_ref().map_or(0, |session| session.history.number)
    }

    pub fn error(&self, fault: impl Into<Fault>) -> Error {
        fault.into().of_read(&self.endpoint)
    }

    pub fn note_latest(&self, history: &History, latest: Revision) {
        history.reach(latest);
        if history.followed().is_some_and(|followed| followed < latest) {
            self.news.tell(latest);
        }
    }

    pub fn disconnect(&self) {
        self.idle.lock().clear();
    }

    /// For a call that can be repeated. With `history`, it is asked only in that one.
    pub async fn ask(&self, history: Option<u64>, sql: &str, arguments: Arguments<'_>) -> Result<Answer, Fault> {
        let ask = async {
            let _room = self.room.acquire().await;
            let mut lent = Lent(self.idle.lock().pop(), &self.idle);
            let was_idle = lent.0.is_some();
            match self.call(&mut lent.0, history, READ_TIMEOUT, sql, arguments).await {
                Err(Fault::Unanswered(_)) if was_idle => {
                    self.disconnect();
                    self.call(&mut lent.0, history, READ_TIMEOUT, sql, arguments).await
                }
                outcome => outcome,
            }
        };
        let answer = tokio::select! {
            answer = ask => Some(answer),
            () = self.is_silent.notified() => None,
        };
        answer.unwrap_or_else(|| {
            self.disconnect();
            Err(Fault::Unanswered("it does not answer".into()))
        })
    }

    /// Makes the connection if there is none that is fit for use. True if it has.
    pub async fn connect(&self, slot: &mut Option<Connection>) -> Result<bool, Fault> {
        // One that has served an earlier history may lead to a primary that has been replaced.
        slot.take_if(|it| it.client.is_closed() || it.history.is_some_and(|number| number != self.history_number()));
        if slot.is_some() {
            return Ok(false);
        }
        if let Some((why, _)) = self.refusal.lock().as_ref().filter(|(_, when)| when.elapsed() < REFUSAL_LASTS) {
            return Err(Fault::Unsent(why.clone()));
        }
        let news = self.news.clone();
        let tell = move |payload: &str| news.tell(Revision(payload.parse().unwrap_or(i64::MAX)));
        *slot = Some(self.connector.connect(tell).await.map_err(|fault| self.note_refusal(fault))?);
        Ok(true)
    }

    /// After a failure the connection is given up, so that the next one looks the server's name up again.
    pub async fn call(
        &self,
        slot: &mut Option<Connection>,
        history: Option<u64>,
        patience: Duration,
        sql: &str,
        arguments: Arguments<'_>,
    ) -> Result<Answer, Fault> {
        self.connect(slot).await?;
        let connection = slot.as_mut().expect("it has just been made");
        let answer = self.call_on(&connection.client, history, patience, sql, arguments).await;
        match &answer {
            Ok(answer) => connection.history = Some(answer.history.number),
            Err(_) => *slot = None,
        }
        answer
    }

    async fn call_on(
        &self,
        client: &Client,
        history: Option<u64>,
        patience: Duration,
        sql: &str,
        arguments: Arguments<'_>,
    ) -> Result<Answer, Fault> {
        let mut session = match self.session.load_full() {
            Some(session) => session,
            None => self.identify(client, None).await?,
        };
        let mut may_repeat = true;
        loop {
            if history.is_some_and(|number| number != session.history.number) {
                return Err(Fault::OtherHistory);
            }
            let reached = session.history.reached().0;
            let whom: Arguments = &[(&session.instance, Type::TEXT), (&reached, Type::INT8)];
            let all = [whom, arguments].concat();
            let call = async { Ok::<_, Fault>(client.query_typed(sql, &all).await) };
            match within(patience, call).await? {
                Ok(rows) => return Ok(Answer { rows, history: session.history.clone() }),
                Err(error)
                    if may_repeat && error.code().is_some_and(|it| SIGNS_OF_ANOTHER_INSTANCE.contains(&it.code())) => {}
                Err(error) => return Err(error.into()),
            }
            (session, may_repeat) = (self.identify(client, Some(&session)).await?, false);
        }
    }

    /// Gives something newer than `seen`.
    async fn identify(&self, client: &Client, seen: Option<&Arc<Session>>) -> Result<Arc<Session>, Fault> {
        let identify = async {
            let _alone = self.identifying.lock().await;
            let known = self.session.load_full();
            if let Some(newer) = known.clone().filter(|known| seen.is_none_or(|seen| !Arc::ptr_eq(seen, known))) {
                return Ok(newer);
            }
            let known = known.map(|session| session.history.clone());
            let session = Arc::new(self.open_session(client, known.clone()).await?);
            self.session.store(Some(session.clone()));
            if let Some(ended) = known.filter(|known| known.number != session.history.number) {
                ended.end_watches();
            }
            Ok::<_, Fault>(session)
        };
        within(IDENTIFY_TIMEOUT, identify).await.map_err(|fault| self.note_refusal(fault))
    }

    async fn open_session(&self, client: &Client, known: Option<Arc<History>>) -> Result<Session, Fault> {
        schema::prepare(client, self.needs, known.is_some()).await?;
        let asked = SystemTime::now();
        let was_in_contact = self.contact.lock().is_unbroken(asked);
        let (before, reached) = (known.as_ref().map(|it| &it.identity), known.as_ref().map_or(0, |it| it.reached().0));
        let arguments: Arguments = &[
            (&before.map(|it| &it.lineage), Type::TEXT),
            (&before.map(|it| &it.incarnation), Type::TEXT),
            (&reached, Type::INT8),
            (&was_in_contact, Type::BOOL),
            (&self.needs.writes, Type::BOOL),
        ];
        let row = client.query_typed_one("SELECT * FROM stowage.identify($1, $2, $3, $4, $5)", arguments).await?;
        let identity = Identity { lineage: row.try_get(0)?, incarnation: row.try_get(1)?, cluster_id: row.try_get(2)? };
        let latest = Revision(row.try_get(4)?);
        let history = match &known {
            Some(known) if known.identity.cluster_id == identity.cluster_id && latest.0 >= reached => known.clone(),
            _ => Arc::new(History::new(known.as_deref(), identity, latest)),
        };
        self.contact.lock().answered(asked);
        Ok(Session { instance: row.try_get(3)?, history })
    }
}
