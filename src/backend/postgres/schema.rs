//! Checks that a database is fit to be a cluster, and creates the schema in one that has none.

use tokio_postgres::Client;

use super::fault::Fault;

const FORMAT: i32 = 1;
const OLDEST_SERVER: i32 = 140_000;
/// Three tables and four indexes. A restore makes the indexes last.
const LOGGED_RELATIONS: i64 = 7;

const SURVEY: &str = "
    SELECT current_setting('server_version_num')::integer, pg_is_in_recovery(),
        current_setting('transaction_isolation'), count(*), count(*) FILTER (WHERE relpersistence = 'p'),
        current_setting('transaction_read_only') = 'on', 'off' IN (current_setting('fsync'), current_setting('full_page_writes'))
    FROM pg_class WHERE relnamespace = to_regnamespace('stowage')
        AND relname IN ('state', 'log', 'keys', 'log_pkey', 'keys_pkey', 'log_by_key', 'keys_by_expiry')";

/// The lock is for replicas that start together.
const CREATE: &str = concat!(
    "DO $create$ DECLARE function_name text; BEGIN
    PERFORM pg_advisory_xact_lock(1937010551, 0);
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'stowage' AND tablename = 'state') THEN RETURN; END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'stowage') THEN CREATE SCHEMA stowage; END IF;\n",
    include_str!("schema.sql"),
    "END $create$"
);

#[derive(Clone, Copy)]
pub struct Needs {
    pub writes: bool,
    pub durability: bool,
}

/// The schema is created only if it has never been seen. Otherwise it may be amid a restore.
pub async fn prepare(client: &Client, needs: Needs, was_seen: bool) -> Result<(), Fault> {
    let refuse = |why: &str| Err(Fault::Rejected(why.to_owned()));
    let survey = client.query_typed_one(SURVEY, &[]).await?;
    if survey.try_get::<_, i32>(0)? < OLDEST_SERVER {
        return refuse("it is older than PostgreSQL 14");
    }
    if survey.try_get(1)? {
        return refuse("it is a standby, which may lag and takes no writes; give the address of the primary");
    }
    if survey.try_get::<_, &str>(2)? != "read committed" {
        return refuse(
            "its transactions are not read committed; run ALTER ROLE CURRENT_USER SET default_transaction_isolation \
             = 'read committed' as stowage's user",
        );
    }
    if needs.writes && survey.try_get(5)? {
        return refuse("its transactions are read-only; turn default_transaction_read_only off");
    }
    if needs.durability && survey.try_get(6)? {
        return refuse(
            "fsync or full_page_writes is off, so a power loss could undo acknowledged writes. Turn both on, or set \
             skipDurabilityChecks if its storage makes up for them",
        );
    }
    let (relations, logged): (i64, i64) = (survey.try_get(3)?, survey.try_get(4)?);
    if relations == 0 {
        if was_seen {
            return refuse("the schema stowage has gone; restore it, or restart stowage to begin with an empty one");
        }
        if !needs.writes {
            return refuse("it has no schema stowage, and it is open only for reading");
        }
        client.batch_execute(CREATE).await.map_err(|error| match Fault::from(error) {
            Fault::Rejected(why) => Fault::Rejected(format!(
                "cannot create the schema stowage: {why}; the user must own the database, or a schema of that name"
            )),
            fault => fault,
        })?;
    }
    let incomplete = "the schema stowage is incomplete; if it is being restored, let that finish";
    let states = client.query_typed("SELECT format FROM stowage.state", &[]).await?;
    match states.first().map(|state| state.try_get(0)).transpose()? {
        None => refuse(incomplete),
        Some::<i32>(format) if format != FORMAT => {
            refuse(&format!("the schema stowage has format {format}, and this release knows only {FORMAT}"))
        }
        _ if logged < relations => refuse("a table in the schema stowage is unlogged, so a crash would empty it"),
        _ if (1..LOGGED_RELATIONS).contains(&relations) => refuse(incomplete),
        _ => Ok(()),
    }
}
