//! From flags, variables and files to checked [`Settings`].

mod acp;
mod agents;
mod builder;
mod calls;
mod card_claims;
mod card_file;
mod cards;
mod environment;
mod expand;
mod interpreter;
mod memory;
mod naming;
pub mod options;
mod program;
mod resolver;
mod sandbox;
mod secrets;
mod security;
pub mod sources;
mod toml_file;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use reqwest::Url;

use self::agents::RustAgent;
pub use self::builder::{Builder, StartError};
pub use self::memory::container_limit;
use self::options::{Key, Level, OPTIONS};
use self::program::ServerContext;
use self::resolver::{Resolver, without_secrets};
use self::sources::{ConfigFile, Faults, Layer};
use crate::api::ApiSettings;
use crate::clock::{self, Micros, SECOND};
use crate::engine::Policy;
use crate::server::{ConnectionLimits, Settings};
use crate::store::{Limits, Location};
use crate::text_file;
use crate::webhooks::Guard;

pub const DEFAULT_PORT: u16 = 50051;

/// The server's settings, and what only the command line needs.
pub struct Config {
    pub settings: Settings,
    pub json_logs: bool,
    /// The options in force, in the form of the TOML file and without secrets.
    pub report: String,
    /// What the file says above its first table.
    pub file_top: Layer,
}

/// An earlier layer beats a later one, and all beat the file. `faults` holds those found so far.
pub fn load(
    layers: &[Layer],
    rust_agents: &[RustAgent],
    default_port: u16,
    mut faults: Faults,
) -> Result<Config, Faults> {
    let file = read_file(layers, &mut faults);
    resolve(layers, &file, rust_agents, default_port, faults)
}

/// For a running server, whose own options stay as the file had them `at_start`. Also names those that have changed.
pub fn reload(layers: &[Layer], at_start: &Layer) -> Result<(Config, Vec<&'static str>), Faults> {
    let mut faults = Faults::new();
    let mut file = read_file(layers, &mut faults);
    // An editor or a copy that was cut short leaves such a file, and it would lift the access rules of a command's flags.
    if let Some(path) = file.empty.as_ref().filter(|_| !at_start.is_empty()) {
        return Err(vec![format!("{} is empty now", path.display())]);
    }
    let as_written = resolve(layers, &file, &[], DEFAULT_PORT, faults)?;
    let mut changed = Vec::new();
    for spec in OPTIONS.iter().filter(|spec| spec.level == Level::Server) {
        let (old, new) = (at_start.get(&spec.key), file.top.remove(&spec.key));
        let is_overruled = layers.iter().any(|layer| layer.contains_key(&spec.key));
        if !is_overruled && old.map(|old| &old.items) != new.as_ref().map(|new| &new.items) {
            changed.push(spec.name);
        }
        file.top.extend(old.map(|old| (spec.key, old.clone())));
    }
    if changed.is_empty() {
        return Ok((as_written, changed));
    }
    // The agents must fit the server that runs: without `tokens`, for one, they would get no sandbox.
    Ok((
        resolve(layers, &file, &[], DEFAULT_PORT, Faults::new())?,
        changed,
    ))
}

