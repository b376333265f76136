//! The soak's kinds of task. Each makes one task and proves that it has exactly one ending: every
//! reply and stream that saw it end agrees with what GetTask says afterwards.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::check::{self, Follower};
use crate::client::{self, Call, Client};
use crate::pb::{Task, TaskState};

/// Many times what the stalled reader's window holds.
const STALLED_CHUNKS: usize = 1000;
const STALLED_WINDOW: u32 = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    Echo,
    Stream,
    Failure,
    FollowUp,
    Cancel,
    CancelRace,
    DroppedStream,
    StalledReader,
    Process,
    CanceledProcess,
}

impl Scenario {
    pub fn pick(rng: &mut Rng) -> Self {
        match rng.u32(0..1000) {
            0..550 => Self::Echo,
            550..700 => Self::Stream,
            700..740 => Self::Failure,
            740..800 => Self::FollowUp,
            800..860 => Self::Cancel,
            860..920 => Self::CancelRace,
            920..980 => Self::DroppedStream,
            980..985 => Self::StalledReader,
            985..995 => Self::Process,
            _ => Self::CanceledProcess,
        }
    }

    pub async fn run(self, client: &Client, addr: SocketAddr, rng: &mut Rng) -> Result<()> {
        match self {
            Self::Echo => {
                let text = text(rng);
                let task = client.send(Call::new(format!("echo {text}"))).await?;
                check::completed_with(&task, &text)?;
                unchanged(client, "", &task).await
            }
            Self::Stream => {
                let count = rng.usize(1..50);
                let follower = client.stream(Call::new(format!("chunks {count}"))).await?;
                let id = follower.id.clone();
                follower.complete(count).await?;
                has_chunks(&client.get(&id).await?, count)
            }
            Self::Failure => {
                let (word, state) = if rng.bool() {
                    ("fail", TaskState::Failed)
                } else {
                    ("reject", TaskState::Rejected)
                };
                let task = client.send(Call::new(word)).await?;
                check::in_state(&task, state)?;
                unchanged(client, "", &task).await
            }
            Self::FollowUp => follow_up(client, rng.usize(1..20)).await,
            Self::Cancel => cancel(client, if rng.bool() { "hold" } else { "ask" }).await,
            Self::CancelRace => cancel_race(client, rng.usize(1..5), rng.u64(0..5)).await,
            Self::DroppedStream => dropped_stream(client, rng.usize(2..10), rng.usize(0..5)).await,
            Self::StalledReader => stalled_reader(client, addr, rng.bool()).await,
            Self::Process => {
                let text = text(rng);
                let task = client
                    .send(Call {
                        tenant: "cat",
                        ..Call::new(&text)
                    })
                    .await?;
                check::completed_with(&task, &text)?;
                unchanged(client, "cat", &task).await
            }
            Self::CanceledProcess => {
                let task = client
                    .send(Call {
                        tenant: "sleep",
                        ..Call::immediate("go")
                    })
                    .await?;
                sleep(Duration::from_millis(rng.u64(0..10))).await;
                let task = client.cancel("sleep", &task.id).await?;
                check::in_state(&task, TaskState::Canceled)?;
                unchanged(client, "sleep", &task).await
            }
        }
    }
}

/// Large enough that tasks kept past the retention cap would show in a short run's memory.
fn text(rng: &mut Rng) -> String {
    format!("{:016x}", rng.u64(..)).repeat(rng.usize(1..256))
}

async fn follow_up(client: &Client, count: usize) -> Result<()> {
    let id = client.ask().await?;
    let follower = client.subscribe(&id).await?;
    let task = client
        .send(Call {
            task_id: id,
            ..Call::new(format!("chunks {count}"))
        })
        .await?;
    has_chunks(&task, count)?;
    follower.complete(count).await?;
    unchanged(client, "", &task).await
}

async fn cancel(client: &Client, word: &str) -> Result<()> {
    let id = client.send(Call::immediate(word)).await?.id;
    let mut follower = client.subscribe(&id).await?;
    let task = client.cancel("", &id).await?;
    check::in_state(&task, TaskState::Canceled)?;
    agrees(&mut follower, &task).await?;
    unchanged(client, "", &task).await
}

async fn cancel_race(client: &Client, count: usize, wait_ms: u64) -> Result<()> {
    let mut follower = client
        .stream(Call::new(format!("chunks {count} 1")))
        .await?;
    sleep(Duration::from_millis(wait_ms)).await;
    let ending = match client.cancel("", &follower.id).await {
        Ok(task) => check::in_state(&task, TaskState::Canceled).map(|()| TaskState::Canceled)?,
        Err(error) if client::is(&error, Code::FailedPrecondition) => TaskState::Completed,
        Err(error) => return Err(error),
    };
    let task = client.get(&follower.id).await?;
    check::in_state(&task, ending)?;
    agrees(&mut follower, &task).await
}

async fn dropped_stream(client: &Client, count: usize, events: usize) -> Result<()> {
    let mut follower = client
        .stream(Call::new(format!("chunks {count} 1")))
        .await?;
    for _ in 0..events {
        follower.step().await?;
    }
    let id = follower.id.clone();
    drop(follower);
    match client.subscribe(&id).await {
        Ok(follower) => drop(follower.complete(count).await?),
        // It has ended already.
        Err(error) if client::is(&error, Code::FailedPrecondition) => {}
        Err(error) => return Err(error),
    }
    has_chunks(&client.get(&id).await?, count)
}

/// The task must finish while its reader is stalled. The reader then resumes or hangs up.
async fn stalled_reader(client: &Client, addr: SocketAddr, resumes: bool) -> Result<()> {
    let reader = Client::with_window(addr, STALLED_WINDOW).await?;
    let follower = reader
        .stream(Call::new(format!("chunks {STALLED_CHUNKS}")))
        .await?;
    loop {
        let task = client.get(&follower.id).await?;
        if check::is_terminal(check::state(&task)) {
            has_chunks(&task, STALLED_CHUNKS)?;
            break;
        }
        sleep(Duration::from_millis(5)).await;
    }
    sleep(Duration::from_millis(100)).await;
    if resumes {
        // The server may give up on a stream with an error, but never leave a gap in it.
        return follower
            .complete(STALLED_CHUNKS)
            .await
            .map(drop)
            .or_else(|error| error.downcast::<Status>().map(drop));
    }
    Ok(())
}

fn has_chunks(task: &Task, count: usize) -> Result<()> {
    check::in_state(task, TaskState::Completed)?;
    let found = check::chunks(&task.artifacts, 0)?;
    ensure!(found == count, "the task holds {found} of {count} chunks");
    Ok(())
}

async fn agrees(follower: &mut Follower, task: &Task) -> Result<()> {
    follower.finish().await?;
    let (streamed, stored) = (
        (follower.state, follower.chunks),
        (check::state(task), check::chunks(&task.artifacts, 0)?),
    );
    ensure!(
        streamed == stored,
        "the stream gave {streamed:?} and the task {stored:?}"
    );
    Ok(())
}

async fn unchanged(client: &Client, tenant: &str, ended: &Task) -> Result<()> {
    let task = client.get_from(tenant, &ended.id).await?;
    ensure!(
        task.status == ended.status && task.artifacts == ended.artifacts,
        "the task changed after it ended"
    );
    Ok(())
}
