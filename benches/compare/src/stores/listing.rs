//! ListTasks on a large table.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use prost::Message;
use tokio::time::sleep;

use crate::cases::Effort;
use crate::check;
use crate::client::{Call, Client, echo_text};
use crate::drive::{CONNECTIONS, each, measure, within};
use crate::pb::{ListTasksRequest, ListTasksResponse, TaskState};
use crate::report;
use crate::server::Server;
use crate::table::Sample;

const PAGE: usize = 50;
/// The oldest tasks fail, so that a scan from the newest would have to pass all the others.
const FAILED: usize = 100;
const SHARED_CONTEXT: &str = "shared";
const SHARED_EVERY: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    None,
    CommonState,
    RareState,
    Context,
    RareStateInContext,
    Timestamp,
}

impl Filter {
    pub const ALL: [Self; 6] = [
        Self::None,
        Self::CommonState,
        Self::RareState,
        Self::Context,
        Self::RareStateInContext,
        Self::Timestamp,
    ];

    pub fn label(self, size: usize) -> String {
        let filter = match self {
            Self::None => "",
            Self::CommonState => ", by a common state",
            Self::RareState => ", by a rare state",
            Self::Context => ", by context",
            Self::RareStateInContext => ", by context and a rare state",
            Self::Timestamp => ", by timestamp",
        };
        format!("ListTasks page at {} tasks{filter}", report::count(size))
    }
}

pub fn sizes(effort: &Effort) -> [usize; 2] {
    [effort.scale(100_000), effort.scale(1_000_000)]
}

/// Fills a server's table, and knows how many tasks each filter must match.
pub struct Contents {
    size: usize,
    /// Half of the tasks ended after this.
    halfway: SystemTime,
}

impl Contents {
    pub fn new() -> Self {
        Self {
            size: 0,
            halfway: SystemTime::now(),
        }
    }

    /// `size` must be at least twice the present size.
    pub async fn grow(
        &mut self,
        server: &Server,
        callers: usize,
        size: usize,
        limit: Duration,
    ) -> Result<()> {
        let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
        let fill = async {
            each(&clients, callers, self.size..size / 2, || false, add).await?;
            // The pauses keep the mark clear of both halves, whatever a timestamp's precision.
            sleep(Duration::from_millis(5)).await;
            self.halfway = SystemTime::now();
            sleep(Duration::from_millis(5)).await;
            each(&clients, callers, size / 2..size, || false, add).await
        };
        within(limit, fill).await.context("filling")?;
        self.size = size;
        Ok(())
    }

    /// One operation reads the first page.
    pub async fn measure(
        &self,
        server: &Server,
        filter: Filter,
        effort: &Effort,
    ) -> Result<Sample> {
        let mut request = ListTasksRequest {
            page_size: Some(PAGE as i32),
            ..Default::default()
        };
        let total = match filter {
            Filter::None => self.size,
            Filter::CommonState => {
                request.set_status(TaskState::Completed);
                self.size - FAILED
            }
            Filter::RareState => {
                request.set_status(TaskState::Failed);
                FAILED
            }
            Filter::Context => {
                request.context_id = SHARED_CONTEXT.into();
                FAILED + (self.size - FAILED).div_ceil(SHARED_EVERY)
            }
            Filter::RareStateInContext => {
                request.context_id = SHARED_CONTEXT.into();
                request.set_status(TaskState::Failed);
                FAILED
            }
            Filter::Timestamp => {
                request.status_timestamp_after = Some(self.halfway.into());
                self.size - self.size / 2
            }
        };
        let clients = [Client::connect(server.addr).await?];
        let pages = measure(
            server,
            &clients,
            1,
            effort.window() / 4,
            async |client, _| {
                let page = client.list(request.clone()).await?;
                check_page(&request, &page, total)?;
                Ok(page.encoded_len())
            },
        );
        within(effort.limit(), pages).await
    }
}

async fn add(client: &Client, number: usize) -> Result<()> {
    let fails = number < FAILED;
    let context_id = if fails || number.is_multiple_of(SHARED_EVERY) {
        SHARED_CONTEXT
    } else {
        ""
    };
    if fails {
        return check::in_state(
            &client
                .send(Call {
                    context_id: context_id.into(),
                    ..Call::new("fail")
                })
                .await?,
            TaskState::Failed,
        );
    }
    let text = echo_text(number);
    check::completed_with(
        &client
            .send(Call {
                context_id: context_id.into(),
                ..Call::new(format!("echo {text}"))
            })
            .await?,
        &text,
    )
}

fn check_page(request: &ListTasksRequest, page: &ListTasksResponse, total: usize) -> Result<()> {
    ensure!(
        page.total_size as usize == total,
        "totalSize is {}, not {total}",
        page.total_size
    );
    let distinct = page
        .tasks
        .iter()
        .map(|task| &task.id)
        .collect::<HashSet<_>>()
        .len();
    ensure!(
        distinct == PAGE && page.tasks.len() == PAGE,
        "the page has {distinct} tasks, not {PAGE}"
    );
    ensure!(!page.next_page_token.is_empty(), "the page has no token");
    let mut newer = SystemTime::now();
    let oldest = request
        .status_timestamp_after
        .unwrap_or_default()
        .try_into()?;
    for task in &page.tasks {
        let time: SystemTime = task
            .status
            .as_ref()
            .and_then(|status| status.timestamp)
            .context("no timestamp")?
            .try_into()?;
        ensure!(time <= newer, "the page is not newest first");
        ensure!(time >= oldest, "a task is older than the filter allows");
        newer = time;
        ensure!(
            request.context_id.is_empty() || task.context_id == request.context_id,
            "wrong context"
        );
        if request.status() != TaskState::Unspecified {
            check::in_state(task, request.status())?;
        }
    }
    Ok(())
}
