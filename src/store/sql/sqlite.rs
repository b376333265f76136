//! SQLite, for one server. Its calls block, so they run off the async threads.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, TransactionBehavior, params_from_iter};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tonic::async_trait;

use super::SqlStore;
use super::backend::Backend;
use super::database::{
    Database, DatabaseError, Route, SHARED_CONNECTIONS, SetupError, Statement, migrations_after,
    statement,
};
use super::row::{Row, Value};
use crate::store::{Limits, Signals};

const MIGRATIONS: &[&str] = &[
    include_str!("schema/sqlite-1.sql"),
    include_str!("schema/sqlite-2.sql"),
    include_str!("schema/sqlite-3.sql"),
    include_str!("schema/sqlite-4.sql"),
];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"a2ad");
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
/// All caches together stay within the 16 MiB that `docs/limits.md` allows. A reader's is emptied by every write.
const WRITER_CACHE_KIB: i64 = 12 << 10;
const READER_CACHE_KIB: i64 = 512;
/// New content leaves this much of the disk free. Ending a task and purging one take room as well, so
/// a store that had used up the last byte could never shrink again.
const RESERVE: u64 = 4 << 20;
/// The file shrinks by this many pages at a time, and writes get their turn in between.
const SHRINK_STEP: &str = "PRAGMA incremental_vacuum(256)";

struct Sqlite {
    /// It also does the reads of [`Route::Writer`], whose pages it has in its cache.
    writer: Arc<Mutex<Connection>>,
    /// Moves each large write from the write-ahead log into the file. SQLite would otherwise have the writer do that
    /// for several at once, while small writes wait.
    checkpointer: Arc<Mutex<Connection>>,
    readers: Vec<Arc<Mutex<Connection>>>,
    write_ahead_log: PathBuf,
    /// Locked for as long as this server runs, which keeps a second one out.
    lock: File,
}

pub async fn open(
    path: &Path,
    limits: Limits,
    signals: Arc<Signals>,
) -> Result<SqlStore, SetupError> {
    let path = path.to_owned();
    let opened = spawn_blocking(move || Sqlite::open(&path)).await;
    let database = opened.map_err(std::io::Error::from)??;
    Ok(SqlStore::start(Backend::new(
        database, limits, signals, None,
    )))
}

impl Sqlite {
    fn open(path: &Path) -> Result<Self, SetupError> {
        // The file holds tasks and the credentials of webhooks.
        let create = |path: &Path| {
            OpenOptions::new()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(path)
        };
        if !path.exists() {
            create(path)?;
        }
        let path = path.canonicalize()?;
        // Read-only, so that a file that is not ours stays untouched.
        pending_migrations(&Connection::open_with_flags(
            &path,
            OpenFlags::SQLITE_OPEN_READ_ONLY,
        )?)?;

        let lock = create(&path.with_added_extension("lock"))?;
        take_lock(&lock)?;

        let mut writer = connect(&path)?;
        // SQLite's temporary files hold tasks, and a scrub's is a copy of them all. `TMPDIR` may be small, and
        // agents may read it. This folder has the store's own disk, and the sandbox opens no new file in it.
        // The setting holds for the whole process. SQLite refuses it for a folder that cannot be listed, where the
        // store itself works.
        if let Some(folder) = path.parent().and_then(Path::to_str)
            && let Err(cause) = writer.pragma_update(None, "temp_store_directory", folder)
        {
            tracing::warn!(%cause, "SQLite cannot list the store's folder, so its temporary files go to TMPDIR");
        }
        writer.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 4194304;",
        )?;
        writer.pragma_update(None, "cache_size", -WRITER_CACHE_KIB)?;
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in pending_migrations(&transaction)? {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        }
        transaction.commit()?;

