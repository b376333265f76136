//! Reads all the options, at the start and for a reload.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use super::agents::{self, RustAgent};
use super::options::{Key, Level, OPTIONS};
use super::resolver::Resolver;
use super::server::{listen, server_settings};
use super::server_context::ServerContext;
use super::sources::{self, ConfigFile, DEFAULT_PORT, Faults, Layer};
use super::{calls, card_claims, environment, network, program, remote, secrets, toml_file};
use crate::server::Settings;
use crate::store::Location;

/// The server's settings, and what only the command line needs.
pub struct Config {
    pub settings: Settings,
    pub json_logs: bool,
    /// The options in force, in the form of the TOML file and without secrets.
    pub report: String,
    /// What the file says above its first table.
    pub file_top: Layer,
    /// The server's variables that an agent has named, now or before a reload.
    pub named_by_agents: BTreeSet<String>,
}

/// An earlier layer beats a later one, and all beat the file. `faults` holds those found so far.
pub fn load(
    layers: &[Layer],
    rust_agents: &[RustAgent],
    default_port: u16,
    mut faults: Faults,
) -> Result<Config, Faults> {
    let file = read_file(layers, &mut faults);
    resolve(
        layers,
        &file,
        rust_agents,
        default_port,
        &BTreeSet::new(),
        faults,
    )
}

/// For a running server, whose own options stay as the file had them `at_start`. Also names those that have changed.
/// The variables that were `named_before` stay private, so that a removed agent's key does not pass to the others.
pub fn reload(
    layers: &[Layer],
    at_start: &Layer,
    named_before: &BTreeSet<String>,
) -> Result<(Config, Vec<&'static str>), Faults> {
    let mut faults = Faults::new();
    let mut file = read_file(layers, &mut faults);
    // An editor or a copy that was cut short leaves such a file, and it would lift the access rules of a command's flags.
    if let Some(path) = file.empty.as_ref().filter(|_| !at_start.is_empty()) {
        return Err(vec![format!(
            "{} is empty now, which may mean that it was not written in full; restore it, and reload again",
            path.display()
        )]);
    }
    let as_written = resolve(layers, &file, &[], DEFAULT_PORT, named_before, faults)?;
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
        resolve(
            layers,
            &file,
            &[],
            DEFAULT_PORT,
            named_before,
            Faults::new(),
        )?,
        changed,
    ))
}

fn resolve(
    layers: &[Layer],
    file: &ConfigFile,
    rust_agents: &[RustAgent],
    default_port: u16,
    named_before: &BTreeSet<String>,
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
    settings.api.has_one_user =
        is_local && !is_authenticated && !allows_anonymous && settings.public_url.is_none();
    let shares_tasks = resolver.switch(Key::ShareTasks);
    settings.policy.lists_need_context = allows_anonymous && !is_authenticated && !shares_tasks;
    if shares_tasks && is_authenticated {
        let mend = "with authentication a task is its caller's alone; name those who see all in --operators";
        resolver.fault(Key::ShareTasks, mend);
    }
    let mut secrets = secrets::Secrets::read(&resolver, &settings.store, &settings.auth);
    let mut report = resolver.report();
    let mut warnings = resolver.warnings;

    // Each turn takes two writes to end, and a shutdown has only seconds for them all.
    let most_turns = if settings.store == Location::Memory {
        usize::MAX
    } else {
        2000
    };
    let of_agents = file.agents.iter().flat_map(|agent| &agent.layer);
    let mut named_by_agents =
        environment::named_in(of_agents.map(|(key, setting)| (*key, setting)));
    named_by_agents.retain(|name| std::env::vars_os().any(|(set, _)| set == **name));
    named_by_agents.extend(named_before.iter().cloned());
    let is_shared = is_authenticated || allows_anonymous;
    let in_file = file.agents.iter().map(|agent| &agent.layer);
    let all_layers: Vec<_> = layers.iter().chain([&file.top]).chain(in_file).collect();
    network::hide_keys(&all_layers, is_shared, &mut named_by_agents, &mut secrets);
    remote::hide_credentials(&all_layers, &mut secrets);
    remote::check_shared_header(layers, file, &mut faults);
    let server = ServerContext {
        max_running_in_process: settings.limits.max_tasks.min(most_turns),
        limits: settings.limits,
        secrets,
        auth: &settings.auth,
        is_authenticated,
        is_shared,
        exposed_on: is_exposed.then_some(settings.listen),
        has_a_command: file
            .agents
            .iter()
            .any(|agent| program::named_in(&agent.layer).is_some()),
        has_a_remote: (file.agents.iter()).any(|agent| agent.layer.contains_key(&Key::Remote)),
        named_by_agents: named_by_agents.clone(),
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
        named_by_agents,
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
