//! Agents that are other programs.

mod beside_input;
mod child;
mod conversation;
mod folder;
mod input;
mod lines;
mod media_types;
pub mod os;
mod output_files;
mod per_turn;
mod pieces;
mod pipes;
mod program;
mod protocol;
pub mod python;
mod reference_dir;
mod server_lines;
mod text;
mod unopened;
mod worker;
mod workers;
#[cfg(test)]
mod workers_tests;

pub(super) use self::child::{Child, PIPE_LINGER, spawn_failure};
pub use self::folder::{
    Folder, Original, REAL_FOLDER, Root, Spares, Stamps, forbid_listing, open_unlisted, remove_all,
    remove_stale_folders,
};
pub(super) use self::input::file_name;
pub(super) use self::lines::{Line, Lines};
pub use self::per_turn::PerTurn;
pub(super) use self::pipes::OutputPipe;
pub use self::program::{Program, WorkDir, WorkerScope};
pub use self::text::Text;
pub use self::workers::Workers;
pub use super::pool::PoolSize;

/// The id of the artifact that holds stdout in `text` mode.
const STDOUT_ARTIFACT: &str = "output";
/// The id of the one that may hold stderr.
const STDERR_ARTIFACT: &str = "stderr";

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::lines::Line;
    pub use super::protocol::parse;
}
