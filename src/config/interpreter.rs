//! Reads a script's `#!` line. When that is wrong, the kernel says only "No such file" or "Exec format error".

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// As much as Linux looks at.
const HEAD_BYTES: u64 = 256;

/// Why an executable file cannot be started.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadScript {
    #[error("its #! line ends in CRLF; save the file with LF line ends, as dos2unix does")]
    Crlf,
    #[error("it has a byte-order mark before its #! line; save it as UTF-8 without one")]
    ByteOrderMark,
    #[error(
        "it does not begin with a #! line; add one such as #!/bin/sh, or name the interpreter in the command"
    )]
    NoLine,
    #[error("its #! line names the interpreter {0:?}, which is missing or not executable")]
    Missing(String),
    #[error("its #! line asks env for {0:?}, which is not on the PATH")]
    NotOnPath(String),
    #[error("its #! line gives env {0:?} as one word; write `env -S {0}`")]
    NotSplit(String),
}

/// The interpreter that will run `program`, in the folder `here` and with this `PATH`. `None` for a binary, and
/// where there is no telling.
pub fn find(
    program: &Path,
    here: &Path,
    search_path: Option<&OsStr>,
) -> Result<Option<PathBuf>, BadScript> {
    let mut head = Vec::new();
    let read = File::open(program).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    if read.is_err() || (!head.starts_with(b"#!") && head.contains(&0)) {
        return Ok(None);
    }
    let head = String::from_utf8_lossy(&head);
    let first_line = head.split('\n').next().unwrap_or_default();
    let (interpreter, argument) = match first_line.strip_prefix("#!") {
        Some(line) => split(line.trim_matches([' ', '\t'])),
        None if first_line.starts_with("\u{feff}#!") => return Err(BadScript::ByteOrderMark),
        None => return Err(BadScript::NoLine),
    };
    let name = interpreter.rsplit('/').next().unwrap_or_default();
    let has_options = argument.starts_with('-');
    // These three take a CR after an option for a space.
    let bears_cr = has_options && ["env", "perl", "ruby"].contains(&name);
    if first_line.ends_with('\r') && !bears_cr {
        return Err(BadScript::Crlf);
    }
    let path = which::which_in(here.join(interpreter), None::<&str>, here)
        .map_err(|_| BadScript::Missing(interpreter.to_owned()))?;
    if name != "env" {
        return Ok(Some(path));
    }

    let wanted = match argument.strip_prefix("-S") {
        Some(words) => words.split_whitespace().next().unwrap_or_default(),
        // Other systems split the line themselves.
        None if cfg!(target_os = "linux") => argument,
        None => split(argument).0,
    };
    if wanted.starts_with('-') || wanted.contains(['=', '$', '"', '\'']) || search_path.is_none() {
        return Ok(None);
    }
    match which::which_in(wanted, search_path, here) {
        Ok(path) => Ok(Some(path)),
        Err(_) if wanted.contains([' ', '\t']) => Err(BadScript::NotSplit(wanted.to_owned())),
        Err(_) => Err(BadScript::NotOnPath(wanted.to_owned())),
    }
}

/// The first word, and the rest.
fn split(line: &str) -> (&str, &str) {
    let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    (word, rest.trim_start_matches([' ', '\t']))
}
