//! The comparison: a2ad beside the floor and the peers.

mod calls;
mod delay;
mod indirect;
mod memory;
mod options;
mod protocols;
mod remote;
mod spawn;
pub mod streams;

use self::options::Case;
pub use self::options::{Effort, Options, or_all};
use crate::database::Store;
use crate::table::Table;
use crate::work::Work;

pub async fn run(options: &Options) -> Table {
    let mut table = Table::new(
        or_all(&options.servers)
            .iter()
            .map(|kind| kind.name())
            .collect(),
    );
    for case in or_all(&options.cases) {
        let table = &mut table;
        match case {
            Case::Echo => protocols::compare(Work::Echo, options, table).await,
            Case::Stream => protocols::compare(Work::Stream, options, table).await,
            Case::Get => protocols::compare(Work::Get, options, table).await,
            Case::Page => protocols::compare(Work::Page, options, table).await,
            Case::Chunks => streams::chunks(options, table).await,
            Case::FanOut => streams::fan_out(options, table).await,
            Case::Sqlite => calls::stored(Store::Sqlite, options, table).await,
            Case::Postgres => calls::stored(Store::Postgres, options, table).await,
            Case::Delay => delay::tokens(options, table).await,
            Case::TaskMemory => memory::per_task(options, table).await,
            Case::SubscriptionMemory => memory::per_subscription(options, table).await,
            Case::Function => calls::function(options, table).await,
            Case::Worker => calls::worker(options, table).await,
            Case::Cat => spawn::cat(options, table).await,
            Case::Mcp => indirect::mcp(options, table).await,
            Case::Remote => remote::run(options, table).await,
            Case::Child => indirect::child(options, table).await,
        }
    }
    table
}
