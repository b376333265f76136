//! What the server and a keeper say to each other, on a Unix socket.
//!
//! The server sends orders of one byte. If its end closes, for whatever cause, the keeper kills every descendant and
//! exits. The keeper answers [`START`] with a [`Notice`], and sends another when the process has exited.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::agent::process::os::{Command, Confinement, Sandbox};

/// Carries the three pipes, in the sandbox one for refusals, and under `--allow-net` a socket to the proxy's session.
/// The length of a [`Start`] follows, as four bytes, and then that message.
pub const START: u8 = b'S';
pub const MAX_DESCRIPTORS: usize = 5;
/// Send SIGTERM to every descendant.
pub const TERMINATE: u8 = b'T';
/// Kill only the process group, and exit. Init then adopts the daemons.
pub const RELEASE: u8 = b'R';
/// Kill every descendant, and answer with [`Notice::Cleared`]. If one will not die, exit instead.
pub const CLEAR: u8 = b'C';

/// The process that a keeper is to start. Paths, arguments and variables are bytes, because none has to be UTF-8.
///
/// Both ends are the same binary, so fields may be added and renumbered freely.
#[derive(prost::Message)]
pub struct Start {
    #[prost(bytes, tag = 1)]
    pub path: Vec<u8>,
    #[prost(bytes, repeated)]
    pub args: Vec<Vec<u8>>,
    /// The whole environment. Of two with one name, the later counts.
    #[prost(message, repeated)]
    pub variables: Vec<Variable>,
    #[prost(bytes, optional)]
    pub directory: Option<Vec<u8>>,
    #[prost(message, required)]
    pub restrictions: Restrictions,
}

#[derive(prost::Message)]
pub struct Variable {
    #[prost(bytes, tag = 1)]
    pub name: Vec<u8>,
    #[prost(bytes)]
    pub value: Vec<u8>,
}

/// What a keeper needs of a [`Confinement`], which explains the fields.
#[derive(prost::Message)]
pub struct Restrictions {
    #[prost(uint64, optional, tag = 1)]
    pub memory_limit: Option<u64>,
    /// `None` if the sandbox is off.
    #[prost(message, optional)]
    pub sandbox: Option<SandboxRules>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SandboxRules {
    #[prost(bool, tag = 1)]
    pub is_strict: bool,
    #[prost(bytes, repeated)]
    pub readable: Vec<Vec<u8>>,
    #[prost(bytes, repeated)]
    pub writable: Vec<Vec<u8>>,
    #[prost(bytes, repeated)]
    pub secrets: Vec<Vec<u8>>,
    #[prost(bytes, repeated)]
    pub private: Vec<Vec<u8>>,
    #[prost(bytes, repeated)]
    pub listed: Vec<Vec<u8>>,
    /// Set under `--allow-net`, to the one port that Landlock lets the process connect to.
    #[prost(uint32, optional)]
    pub proxy_port: Option<u32>,
}

impl From<&Command> for Start {
    fn from(command: &Command) -> Self {
        let variables = command.all_variables().map(|(name, value)| Variable {
            name: to_bytes(name),
            value: to_bytes(value),
        });
        Self {
            path: to_bytes(&command.path),
            args: command.args.iter().map(to_bytes).collect(),
            variables: variables.collect(),
            directory: command.directory.as_ref().map(to_bytes),
            restrictions: Restrictions::from(&command.confinement),
        }
    }
}

impl From<&Confinement> for Restrictions {
    fn from(confinement: &Confinement) -> Self {
        let rules = || SandboxRules {
            is_strict: confinement.sandbox == Sandbox::Strict,
            readable: confinement.readable.iter().map(to_bytes).collect(),
            writable: confinement.writable.iter().map(to_bytes).collect(),
            secrets: confinement.secrets.iter().map(to_bytes).collect(),
            private: confinement.private_folders().map(to_bytes).collect(),
            listed: confinement.listed.iter().map(to_bytes).collect(),
            proxy_port: None,
        };
        Self {
            memory_limit: confinement.memory_limit,
            sandbox: (confinement.sandbox != Sandbox::Off).then(rules),
        }
    }
}

fn to_bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_vec()
}

/// Reads a field that lists paths.
pub fn paths(field: &[Vec<u8>]) -> impl Iterator<Item = &Path> {
    field.iter().map(|path| Path::new(OsStr::from_bytes(path)))
}

/// What a keeper reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    Started {
        pid: i32,
    },
    NotStarted {
        errno: i32,
    },
    /// The first process has exited with this wait status. If it was the last one too, the keeper is free again.
    Exited {
        status: i32,
        was_last: bool,
    },
    /// No process is left, and the keeper is free again.
    Cleared,
}

impl Notice {
    /// So short that a notice is always written and read in one piece.
    pub const BYTES: usize = 5;

    pub fn encode(self) -> [u8; Self::BYTES] {
        let (kind, number) = match self {
            Self::Started { pid } => (0, pid),
            Self::NotStarted { errno } => (1, errno),
            Self::Exited { status, was_last } => (if was_last { 2 } else { 3 }, status),
            Self::Cleared => (4, 0),
        };
        let [a, b, c, d] = number.to_le_bytes();
        [kind, a, b, c, d]
    }

    pub fn decode([kind, number @ ..]: [u8; Self::BYTES]) -> Self {
        let number = i32::from_le_bytes(number);
        match kind {
            0 => Self::Started { pid: number },
            1 => Self::NotStarted { errno: number },
            4 => Self::Cleared,
            _ => Self::Exited {
                status: number,
                was_last: kind == 2,
            },
        }
    }
}
