//! What the console's page asks for: lists, conversations, Markdown and downloads.

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use hyper::body::{Body, Bytes};
use hyper::{Request, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::caller::{Caller, STALL, WRITER, all_served, crowd, letters, whole};
use crate::client::{self, Call};
use crate::pb::{Task, TaskState};

const MAX_PAGES: usize = 40;

/// Pages that look at a conversation whose tasks have large messages and results, and have texts formatted.
pub async fn overview(caller: &Caller, mut random: Rng) -> Result<()> {
    let context_id = client::message_id();
    let mut tasks = Vec::new();
    for _ in 0..2 {
        let size = caller.draw_size(&mut random);
        let call = Call {
            tenant: WRITER,
            context_id: context_id.clone(),
            history_length: Some(0),
            ..Call::new(format!("letters 1 {size}\n{}", "p".repeat(size)))
        };
        tasks.push(caller.send(call, TaskState::Completed).await?);
    }
    let pages = crowd(
        random.usize(1..MAX_PAGES / 2),
        random.fork(),
        async |mut random| look_at(caller, &tasks[random.usize(..tasks.len())]).await,
    );
    let formats = Markdown::all().map(|text| {
        crowd(
            random.usize(1..MAX_PAGES / 4),
            random.fork(),
            async move |_| text.format(caller).await,
        )
    });
    let (pages, formats) = tokio::join!(pages, join_all(formats));
    all_served(formats.into_iter().chain([pages]))
}

/// Asks what the page does when it opens `task`.
async fn look_at(caller: &Caller, task: &Task) -> Result<()> {
    let get = async |path: String| {
        let response = caller
            .http(Request::get(format!("/@a2ad/{path}")), Bytes::new())
            .await?;
        anyhow::Ok(serde_json::from_slice::<Value>(&whole(response).await?)?)
    };
    let (id, filter) = (
        &task.id,
        format!("agent={WRITER}&contextId={}", task.context_id),
    );
    let everything = get("conversations?pageSize=100".into()).await?;
    let found = get(format!("conversations?{filter}&words=letters")).await?;
    let listed = get(format!("tasks?{filter}")).await?;
    let conversation = get(format!("conversation?{filter}")).await;
    let order = get(format!("tasks/{id}/order")).await?;
    // This comes last, so that a task which is missing above because it was evicted counts as a refusal.
    let outline = get(format!("tasks/{id}")).await?;

    let has_task = |page: &Value| {
        page["tasks"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|row| row["id"] == **id)
    };
    ensure!(
        everything["conversations"][0].is_object(),
        "no conversation is listed"
    );
    ensure!(
        found["conversations"][0]["match"]["contextId"] == task.context_id,
        "the search gives {found}"
    );
    ensure!(has_task(&listed), "the task is not in {listed}");
    ensure!(
        has_task(&conversation?),
        "the task is not in its conversation"
    );
    ensure!(order["artifacts"].is_array(), "the order is {order}");
    let is_titled = outline["title"]
        .as_str()
        .is_some_and(|title| title.starts_with("letters 1 "));
    ensure!(
        is_titled && outline["status"]["state"] == TaskState::Completed.as_str_name(),
        "the outline is {outline}"
    );
    Ok(())
}

/// A text to format, and how many times its tree has the word `word`. With 0 it must stay plain text.
struct Markdown {
    body: Bytes,
    words: usize,
}

impl Markdown {
    fn all() -> [Self; 3] {
        let table = |columns: usize, rows: usize| {
            format!(
                "{}|\n{}|\n{}",
                "|a".repeat(columns),
                "|-".repeat(columns),
                "|word\n".repeat(rows)
            )
        };
        // The first would grow from 6 KB to 360,000 cells. The others are close to the most that is formatted.
        [
            (table(600, 600), 0),
            (table(90, 90), 90),
            ("*word* ".repeat(4500), 4500),
        ]
        .map(|(text, words)| Self {
            body: json!({"text": text, "isDeclared": true}).to_string().into(),
            words,
        })
    }

    async fn format(&self, caller: &Caller) -> Result<()> {
        let response = caller
            .http(Request::post("/@a2ad/markdown"), self.body.clone())
            .await?;
        let body = whole(response).await?;
        let tree = str::from_utf8(&body)?;
        let words = tree.matches("\"word\"").count();
        ensure!(
            words == self.words,
            "{words} of {} words are in {tree:.200}",
            self.words
        );
        Ok(())
    }
}

/// Clients that download one large artifact: whole, in a range, or without reading it.
pub async fn downloads(caller: &Caller, mut random: Rng) -> Result<()> {
    let chunks = [1, 20][random.usize(..2)];
    let size = 2 * caller.draw_size(&mut random) / chunks;
    let task = caller
        .order(
            WRITER,
            &format!("letters {chunks} {size}"),
            0,
            TaskState::Completed,
        )
        .await?;
    let (id, len) = (&task.id, chunks * size);
    let paths = [
        format!("/{WRITER}/tasks/{id}/artifacts/output"),
        format!("/@a2ad/tasks/{id}/artifact?id=output"),
    ];
    let wholes = crowd(random.usize(1..4), random.fork(), async |_| {
        caller.check_letters(WRITER, id, len).await
    });
    let ranges = crowd(
        random.usize(1..MAX_PAGES / 3),
        random.fork(),
        async |random| check_range(caller, &paths[0], len, random).await,
    );
    let (wholes, ranges) = tokio::join!(wholes, ranges);
    // They leave together, so those that had to wait for room add no time.
    let leave_at = Instant::now() + STALL;
    let unread = crowd(random.usize(2..MAX_PAGES), random, async |mut random| {
        leave_unread(caller, &paths[random.usize(..paths.len())], len, leave_at).await
    });
    all_served([wholes, ranges, unread.await])
}

async fn check_range(caller: &Caller, path: &str, len: usize, mut random: Rng) -> Result<()> {
    let first = random.usize(..len);
    let last = first + (random.usize(..len - first) >> random.u32(..20));
    let request = Request::get(path).header("range", format!("bytes={first}-{last}"));
    let response = caller.http(request, Bytes::new()).await?;
    ensure!(
        response.status() == StatusCode::PARTIAL_CONTENT,
        "a range has status {}",
        response.status()
    );
    ensure!(
        whole(response).await? == letters(first..last + 1),
        "bytes {first} to {last} are wrong"
    );
    Ok(())
}

async fn leave_unread(caller: &Caller, path: &str, len: usize, leave_at: Instant) -> Result<()> {
    let response = caller.http(Request::get(path), Bytes::new()).await?;
    let size = response.body().size_hint().exact();
    ensure!(
        size == Some(len as u64),
        "a download of {len} bytes announces {size:?}"
    );
    sleep_until(leave_at).await;
    Ok(())
}
