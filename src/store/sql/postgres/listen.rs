//! The connection that hears the other replicas, and that tells an idle one when the database has gone.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_postgres::AsyncMessage;

use super::connector::{Connector, NO_ANSWER};
use super::session::STAY_WHEN_IDLE;
use crate::store::sql::backend::Backend;
use crate::store::sql::broadcast::{Broadcast, CHANNEL};
use crate::store::sql::database::SetupError;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// The kernel of a hung server still answers TCP's keepalives, so this asks the server itself.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// `started` is dropped when the first try has worked or failed.
pub async fn keep_listening(
    backend: Arc<Backend>,
    connector: Arc<Connector>,
    started: oneshot::Sender<()>,
) {
    let mut started = Some(started);
    loop {
        let mut has_listened = false;
        let on_listening = || {
            has_listened = true;
            if started.take().is_none() {
                backend.wake_all();
            }
        };
        let Err(error) = listen(&backend, &connector, on_listening).await;
        started = None;
        // The other connections lead to the same server.
        connector.distrust_connections();
        // One connection that ends is no outage, if the next one works.
        let has_hung = matches!(error, SetupError::Unreachable(_));
        if has_hung || !has_listened {
            backend.health.mark_down(&error.to_string());
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen(
    backend: &Backend,
    connector: &Connector,
    on_listening: impl FnOnce(),
) -> Result<Infallible, SetupError> {
    let (client, mut connection) = connector.connect().await?;
    let no_answer = |_| SetupError::Unreachable(NO_ANSWER.into());
    let subscribe = async {
        let start = async {
            client.batch_execute(STAY_WHEN_IDLE).await?;
            let row = client.query_one(&format!("SELECT {CHANNEL}"), &[]).await?;
            let listen = format!("LISTEN {}", row.try_get::<_, &str>(0)?);
            client.batch_execute(&listen).await?;
            Ok::<_, SetupError>(listen)
        };
        let listen = timeout(connector.timeout, start).await;
        let listen = listen.map_err(no_answer)??;
        on_listening();
        loop {
            sleep(HEARTBEAT).await;
            // The same statement again, because that is how a migration knows a running replica.
            let beat = timeout(connector.timeout, client.batch_execute(&listen)).await;
            beat.map_err(no_answer)??;
        }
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
        Err(std::io::Error::other("it hung up").into())
    };
    // An answer that has arrived counts, however late this task gets to run.
    tokio::select! {
        biased;
        result = receive => result,
        result = subscribe => result,
    }
}
