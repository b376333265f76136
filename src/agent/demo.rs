//! The demo agent, for people who write clients. The first word of a message picks the behaviour.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Agent, Turn};
use crate::pb::Artifact;
use crate::task::{Ending, Output};

const CHUNK_BYTES: usize = 64;

pub struct Demo;

impl Agent for Demo {
    async fn run(&self, turn: Turn) -> Ending {
        let text = turn.message().text();
        let (word, rest) = text
            .trim_start()
            .split_once(char::is_whitespace)
            .unwrap_or((text.trim_start(), ""));
        match word {
            "echo" => echo(&turn, rest).await,
            "chunks" => match parse_chunks(rest) {
                Some((count, pause)) => {
                    until_canceled(&turn, chunks(&turn, count, pause).boxed()).await
                }
                None => Ending::rejected(
                    "Say `chunks N` or `chunks N MILLISECONDS`, with whole numbers.",
                ),
            },
            "sleep" => {
                match rest
                    .trim()
                    .parse()
                    .ok()
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                {
                    Some(time) => until_canceled(&turn, tokio::time::sleep(time).boxed()).await,
                    None => Ending::rejected("Say `sleep SECONDS`, with a number."),
                }
            }
            "hold" => until_canceled(&turn, std::future::pending().boxed()).await,
            "ask" => Ending::input_required("What next?"),
            "auth" => Ending::auth_required("May I go on?"),
            "fail" => Ending::failed("Failed, as asked."),
            "reject" => Ending::rejected("Rejected, as asked."),
            "crash" => panic!("the demo agent was asked to crash"),
            "reply" => Ending::reply(rest),
            _ => echo(&turn, &text).await,
        }
    }
}

async fn echo(turn: &Turn, text: &str) -> Ending {
    turn.artifact(Artifact::new("output", text)).await;
    Ending::completed()
}

async fn until_canceled(turn: &Turn, work: BoxFuture<'_, ()>) -> Ending {
    // The demo may reply, so its task shows only once it has said something.
    turn.send(Output::Working(None)).await;
    tokio::select! {
        () = work => Ending::completed(),
        _ = turn.canceled() => Ending::canceled(),
    }
}

fn parse_chunks(arguments: &str) -> Option<(u64, Duration)> {
    let mut numbers = arguments.split_whitespace().map(|word| word.parse().ok());
    Some((
        numbers.next()??,
        Duration::from_millis(numbers.next().unwrap_or(Some(0))?),
    ))
}

async fn chunks(turn: &Turn, count: u64, pause: Duration) {
    use std::fmt::Write as _;
    const PADDING: &str = " ..............................................................\n";
    for index in 0..count {
        if index > 0 && !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let mut text = String::with_capacity(CHUNK_BYTES);
        let _ = write!(text, "{index} ");
        text.push_str(&PADDING[PADDING.len() - (CHUNK_BYTES - text.len())..]);
        turn.chunk(Artifact::new("output", text), index + 1 == count)
            .await;
    }
}