fn resolve(
    layers: &[Layer],
    file: &ConfigFile,
    rust_agents: &[RustAgent],
    default_port: u16,
    mut faults: Faults,
) -> Result<Config, Faults> {
    let mut resolver = Resolver::new(layers.iter().chain([&file.top]).collect(), &mut faults);
    let mut settings = server_settings(&mut resolver, default_port);
    let json_logs = json_logs(&mut resolver);
    let allows_anonymous = resolver.switch(Key::AllowAnonymous);
    let is_authenticated = [Key::Tokens, Key::Jwks, Key::TlsClientCa]
        .into_iter()
        .any(|key| resolver.is_given(key));
    let is_local = settings.listen.ip().to_canonical().is_loopback();
    let is_exposed = !(is_authenticated || allows_anonymous || is_local);
    let shares_tasks = resolver.switch(Key::ShareTasks);
    settings.policy.lists_need_context = allows_anonymous && !is_authenticated && !shares_tasks;
    if shares_tasks && is_authenticated {
        let mend = "with authentication a task is its caller's alone; name those who see all in --operators";
        resolver.fault(Key::ShareTasks, mend);
    }
    let secrets = secrets::Secrets::read(&resolver, &settings.store, &settings.auth);
    let mut report = resolver.report();
    let mut warnings = resolver.warnings;

    // Each turn takes two writes to end, and a shutdown has only seconds for them all.
    let most_turns = if settings.store == Location::Memory {
        usize::MAX
    } else {
        2000
    };
    let server = ServerContext {
        max_running_in_process: settings.limits.max_tasks.min(most_turns),
        limits: settings.limits,
        secrets,
        auth: &settings.auth,
        is_authenticated,
        is_shared: is_authenticated || allows_anonymous,
        exposed_on: is_exposed.then_some(settings.listen),
        has_a_command: file
            .agents
            .iter()
            .any(|agent| agent.layer.contains_key(&Key::Command)),
    };
    let declarations = agents::declarations(layers, file, rust_agents, &mut faults);
    settings.agents = agents::read_all(
        declarations,
        &server,
        &mut faults,
        &mut report,
        &mut warnings,
    );
    faults.extend(calls::faults(&settings.agents));
    if !faults.is_empty() {
        return Err(faults);
    }
    warnings.extend(card_claims::warnings(&settings));
    settings.warnings = warnings;
    Ok(Config {
        settings,
        json_logs,
        report,
        file_top: file.top.clone(),
    })
}

/// Where the server that these layers describe listens.
pub fn listen_address(layers: &[Layer], mut faults: Faults) -> Result<SocketAddr, Faults> {
    let file = read_file(layers, &mut faults);
    let mut resolver = Resolver::new(layers.iter().chain([&file.top]).collect(), &mut faults);
    listen(&mut resolver, sources::default_port()).ok_or(faults)
}

/// Whether these layers ask for logs in JSON. This is for when [`load`] has found faults.
pub fn wants_json_logs(layers: &[Layer]) -> bool {
    let mut faults = Faults::new();
    let file = read_file(layers, &mut faults);
    json_logs(&mut Resolver::new(
        layers.iter().chain([&file.top]).collect(),
        &mut faults,
    ))
}

fn json_logs(resolver: &mut Resolver<'_>) -> bool {
    resolver.choice(Key::LogFormat, &[("text", false), ("json", true)])
}

fn read_file(layers: &[Layer], faults: &mut Faults) -> ConfigFile {
    match layers
        .iter()
        .find_map(|layer| layer.get(&Key::Config)?.items.last())
    {
        Some(path) => toml_file::read(Path::new(path), faults),
        None => ConfigFile::default(),
    }
}

/// Everything but the agents.
fn server_settings(resolver: &mut Resolver<'_>, default_port: u16) -> Settings {
    let listen = listen(resolver, default_port).unwrap_or(([127, 0, 0, 1], 0).into());
    let max_tasks = resolver.count(Key::MaxTasks, 1);
    let memory = memory::bounds(resolver, memory::container_limit());
    let limits = Limits {
        max_tasks,
        max_tasks_per_caller: resolver.count_or(Key::MaxTasksPerCaller, 1, max_tasks.div_ceil(2)),
        max_task_bytes: memory.max_task_bytes,
        max_unfinished_bytes: memory.max_unfinished_bytes,
        retain_bytes: memory.retain_bytes,
        lease: lease(resolver),
    };
    let connections = ConnectionLimits {
        max_connections: memory.max_connections,
        max_streams: resolver.count(Key::MaxStreams, 1),
        write_timeout: write_timeout(resolver),
        silence_timeout: resolver.duration(Key::SilenceTimeout),
        idle_timeout: resolver.duration(Key::IdleTimeout),
    };
    let policy = Policy {
        retain: clock::micros(resolver.duration(Key::Retain)),
        max_task_bytes: limits.max_task_bytes,
        max_sending_bytes: memory.max_sending_bytes as usize,
        max_input_bytes: memory.max_input_bytes as usize,
        max_streams: connections.max_streams,
        drain: resolver.duration(Key::Drain),

        lists_need_context: false,
    };
    let api = ApiSettings {
        console: resolver.switch(Key::Console),
        mcp: resolver.switch(Key::Mcp),
        strict_version: resolver.switch(Key::StrictVersion),
        cors_origins: resolver.list(Key::CorsOrigin, security::origin),
        max_request_bytes: memory.max_request_bytes as usize,
        inline_bytes: resolver
            .is_given(Key::InlineBytes)
            .then(|| resolver.size(Key::InlineBytes) as usize),
        write_timeout: connections.write_timeout,
        max_buffered_bytes: memory.max_buffered_bytes as usize,
    };
    let store = store(resolver);
    let auth = security::auth(resolver);
    let tls = security::tls(resolver);
    Settings {
        public_url: resolver.value(Key::PublicUrl, |text| public_url(text, tls.is_some())),
        card_key: security::card_key(resolver, listen),
        push_allow: Guard(resolver.list(Key::PushAllow, str::parse)),
        operators: security::operators(resolver),
        agents: Vec::new(),
        warnings: Vec::new(),
        listen,
        tls,
        auth,
        connections,
        api,
        store,
        limits,
        policy,
    }
}

