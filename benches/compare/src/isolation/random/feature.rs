//! The routes and kinds of agent that a seed may load, beside plain A2A calls.

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;

use super::caller::{Caller, unless_refused};
use super::{children, console, mcp, proxy, remote};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Feature {
    /// Tool calls with a large `_meta`, which are answered or closed
    McpCalls,
    /// Tool calls that read a task with very many parts or options
    McpReads,
    /// The console's lists, conversations and Markdown
    Console,
    /// Artifacts, whole and in ranges
    Downloads,
    /// Agents that give large messages to another, and get large results
    Children,
    /// Large messages and results through `--remote`
    Remote,
    /// Agents that exchange large bodies through `--secret` and `--allow-net`
    Proxy,
}

impl Feature {
    /// They take turns, so that the few seeds of CI have every feature, and a whole run has every pair.
    pub fn pair_of(seed: u64) -> Vec<Self> {
        let all = Self::value_variants();
        let count = all.len() as u64;
        let (first, gap) = (2 * (seed % count), 1 + seed / count % (count - 1));
        Vec::from([first, first + gap].map(|place| all[(place % count) as usize]))
    }

    pub fn name(&self) -> String {
        self.to_possible_value()
            .unwrap_or_default()
            .get_name()
            .into()
    }

    /// A feature draws the same for a seed, whichever others run beside it.
    pub fn own_random(self, of_seed: &Rng) -> Rng {
        Rng::with_seed(of_seed.get_seed() ^ (self as u64 + 1)).fork()
    }

    /// Gives whether the server had room for any of it. All that it served has been checked.
    pub async fn load(self, caller: &Caller, random: Rng) -> Result<bool> {
        let outcome = match self {
            Self::McpCalls => mcp::calls(caller, random).await,
            Self::McpReads => mcp::reads(caller, random).await,
            Self::Console => console::overview(caller, random).await,
            Self::Downloads => console::downloads(caller, random).await,
            Self::Children => children::run(caller, random).await,
            Self::Remote => remote::run(caller, random).await,
            Self::Proxy => proxy::run(caller, random).await,
        };
        Ok(unless_refused(outcome)?.is_some())
    }
}
