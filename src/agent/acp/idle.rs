//! Looks after a session between its context's tasks.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::connection::Incoming;
use super::meanwhile::Meanwhile;
use super::session::Session;
use crate::agent::pool::{Member, Partition, Pool};

/// How many contexts' news are kept.
const MAX_NEWS: usize = 256;

/// Notes on what happened to idle sessions, for their contexts' next tasks. The oldest is first.
#[derive(Clone, Default)]
pub struct News(Arc<Mutex<VecDeque<(Partition, String)>>>);

impl News {
    pub fn take(&self, context: &Partition) -> Option<String> {
        let mut news = self.0.lock();
        let index = news.iter().position(|(of, _)| of == context)?;
        news.remove(index).map(|(_, note)| note)
    }

    fn add(&self, context: Partition, note: String) {
        let mut news = self.0.lock();
        if news.len() == MAX_NEWS {
            news.pop_front();
        }
        news.push_back((context, note));
    }
}

/// A session in the care of a tokio task, which reads what the agent still says and stops it when the pool says so.
pub struct Idle {
    /// Makes the watcher hand the session over.
    wake: oneshot::Sender<()>,
    watcher: JoinHandle<Option<Session>>,
}

impl Idle {
    pub fn watch(
        mut session: Session,
        pool: Arc<Pool<Self>>,
        member: Arc<Member<Self>>,
        news: News,
    ) -> Self {
        let (wake, woken) = oneshot::channel();
        let watcher = tokio::spawn(async move {
            let mut meanwhile = Meanwhile::default();
            let is_woken = tokio::select! {
                biased;
                woken = woken => woken.is_ok(),
                () = pool.unwanted(&member) => false,
                () = listen(&mut session, &mut meanwhile) => false,
            };
            if !is_woken {
                pool.retire(&member);
                meanwhile.note_stop(&session);
            }
            if let Some(note) = meanwhile.into_note() {
                news.add(member.partition.clone(), note);
            }
            if is_woken {
                return Some(session);
            }
            session.stop().await;
            None
        });
        Self { wake, watcher }
    }

    /// `None` if the process is gone.
    pub async fn wake(self) -> Option<Session> {
        let _ = self.wake.send(());
        self.watcher.await.ok()?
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
