//! Agents that give large messages to their children, and pass on a large result.

use anyhow::Result;
use fastrand::Rng;

use super::caller::{Caller, WRITER, crowd, python_command};
use crate::pb::TaskState;

const PARENT: &str = "parent";
pub const SLOTS: u64 = 2;

/// Its table in the configuration.
pub fn agent() -> String {
    let command = python_command("parent.py", &[WRITER]);
    format!(
        "[agents.{PARENT}]\nsandbox = 'off'\ncommand = {command}\nmode = 'jsonl'\nmax-running = {SLOTS}\nmay-call = ['{WRITER}']\n"
    )
}

pub async fn run(caller: &Caller, mut random: Rng) -> Result<()> {
    crowd(
        random.usize(1..=SLOTS as usize),
        random,
        async |mut random| {
            let (children, size) = (random.usize(1..6), caller.draw_size(&mut random));
            let task = caller
                .order(
                    PARENT,
                    &format!("{children} {size}"),
                    0,
                    TaskState::Completed,
                )
                .await?;
            caller.check_letters(PARENT, &task.id, size).await
        },
    )
    .await
}
