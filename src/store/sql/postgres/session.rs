//! Pools of connections, each set up for this store's statements.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connector::{Connector, NO_ANSWER};
use crate::store::sql::database::SetupError;

const SETTINGS: &str = "
    -- Frees the locks of a replica that pauses while it sends a transaction.
    SET idle_in_transaction_session_timeout = '3s';
    -- The database gives up before we do, so that a refusal is certain and no session is left waiting.
    SET lock_timeout = '5s'; SET statement_timeout = '8s';
    -- Each statement is written for one index. A plan is kept, and must still fit when a small table has grown.
    SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;";
/// A session that the database ends for idleness would fail the write that it meets. Before
/// PostgreSQL 14 there is no such setting.
pub const STAY_WHEN_IDLE: &str =
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

/// A connection that has not been used for longer is tested first.
const TRUSTED_IDLE_TIME: Duration = Duration::from_millis(250);
const PING_TIME: Duration = Duration::from_secs(1);

pub type Pool = managed::Pool<Sessions>;

/// Makes a pool's connections.
pub struct Sessions(Arc<Connector>);

pub fn pool(connector: &Arc<Connector>, size: usize) -> Pool {
    let pool = Pool::builder(Sessions(connector.clone())).max_size(size);
    pool.build().expect("only timeouts need a runtime")
}

pub async fn take(pool: &Pool) -> Result<Object<Sessions>, SetupError> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) => error,
        other => SetupError::Unreachable(other.to_string()),
    })
}

impl managed::Manager for Sessions {
    type Type = Session;
    type Error = SetupError;

    async fn create(&self) -> Result<Session, SetupError> {
        let session = connect(&self.0).await?;
        let settings = format!("{SETTINGS}{STAY_WHEN_IDLE}");
        let set_up = timeout(self.0.timeout, session.client.batch_execute(&settings)).await;
        set_up.map_err(|_| SetupError::Unreachable(NO_ANSWER.into()))??;
        Ok(session)
    }

    async fn recycle(
        &self,
        Session { client, .. }: &mut Session,
        metrics: &Metrics,
    ) -> RecycleResult<SetupError> {
        if client.is_closed() || self.0.distrusts(metrics.created) {
            return Err(RecycleError::message("the connection is lost"));
        }
        // A relay may have dropped it, in silence too. The others have been idle for as long, so one test stands for all.
        if metrics.last_used() > TRUSTED_IDLE_TIME
            && !timeout(PING_TIME, client.batch_execute(""))
                .await
                .is_ok_and(|answer| answer.is_ok())
        {
            self.0.distrust_connections();
            return Err(RecycleError::message("the connection does not answer"));
        }
        Ok(())
    }
}

/// One connection.
pub struct Session {
    pub client: ClientWrapper,
    /// Each token asks the connection's driver to leave the runtime's threads until it is cancelled.
    apart: mpsc::UnboundedSender<CancellationToken>,
}

impl Session {
    /// The driver copies each message whole, between its buffers and the socket. So for large ones it gets a thread of
    /// its own, until the guard is dropped.
    pub fn drive_apart(&self) -> DropGuard {
        let done = CancellationToken::new();
        // If the driver has ended, the next statement says so.
        let _ = self.apart.send(done.clone());
        done.drop_guard()
    }
}

async fn connect(connector: &Connector) -> Result<Session, SetupError> {
    let (client, connection) = connector.connect().await?;
    let connection = async move {
        if let Err(cause) = connection.await {
            tracing::debug!(%cause, "a connection to the store has ended");
        }
    };
    let (apart, requests) = mpsc::unbounded_channel();
    let driver = tokio::spawn(drive(connection.boxed(), requests));
    let client = ClientWrapper::new(client, driver);
    Ok(Session { client, apart })
}

/// Runs `connection` to its end.
async fn drive(
    mut connection: BoxFuture<'static, ()>,
    mut apart: mpsc::UnboundedReceiver<CancellationToken>,
) {
    loop {
        let done = tokio::select! {
            biased;
            Some(done) = apart.recv() => done,
            () = &mut connection => return,
        };
        let driving = spawn_blocking(move || {
            let ended = Handle::current().block_on(done.run_until_cancelled(&mut connection));
            ended.is_none().then_some(connection)
        });
        match driving.await {
            Ok(Some(open)) => connection = open,
            _ => return,
        }
    }
}

/// Two connections must each keep a server process of their own. This runs before any setting is
/// made, since such a pooler would hand those on to other programs.
pub async fn refuse_transaction_pooler(connector: &Connector) -> Result<(), SetupError> {
    let clients = [
        connect(connector).await?.client,
        connect(connector).await?.client,
    ];
    let compare = async {
        let first = [process(&clients[0]).await?, process(&clients[1]).await?];
        // A pooler reuses its processes in turn, or the last one first. This order shows both.
        for index in [1, 0, 0, 1, 1, 1, 0] {
            if first[0] == first[1] || process(&clients[index]).await? != first[index] {
                return Err(SetupError::TransactionPooler);
            }
        }
        Ok(())
    };
    let compared = timeout(connector.timeout, compare).await;
    compared.map_err(|_| SetupError::Unreachable(NO_ANSWER.into()))?
}

/// The id of the server process that answers.
async fn process(client: &Client) -> Result<Option<String>, SetupError> {
    let messages = client.simple_query("SELECT pg_backend_pid()").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    }))
}
