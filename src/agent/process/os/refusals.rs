//! The writes that the sandbox has refused a process, and what they mean for its task.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use super::real_path;
use crate::agent::Turn;
use crate::agent::process::Program;
use crate::agent::process::child::Child;
use crate::pb::{self, WARNING_KEY};
use crate::task::{Ending, EndingKind, Reason};

/// How many paths are reported of one process and its descendants.
pub const MAX_REFUSALS: usize = 64;
/// How many of them a task names.
const MAX_NAMED: usize = 8;
/// A pipe takes so many bytes whole or not at all.
const MAX_RECORD_BYTES: usize = 4096;
/// What SQLite says when it has to write to a database that it could only open for reading.
const SQLITE_COMPLAINT: &str = "readonly database";

const WARNING: &str = "The sandbox refused the agent a write, so its result may be wrong.";
/// For a caller who is not shown the paths.
const SEE_THE_LOG: &str = " The server's log has the path, and the option that helps.";

/// The value of `--on-refusal`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnRefusal {
    #[default]
    Fail,
    Warn,
}

/// A write that would have succeeded with no sandbox.
pub struct Refusal {
    pub path: PathBuf,
    /// The name was to be made or removed, so it is its folder that has to be writable.
    pub is_of_entry: bool,
    /// An SQLite database was opened, perhaps only to be read.
    pub is_of_database: bool,
}

impl Refusal {
    /// A digit for the flags, the path, and a NUL.
    #[cfg(target_os = "linux")]
    pub fn encode(&self) -> Vec<u8> {
        let flags = b'0' | u8::from(self.is_of_entry) | u8::from(self.is_of_database) << 1;
        let mut record = [&[flags], self.path.as_os_str().as_bytes()].concat();
        record.truncate(MAX_RECORD_BYTES - 1);
        record.push(0);
        record
    }

    fn decode(record: &[u8]) -> Option<Self> {
        let (flags, path) = record.strip_suffix(&[0])?.split_first()?;
        Some(Self {
            path: OsStr::from_bytes(path).into(),
            is_of_entry: flags & 1 != 0,
            is_of_database: flags & 2 != 0,
        })
    }

    /// Tells the operator of the path, and of the option that helps.
    fn describe(&self, program: &Program) -> String {
        let place = match self.path.parent() {
            // A database needs a journal beside it.
            Some(folder) if self.is_of_entry || self.is_of_database => folder,
            _ => &self.path,
        };
        let start = real_path(program.directory.as_deref().unwrap_or(Path::new(".")));
        let confinement = &program.confinement;
        let mut hidden = confinement
            .secrets
            .iter()
            .chain(confinement.private_folders());
        let copy = "--copy-work-dir gives each task its own copy of the working folder";
        let help = if self.path.starts_with("/dev/shm") {
            "in /dev/shm an agent can make only files and folders, under names that are not taken, and cannot move them out"
                .to_owned()
        } else if self.path.starts_with("/proc") {
            "a sandboxed program cannot set up a user namespace, so turn off its own sandbox, as with Chromium's --no-sandbox"
                .to_owned()
        } else {
            let open = if hidden.any(|hidden| real_path(hidden).starts_with(place)) {
                format!(
                    "--allow-write cannot open {place:?}, because the sandbox hides it or something in it"
                )
            } else {
                format!("--allow-write {place:?} lets all of the agent's tasks write there")
            };
            if place.starts_with(start) && program.original.is_none() {
                format!("{copy}, and --work-dir task gives it an empty folder; {open}")
            } else {
                open
            }
        };
        format!("the sandbox refused a write to {:?}; {help}", self.path)
    }
}

/// The reports on a process that serves one turn.
pub struct Refusals<'a> {
    program: &'a Program,
    turn: &'a Turn,
    /// `None` with no sandbox. It does not block.
    pipe: Option<OwnedFd>,
}

impl<'a> Refusals<'a> {
    pub fn of(child: &mut Child, program: &'a Program, turn: &'a Turn) -> Self {
        Self {
            program,
            turn,
            pipe: child.take_refusals(),
        }
    }

    /// Those since the last call.
    fn read(&self) -> Vec<Refusal> {
        let (mut records, mut buffer) = (Vec::new(), [0; MAX_RECORD_BYTES]);
        while let Some(pipe) = &self.pipe
            && let Ok(count @ 1..) = rustix::io::read(pipe, &mut buffer)
        {
            records.extend_from_slice(&buffer[..count]);
        }
        let records = records.split_inclusive(|byte| *byte == 0);
        records.filter_map(Refusal::decode).collect()
    }

    /// Logs the refusals so far, and gives the ending that takes the place of the program's own.
    pub fn judge(&self, mut ending: Ending, stderr: &str) -> Ending {
        let mut refusals = self.read();
        if !ending.is_failure() && ending.exit_code.is_none() && !stderr.contains(SQLITE_COMPLAINT)
        {
            refusals.retain(|refusal| !refusal.is_of_database);
        }
        let named = refusals.iter().take(MAX_NAMED);
        let lines: Vec<_> = named.map(|one| one.describe(self.program)).collect();
        for line in &lines {
            let task = &self.turn.message().task_id;
            tracing::warn!(agent = %self.program.agent, %task, "{line}");
        }
        if lines.is_empty() || self.turn.is_stopped() || ending.by_sigterm {
            return ending;
        }
        if ending.details.is_empty() {
            ending = ending.with_details(stderr);
        }
        let paths = lines.join("\n");
        let pointer = if self.turn.input.show_stderr {
            ""
        } else {
            SEE_THE_LOG
        };
        if self.program.on_refusal == OnRefusal::Warn {
            let warning = format!("{WARNING}{pointer}");
            return with_warnings(ending, &[warning]).with_details(&paths);
        }
        let explanation = format!("{}{pointer}", Reason::Sandbox.explanation());
        let mut failure = Ending::fault(Reason::Sandbox, explanation);
        // What the agent said at its end is part of its output.
        if !matches!(ending.kind, EndingKind::Fault(_))
            && let (Some(ours), Some(its)) = (&mut failure.message, ending.message)
        {
            ours.parts.extend(its.parts);
        }
        failure.exit_code = ending.exit_code;
        failure.with_details(&ending.details).with_details(&paths)
    }
}

/// Adds `warnings` to the final status message.
pub fn with_warnings(mut ending: Ending, warnings: &[String]) -> Ending {
    if !warnings.is_empty() {
        let message = ending.message.get_or_insert_default();
        message.parts.push(warnings.join("\n").into());
        let mark = pb::metadata(WARNING_KEY, true).unwrap_or_default();
        let metadata = message.metadata.get_or_insert_default();
        metadata.fields.extend(mark.fields);
    }
    ending
}

impl Program {
    /// For a process that serves many turns, so that a refusal cannot be laid to one of them.
    pub fn log_refusals(&self, child: &mut Child) {
        let Some(Ok(pipe)) = child.take_refusals().map(pipe::Receiver::from_owned_fd) else {
            return;
        };
        let (program, worker) = (self.clone(), child.id());
        tokio::spawn(async move {
            let (mut pipe, mut record) = (BufReader::new(pipe), Vec::new());
            while let Ok(1..) = pipe.read_until(0, &mut record).await {
                if let Some(refusal) = Refusal::decode(&std::mem::take(&mut record)) {
                    tracing::warn!(agent = %program.agent, worker, "{}", refusal.describe(&program));
                }
            }
        });
    }
}