        let shared = |connection| Arc::new(Mutex::new(connection));
        let readers = (0..SHARED_CONNECTIONS)
            .map(|_| connect_reader(&path).map(shared))
            .collect::<Result<_, _>>()?;
        let checkpointer = connect_reader(&path)?;
        checkpointer.pragma_update(None, "synchronous", "FULL")?;
        let mut write_ahead_log = path.into_os_string();
        write_ahead_log.push("-wal");
        Ok(Self {
            writer: shared(writer),
            checkpointer: shared(checkpointer),
            readers,
            write_ahead_log: write_ahead_log.into(),
            lock,
        })
    }

    /// What is in the write-ahead log has yet to find room in the file.
    fn measure_space(&self) -> u64 {
        let disk = rustix::fs::fstatvfs(&self.lock).ok();
        // Some file systems do not tell their size.
        let Some(disk) = disk.filter(|disk| disk.f_blocks > 0) else {
            return u64::MAX;
        };
        let pending = self.write_ahead_log.metadata().map_or(0, |log| log.len());
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        free.saturating_sub(pending + RESERVE)
    }

    async fn writer(&self) -> OwnedMutexGuard<Connection> {
        self.writer.clone().lock_owned().await
    }

    /// Runs `empty` on the writer, once no other checkpoint is under way. SQLite would refuse it beside one.
    async fn emptying<T: Send + 'static>(
        &self,
        empty: fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, DatabaseError> {
        let _idle = self.checkpointer.lock().await;
        run(self.writer().await, empty).await
    }

    async fn reader(&self) -> OwnedMutexGuard<Connection> {
        let mut readers = self.readers.iter().cloned();
        match readers.find_map(|reader| reader.try_lock_owned().ok()) {
            Some(free) => free,
            // A read goes on after its caller has left.
            None => {
                let any = &self.readers[fastrand::usize(..self.readers.len())];
                any.clone().lock_owned().await
            }
        }
    }
}

/// A server that was just killed may have left a child between fork and exec, which holds its lock for a moment.
fn take_lock(file: &File) -> Result<(), SetupError> {
    const TRIES: u32 = 20;
    for _ in 0..TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => std::thread::sleep(BUSY_TIMEOUT / TRIES),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Err(SetupError::InUse)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

fn connect_reader(path: &Path) -> rusqlite::Result<Connection> {
    let connection = connect(path)?;
    connection.pragma_update(None, "cache_size", -READER_CACHE_KIB)?;
    Ok(connection)
}

fn pending_migrations(connection: &Connection) -> Result<&'static [&'static str], SetupError> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match connection.query_row(sql, [], |row| <(i32, i64, i64)>::try_from(row))? {
        (APPLICATION_ID, version, _) => migrations_after(version, MIGRATIONS),
        (0, 0, 0) => Ok(MIGRATIONS),
        _ => Err(SetupError::ForeignFile),
    }
}

async fn run<T: Send + 'static>(
    mut connection: OwnedMutexGuard<Connection>,
    work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T, DatabaseError> {
    match spawn_blocking(move || work(&mut connection)).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
            Err(DatabaseError::Conflict(error.to_string()))
        }
        Ok(Err(error)) => Err(DatabaseError::Down(error.to_string())),
        Err(error) => Err(DatabaseError::Down(error.to_string())),
    }
}

fn execute(connection: &Connection, statement: &Statement) -> rusqlite::Result<Vec<Row>> {
    // SQLite numbers `$2` by where it first stands, and `?2` by its digit.
    let mut prepared = connection.prepare_cached(&statement.sql.replace('$', "?"))?;
    let columns = prepared.column_count();
    let read = |row: &rusqlite::Row<'_>| {
        (0..columns)
            .map(|column| row.get_ref(column).map(Value::from))
            .collect::<Result<Vec<_>, _>>()
    };
    let rows = prepared
        .query_map(params_from_iter(&statement.params), read)?
        .collect::<Result<_, _>>()?;
    Ok(Row::all(
        (0..columns).map_while(|column| prepared.column_name(column).ok()),
        rows,
    ))
}

