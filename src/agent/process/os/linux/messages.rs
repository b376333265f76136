//! What the server and a keeper say to each other, on a Unix socket.
//!
//! The server sends orders of one byte. If its end closes, for whatever cause, the keeper kills every descendant and
//! exits. The keeper answers [`START`] with a [`Notice`], and sends another when the process has exited.

/// Carries the three pipes. The length of a command follows, as four bytes, and then its [`field`]s.
pub const START: u8 = b'S';
/// Send SIGTERM to every descendant.
pub const TERMINATE: u8 = b'T';
/// Kill only the process group, and exit. Init then adopts the daemons.
pub const RELEASE: u8 = b'R';

/// A command is a protobuf message with these fields. They are bytes, because none has to be UTF-8.
pub mod field {
    pub const PATH: u32 = 1;
    /// The first is the name that the program is started under.
    pub const ARG: u32 = 2;
    /// Names and values, in turn.
    pub const VARIABLE: u32 = 3;
    pub const DIRECTORY: u32 = 4;
    /// One of the sandbox's [`words`](super::super::sandbox::words), if the keeper is to apply one.
    pub const SANDBOX: u32 = 5;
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
}

impl Notice {
    /// So short that a notice is always written and read in one piece.
    pub const BYTES: usize = 5;

    pub fn encode(self) -> [u8; Self::BYTES] {
        let (kind, number) = match self {
            Self::Started { pid } => (0, pid),
            Self::NotStarted { errno } => (1, errno),
            Self::Exited { status, was_last } => (if was_last { 2 } else { 3 }, status),
        };
        let [a, b, c, d] = number.to_le_bytes();
        [kind, a, b, c, d]
    }

    pub fn decode([kind, number @ ..]: [u8; Self::BYTES]) -> Self {
        let number = i32::from_le_bytes(number);
        match kind {
            0 => Self::Started { pid: number },
            1 => Self::NotStarted { errno: number },
            _ => Self::Exited {
                status: number,
                was_last: kind == 2,
            },
        }
    }
}
