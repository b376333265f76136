//! Which agents' callers have a HOME of their own, and what it holds of the server's.

use std::path::{Path, PathBuf};

use super::options::Key;
use super::resolver::Resolver;
use super::server_context::ServerContext;
use crate::agent::process::Original;
use crate::agent::process::os::{Confinement, Sandbox, real_path};
use crate::agent::{AgentKind, Homes};

/// Many programs share these folders, so they are the caller's own, and their entries are linked one by one. Each is
/// given with the variable that may move it.
const SHARED_FOLDERS: [(&str, Option<&str>); 4] = [
    (".cache", Some("XDG_CACHE_HOME")),
    (".config", Some("XDG_CONFIG_HOME")),
    (".local", None),
    (".local/share", Some("XDG_DATA_HOME")),
];
/// Where the usual tools and coding agents keep their logins.
const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/github-copilot",
    ".config/goose",
    ".config/opencode",
    ".docker",
    ".gem/credentials",
    ".gemini",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".local/share/keyrings",
    ".local/share/opencode",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".qwen",
    ".ssh",
    ".terraform.d",
    ".vault-token",
];
/// The files in which coding agents keep a login, beside their settings.
const MODEL_LOGINS: &[&str] = &[
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".local/share/opencode/auth.json",
    ".qwen/oauth_creds.json",
];

/// Whether each caller gets a HOME of its own, given that no process serves two. It does not if the operator has named
/// one for all.
pub fn are_given(
    resolver: &Resolver<'_>,
    server: &ServerContext<'_>,
    sandbox: Sandbox,
    is_acp: bool,
) -> bool {
    let settings = resolver.all_given(Key::Env);
    let mut given = settings.iter().flat_map(|setting| &setting.items);
    let names_home = given.any(|item| item.split('=').next() == Some("HOME"));
    // An ACP agent keeps its conversations there, so those are apart even with no sandbox.
    let keeps_sessions = is_acp && server.is_shared && resolver.is_given(Key::ContextDir);
    (sandbox != Sandbox::Off || keeps_sessions) && !names_home
}

/// `root` is the agent's `--context-dir`.
pub fn read(
    resolver: &mut Resolver<'_>,
    server: &ServerContext<'_>,
    kind: &AgentKind,
    root: Option<&Path>,
) -> Option<Homes> {
    let sandbox = kind.program()?.confinement.sandbox;
    let is_acp = matches!(kind, AgentKind::Acp(..));
    if kind.mixes_callers() || !are_given(resolver, server, sandbox, is_acp) {
        if resolver.is_given(Key::Home) {
            resolver.fault(Key::Home, "this agent's callers do not get a HOME of their own; that needs the sandbox, no --env HOME, and with jsonl workers also --worker-scope caller");
        }
        return None;
    }
    let base = resolver.folder_of(Key::Home).unwrap_or_default();
    let template = resolver.value(Key::Home, |text| match base.join(text).canonicalize() {
        Ok(path) if root.is_some_and(|root| real_path(root).starts_with(&path)) => Err("every caller would get a copy of --context-dir; move that out of it"),
        Ok(path) if server.secrets.files.iter().any(|(secret, _)| real_path(secret).starts_with(&path)) => {
            Err("every caller would get a copy of the server's secrets or its store; use a folder of its own")
        }
        Ok(path) if server.is_shared && servers_home().is_some_and(|home| real_path(&home).starts_with(&path)) => {
            Err("every caller would get a copy of the server's HOME, with its logins; use a folder that has only the agent's settings")
        }
        Ok(path) if path.is_dir() => Ok(path),
        _ => Err("name a folder that exists"),
    });
    if let Some(template) = template.as_ref().filter(|_| server.is_shared && is_acp) {
        let logins = MODEL_LOGINS.iter().map(|name| template.join(name));
        for login in logins.filter(|path| path.exists()) {
            resolver.warn(format!(
                "every caller gets a copy of the login {}, and can read it; remove it, and give the server a model key, which it hides",
                login.display()
            ));
        }
    }
    let hidden = server.secrets.paths();
    let own = servers_home().filter(|_| sandbox == Sandbox::Basic && !is_acp);
    Some(Homes {
        template: template.map(|path| Original { path, hidden }),
        linked: own.map(linked_folders).unwrap_or_default(),
    })
}

/// A service's HOME is often `/` or the temporary folder, where nothing is installed for it.
fn servers_home() -> Option<PathBuf> {
    let is_own = |home: &PathBuf| {
        home.is_absolute() && home.parent().is_some() && *home != std::env::temp_dir()
    };
    std::env::home_dir().filter(is_own)
}

fn linked_folders(home: PathBuf) -> Vec<(PathBuf, PathBuf)> {
    let shared = SHARED_FOLDERS.map(|(place, variable)| {
        let moved = variable.and_then(std::env::var_os).map(PathBuf::from);
        let moved = moved.filter(|path| path.is_absolute());
        (place.into(), moved.unwrap_or_else(|| home.join(place)))
    });
    [(PathBuf::new(), home)].into_iter().chain(shared).collect()
}

/// The logins in the server's HOME, but for those that `allowed` opens.
pub fn credentials(allowed: &Confinement) -> Vec<PathBuf> {
    let folders = std::env::home_dir().map(linked_folders).unwrap_or_default();
    let mut paths = Vec::new();
    for (place, source) in &folders {
        let within = CREDENTIALS
            .iter()
            .map(|name| Path::new(name).strip_prefix(place));
        paths.extend(within.flatten().map(|rest| source.join(rest)));
    }
    paths.sort();
    paths.dedup();
    paths.retain(|path| allowed.opener_of(path).is_none());
    paths
}

/// Whether `path` may be one of the [`credentials`].
pub fn is_usual_login(path: &Path) -> bool {
    CREDENTIALS.iter().any(|name| path.ends_with(name))
}
