//! Large messages and results on their way to and from a second a2ad.

use anyhow::Result;
use fastrand::Rng;

use super::caller::{Caller, crowd};
use crate::pb::TaskState;
use crate::server::{Server, Variant, python, script};

const REMOTE: &str = "remote";

/// Its limits are the defaults, so it sends as fast as the measured server reads.
pub async fn start_far_server() -> Result<Server> {
    let heavy = script("heavy.py");
    Variant::A2AD
        .start(&[
            "--mode",
            "jsonl",
            "--workers",
            "2",
            "--",
            &python(),
            &heavy.to_string_lossy(),
        ])
        .await
}

/// Its table in the measured server's configuration.
pub fn agent(far: &Server) -> String {
    format!("[agents.{REMOTE}]\nremote = 'http://{}'\n", far.addr)
}

pub async fn run(caller: &Caller, mut random: Rng) -> Result<()> {
    crowd(random.usize(1..8), random, async |mut random| {
        let size = caller.draw_size(&mut random);
        let (padding, result) = if random.bool() {
            (size, size)
        } else {
            (0, 2 * size)
        };
        let chunks = [1, 20][random.usize(..2)];
        let order = format!("letters {chunks} {}", result / chunks);
        let task = caller
            .order(REMOTE, &order, padding, TaskState::Completed)
            .await?;
        caller
            .check_letters(REMOTE, &task.id, result / chunks * chunks)
            .await
    })
    .await
}
