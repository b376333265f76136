//! What Linux knows about a process: CPU time, memory, descriptors and children.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};

pub const MIB: u64 = 1 << 20;

// Places in /proc/PID/stat, counted from the field after the command's name.
const PARENT: usize = 1;
const REAPED_USER_TICKS: usize = 13;
const REAPED_SYSTEM_TICKS: usize = 14;

/// The CPU time of all threads of a process and of its descendants. That of live processes is exact
/// to the nanosecond; that of reaped children comes in clock ticks.
pub fn cpu(pid: Pid) -> Result<Duration> {
    let below = descendants(pid).into_iter();
    let below: Duration = below
        .filter_map(|child| own_and_reaped_cpu(child).ok())
        .sum();
    Ok(own_and_reaped_cpu(pid)? + below)
}

fn own_and_reaped_cpu(pid: Pid) -> Result<Duration> {
    let ticks = stat(pid, REAPED_USER_TICKS)? + stat(pid, REAPED_SYSTEM_TICKS)?;
    let per_second = sysconf(SysconfVar::CLK_TCK)?.context("no clock tick")?;
    let reaped = Duration::from_secs_f64(ticks as f64 / per_second as f64);
    Ok(reaped + ClockId::pid_cpu_clock_id(pid)?.now()?.into())
}

/// Zombies are included.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let parents: Vec<(Pid, Pid)> = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| {
            let pid = Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?);
            Some((pid, Pid::from_raw(stat(pid, PARENT).ok()?.try_into().ok()?)))
        })
        .collect();
    let mut family = vec![root];
    let mut next = 0;
    while let Some(&member) = family.get(next) {
        family.extend(
            parents
                .iter()
                .filter(|(_, parent)| *parent == member)
                .map(|(pid, _)| pid),
        );
        next += 1;
    }
    family.split_off(1)
}

pub fn descriptors(pid: Pid) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

/// Resident bytes, without the program's own code, which is paged in as it is first used.
pub fn rss(pid: Pid) -> Result<u64> {
    bytes(&format!("/proc/{pid}/status"), "RssAnon")
}

/// The most bytes that were ever resident.
pub fn peak_rss(pid: Pid) -> Result<u64> {
    bytes(&format!("/proc/{pid}/status"), "VmHWM")
}

pub fn hardware() -> Result<String> {
    let model =
        field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let gib = bytes("/proc/meminfo", "MemTotal")? as f64 / (1024 * MIB) as f64;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{model}, {cores} cores, {gib:.0} GiB, Linux {}",
        kernel.trim()
    ))
}

fn stat(pid: Pid, place: usize) -> Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no command in stat")?;
    Ok(fields
        .split_whitespace()
        .nth(place)
        .context("short stat")?
        .parse()?)
}

fn bytes(path: &str, name: &str) -> Result<u64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let found = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name);
    Ok(found
        .with_context(|| format!("no {name} in {path}"))?
        .1
        .trim()
        .into())
}
