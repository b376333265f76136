//! PostgreSQL, for any number of replicas.

use std::error::Error;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use deadpool_postgres::{Client, Hook, HookError, Manager, Pool};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};
use tokio_postgres::AsyncMessage;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tonic::async_trait;

use super::SqlStore;
use super::backend::Backend;
use super::broadcast::{Broadcast, CHANNEL};
use super::database::{Database, DatabaseError, SetupError, Statement, migrations_after};
use super::postgres_url::Connector;
use super::row::{Row, Value};
use crate::error::chain;
use crate::store::{Limits, Signals};

const MIGRATIONS: &[&str] = &[
    include_str!("schema/postgres-1.sql"),
    include_str!("schema/postgres-2.sql"),
];
const READ_CONNECTIONS: usize = 6;
/// The writer, and a purge or a probe. They have a pool of their own, so that readers cannot starve a lease.
const WRITE_CONNECTIONS: usize = 2;
const TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const SESSION: &str = "
    -- Frees the locks of a replica that pauses while it sends a transaction.
    SET idle_in_transaction_session_timeout = '3s';
    -- The database gives up before we do, so that a refusal is certain and no session is left waiting.
    SET lock_timeout = '5s'; SET statement_timeout = '8s';
    -- Each statement is written for one index. A plan is kept, and must still fit when a small table has grown.
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off";
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// A migration may take long. The number is "a2ad" in ASCII.
const MIGRATION_LOCK: &str = "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(1630691684)";

type AnyError = Box<dyn Error + Send + Sync>;

struct Postgres {
    readers: Pool,
    writers: Pool,
}

pub async fn open(
    connector: Connector,
    limits: Limits,
    signals: Arc<Signals>,
) -> Result<SqlStore, SetupError> {
    let database = Postgres {
        readers: pool(&connector, READ_CONNECTIONS)?,
        writers: pool(&connector, WRITE_CONNECTIONS)?,
    };
    migrate(&mut client(&database.writers).await?).await?;
    let backend = Backend::new(database, limits, signals, Some(crate::store::random_id()));
    let mut store = SqlStore::start(backend.clone());
    // Waits until it listens or has failed to, so that no hint is lost once the server takes calls.
    let (listening, started) = tokio::sync::oneshot::channel();
    store
        .jobs
        .spawn(keep_listening(backend, connector, listening));
    let _ = started.await;
    Ok(store)
}

impl From<tokio_postgres::Error> for SetupError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Driver(error.into())
    }
}

fn pool(connector: &Connector, size: usize) -> Result<Pool, SetupError> {
    let set_up_session = Hook::async_fn(|client, _| {
        Box::pin(async {
            client
                .batch_execute(SESSION)
                .await
                .map_err(HookError::Backend)
        })
    });
    let manager = Manager::new(connector.config.clone(), connector.tls.clone());
    let pool = Pool::builder(manager)
        .max_size(size)
        .post_create(set_up_session)
        .build();
    pool.map_err(|error| SetupError::Driver(error.into()))
}

async fn client(pool: &Pool) -> Result<Client, SetupError> {
    match timeout(TIMEOUT, pool.get()).await {
        Ok(Ok(client)) => Ok(client),
        // The pool's own text would repeat the cause.
        Ok(Err(deadpool_postgres::PoolError::Backend(error))) => Err(error.into()),
        Ok(Err(error)) => Err(SetupError::Driver(error.into())),
        Err(_) => Err(SetupError::Timeout),
    }
}

