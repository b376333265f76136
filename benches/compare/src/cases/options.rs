//! What to compare, and how long.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::drive::within;
use crate::server::{Kind, Protocol, Variant};
use crate::table::{RowId, Sample, Table};

pub const CALLERS: usize = 64;
/// For the cases that only a2ad can run.
pub const OURS: [Kind; 2] = [Kind::A2ad, Kind::Release];

#[derive(Clone, Copy, ValueEnum)]
pub enum Case {
    Echo,
    Stream,
    Get,
    Page,
    Chunks,
    FanOut,
    Sqlite,
    Postgres,
    Delay,
    TaskMemory,
    SubscriptionMemory,
    Worker,
    Function,
    Cat,
    Mcp,
    Child,
    Remote,
}

#[derive(Args)]
pub struct Options {
    /// The cases to run [default: all]
    #[arg(long, value_delimiter = ',')]
    pub cases: Vec<Case>,
    /// The servers to run [default: all]
    #[arg(long, value_delimiter = ',')]
    pub servers: Vec<Kind>,
    /// The protocols for echo, stream, get and page [default: all]
    #[arg(long, value_delimiter = ',')]
    pub protocols: Vec<Protocol>,
    #[command(flatten)]
    pub effort: Effort,
}

/// How long and how often to measure.
#[derive(Args)]
pub struct Effort {
    /// Rounds per case [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Shorter rounds, and a tenth of the large counts
    #[arg(long)]
    quick: bool,
}

impl Effort {
    pub fn rounds(&self) -> u16 {
        self.rounds.unwrap_or(if self.quick { 1 } else { 5 })
    }

    /// How long one round repeats its operation.
    pub fn window(&self) -> Duration {
        Duration::from_millis(if self.quick { 300 } else { 600 })
    }

    /// When to give up on one round.
    pub fn limit(&self) -> Duration {
        Duration::from_secs(if self.quick { 5 } else { 10 })
    }

    pub fn scale(&self, count: usize) -> usize {
        if self.quick { count / 10 } else { count }
    }
}

/// The chosen values, or all if none was chosen.
pub fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
}

impl Options {
    /// Each chosen way to run those of `kinds` that were chosen.
    pub fn variants(&self, kinds: &[Kind]) -> Vec<Variant> {
        let chosen = kinds
            .iter()
            .filter(|kind| or_all(&self.servers).contains(kind));
        let ways = |&kind: &Kind| {
            kind.threads()
                .iter()
                .map(move |&threads| Variant { kind, threads })
        };
        chosen.flat_map(ways).collect()
    }

    /// Fills a row. The servers take turns, so that a slow spell of the machine falls on all of them.
    pub async fn take_turns(
        &self,
        table: &mut Table,
        row: RowId,
        kinds: &[Kind],
        measure: impl AsyncFn(Variant) -> Result<Sample>,
    ) {
        for _ in 0..self.effort.rounds() {
            self.one_round(table, row, kinds, &measure).await;
        }
    }

    /// A server that has failed is not tried again.
    pub async fn one_round(
        &self,
        table: &mut Table,
        row: RowId,
        kinds: &[Kind],
        measure: impl AsyncFn(Variant) -> Result<Sample>,
    ) {
        for variant in self.variants(kinds) {
            if !table.has_failed(row, variant.kind.name(), variant.threads) {
                let result = within(self.effort.limit(), measure(variant)).await;
                table.record(row, variant.kind.name(), variant.threads, result);
            }
        }
    }
}
