//! What the Rust peers share: the agent's words, and the allocator that a2ad and the floor have.

use tokio::net::TcpListener;
use tokio::sync::Semaphore;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub const ARTIFACT: &str = "output";

static GATE: Semaphore = Semaphore::const_new(0);

/// The words of a2ad's demo agent that the benchmark needs, and a gate.
///
/// `gated N` is `chunks N` once another task has said `open`. That lets subscribers attach before
/// the flood, on servers whose subscriptions do not outlast `INPUT_REQUIRED`.
pub enum Word {
    Echo(String),
    Chunks(usize),
    Gated(usize),
    Open,
    Hold,
}

impl Word {
    pub fn parse(text: &str) -> Self {
        let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
        match (word, rest.parse()) {
            ("chunks", Ok(count)) => Self::Chunks(count),
            ("gated", Ok(count)) => Self::Gated(count),
            ("open", _) => Self::Open,
            ("hold", _) => Self::Hold,
            _ => Self::Echo(rest.to_owned()),
        }
    }

    /// Waits as long as the word says, then gives the chunks of the task's one artifact.
    pub async fn work(self) -> Box<dyn ExactSizeIterator<Item = String> + Send> {
        let count = match self {
            Self::Echo(text) => return Box::new(std::iter::once(text)),
            Self::Chunks(count) => count,
            Self::Gated(count) => {
                GATE.acquire()
                    .await
                    .expect("the gate is never closed")
                    .forget();
                count
            }
            Self::Open => {
                GATE.add_permits(1);
                0
            }
            Self::Hold => std::future::pending().await,
        };
        Box::new((0..count).map(chunk))
    }
}

fn chunk(index: usize) -> String {
    use std::fmt::Write;
    const PADDING: &str = "................................................................";
    let mut text = String::with_capacity(PADDING.len());
    write!(text, "{index}").expect("writing to a string cannot fail");
    text.push_str(&PADDING[text.len()..]);
    text
}

/// Whether to serve JSON-RPC in place of gRPC.
pub fn serves_json() -> bool {
    std::env::var_os("BENCH_JSON").is_some()
}

/// Binds a free loopback port and announces it as a2ad does.
pub async fn listen() -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(listener)
}
