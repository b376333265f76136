//! The options of `acp` mode.

use super::options::Key;
use super::resolver::Resolver;
use super::server_context::ServerContext;
use crate::agent::acp::{AcpSettings, Approve};
use crate::agent::process::PoolSize;

pub const OPTIONS: [Key; 5] = [
    Key::Approve,
    Key::StartTimeout,
    Key::AcpAuth,
    Key::AcpMode,
    Key::AllowCommands,
];

/// Whether the operator counts on the agent to ask before it acts.
pub fn must_ask(resolver: &Resolver<'_>) -> bool {
    let mut policy = resolver
        .given(Key::Approve)
        .into_iter()
        .flat_map(|setting| &setting.items);
    resolver.is_given(Key::Approvers) || policy.any(|one| one.trim().eq_ignore_ascii_case("deny"))
}

pub fn read(
    resolver: &mut Resolver<'_>,
    size: PoolSize,
    server: &ServerContext<'_>,
) -> AcpSettings {
    if size.concurrency > 1 {
        resolver.fault(
            Key::WorkerConcurrency,
            "an ACP process serves one context; raise --workers instead",
        );
    }
    if server.is_shared && !resolver.is_given(Key::ContextDir) {
        let mend = "on a shared server, add --context-dir DIR: each caller then gets a HOME there, and each context a working folder";
        // An operator who has set the sandbox has also said where the agent may write.
        if resolver.is_given(Key::Sandbox) {
            resolver.warn(format!("an ACP agent's callers share its files; {mend}"));
        } else {
            resolver.fault(Key::Mode, mend);
        }
    }
    let policies = [
        ("ask", Approve::Ask),
        ("allow", Approve::Allow),
        ("deny", Approve::Deny),
    ];
    let command = |name: &str| match name.trim_start_matches('/') {
        name if name.is_empty() || name.contains(char::is_whitespace) => {
            Err("use names such as compact,review")
        }
        name => Ok(name.to_owned()),
    };
    let limits_commands = server.is_shared || resolver.is_given(Key::AllowCommands);
    AcpSettings {
        workers: size.workers,
        idle: size.idle,
        start_timeout: resolver.duration(Key::StartTimeout),
        approve: resolver.choice(Key::Approve, &policies),
        auth_method: resolver.text(Key::AcpAuth),
        mode: resolver.text(Key::AcpMode),
        commands: limits_commands.then(|| resolver.list(Key::AllowCommands, command)),
        confines_mentions: server.is_shared,
    }
}
