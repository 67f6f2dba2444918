//! The task that commits this process's writes, and between them follows those of the others.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_postgres::types::Type;

use super::connection::{Connection, within};
use super::database::{Arguments, Database};
use super::fault::Fault;
use super::read::{CHANGES, Changes};
use super::write::{self, Request};
use crate::backend::Revision;

/// The most that a lost notification delays a watch.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const POLL_TIMEOUT: Duration = Duration::from_secs(3);
/// After this, watches end, so that their clients can turn to another replica.
const OUTAGE: Duration = Duration::from_secs(5);
const COMMIT_REQUESTS: usize = 256;
const COMMIT_BYTES: usize = 4 << 20;

pub struct Writer {
    database: Arc<Database>,
    connection: Option<Connection>,
    answered: Instant,
}

impl Writer {
    pub async fn run(database: Arc<Database>, mut inbox: mpsc::Receiver<Request>) {
        let mut writer = Self { database: database.clone(), connection: None, answered: Instant::now() };
        let (mut waiting, mut next_poll) = (VecDeque::new(), Instant::now());
        loop {
            if waiting.is_empty() {
                tokio::select! {
                    request = inbox.recv() => waiting.extend(request),
                    () = database.news.came.notified() => {}
                    () = sleep_until(next_poll) => {}
                }
            }
            let room = COMMIT_REQUESTS - waiting.len();
            waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(room));
            waiting.retain(|request| !request.reply.is_closed());
            let mut outcome = writer.commit(&mut waiting).await;
            let (news, followed) = (database.news.take(), database.history().and_then(|it| it.followed()));
            if outcome.is_ok() && (followed.is_some_and(|it| it < news) || next_poll <= Instant::now()) {
                outcome = writer.follow(followed).await;
                next_poll = Instant::now() + POLL_INTERVAL;
            }
            database.contact.lock().tried(SystemTime::now());
            if let Err(fault) = outcome {
                let queued = std::iter::from_fn(|| inbox.try_recv().ok());
                write::refuse(&database, waiting.drain(..).chain(queued), &fault.unsent());
                if writer.answered.elapsed() > OUTAGE {
                    database.history().inspect(|history| history.end_watches());
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Fault> {
        if self.database.connect(&mut self.connection).await?
            && let Some(connection) = &self.connection
        {
            // Where it is refused, polling does the same a little later.
            let listen = async { Ok::<_, Fault>(connection.client.batch_execute("LISTEN stowage").await) };
            let _ = within(POLL_TIMEOUT, listen).await.inspect_err(|_| self.connection = None)?;
        }
        Ok(())
    }

    /// Takes as many as one commit can have. Fails only if it has taken none.
    async fn commit(&mut self, waiting: &mut VecDeque<Request>) -> Result<(), Fault> {
        let Some(history) = waiting.front().map(|request| request.history) else { return Ok(()) };
        self.connect().await?;
        let mut bytes = 0;
        let fits = |request: &&Request| {
            let has_room = bytes < COMMIT_BYTES;
            bytes += request.bytes();
            has_room && request.history == history
        };
        let count = waiting.iter().take_while(fits).count();
        write::commit(&self.database, &mut self.connection, waiting.drain(..count).collect()).await;
        Ok(())
    }

    /// While nothing is watched, it only learns the latest revision, by which a loss would be noticed.
    async fn follow(&mut self, after: Option<Revision>) -> Result<(), Fault> {
        let (database, started, asked) = (self.database.clone(), Instant::now(), SystemTime::now());
        let (number, every_key) = (database.history_number(), None::<&[u8]>);
        let arguments: Arguments =
            &[(&every_key, Type::BYTEA), (&every_key, Type::BYTEA), (&after.map_or(i64::MAX, |it| it.0), Type::INT8)];
        let read = async {
            self.connect().await?;
            database.call(&mut self.connection, Some(number), POLL_TIMEOUT, CHANGES, arguments).await
        };
        let Changes { changes, latest, compacted, history, .. } = match read.await.and_then(Changes::of) {
            Err(Fault::OtherHistory) => return Ok(()),
            Err(fault) if started.elapsed() >= POLL_TIMEOUT => {
                database.is_silent.notify_waiters();
                return Err(fault);
            }
            outcome => outcome?,
        };
        self.answered = Instant::now();
        database.contact.lock().answered(asked);
        match after.is_some_and(|after| after < compacted) {
            true => history.change_tail(|tail| tail.restart(latest.max(tail.latest()))),
            false => history.append(changes),
        }
        database.note_latest(&history, latest);
        Ok(())
    }
}