fn lease(resolver: &mut Resolver<'_>) -> Micros {
    let lease = clock::micros(resolver.duration(Key::Lease));
    if lease < SECOND {
        resolver.fault(
            Key::Lease,
            "use 1s or more, so that a slow write does not cost a turn its lease",
        );
    }
    lease
}

fn write_timeout(resolver: &mut Resolver<'_>) -> std::time::Duration {
    let timeout = resolver.optional_duration(Key::WriteTimeout);
    timeout.unwrap_or(std::time::Duration::MAX)
}

fn listen(resolver: &mut Resolver<'_>, default_port: u16) -> Option<SocketAddr> {
    let address = resolver.value(Key::Listen, |text| {
        let found = match text.parse::<std::net::IpAddr>() {
            Ok(host) => (host, default_port).to_socket_addrs().map(Vec::from_iter),
            Err(_) => text.to_socket_addrs().map(Vec::from_iter),
        };
        // A name with both kinds of address gets its IPv4 one.
        let first = found.into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
        first.ok_or("use HOST:PORT, such as 127.0.0.1:50051, or 0.0.0.0:50051 for every interface")
    })?;
    if resolver
        .text(Key::Listen)
        .is_some_and(|text| text.parse::<std::net::IpAddr>().is_ok())
    {
        resolver.show(Key::Listen, address.to_string());
    }
    Some(address)
}

fn public_url(text: &str, tls: bool) -> Result<Url, &'static str> {
    let scheme = if text.contains("://") {
        ""
    } else if tls {
        "https://"
    } else {
        "http://"
    };
    let is_usable = |url: &Url| {
        let is_plain = url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none();
        is_plain
            && matches!(url.scheme(), "http" | "https")
            && !matches!(url.host_str(), Some("0.0.0.0" | "[::]"))
    };
    let url = Url::parse(&format!("{scheme}{text}"))
        .ok()
        .filter(is_usable);
    url.ok_or("use the URL that clients reach the server at, such as https://agent.example.com")
}

/// The value may hold a password, so it is never quoted.
fn store(resolver: &mut Resolver<'_>) -> Location {
    let text = resolver.text(Key::Store).unwrap_or_default();
    match text.split_once(':') {
        None if text == "memory" => Location::Memory,
        Some(("sqlite", path)) if !path.is_empty() => {
            let path = resolver.path_in(Key::Store, path.strip_prefix("//").unwrap_or(path));
            if let Some(folder) = path.parent()
                && !folder.as_os_str().is_empty()
                && !folder.is_dir()
            {
                resolver.fault(
                    Key::Store,
                    format!("the folder of {} does not exist; create it", path.display()),
                );
            }
            Location::Sqlite(std::path::absolute(&path).unwrap_or(path))
        }
        Some(("postgres" | "postgresql", _)) => {
            resolver.show(Key::Store, without_secrets(&text));
            resolver.or_fault(Key::Store, crate::store::check_postgres_url(&text));
            Location::Postgres(text)
        }
        _ => {
            resolver.fault(
                Key::Store,
                "use memory, sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE",
            );
            Location::Memory
        }
    }
}
