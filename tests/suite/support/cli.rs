//! Runs the binary's other commands.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::common::*;

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.stdout).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// A command that runs in the server's folder.
pub fn command(server: &Server, args: &[&str]) -> Command {
    let mut command = a2ad();
    command.args(args).current_dir(server.path(""));
    command.env("A2AD_CLIENT_ADDR", &server.address);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn finish(child: Child) -> Run {
    let output = child.wait_with_output().unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: output.stdout,
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn run(server: &Server, args: &[&str]) -> Run {
    finish(command(server, args).spawn().unwrap())
}

pub fn pipe(server: &Server, args: &[&str], stdin: &[u8]) -> Run {
    let mut child = command(server, args).spawn().unwrap();
    child.stdin.take().unwrap().write_all(stdin).unwrap();
    finish(child)
}

/// `a2ad check --full`, where the server would run.
pub fn check(launch: &Launch, options: &[&str]) -> Run {
    summary(launch, &[&["--full"], options].concat())
}

/// Plain `a2ad check`, where the server would run.
pub fn summary(launch: &Launch, options: &[&str]) -> Run {
    beside(launch, "check", options)
}

/// `a2ad serve`, for a server that must not start.
pub fn refusal(launch: &Launch, options: &[&str]) -> Run {
    beside(launch, "serve", options)
}

fn beside(launch: &Launch, verb: &str, options: &[&str]) -> Run {
    let mut command = launch.same_place(a2ad());
    command
        .arg(verb)
        .args(options)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let give_up = std::time::Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && std::time::Instant::now() < give_up {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let _ = child.kill();
    finish(child)
}
