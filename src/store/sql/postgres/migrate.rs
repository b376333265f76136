//! Brings a database to this version's schema.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Transaction};

use crate::store::sql::broadcast::CHANNEL;
use crate::store::sql::database::{SetupError, migrations_after};

const MIGRATIONS: &[&str] = &[
    include_str!("../schema/postgres-1.sql"),
    include_str!("../schema/postgres-2.sql"),
    include_str!("../schema/postgres-3.sql"),
    include_str!("../schema/postgres-4.sql"),
];
/// The oldest schema whose servers can run beside this one.
const OLDEST_PEER: i64 = 2;
/// A migration may take long. The number is "a2ad" in ASCII.
const MIGRATION_LOCK: &str = "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(1630691684)";
/// While a migration waits for a table, every other replica's statements on that table queue behind it.
/// So it soon gives way, to `pg_dump` for example, and tries again after a pause.
const SHORT_LOCK_WAIT: &str = "SET LOCAL lock_timeout = '200ms'";
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LOCK_FAILURES: [SqlState; 2] = [
    SqlState::LOCK_NOT_AVAILABLE,
    SqlState::T_R_DEADLOCK_DETECTED,
];
/// The sessions of a replica that has just exited take a moment to end.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
const EXIT_POLL: Duration = Duration::from_millis(100);

/// Creates or upgrades the schema. It keeps trying for as long as another session holds a table that it needs.
pub async fn migrate(client: &mut Client) -> Result<(), SetupError> {
    let mut has_warned = false;
    loop {
        match migrate_in_one_transaction(client).await {
            Err(SetupError::Postgres(error))
                if error
                    .code()
                    .is_some_and(|code| LOCK_FAILURES.contains(code)) => {}
            outcome => return outcome,
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                "the start waits until another session, such as pg_dump, lets go of the store's tables"
            );
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn migrate_in_one_transaction(client: &mut Client) -> Result<(), SetupError> {
    let transaction = client
        .build_transaction()
        .isolation_level(tokio_postgres::IsolationLevel::ReadCommitted)
        .start()
        .await?;
    transaction.batch_execute(MIGRATION_LOCK).await?;
    transaction.batch_execute(SHORT_LOCK_WAIT).await?;
    let encoding: String = transaction
        .query_one("SHOW server_encoding", &[])
        .await?
        .try_get(0)?;
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(SetupError::Encoding(encoding));
    }
    let tables = transaction
        .query(
            // An extension's tables, such as PostGIS's, are no sign of another program.
"SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND NOT EXISTS (
                SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'
                AND objid = format('%I.%I', schemaname, tablename)::regclass)",
            &[],
        )
        .await?;
    if tables.is_empty() {
        transaction
            .batch_execute(
                "CREATE TABLE a2ad_schema (version BIGINT NOT NULL); INSERT INTO a2ad_schema VALUES (0)",
            )
            .await?;
    } else if !tables
        .iter()
        .any(|table| table.get::<_, &str>(0) == "a2ad_schema")
    {
        return Err(SetupError::ForeignTables);
    }
    let version = transaction
        .query_one("SELECT version FROM a2ad_schema", &[])
        .await?
        .try_get(0)?;
    let pending = migrations_after(version, MIGRATIONS)?;
    if (1..OLDEST_PEER).contains(&version) {
        refuse_older_replicas(&transaction).await?;
    }
    for migration in pending {
        transaction.batch_execute(migration).await?;
    }
    // Last, because under a publication this table can be updated only once it has its primary key.
    if !pending.is_empty() {
        let update = format!("UPDATE a2ad_schema SET version = {}", MIGRATIONS.len());
        transaction.batch_execute(&update).await?;
    }
    Ok(transaction.commit().await?)
}

/// Every replica keeps a session whose last statement is a `LISTEN` on this schema's channel. Where
/// PostgreSQL hides that statement, the session's name has to do. A replica that is cut off just now
/// goes unnoticed, and the new schema then refuses its statements.
async fn refuse_older_replicas(transaction: &Transaction<'_>) -> Result<(), SetupError> {
    let find = format!(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND (query = 'LISTEN ' || {CHANNEL}
            OR query = '<insufficient privilege>' AND application_name = 'a2ad'
            OR state = 'disabled' AND application_name = 'a2ad' AND pid <> pg_backend_pid())"
    );
    let give_up = Instant::now() + EXIT_PATIENCE;
    while !transaction.query(&find, &[]).await?.is_empty() {
        if Instant::now() > give_up {
            return Err(SetupError::OlderReplicas);
        }
        sleep(EXIT_POLL).await;
        transaction
            .batch_execute("SELECT pg_stat_clear_snapshot()")
            .await?;
    }
    Ok(())
}
