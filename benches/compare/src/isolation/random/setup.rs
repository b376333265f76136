//! What a seed decides before the server starts: its settings, and the memory that the manual allows for them.

use fastrand::Rng;

use super::caller::{WRITER, python_command};
use super::feature::Feature;
use super::tasks::TENANT;
use super::{children, proxy};
use crate::database::Store;
use crate::procfs::MIB;

const CONNECTIONS: u64 = 256;
const CONNECTION_BYTES: u64 = 96 << 10;
/// The agents' processes come on top of the formula. This is a keeper, with a shell or an interpreter that is starting.
const KEEPER_BYTES: u64 = 6 * MIB;
const SLOTS: u64 = 8;
const WRITERS: u64 = 2;

pub struct Setup {
    pub store: Store,
    pub mode: &'static str,
    /// `--max-task-bytes`, which the other bounds follow.
    pub task: u64,
    /// Lines of the agent's table.
    options: Vec<&'static str>,
    inlines: bool,
    pub features: Vec<Feature>,
}

impl Setup {
    pub fn draw(random: &mut Rng, features: Vec<Feature>) -> Self {
        let options = [
            "dedupe = '1h'",
            "context-history = 8",
            "retries = 1",
            "may-reply = true",
        ];
        Self {
            store: [Store::Memory, Store::Sqlite, Store::Postgres][random.usize(..3)],
            mode: ["text", "jsonl", "workers"][random.usize(..3)],
            task: (2 * MIB) << random.u32(..3),
            options: options.into_iter().filter(|_| random.bool()).collect(),
            inlines: random.u8(..4) == 0,
            features,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// The formula in `docs/limits.md`, for the bounds in [`config`](Self::config).
    pub fn formula(&self) -> u64 {
        let (buffered, sending, input, kept) =
            (2 * self.task, 4 * self.task, 4 * self.task, 8 * self.task);
        let listener = CONNECTIONS * CONNECTION_BYTES + 3 * buffered;
        let store = match self.store {
            Store::Memory => 2 * kept + kept * 3 / 2,
            _ => 16 * MIB + 8 * self.task,
        };
        let may_call = if self.has(Feature::Children) {
            input + listener
        } else {
            0
        };
        32 * MIB + listener + sending + 2 * input + store + may_call
    }

    /// What the kernel allows the server and its agents.
    pub fn cap(&self) -> u64 {
        let parents = u64::from(self.has(Feature::Children)) * children::SLOTS;
        let proxied = u64::from(self.has(Feature::Proxy)) * proxy::AGENTS_BYTES;
        self.formula() + (SLOTS + WRITERS + parents) * KEEPER_BYTES + proxied
    }

    /// All but the agents that need the address of another server.
    pub fn config(&self) -> String {
        let times = |factor| format!("'{}B'", factor * self.task);
        let heavy = python_command("heavy.py", &[]);
        let is_text = self.mode == "text";
        let mut lines = vec![
            "tokens = 'tokens'\npush-allow = '127.0.0.1'\nwrite-timeout = '10s'\nshow-stderr = true".to_owned(),
            format!(
                "max-connections = {CONNECTIONS}\nmax-request-bytes = '{}B'",
                self.task / 2
            ),
            format!(
                "max-task-bytes = {}\nmax-buffered-bytes = {}",
                times(1),
                times(2)
            ),
            format!("max-sending-bytes = {0}\nmax-input-bytes = {0}", times(4)),
        ];
        if self.store == Store::Memory {
            lines.push(format!(
                "max-unfinished-bytes = {0}\nretain-bytes = {0}",
                times(8)
            ));
        }
        lines.extend(self.inlines.then(|| "inline-bytes = '1MiB'".to_owned()));
        lines.push(format!("[agents.demo]\n[agents.{TENANT}]\nsandbox = 'off'"));
        lines.push(match self.mode {
            "text" => format!(
                "command = ['sh', '-c', 'read -r _ count size _; yes | head -c $((count * size))']\nmax-running = {SLOTS}"
            ),
            "jsonl" => format!("command = {heavy}\nmode = 'jsonl'\nmax-running = {SLOTS}"),
            _ => format!("command = {heavy}\nmode = 'jsonl'\nworkers = 4"),
        });
        let options = self
            .options
            .iter()
            .filter(|line| !is_text || line.starts_with(['d', 'r']));
        lines.extend(options.map(|line| (*line).to_owned()));
        lines.push(format!(
            "[agents.{WRITER}]\nsandbox = 'off'\ncommand = {heavy}\nmode = 'jsonl'\nworkers = {WRITERS}\n"
        ));
        lines.extend(self.has(Feature::Children).then(children::agent));
        lines.join("\n")
    }
}
