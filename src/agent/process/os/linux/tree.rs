//! Finds a process's descendants in /proc.

use std::collections::HashMap;
use std::fs;

use rustix::process::Pid;

pub struct Descendant {
    pub pid: Pid,
    pub group: i32,
}

/// Those of this process.
pub fn descendants() -> Vec<Descendant> {
    descendants_of(rustix::process::getpid().as_raw_pid())
}

/// Whether this process or thread is one of them. `None` if there is none with that id.
pub fn is_descendant(id: i32) -> Option<bool> {
    let parent_of = |id: &i32| {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        parent_and_group(&stat).map(|(parent, _)| parent)
    };
    let own = rustix::process::getpid().as_raw_pid();
    Some(std::iter::successors(Some(parent_of(&id)?), parent_of).any(|parent| parent == own))
}

/// The id and the command line of each living process under the keeper of the agent `pid`.
pub fn kept_with(pid: i32) -> Vec<(i32, String)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    // An agent that has lost its keeper has init as its parent.
    let keeper = parent_and_group(&stat)
        .map(|(parent, _)| parent)
        .filter(|parent| {
            fs::read(format!("/proc/{parent}/cmdline"))
                .is_ok_and(|line| line.starts_with(super::helper::KEEPER.as_bytes()))
        });
    let describe = |one: Descendant| {
        let pid = one.pid.as_raw_pid();
        let line = fs::read(format!("/proc/{pid}/cmdline"))
            .ok()
            .filter(|line| !line.is_empty())?;
        Some((
            pid,
            String::from_utf8_lossy(&line)
                .replace('\0', " ")
                .trim()
                .to_owned(),
        ))
    };
    descendants_of(keeper.unwrap_or(pid))
        .into_iter()
        .filter_map(describe)
        .collect()
}

/// Parents come before their children. One that starts during the search may be missed.
fn descendants_of(ancestor: i32) -> Vec<Descendant> {
    let mut by_parent: HashMap<i32, Vec<Descendant>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let number = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some(pid) = number.and_then(Pid::from_raw)
            && let Ok(stat) = fs::read(entry.path().join("stat"))
            && let Some((parent, group)) = parent_and_group(&stat)
        {
            let siblings = by_parent.entry(parent).or_default();
            siblings.push(Descendant { pid, group });
        }
    }

    let mut found = by_parent.remove(&ancestor).unwrap_or_default();
    let mut searched = 0;
    while let Some(next) = found.get(searched) {
        let children = by_parent.remove(&next.pid.as_raw_pid());
        found.extend(children.into_iter().flatten());
        searched += 1;
    }
    found
}

/// Reads `PID (NAME) STATE PARENT GROUP ...`, where the name may hold any bytes.
fn parent_and_group(stat: &[u8]) -> Option<(i32, i32)> {
    let after_name = &stat[memchr::memrchr(b')', stat)? + 1..];
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    Some((fields.nth(1)?.parse().ok()?, fields.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_pose_as_another_parent() {
        let stat = b"70 (\xff) S 1 1) S 20 30 40 0";
        assert_eq!(super::parent_and_group(stat), Some((20, 30)));
    }
}
