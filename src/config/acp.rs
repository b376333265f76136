//! The options of `acp` mode.

use std::path::Path;

use super::options::Key;
use super::resolver::Resolver;
use super::server_context::ServerContext;
use crate::agent::Homes;
use crate::agent::acp::{AcpSettings, Approve};
use crate::agent::process::PoolSize;
use crate::agent::process::os::real_path;

pub const OPTIONS: [Key; 6] = [
    Key::Approve,
    Key::StartTimeout,
    Key::AcpAuth,
    Key::AcpMode,
    Key::AllowCommands,
    Key::Home,
];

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

/// Whether each caller gets a HOME of its own. It does not if the operator has named one for all.
pub fn has_homes(resolver: &Resolver<'_>, server: &ServerContext<'_>) -> bool {
    let mut given = resolver
        .all_given(Key::Env)
        .into_iter()
        .flat_map(|setting| &setting.items);
    let names_home = given.any(|item| item.split('=').next() == Some("HOME"));
    server.is_shared && resolver.is_given(Key::ContextDir) && !names_home
}

/// `root` is the agent's `--context-dir`.
pub fn homes(
    resolver: &mut Resolver<'_>,
    server: &ServerContext<'_>,
    root: Option<&Path>,
) -> Option<Homes> {
    let Some(root) = root.filter(|_| has_homes(resolver, server)) else {
        if resolver.is_given(Key::Home) {
            resolver.fault(Key::Home, "callers have homes only on a shared server, with --context-dir and without --env HOME");
        }
        return None;
    };
    let base = resolver.folder_of(Key::Home).unwrap_or_default();
    let template = resolver.value(Key::Home, |text| match base.join(text).canonicalize() {
        Ok(path) if real_path(root).starts_with(&path) => Err("every caller would get a copy of --context-dir; move that out of it"),
        Ok(path) if server.secrets.files.iter().any(|(secret, _)| real_path(secret).starts_with(&path)) => {
            Err("every caller would get a copy of the server's secrets or its store; use a folder of its own")
        }
        Ok(path) if path.is_dir() => Ok(path),
        _ => Err("name a folder that exists"),
    });
    Some(Homes { template })
}