async fn migrate(client: &mut Client) -> Result<(), SetupError> {
    let transaction = client
        .build_transaction()
        .isolation_level(tokio_postgres::IsolationLevel::ReadCommitted)
        .start()
        .await?;
    transaction.batch_execute(MIGRATION_LOCK).await?;
    let encoding: String = transaction
        .query_one("SHOW server_encoding", &[])
        .await?
        .try_get(0)?;
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(SetupError::Encoding(encoding));
    }
    let tables = transaction
        .query(
            "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()",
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

/// This connection also tells an idle replica that the database has gone.
async fn keep_listening(
    backend: Arc<Backend>,
    connector: Connector,
    started: tokio::sync::oneshot::Sender<()>,
) {
    let mut started = Some(started);
    loop {
        let on_listening = || match started.take() {
            Some(started) => started.send(()).unwrap_or_default(),
            None => backend.wake_all(),
        };
        let cause = listen(&backend, &connector, on_listening)
            .await
            .map_or_else(|error| chain(&error), |()| "it hung up".into());
        backend.mark_down(&DatabaseError::Down(cause));
        started = None;
        sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen(
    backend: &Backend,
    connector: &Connector,
    on_listening: impl FnOnce(),
) -> Result<(), tokio_postgres::Error> {
    let (client, mut connection) = connector.config.connect(connector.tls.clone()).await?;
    let subscribe = async {
        let channel: String = client
            .query_one(&format!("SELECT {CHANNEL}"), &[])
            .await?
            .try_get(0)?;
        client.batch_execute(&format!("LISTEN {channel}")).await?;
        on_listening();
        std::future::pending().await
    };
    let receive = async {
        while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message? {
                match serde_json::from_str::<Broadcast>(notification.payload()) {
                    Ok(broadcast) if Some(broadcast.from) == backend.replica_id() => {}
                    Ok(broadcast) => backend.deliver(&broadcast.hints),
                    // From a newer replica, perhaps.
                    Err(_) => backend.wake_all(),
                }
            }
        }
        Ok(())
    };
    tokio::select! {
        result = subscribe => result,
        result = receive => result,
    }
}

/// Sends all the statements before it reads any answer, so a transaction takes one round trip.
async fn pipeline(
    client: &Client,
    statements: &[Statement],
    as_transaction: bool,
) -> Result<Vec<Vec<Row>>, tokio_postgres::Error> {
    let mut requests: Vec<BoxFuture<'_, Result<Vec<tokio_postgres::Row>, _>>> = Vec::new();
    let simple = |sql| {
        client
            .batch_execute(sql)
            .map(|done| done.map(|()| Vec::new()))
            .boxed()
    };
    if as_transaction {
        requests.push(simple(BEGIN));
    }
    for statement in statements {
        let prepared = client.prepare_cached(&statement.sql).await?;
        let params: Vec<_> = statement
            .params
            .iter()
            .map(|param| param as &(dyn ToSql + Sync))
            .collect();
        requests.push(async move { client.query(&prepared, &params).await }.boxed());
    }
    // After an error, COMMIT rolls back.
    if as_transaction {
        requests.push(simple("COMMIT"));
    }

    // A request is sent when it is first polled.
    let sent: Vec<_> = requests
        .iter_mut()
        .map(|request| request.now_or_never())
        .collect();
    let mut results = Vec::new();
    for (request, early) in requests.into_iter().zip(sent) {
        results.push(match early {
            Some(result) => result,
            None => request.await,
        });
    }
    results.into_iter().map(|rows| read_rows(&rows?)).collect()
}

fn read_rows(rows: &[tokio_postgres::Row]) -> Result<Vec<Row>, tokio_postgres::Error> {
    let read =
        |row: &tokio_postgres::Row| (0..row.len()).map(|column| row.try_get(column)).collect();
    let values = rows.iter().map(read).collect::<Result<_, _>>()?;
    let columns = rows.first().map_or(&[][..], tokio_postgres::Row::columns);
    Ok(Row::all(
        columns.iter().map(tokio_postgres::Column::name),
        values,
    ))
}

async fn run(
    pool: &Pool,
    statements: &[Statement],
    as_transaction: bool,
) -> Result<Vec<Vec<Row>>, DatabaseError> {
    const RACES: [SqlState; 4] = [
        SqlState::NOT_NULL_VIOLATION,
        SqlState::UNIQUE_VIOLATION,
        SqlState::FOREIGN_KEY_VIOLATION,
        SqlState::T_R_DEADLOCK_DETECTED,
    ];
    let client = client(pool)
        .await
        .map_err(|error| DatabaseError::Down(error.to_string()))?;
    // A database error's detail can quote a row, and a row can hold a webhook's credentials.
    let cause = match timeout(TIMEOUT, pipeline(&client, statements, as_transaction)).await {
        Ok(Ok(rows)) => return Ok(rows),
        Ok(Err(error)) => match error.as_db_error() {
            Some(error) if RACES.contains(error.code()) => {
                return Err(DatabaseError::Conflict(error.message().to_owned()));
            }
            Some(error) => error.message().to_owned(),
            None => chain(&error),
        },
        Err(_) => format!("no answer within {TIMEOUT:?}"),
    };
    // The connection may be in any state, so it does not go back to the pool.
    drop(Client::take(client));
    Err(DatabaseError::Down(cause))
}

#[async_trait]
impl Database for Postgres {
    async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, DatabaseError> {
        run(&self.readers, &statements, false).await
    }

    async fn write(&self, statements: Vec<Statement>) -> Result<(), DatabaseError> {
        run(&self.writers, &statements, true).await?;
        Ok(())
    }

    /// Autovacuum does it.
    async fn reclaim(&self) -> Result<(), DatabaseError> {
        Ok(())
    }
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, AnyError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => (&**text).to_sql_checked(kind, out),
            Self::Blob(bytes) => (&**bytes).to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, AnyError> {
        Ok(match *kind {
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::TEXT => <&str>::from_sql(kind, raw)?.into(),
            _ => raw.to_vec().into(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, AnyError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
