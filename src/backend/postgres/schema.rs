//! Checks that a database is fit to be a cluster, and creates the schema in one that has none.

use tokio_postgres::Client;

use super::fault::Fault;

const FORMAT: i32 = 1;
const OLDEST_SERVER: i32 = 140_000;
/// Three tables and four indexes. A restore makes the indexes last.
const LOGGED_RELATIONS: i64 = 7;

const SURVEY: &str = "
    SELECT current_setting('server_version_num')::integer, pg_is_in_recovery(),
        current_setting('transaction_isolation'), count(*), count(*) FILTER (WHERE relpersistence = 'p')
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

/// `absent` is why the schema must not be created, if it must not.
pub async fn prepare(client: &Client, absent: Option<&str>, checks_durability: bool) -> Result<(), Fault> {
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
    let (relations, logged): (i64, i64) = (survey.try_get(3)?, survey.try_get(4)?);
    if relations == 0 {
        absent.map_or(Ok(()), refuse)?;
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
        _ if checks_durability => Ok(client.batch_execute("SELECT stowage.check_durability()").await?),
        _ => Ok(()),
    }
}