fn transact(
    connection: &mut Connection,
    kind: TransactionBehavior,
    statements: &[Statement],
) -> rusqlite::Result<Vec<Vec<Row>>> {
    let transaction = connection.transaction_with_behavior(kind)?;
    let rows = statements
        .iter()
        .map(|statement| execute(&transaction, statement))
        .collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(rows)
}

/// Moves the write-ahead log into the file, as far as it can without waiting. Writes go on meanwhile.
fn checkpoint(connection: &mut Connection) -> rusqlite::Result<()> {
    execute(connection, &statement!("PRAGMA wal_checkpoint(PASSIVE)")).map(drop)
}

/// Moves the whole write-ahead log into the file, and gives its space back.
fn empty_log(connection: &mut Connection) -> rusqlite::Result<()> {
    // Writes must not wait for a long reader, such as a backup. The next purge tries again.
    connection.busy_timeout(Duration::ZERO)?;
    let emptied = execute(connection, &statement!("PRAGMA wal_checkpoint(TRUNCATE)"));
    connection.busy_timeout(BUSY_TIMEOUT)?;
    emptied?;
    Ok(())
}

/// Returns whether the file can shrink further.
fn shrink(connection: &mut Connection) -> rusqlite::Result<bool> {
    let free_pages = |connection: &Connection| {
        connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))
    };
    let before = free_pages(connection)?;
    execute(connection, &statement!(SHRINK_STEP))?;
    Ok((1..before).contains(&free_pages(connection)?))
}

#[async_trait]
impl Database for Sqlite {
    async fn read(
        &self,
        route: Route,
        statements: Vec<Statement>,
    ) -> Result<Vec<Vec<Row>>, DatabaseError> {
        let connection = match route {
            Route::Writer | Route::LargeWriter => self.writer().await,
            Route::Shared | Route::LargeRead => self.reader().await,
        };
        run(connection, move |connection| {
            transact(connection, TransactionBehavior::Deferred, &statements)
        })
        .await
    }

    /// SQLite takes one transaction at a time, so they go in the order in which they came.
    async fn write(&self, route: Route, statements: Vec<Statement>) -> Result<(), DatabaseError> {
        run(self.writer().await, move |connection| {
            transact(connection, TransactionBehavior::Immediate, &statements)?;
            Ok(())
        })
        .await?;
        if route == Route::LargeWriter
            && let Err(cause) = run(self.checkpointer.clone().lock_owned().await, checkpoint).await
        {
            // The write is on disk all the same.
            tracing::debug!(%cause, "could not move the write-ahead log into the file");
        }
        Ok(())
    }

    async fn reclaim(&self) -> Result<(), DatabaseError> {
        while run(self.writer().await, shrink).await? {
            self.free_space(1).await;
        }
        self.emptying(empty_log).await
    }

    /// Only a rewrite will do: even with `secure_delete`, a page keeps copies of rows that have moved out of it.
    async fn scrub(&self) -> Result<(), DatabaseError> {
        let rewrite = |connection: &mut Connection| connection.execute_batch("VACUUM");
        run(self.writer().await, rewrite).await?;
        let empty_log = |connection: &mut Connection| {
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
        };
        match self.emptying(empty_log).await? {
            0_i64 => Ok(()),
            _ => Err(DatabaseError::Down(
                "a reader, such as a backup, holds the write-ahead log".into(),
            )),
        }
    }

    async fn free_space(&self, wanted: u64) -> u64 {
        let space = self.measure_space();
        if space >= wanted {
            return space;
        }
        if let Err(cause) = self.emptying(empty_log).await {
            tracing::debug!(%cause, "could not empty the write-ahead log");
        }
        self.measure_space()
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Int(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Integer(number) => Self::Int(number),
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into()),
            ValueRef::Blob(bytes) => Self::Blob(Bytes::copy_from_slice(bytes)),
            ValueRef::Null | ValueRef::Real(_) => Self::Null,
        }
    }
}
