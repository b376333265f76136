//! ListTasks on a large table.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;
use tokio::time::sleep;

use super::{CALLERS, Effort, Options};
use crate::check;
use crate::client::{Call, Client, echo_text};
use crate::drive::{CONNECTIONS, TooSlow, after, each, measure, within};
use crate::pb::{ListTasksRequest, ListTasksResponse, TaskState};
use crate::report;
use crate::server::{Kind, Server, Variant};
use crate::table::{Base, CPU_MS, NOISE, RowId, Sample, Table, Target};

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
    /// Whether there are tasks for the state and context filters to find.
    varied: bool,
}

impl Contents {
    pub fn new(varied: bool) -> Self {
        Self {
            size: 0,
            halfway: SystemTime::now(),
            varied,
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
        let varied = self.varied;
        let add = async |client: &Client, number| add(client, number, varied).await;
        let fill = async {
            // A server that is far too slow shows it early, which saves waiting out the limit.
            let (start, trial) = (Instant::now(), after(limit / 20));
            let done = each(&clients, callers, self.size..size / 2, trial, add).await?;
            let expected = start
                .elapsed()
                .mul_f64((size - self.size) as f64 / done.max(1) as f64);
            ensure!(expected < limit * 2, anyhow!(TooSlow(limit)));
            each(&clients, callers, self.size + done..size / 2, || false, add).await?;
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

async fn add(client: &Client, number: usize, varied: bool) -> Result<()> {
    let fails = varied && number < FAILED;
    let context_id = if fails || (varied && number.is_multiple_of(SHARED_EVERY)) {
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

pub async fn compare(options: &Options, table: &mut Table) {
    let [small, large] = sizes(&options.effort);
    let rows = Filter::ALL.map(|filter| {
        let targets = if filter == Filter::None {
            vec![Target::a2ad(0.5, Base::BestPeer)]
        } else {
            vec![]
        };
        let first = table.add_row(filter.label(small), CPU_MS, targets);
        let flat = Target::a2ad(NOISE, Base::Row(first, "the smaller table"));
        (
            filter,
            [
                first,
                table.add_row(filter.label(large), CPU_MS, vec![flat]),
            ],
        )
    });
    for variant in options.variants(&[&[Kind::A2ad], &Kind::PEERS[..]].concat()) {
        if let Err(error) = one_server(options, table, variant, &rows).await {
            table.record(
                rows[0].1[0],
                variant.kind.name(),
                variant.threads,
                Err(error),
            );
        }
    }
}

/// Filling takes too long to repeat, so all rounds read one table.
async fn one_server(
    options: &Options,
    table: &mut Table,
    variant: Variant,
    rows: &[(Filter, [RowId; 2])],
) -> Result<()> {
    let (effort, column) = (&options.effort, variant.kind.name());
    // A peer is measured only on the smaller table, without a filter.
    let is_a2ad = variant.kind == Kind::A2ad;
    let (rows, stages) = if is_a2ad { (rows, 2) } else { (&rows[..1], 1) };
    let server = variant.start(&["--retain-bytes", "4GiB"]).await?;
    let mut contents = Contents::new(is_a2ad);
    for (stage, size) in sizes(effort).into_iter().enumerate().take(stages) {
        let limit = effort.limit() * if is_a2ad { 20 } else { 4 };
        if let Err(error) = contents.grow(&server, CALLERS, size, limit).await {
            table.record(rows[0].1[stage], column, variant.threads, Err(error));
            break;
        }
        for _ in 0..effort.rounds() {
            for (filter, row) in rows {
                table.record(
                    row[stage],
                    column,
                    variant.threads,
                    contents.measure(&server, *filter, effort).await,
                );
            }
        }
    }
    Ok(())
}
