//! `--secret`, the model keys that are secrets by default, and `--allow-net`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use http::Uri;

use super::options::Key;
use super::resolver::Resolver;
use super::secrets::Secrets;
use super::server_context::ServerContext;
use super::sources::{Layer, Setting};
use crate::agent::process::os::{self, Sandbox};
use crate::proxy::{
    AUTHORITY_VARIABLES, MIN_KEY_BYTES, Network, PROXY_VARIABLES, Rule, Rules, Secret, Source,
    Target, Trust, Upstream,
};

type Variables = BTreeMap<OsString, OsString>;

/// The variables that hold a vendor's keys, those that name another host for them, and its own hosts.
#[rustfmt::skip]
const VENDORS: &[(&[&str], &[&str], &[&str])] = &[
    (&["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"], &["ANTHROPIC_BASE_URL"], &["api.anthropic.com"]),
    (&["OPENAI_API_KEY", "CODEX_API_KEY"], &["OPENAI_BASE_URL", "OPENAI_API_BASE"], &["api.openai.com"]),
    (&["GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"], &["GOOGLE_GEMINI_BASE_URL"], &["generativelanguage.googleapis.com"]),
    (&["GOOGLE_API_KEY"], &["GOOGLE_VERTEX_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], &["generativelanguage.googleapis.com", "aiplatform.googleapis.com"]),
    (&["DASHSCOPE_API_KEY"], &[], &["dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"]),
    (&["DEEPSEEK_API_KEY"], &[], &["api.deepseek.com"]),
    (&["GROQ_API_KEY"], &["GROQ_BASE_URL"], &["api.groq.com"]),
    (&["MISTRAL_API_KEY"], &[], &["api.mistral.ai"]),
    (&["OPENCODE_API_KEY"], &[], &["opencode.ai"]),
    (&["OPENROUTER_API_KEY"], &["OPENROUTER_BASE_URL"], &["openrouter.ai"]),
    (&["XAI_API_KEY"], &[], &["api.x.ai"]),
];

/// Among the variables that agents name, this stands for the keys that a shared ACP agent has by default.
const MODEL_KEYS: &str = "the model keys";

fn file_variable(name: &str) -> String {
    format!("{name}_FILE")
}

fn of_server(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn key_file(name: &str) -> Option<PathBuf> {
    std::path::absolute(of_server(&file_variable(name))?).ok()
}

/// The server may have a key in a second variable too.
fn holds(variable: &OsStr, key: &str) -> bool {
    key.len() >= MIN_KEY_BYTES && variable.to_string_lossy().contains(key)
}

/// The names in settings of `--env` or `--secret`.
fn names_in<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> BTreeSet<&'a str> {
    let items = settings.into_iter().flat_map(|setting| &setting.items);
    items.filter_map(|item| item.split('=').next()).collect()
}

/// Keeps every agent from the variables and the files of any agent's secrets. `layers` are those of all agents.
///
/// `named` outlasts a reload. A secret leaves both of its variables there, and an ACP agent [`MODEL_KEYS`], so a key stays
/// hidden when its agent is removed.
pub fn hide_keys(
    layers: &[&Layer],
    is_shared: bool,
    named: &mut BTreeSet<String>,
    secrets: &mut Secrets,
) {
    let given = |key| layers.iter().filter_map(move |layer| layer.get(&key));
    for name in names_in(given(Key::Secret)) {
        named.extend([name.to_owned(), file_variable(name)]);
    }
    let mut modes = given(Key::Mode).flat_map(|setting| &setting.items);
    if is_shared && modes.any(|mode| mode.trim().eq_ignore_ascii_case("acp")) {
        named.insert(MODEL_KEYS.to_owned());
    }
    let names = named.iter().map(String::as_str);
    let mut keys: BTreeSet<_> = names
        .filter(|name| named.contains(&file_variable(name)))
        .collect();
    let mut keys_with_files = keys.clone();
    if named.contains(MODEL_KEYS) {
        let passed = names_in(given(Key::Env));
        let of_models = VENDORS.iter().flat_map(|(keys, ..)| keys.iter().copied());
        let hides_file = |name: &&str| !passed.contains(&*file_variable(name));
        keys_with_files.extend(of_models.clone().filter(hides_file));
        // One that an option names is already kept for the agents that have that option.
        keys.extend(of_models.filter(|name| !named.contains(*name) && !passed.contains(name)));
    }
    for name in keys {
        let hidden = &mut secrets.key_variables;
        hidden.extend([name.to_owned(), file_variable(name)]);
        if let Some(Ok(source)) = source(name) {
            let value = source.value();
            let copies = std::env::vars_os().filter(|(_, other)| holds(other, &value));
            hidden.extend(copies.filter_map(|(name, _)| name.into_string().ok()));
        }
    }
    for name in keys_with_files {
        let file = key_file(name).map(|path| (path, format!("the file of {name}")));
        secrets.files.extend(file);
    }
}

/// Whether `--allow-net` is given, and leaves something out. That takes a sandbox.
pub fn is_restricted(resolver: &mut Resolver<'_>) -> bool {
    resolver.is_given(Key::AllowNet)
        && !Rules(resolver.list(Key::AllowNet, str::parse)).allow_everything()
}

/// `None` if the agent needs no proxy. Otherwise this takes the keys and the operator's proxies out of `variables`.
pub fn read(
    resolver: &mut Resolver<'_>,
    server: &ServerContext<'_>,
    sandbox: Sandbox,
    is_acp: bool,
    variables: &mut Variables,
) -> Option<Arc<Network>> {
    // Strangers choose what such an agent runs.
    let is_open = is_acp && server.is_shared;
    let mut secrets = given_secrets(resolver);
    if is_open {
        let of_models = model_keys(resolver, server, variables, &secrets);
        secrets.extend(of_models);
    }
    describe(resolver, &secrets, sandbox);
    let mut rules = rules(resolver, is_open, sandbox, variables);
    if server.is_shared && server.secrets.has_open_store && rules.allow_everything() {
        resolver.warn(
            "the store needs no password, so an agent can connect to it and read every caller's tasks; have PostgreSQL ask for one, or set --allow-net"
                .to_owned(),
        );
    }
    if secrets.is_empty() && rules.allow_everything() {
        return None;
    }
    let of_secrets = secrets.iter().flat_map(|secret| secret.targets.clone());
    rules.0.extend(of_secrets.map(Rule::from));

    let upstream = Upstream::new(PROXY_VARIABLES.map(|name| take_proxy(variables, name)));
    let cause = if secrets.is_empty() {
        Key::AllowNet
    } else {
        Key::Secret
    };
    let upstream = resolver.or_fault(cause, upstream)?;
    let mut trust = Trust::default();
    let files = AUTHORITY_VARIABLES
        .iter()
        .filter_map(|name| variable(variables, name));
    for file in BTreeSet::from_iter(files) {
        trust.add_file(file.as_ref());
    }
    let network = Network {
        rules,
        secrets,
        upstream,
        trust,
    };
    let passed = names_in(resolver.all_given(Key::Env));
    for secret in &network.secrets {
        variables.remove(OsStr::new(&secret.name));
        variables.remove(OsStr::new(&file_variable(&secret.name)));
        let value = secret.source.value();
        variables.retain(|name, other| {
            passed.contains(&*name.to_string_lossy()) || !holds(other, &value)
        });
    }
    Some(Arc::new(network))
}

/// The agent's, or else the server's, which the strict sandbox does not pass on.
fn variable(variables: &Variables, name: &str) -> Option<OsString> {
    let own = variables.get(OsStr::new(name)).cloned();
    own.or_else(|| of_server(name))
        .filter(|value| !value.is_empty())
}

fn take_proxy(variables: &mut Variables, name: &str) -> String {
    let spellings = [name.to_owned(), name.to_lowercase()];
    let own = spellings
        .each_ref()
        .map(|name| variables.remove(OsStr::new(name)));
    let of_server = spellings.iter().filter_map(|name| of_server(name));
    let value = own.into_iter().flatten().chain(of_server).next();
    value.unwrap_or_default().to_string_lossy().into_owned()
}

/// As with `--env`, the layers overrule each other name by name.
fn given_secrets(resolver: &mut Resolver<'_>) -> Vec<Secret> {
    let passed = names_in(resolver.all_given(Key::Env));
    let of_env = resolver.all_given(Key::Env).into_iter();
    let expanded = of_env.flat_map(|setting| setting.expanded.iter().map(String::as_str));
    let passed: BTreeSet<_> = passed.into_iter().chain(expanded).collect();
    let mut secrets: Vec<Secret> = Vec::new();
    for setting in resolver.all_given(Key::Secret) {
        let stronger = secrets.len();
        for item in &setting.items {
            match parse_secret(item, &passed) {
                Ok(new) => match secrets.iter().position(|known| known.name == new.name) {
                    Some(at) if at < stronger => {}
                    Some(at) => secrets[at].targets.extend(new.targets),
                    None => secrets.push(new),
                },
                Err(problem) => resolver.fault_at(format!("{}: {problem}", setting.origin)),
            }
        }
    }
    secrets
}

/// No error quotes what follows the name, since someone may have put the key itself there.
fn parse_secret(item: &str, passed: &BTreeSet<&str>) -> Result<Secret, String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (name, hosts) = (item.split_once('=').filter(|(name, _)| is_name(name)))
        .ok_or("write NAME=HOST, where NAME is a variable of the server")?;
    if passed.contains(name) {
        return Err(format!(
            "--env gives the agent the real value of {name}; remove one of the two"
        ));
    }
    let targets: Result<_, _> = hosts.split(',').map(|host| host.trim().parse()).collect();
    let unset = || {
        format!(
            "the server has no value for {name}; set {name}, or {name}_FILE to a file that holds it"
        )
    };
    Ok(Secret {
        name: name.to_owned(),
        targets: targets.map_err(|mend| format!("{name}: {mend}"))?,
        source: source(name).ok_or_else(unset)??,
        is_model_key: false,
        base_path: String::new(),
    })
}

fn source(name: &str) -> Option<Result<Source, String>> {
    let source = match key_file(name) {
        Some(path) => Source::of_file(path),
        None => Source::of_text(&of_server(name)?.to_string_lossy()),
    };
    Some(source.map_err(|problem| format!("{name}: {problem}")))
}

/// The well-known keys that the server has, but for those that an option speaks of.
fn model_keys(
    resolver: &mut Resolver<'_>,
    server: &ServerContext<'_>,
    variables: &Variables,
    given: &[Secret],
) -> Vec<Secret> {
    let passed = names_in(resolver.all_given(Key::Env));
    let is_spoken_for = |name: &str| {
        let is_anothers =
            server.named_by_agents.contains(name) && !variables.contains_key(OsStr::new(name));
        is_anothers || passed.contains(name) || given.iter().any(|secret| secret.name == name)
    };
    let mut secrets = Vec::new();
    for (keys, bases, hosts) in VENDORS {
        for name in keys
            .iter()
            .filter(|name| !is_spoken_for(name) && !is_spoken_for(&file_variable(name)))
        {
            let Some(source) = source(name) else { continue };
            let base = bases
                .iter()
                .find_map(|base| Some((base, variable(variables, base)?)));
            let url = base
                .as_ref()
                .and_then(|(_, url)| url.to_str()?.parse::<Uri>().ok());
            let base_path = url.map(|url| url.path().to_owned()).unwrap_or_default();
            let targets = match base {
                Some((base, url)) => target_for_key(&url).map(|target| vec![target]).ok_or_else(|| {
                    format!("{name} is a secret, so {base} must be an https URL, or an http one on loopback")
                }),
                None => Ok(hosts.iter().flat_map(|host| host.parse()).collect()),
            };
            match source.and_then(|source| Ok((source, targets?))) {
                Ok((source, targets)) => {
                    secrets.push(Secret { name: (*name).to_owned(), targets, source, is_model_key: true, base_path });
                }
                Err(problem) => resolver.fault_at(format!(
                    "{problem}; --env {name} gives the agent the real value, which its callers can then read"
                )),
            }
        }
    }
    secrets
}

fn target_for_key(url: &OsStr) -> Option<Target> {
    let url: Uri = url.to_str()?.parse().ok()?;
    Target::of_url(&url)
        .filter(|target| url.scheme_str() != Some("http") || target.host.is_loopback())
}

fn describe(resolver: &mut Resolver<'_>, secrets: &[Secret], sandbox: Sandbox) {
    if secrets.is_empty() {
        return;
    }
    let pairs = secrets.iter().flat_map(|Secret { name, targets, .. }| {
        targets.iter().map(move |target| format!("{name}={target}"))
    });
    resolver.show(Key::Secret, pairs.collect::<Vec<_>>());
    if sandbox == Sandbox::Off {
        resolver.warn(
            "with no sandbox, an agent that looks for a secret can find it in its file or in another process; add --sandbox=basic"
                .to_owned(),
        );
    }
}

fn rules(
    resolver: &mut Resolver<'_>,
    is_open: bool,
    sandbox: Sandbox,
    variables: &Variables,
) -> Rules {
    let (everything, is_given) = (Rules(vec![Rule::ANY]), resolver.is_given(Key::AllowNet));
    let rules = if is_given {
        Rules(resolver.list(Key::AllowNet, str::parse))
    } else if is_open {
        // A model may run on the operator's own network, and need no key.
        let bases = VENDORS.iter().flat_map(|(_, bases, _)| *bases);
        let urls = bases.filter_map(|base| variable(variables, base)?.to_str()?.parse().ok());
        let models: Vec<_> = urls.filter_map(|url| Target::of_url(&url)).collect();
        let shown = ["public".to_owned()]
            .into_iter()
            .chain(models.iter().map(Target::to_string));
        resolver.show(Key::AllowNet, shown.collect::<Vec<_>>());
        Rules(
            [Rule::PUBLIC]
                .into_iter()
                .chain(models.into_iter().map(Rule::from))
                .collect(),
        )
    } else {
        resolver.show(Key::AllowNet, vec!["any"]);
        everything.clone()
    };
    if rules.allow_everything() {
        return everything;
    }
    match os::check_network(sandbox) {
        Ok(gaps) => {
            for gap in gaps {
                resolver.comment(Key::AllowNet, gap);
                resolver.warn(gap.to_owned());
            }
            return rules;
        }
        Err(missing) if is_given => resolver.fault(Key::AllowNet, format!("this needs {missing}")),
        Err(missing) => {
            resolver.show(Key::AllowNet, vec!["any"]);
            resolver.warn(format!(
                "an ACP agent can reach every address, private ones too, because --allow-net public needs {missing}; to accept that and silence this warning, give --allow-net any"
            ));
        }
    }
    everything
}
