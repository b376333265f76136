//! Finds this process's descendants in /proc.

use std::collections::HashMap;
use std::fs;

use rustix::process::Pid;

pub struct Descendant {
    pub pid: Pid,
    pub group: i32,
}

/// Parents come before their children. One that starts during the search may be missed.
pub fn descendants() -> Vec<Descendant> {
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

    let own_id = rustix::process::getpid().as_raw_pid();
    let mut found = by_parent.remove(&own_id).unwrap_or_default();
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
