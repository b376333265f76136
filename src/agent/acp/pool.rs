//! Bounds the processes, and keeps each one between its context's tasks.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Incoming;
use super::meanwhile::Meanwhile;
use super::session::{ProcessPermit, Session};
use crate::agent::Turn;
use crate::agent::process::os::Confinement;

/// How many contexts' news are kept, and how many homes are known to be set up.
const MAX_REMEMBERED: usize = 256;

/// A caller, and the id of one of its contexts.
type Context = (String, String);
/// Notes for the contexts' next tasks, oldest first.
type News = Arc<Mutex<VecDeque<(Context, String)>>>;

/// A running turn owns its [`Session`], and the pool has the idle ones. Dropping the pool stops those.
pub struct Pool {
    permits: Arc<Semaphore>,
    /// The longest idle comes first.
    idle: Mutex<VecDeque<Idle>>,
    /// A session has become idle, so its place can be had.
    parked: Notify,
    idle_time: Duration,
    /// A reload has given its new turns to another pool.
    replaced: CancellationToken,
    news: News,
    first_starts: Mutex<HashMap<Option<PathBuf>, Arc<Semaphore>>>,
}

/// A session in the care of a tokio task, which reads what the agent still says and stops it in time.
struct Idle {
    context: Context,
    /// Makes the watcher hand the session over, and tells it whether that is to be stopped.
    release: oneshot::Sender<bool>,
    /// Gives `None` if the process is gone.
    watcher: JoinHandle<Option<Session>>,
}

impl Idle {
    async fn wake(self, to_stop: bool) -> Option<Session> {
        let _ = self.release.send(to_stop);
        self.watcher.await.ok()?
    }
}

fn context_of(turn: &Turn) -> Context {
    (turn.caller().to_owned(), turn.message().context_id.clone())
}

impl Pool {
    pub fn new(workers: usize, idle_time: Duration, replaced: CancellationToken) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(workers)),
            idle: Mutex::default(),
            parked: Notify::new(),
            idle_time,
            replaced,
            news: News::default(),
            first_starts: Mutex::default(),
        }
    }

    /// An agent may set up its HOME at its first start, and fail if another does so at once: OpenCode finds its
    /// database locked. So the first process takes this one permit. Afterwards it is closed, and holds no one.
    pub fn first_start(&self, turn: &Turn) -> Arc<Semaphore> {
        let mut by_home = self.first_starts.lock();
        if by_home.len() >= MAX_REMEMBERED {
            by_home.retain(|_, one| Arc::strong_count(one) > 1);
        }
        by_home
            .entry(
                turn.input
                    .additions
                    .for_context
                    .variables
                    .get(std::ffi::OsStr::new("HOME"))
                    .map(PathBuf::from),
            )
            .or_insert_with(|| Semaphore::new(1).into())
            .clone()
    }

    /// The idle session of the turn's context, if it is alive and up to date.
    pub async fn take(&self, turn: &Turn, confinement: &Confinement) -> Option<Session> {
        let own = {
            let (mut idle, context) = (self.idle.lock(), context_of(turn));
            let index = idle.iter().position(|one| one.context == context)?;
            idle.remove(index)?
        };
        let session = own.wake(false).await?;
        if session.is_current(turn) && session.secret_ids == confinement.secret_ids() {
            return Some(session);
        }
        session.stop().await;
        None
    }

    /// What has happened since the last task of the turn's context.
    pub fn take_news(&self, turn: &Turn) -> Option<String> {
        let (mut news, context) = (self.news.lock(), context_of(turn));
        let index = news.iter().position(|(of, _)| *of == context)?;
        news.remove(index).map(|(_, note)| note)
    }

    /// Waits for a permit for a new process. If none is free, the longest idle process is stopped.
    pub async fn wait_for_permit(&self) -> ProcessPermit {
        loop {
            let parked = self.parked.notified();
            if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                return permit;
            }
            let oldest = self.idle.lock().pop_front();
            if let Some(oldest) = oldest {
                if let Some(session) = oldest.wake(true).await {
                    return session.vacate().await;
                }
                continue;
            }
            tokio::select! {
                Ok(permit) = self.permits.clone().acquire_owned() => return permit,
                () = parked => {}
            }
        }
    }

    /// Keeps the session for the next task of the turn's context.
    pub fn park(&self, turn: &Turn, mut session: Session) {
        let (release, released) = oneshot::channel();
        let (idle_time, replaced) = (self.idle_time, self.replaced.clone());
        let (news, context) = (self.news.clone(), context_of(turn));
        let watcher = tokio::spawn(async move {
            let mut meanwhile = Meanwhile::default();
            let to_stop = tokio::select! {
                biased;
                to_stop = released => to_stop.ok(),
                () = replaced.cancelled() => None,
                _ = timeout(idle_time, listen(&mut session, &mut meanwhile)) => None,
            };
            if to_stop != Some(false) {
                meanwhile.note_stop(&session);
            }
            if let Some(note) = meanwhile.into_note() {
                let mut news = news.lock();
                if news.len() == MAX_REMEMBERED {
                    news.pop_front();
                }
                news.push_back((context, note));
            }
            if to_stop.is_some() {
                return Some(session);
            }
            session.stop().await;
            None
        });
        let mut idle = self.idle.lock();
        idle.retain(|one| !one.watcher.is_finished());
        idle.push_back(Idle {
            context: context_of(turn),
            release,
            watcher,
        });
        self.parked.notify_waiters();
    }
}

/// Returns only when the agent dies or breaks the protocol. No one is there to give a permission.
async fn listen(session: &mut Session, meanwhile: &mut Meanwhile) {
    while let Ok(incoming) = session.connection.next().await {
        match incoming {
            Incoming::Update(params) => meanwhile.hear(session, &params),
            Incoming::Permission { id, .. } => _ = session.connection.decide(&id, None),
            Incoming::Response(_) | Incoming::Withdrawal(_) => {}
        }
    }
    tracing::warn!("an idle ACP agent died or broke the protocol");
}
